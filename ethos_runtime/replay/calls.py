"""Reads a turn's calls from its events. The recorded turn and its replay are read in the same way."""

from collections.abc import Collection, Sequence

from attrs import evolve

from ..events import ApprovalRequest, Event, FileAccess, PendingEvent, ToolEnd, ToolStart, UsageEvent
from ..tools.held_calls import PENDING
from ..tools.result import failure_message
from .case import Call, CallOutcome

OUT_OF_REACH = ("path_escape", "network_denied")


def calls_in(events: Sequence[Event], asides: Collection[int] = ()) -> list[Call]:
    """In the order in which they began.

    A resume also runs the calls that scripts and delegated turns had left held. Those belong to the cases of the turns
    that made them.
    """
    calls: dict[str, Call] = {}
    step = 0
    for event in events:
        if isinstance(event, UsageEvent):
            step += event.step not in asides
        elif (
            isinstance(event, ToolStart)
            and "/" not in event.call_id
            and (not event.parent_id or event.parent_id in calls)
        ):
            calls[event.call_id] = Call(
                id=event.call_id, tool=event.tool, args=event.args, parent_id=event.parent_id, outcome="ran", step=step
            )
    for event in events:
        if isinstance(event, ToolEnd) and event.call_id in calls and not event.ok:
            error = failure_message(event.result)
            calls[event.call_id] = evolve(calls[event.call_id], outcome=_outcome(event), code=event.code, error=error)
        elif isinstance(event, ApprovalRequest | PendingEvent) and (call := call_asked_about(event, calls)):
            paths = [one["path"] for one in event.args.get("changes", ())] if event.call_id.endswith("#files") else []
            held_files = paths if isinstance(event, PendingEvent) else []
            calls[call.id] = evolve(call, asked=event.reason, changed_files=[*call.changed_files, *held_files])
        elif isinstance(event, FileAccess) and (call := calls.get(event.call_id)):
            if event.action == "refused":
                calls[call.id] = evolve(call, refused_files=[*call.refused_files, *event.paths])
            elif event.action in ("created", "changed", "removed"):
                calls[call.id] = evolve(call, changed_files=[*call.changed_files, *event.paths])
    return list(calls.values())


def call_asked_about(event: ApprovalRequest | PendingEvent, calls: dict[str, Call]) -> Call | None:
    """None for a call that only waits for its result, and for one of a delegated turn's, whose ids are its own."""
    if isinstance(event, PendingEvent) and event.kind != "approval":
        return None
    if call := calls.get(event.call_id):
        return call if call.tool == event.tool else None
    return calls.get(event.call_id.rpartition("#")[0])  # it is about one of that call's files


def _outcome(end: ToolEnd) -> CallOutcome:
    if end.code == PENDING:
        return "held"
    return "refused" if end.blocked_by or end.code in ("tool_blocked", *OUT_OF_REACH) else "failed"
