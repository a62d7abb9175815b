"""The figures that head a page. They are summed as events pass, so they also cover those that do not fit on it."""

from attrs import define, field
from cachetools import LRUCache

from ...eventlog.usage import UsageSum
from ...events import Event, ToolEnd, TurnEnd, TurnStart, UsageEvent
from ..phrases import has_failed

# A filter or a crash leaves starts with no ends.
_MOST_OPEN = 10_000


@define
class Totals:
    """A delegated turn is counted apart from the `turns`, and its requests and calls with all others."""

    turns: int = 0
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
    # For each turn that has not ended, whether it is delegated.
    _running: LRUCache[str, bool] = field(factory=lambda: LRUCache(_MOST_OPEN))
    # For each script that has not ended, by turn and call, the characters that its calls have returned.
    _returned: LRUCache[tuple[str, str], int] = field(factory=lambda: LRUCache(_MOST_OPEN))

    def add(self, event: Event) -> bool:
        """Gives whether the event's turn is one of the `turns`."""
        if (is_delegated := self._running.get(event.turn)) is None:
            is_delegated = self._running[event.turn] = isinstance(event, TurnStart) and event.parent is not None
            self.delegated_turns += is_delegated
            self.turns += not is_delegated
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
