"""Shows a replay's guards what the session had done and seen before the turn.

What watchers keep of a session is never stored. Labels are, but today's tools may earn one that they did not then.
"""

import sys
from collections.abc import Sequence

from attrs import evolve

from ..providers import Message, ToolReply, ToolUse
from ..tools.definition import settled_args
from ..tools.dispatch.asks import reads_credentials
from ..tools.dispatch.execution import label
from ..tools.dispatch.file_calls import named_files
from ..tools.dispatch.guards import describe_call
from ..tools.scope import Scope
from .answers import result_of
from .recording import Recording

_NEVER_RAN = ("tool_blocked", "not_available", "invalid_input", "pending", "turn_budget", "interrupted")


async def show_history(scope: Scope, recording: Recording, messages: Sequence[Message]) -> None:
    is_from_0_2 = "known_as" not in recording.setting
    made: dict[str, ToolUse] = {}
    for message in messages:
        made |= {use.id: use for use in message.calls}
        if message.role == "user" and message.origin == "person" and is_from_0_2:
            scope.labels.note_persons_words(message.text)
        for reply in message.parts:
            if isinstance(reply, ToolReply) and reply.call_id in made:
                await _show_call(scope, made[reply.call_id], reply, message.turn or "")
    if recording.start.origin == "person":
        scope.labels.note_persons_words(recording.start.text)


async def _show_call(scope: Scope, use: ToolUse, reply: ToolReply, turn: str) -> None:
    result, tool = result_of(reply), scope.policy.tools.get(use.name)
    if tool is None or result.code in _NEVER_RAN:
        return
    args = settled_args(tool, use.args)
    call = evolve(describe_call(scope, use.name, args, use.id, None), turn=turn)
    label(result, tool, args, scope, sightings_before=sys.maxsize)
    for file in named_files(call):
        if reads_credentials(scope, file):
            scope.labels.add("credentials", scope.policy.files.display(file.real))
    await scope.guards.watchers.consult(scope, "after_call", call, result)
