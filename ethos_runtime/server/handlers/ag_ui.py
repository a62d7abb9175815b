"""The AG-UI route. The protocol's library loads with the first request, and a server runs without it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from aiohttp import web

from ...errors import ConfigError
from ...session.options import TurnOptions
from .. import shapes
from ..api import Api
from ..call import Call, convert
from ..chats import MOST_PARTS
from ..refusal import Refusal
from ..sse import data_frame

if TYPE_CHECKING:
    from ag_ui.core import BaseEvent, RunAgentInput


async def run(api: Api, call: Call) -> web.StreamResponse:
    """Run a turn as an AG-UI run. The turn is cancelled if the client leaves."""
    if not find_spec("ag_ui"):
        raise Refusal(501, "AG-UI needs an extra on the server: pip install 'ethos-runtime[ag-ui]'")
    from ..ag_ui.encoder import Encoder, refused
    from ..ag_ui.inputs import plan_turn

    query, (given, messages) = call.query(shapes.RunQuery), _read(await call.json_object())
    session, tenant = await api.session_for_turn(call, given.thread_id, personality=query.personality)
    options = TurnOptions(sender=query.sender, approve=api.approver(deferring=True))
    with api.streams.place():
        api.turns.check_room()  # before the history is touched
        try:
            planned = await plan_turn(api.runtime, session, given, messages, options)
        except ConfigError as error:
            return await api.streams.send(call.request, refused(given, error), _frame)
        if planned.approves:
            call.check_approves()
        await api.start(planned.turn, session, tenant)
        try:
            return await api.streams.send(call.request, Encoder(api.runtime.store, given, planned).events(), _frame)
        finally:
            planned.turn.cancel()  # leaving is how an AG-UI client says stop


def _read(body: dict[str, Any]) -> tuple[RunAgentInput, list[dict[str, Any]]]:
    """pydantic builds every error that it finds, so it is given only lists of bounded length."""
    from ag_ui.core import RunAgentInput
    from pydantic import ValidationError

    messages = convert(body, shapes.RunBody).messages
    newest = [message for message in messages[-1:] if message.get("role") == "user"]
    if newest and isinstance(content := newest[0].get("content"), list) and len(content) > MOST_PARTS:
        raise Refusal(400, f"A message has at most {MOST_PARTS:,} parts, not {len(content):,}.")
    try:
        return RunAgentInput.model_validate(body | {"messages": newest}), messages
    except ValidationError as error:
        # The deepest, since a union also reports each of the choices that was never meant.
        fault = max(error.errors(include_url=False, include_input=False), key=lambda one: len(one["loc"]))
        where = ".".join(map(str, fault["loc"])).replace("messages.0", f"messages.{len(messages) - 1}", 1)
        raise Refusal(400, f"The body is not a RunAgentInput. In {where}: {fault['msg']}") from None


def _frame(event: BaseEvent) -> bytes:
    return data_frame(event.model_dump(mode="json", by_alias=True))
