"""What a page says of many sessions together. Its memory follows the days, models and tools, and not the turns."""

from collections import defaultdict, deque
from datetime import date, datetime

from attrs import define, evolve, field

from ...eventlog.usage import UsageSum
from ...events import Event, Notice, ToolEnd, TurnEnd, UsageEvent
from ..phrases import has_failed
from .totals import Totals

_EXAMPLES = 5


@define
class Day:
    turns: int = 0
    # Those that failed or were halted.
    stopped_turns: int = 0
    usage: UsageSum = field(factory=UsageSum)


@define
class Failures:
    """The turns that ended with one status and cause."""

    count: int = 0
    latest: deque[TurnEnd] = field(factory=lambda: deque(maxlen=_EXAMPLES))


@define
class ToolTimes:
    """The calls of one tool that ran."""

    slowest: ToolEnd
    calls: int = 0
    failed: int = 0
    total_ms: float = 0

    @property
    def mean_ms(self) -> float:
        return self.total_ms / self.calls


class Overview:
    def __init__(self) -> None:
        self.totals = Totals()
        self.days: dict[date, Day] = defaultdict(Day)
        self.models: dict[str, UsageSum] = defaultdict(UsageSum)
        # By status and cause.
        self.failures: dict[tuple[str, str], Failures] = defaultdict(Failures)
        self.tools: dict[str, ToolTimes] = {}
        # By turn, the whole cause of an end that is about to come.
        self._details: dict[str, str] = {}
        self.has_many_sessions = False
        self._session: str | None = None

    def add(self, event: Event) -> None:
        turns_before, upkeep_before = self.totals.turns, self.totals.upkeep
        is_outermost = self.totals.add(event)
        if self.totals.turns > turns_before:
            self._day_of(event.time).turns += 1
        if self.totals.turns + self.totals.upkeep > turns_before + upkeep_before:
            self.has_many_sessions |= self._session not in (None, event.session)
            self._session = event.session
        match event:
            case UsageEvent():
                self._day_of(event.time).usage.add(event)
                self.models[event.model].add(event)
            # A call that was refused or held took no time, and a model may have made its name up.
            case ToolEnd() if not event.blocked_by and event.code != "pending":
                self._add_call(event)
            case TurnEnd(status="failed" | "halted" | "cancelled") if is_outermost:
                self._day_of(event.time).stopped_turns += event.status != "cancelled"
                failures = self.failures[event.status, event.cause or "error"]
                failures.count += 1
                failures.latest.append(evolve(event, reason=self._details.pop(event.turn, event.reason)))
            case Notice(kind="failure") if is_outermost:
                self._details[event.turn] = event.message

    def _day_of(self, time: datetime) -> Day:
        return self.days[time.astimezone().date()]

    def _add_call(self, end: ToolEnd) -> None:
        times = self.tools.get(end.tool) or self.tools.setdefault(end.tool, ToolTimes(end))
        times.calls += 1
        times.failed += has_failed(end)
        times.total_ms += end.duration_ms
        if end.duration_ms >= times.slowest.duration_ms:
            times.slowest = end
