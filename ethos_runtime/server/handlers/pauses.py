"""Routes for held calls. Whoever holds a token that reaches the session, and that `approves`, may answer them."""

from typing import Any

from aiohttp import web
from msgspec import UNSET

from ...session.options import TurnOptions
from ...session.pauses.answers import fingerprint_of
from ...tools import Approval, ToolError
from ...tools.result import as_result
from .. import shapes
from ..api import Api
from ..call import Call, respond_with_list
from ..refusal import Refusal
from ..results import pending_shape
from .conversation import check_key, deliver, turn_options


async def list_pending(api: Api, call: Call) -> web.StreamResponse:
    """List held calls."""
    tenant = call.tenancy.choose(call.query(shapes.TenantQuery).tenant)
    pending = await api.runtime.pending(session=await api.session_filter(call), tenant=tenant)
    shown = (pending_shape(held, call.tenancy.name_of(held.session)) for held in pending)
    return await respond_with_list(call, "pending", shown)


async def resume(api: Api, call: Call) -> web.StreamResponse:
    """Answer a paused turn. The turn's events are streamed, and it goes on if the client leaves."""
    body = await call.body(shapes.ResumeBody)
    answers: Approval | dict[str, object]
    if isinstance(body.answers, bool):
        answers = _approval(call, body.answers)
    else:
        answers = {call_id: _answer(call, given) for call_id, given in body.answers.items()}
    tenant = await api.tenant_of(call)
    session = await api.session(call, tenant=tenant)
    options = turn_options(api, call, deferring=True) | TurnOptions(sender=body.by)
    if key := options["key"]:  # this may be a client that reconnects to a resume which has run
        await check_key(api, session, tenant, key, fingerprint_of(answers, body.turn))
    elif not await api.runtime.pending(session=session.id):
        raise Refusal(409, "This session has no open pause. It may have been answered, or have expired.")
    turn = session.turn(resume=answers, turn=body.turn, **options)
    return await deliver(api, call, session, tenant, turn, stream=body.stream)


def _answer(call: Call, given: bool | shapes.CallAnswer) -> object:
    if isinstance(given, bool):
        return _approval(call, given)
    if [given.approved is not None, given.result is not UNSET, given.error is not None].count(True) != 1:
        raise Refusal(400, "Give each call exactly one of `approved`, `result` and `error`.")
    if given.approved is not None or given.args is not None:
        return _approval(call, given.approved is True, given.message, given.args)
    if given.error is not None:
        return ToolError("execution_failed", given.error)
    return as_result(given.result)  # left bare, a result of `true` would count as an approval


def _approval(call: Call, approved: bool, message: str | None = None, args: dict[str, Any] | None = None) -> Approval:
    call.check_approves()
    return Approval(approved, message=message, args=args)
