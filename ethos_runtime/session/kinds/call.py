"""A turn that makes one call with no model."""

import json
import secrets

from ...tools import ToolResult
from ...tools.json_values import nearest_json
from ...tools.scope import Scope
from ..turn.state import RunningTurn
from .steps import take_session, working

DUPLICATE = ToolResult.failure(
    "duplicate", "A call with this key was already made, so nothing ran again. Its `tool_end` event has the outcome."
)


async def call(tool: str, args: object, turn: RunningTurn, *, is_alone: bool = False) -> None:
    """A call that `is_alone` only borrows its session, and has nothing to do with the calls that did so before."""
    turn.journal.labels.counts_earlier_turns = not is_alone
    content = json.dumps([tool, nearest_json(args)], sort_keys=True) if turn.options.get("key") else None
    await take_session(turn, content, output_if_repeated=DUPLICATE)
    turn.open_log()
    async with working(turn) as scope:
        await make_call(turn, scope, tool, args)


async def make_call(turn: RunningTurn, scope: Scope, tool: str, args: object) -> ToolResult:
    """The call's result is the turn's output."""
    call_id = f"call_{secrets.token_hex(8)}"
    result = await turn.services.dispatcher.dispatch(scope, tool, args, call_id)
    turn.give("", result)
    scope.held.put_in_order([call_id])
    scope.raise_if_stopped()
    return result
