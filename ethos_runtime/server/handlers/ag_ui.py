"""The AG-UI route. The protocol's library loads with the first request, and a server runs without it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from aiohttp import web

from ...errors import ConfigError
from ...session.turn import TurnOptions
from .. import shapes
from ..api import Api
from ..call import Call
from ..refusal import Refusal
from ..sse import data_frame

if TYPE_CHECKING:
    from ag_ui.core import BaseEvent, RunAgentInput


async def run(api: Api, call: Call) -> web.StreamResponse:
    """Run a turn as an AG-UI run. The turn is cancelled if the client leaves."""
    if not find_spec("ag_ui"):
        raise Refusal(501, "AG-UI needs an extra on the server: pip install 'ethos-runtime[ag-ui]'")
    from ..ag_ui.encoding import Encoder, refused
    from ..ag_ui.inputs import plan_turn

    query, given = call.query(shapes.RunQuery), _read(await call.raw_body())
    session = await api.session(call, given.thread_id, personality=query.personality)
    options = TurnOptions(sender=query.sender, approve=api.approver(deferring=True))
    with api.streams.place():
        try:
            planned = await plan_turn(api.runtime, session, given, options)
        except ConfigError as error:
            return await api.streams.send(call.request, refused(given, error), _frame)
        if planned.approves:
            call.check_approves()
        await api.start(planned.turn, session, call.tenancy.tenant)
        try:
            return await api.streams.send(call.request, Encoder(api.runtime.store, given, planned).events(), _frame)
        finally:
            planned.turn.cancel()  # leaving is how an AG-UI client says stop


def _read(body: bytes) -> RunAgentInput:
    from ag_ui.core import RunAgentInput
    from pydantic import ValidationError

    try:
        return RunAgentInput.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise Refusal(400, f"The body is not a RunAgentInput. In {where}: {first['msg']}") from None


def _frame(event: BaseEvent) -> bytes:
    return data_frame(event.model_dump(mode="json", by_alias=True))
