"""Held calls as interrupts, and a run's `resume` as the answers to them. An interrupt's id is its call's."""

from collections.abc import Sequence

from ag_ui import core as agui

from ...errors import ConfigError
from ...tools import Approval, ToolError
from ...tools.held_calls import Pending
from ...tools.result import as_result

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "message": {"type": "string"}},
    "required": ["approved"],
}


def interrupts_for(pending: Sequence[Pending]) -> list[agui.Interrupt]:
    """A call that is approved, and waits only for an earlier one, is not asked about again."""
    return [
        agui.Interrupt(
            id=held.call_id,
            reason="tool_call" if held.kind == "approval" else "input_required",
            message=held.reason,
            tool_call_id=held.call_id,
            response_schema=_APPROVAL if held.kind == "approval" else None,
            expires_at=held.expires.isoformat(),
            metadata={"tool": held.tool, "args": held.args},
        )
        for held in [held for held in pending if held.state != "approved"] or pending
    ]


def answers_in(entries: Sequence[agui.ResumeEntry], pending: Sequence[Pending]) -> tuple[str, dict[str, object]]:
    """The paused turn, and the answers for `session.turn(resume=...)`."""
    by_id = {held.call_id: held for held in pending}
    for entry in entries:
        if entry.interrupt_id not in by_id:
            raise ConfigError(
                f"The interrupt {entry.interrupt_id[:200]!r} is not open, so nothing was run. "
                "It may have been answered, or have expired."
            )
    turn, *others = {by_id[entry.interrupt_id].turn for entry in entries}
    if others:
        raise ConfigError("These interrupts are from several runs. Resume one run's at a time.")
    return turn, {entry.interrupt_id: _answer(entry, by_id[entry.interrupt_id]) for entry in entries}


def _answer(entry: agui.ResumeEntry, held: Pending) -> object:
    abandoned, payload = entry.status == "cancelled", entry.payload
    if held.kind == "result":
        return ToolError("execution_failed", "The user gave no result.") if abandoned else as_result(payload)
    if abandoned or isinstance(payload, bool):
        return Approval(payload is True and not abandoned)
    if not (isinstance(payload, dict) and isinstance(payload.get("approved"), bool)):
        raise ConfigError(f'The interrupt {held.call_id} needs the payload {{"approved": true}} or false.')
    if not isinstance(args := payload.get("editedArgs"), dict | None):
        raise ConfigError("`editedArgs` must be an object with all of the call's arguments.")
    return Approval(payload["approved"], message=str(payload.get("message") or "") or None, args=args)
