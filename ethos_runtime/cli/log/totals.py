"""The figures that head a page. They are summed as events pass, so they also cover those that do not fit on it."""

from attrs import define, field
from cachetools import LRUCache

from ...eventlog.usage import UsageSum
from ...events import Annotation, Event, HandBack, Notice, PendingEnd, TakeOver, ToolEnd, TurnEnd, TurnStart, UsageEvent
from ..phrases import has_failed

# A filter or a crash leaves starts with no ends.
_MOST_OPEN = 10_000


def is_upkeep(event: Event, so_far: bool | None) -> bool:
    """Whether, with this event, its turn has only looked after the session, as an annotation or a rewind does.

    `so_far` is None for the first event that is read of a turn.
    """
    match event:
        case TurnStart():
            return not (event.model or event.text or event.parent)
        case Annotation() | TakeOver() | HandBack():
            return so_far is not False
        case TurnEnd(status="completed") | Notice() | PendingEnd():
            return bool(so_far)
    return False


@define
class Totals:
    """Upkeep and delegated turns are counted apart from the `turns`. Requests and calls are counted all together."""

    turns: int = 0
    upkeep: int = 0
    delegated_turns: int = 0
    failed_turns: int = 0
    halted_turns: int = 0
    usage: UsageSum = field(factory=UsageSum)
    calls: int = 0
    inner_calls: int = 0
    failed_calls: int = 0
    # What scripts' calls returned, and how much of that the scripts did not pass on to the model.
    inner_chars: int = 0
    kept_out_chars: int = 0
    # For each turn that has not ended, whether it is delegated, and whether it is upkeep so far.
    _running: LRUCache[str, tuple[bool, bool]] = field(factory=lambda: LRUCache(_MOST_OPEN))
    # For each script that has not ended, by turn and call, the characters that its calls have returned.
    _returned: LRUCache[tuple[str, str], int] = field(factory=lambda: LRUCache(_MOST_OPEN))

    def add(self, event: Event) -> bool:
        """Gives whether the event's turn is an outermost one."""
        has_parent = isinstance(event, TurnStart) and event.parent is not None
        is_delegated, was_upkeep = self._running.get(event.turn, (has_parent, None))
        if (upkeep := is_upkeep(event, was_upkeep)) != was_upkeep:
            self._running[event.turn] = is_delegated, upkeep
            self.upkeep += upkeep - bool(was_upkeep)
            self.delegated_turns += is_delegated
            self.turns += not (is_delegated or upkeep)
        match event:
            case UsageEvent():
                self.usage.add(event)
            case ToolEnd():
                self._add_call(event)
            case TurnEnd():
                del self._running[event.turn]
                self.failed_turns += event.status == "failed" and not is_delegated
                self.halted_turns += event.status == "halted" and not is_delegated
        return not is_delegated

    def _add_call(self, end: ToolEnd) -> None:
        self.calls += 1
        self.failed_calls += has_failed(end)
        if end.parent_id:
            self.inner_calls += 1
            script = end.turn, end.parent_id
            self._returned[script] = self._returned.get(script, 0) + end.result_chars
        returned = self._returned.pop((end.turn, end.call_id), 0)
        self.inner_chars += returned
        self.kept_out_chars += max(0, returned - end.result_chars)
