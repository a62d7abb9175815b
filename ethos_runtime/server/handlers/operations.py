"""Routes for whoever runs the server."""

import asyncio
from datetime import timedelta

import msgspec
from aiohttp import web
from attrs import evolve

from ...agent.requests import request_to_dict
from ...agent.requests.reader import NoSuchRequest
from ...errors import NotAllErased
from ...eventlog.usage import as_rows, groupings, usage_by
from ...store import StoreError
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..refusal import Refusal
from .history import chosen_turns

_HEALTH_TIMEOUT_S = 5


async def health(api: Api, call: Call) -> web.Response:
    """Say whether this server takes turns."""
    api.turns.check_open()
    try:
        await asyncio.wait_for(api.runtime.store.head(), _HEALTH_TIMEOUT_S)
    except TimeoutError:
        raise StoreError(f"The store did not answer within {_HEALTH_TIMEOUT_S} s.") from None
    return respond(shapes.Ok())


async def recorded_request(api: Api, call: Call) -> web.Response:
    """Read what the model was sent at one step. It needs a token for the internal audience."""
    # A request holds the instructions, everybody's notes and the results of every audience's calls.
    call.require("internal", "A recorded request")
    step, session = call.number("step", least=1), await api.session(call)
    try:
        request = await api.runtime.request(session.id, call.path["turn"], step)
    except NoSuchRequest as error:
        raise Refusal(404, str(error)) from None
    return respond(shapes.RecordedRequest(**request_to_dict(evolve(request, session=call.path["session"]))))


async def usage(api: Api, call: Call) -> web.Response:
    """Sum tokens and cost. It needs a token for the dashboard audience, or a wider one."""
    call.require("dashboard", "Usage")
    query = call.query(shapes.UsageQuery)
    by, zone = groupings(query.by) if query.by else (), api.runtime.config.schedules.zone(query.timezone)
    groups, total = await usage_by(api.runtime.store, chosen_turns(call, query), by, zone)
    rows = as_rows(by, groups) if by else []
    return respond(msgspec.convert(total.to_json() | {"groups": rows}, shapes.UsageTotals))


async def prune(api: Api, call: Call) -> web.Response:
    """Remove old sessions and events. It needs a token for the internal audience that has no tenant."""
    call.require("internal", "Pruning")
    if call.tenancy.tenant is not None:
        raise Refusal(403, "Pruning reaches every tenant, so it needs a token that is bound to none.")
    body = await call.body(shapes.PruneBody)
    report = await api.runtime.prune(timedelta(days=body.older_than_days), ignore_sinks=body.ignore_sinks)
    return respond(msgspec.convert(report, shapes.Pruned, from_attributes=True))


async def delete_session(api: Api, call: Call) -> web.Response:
    """Erase a session and those that it delegated to, for good. It needs a token for the internal audience."""
    call.require("internal", "Erasure")
    session = await api.session(call)
    # The shield lets an erasure finish when its client leaves.
    if not await asyncio.shield(api.runtime.delete_session(session.id)):
        raise Refusal(404, "There is no such session. It may have been erased already.")
    return respond(shapes.Ok())


async def forget_sender(api: Api, call: Call) -> web.Response:
    """Erase a sender's words, notes and name, for good. It needs a token for the internal audience."""
    call.require("internal", "Erasure")
    body = await call.body(shapes.ForgetBody)
    try:
        erased = await asyncio.shield(api.runtime.forget_sender(body.sender, tenant=call.tenancy.choose(body.tenant)))
    except NotAllErased as error:
        raise Refusal(400, str(error)) from None
    files = list(erased.files) if call.tenancy.tenant is None else []
    return respond(shapes.Forgotten([call.tenancy.name_of(session) for session in erased], files))
