"""Ends a turn that is stuck: the same calls with the same results, or one failure after another.

Each caller has its own streaks: the model for one turn, a script for one run. Calls made side by side count
once, since their caller had not yet seen a result that it could have learned from.
"""

from attrs import define, field
from cachetools import LRUCache

from ethos_runtime import ToolCall, ToolResult, Verdict

from .settings import Settings

# For a limit that is not set. Scripts then have none: their cap on calls ends a loop, which costs no tokens.
_MODEL_LIMIT = 25
_LONGEST_CYCLE = 4
_CALLERS_KEPT = 32


@define
class _Streak:
    # The latest distinct calls, each with its result, as hashes.
    recent: dict[int, int] = field(factory=dict)
    repeats: int = 0
    failures: int = 0
    counted: bool = False

    def record(self, asked: int, answered: int, step: int) -> None:
        self.repeats = self.repeats + step if self.recent.pop(asked, None) == answered else 0
        self.recent[asked] = answered
        if len(self.recent) > _LONGEST_CYCLE:
            del self.recent[next(iter(self.recent))]


class StreakRule:
    name = "streaks"
    only_calls = True

    def __init__(self, settings: Settings) -> None:
        limits = settings.max_identical_calls, settings.max_failures_in_a_row
        self._for_model = [_MODEL_LIMIT if limit is None else limit for limit in limits]
        self._for_scripts = [limit or 0 for limit in limits]

    def ignores(self, call: ToolCall) -> bool:
        return call.parent_id is not None and not any(self._for_scripts)

    def before_call(self, call: ToolCall) -> Verdict | None:
        max_identical, max_failures = self._for_scripts if call.parent_id else self._for_model
        if not (max_identical or max_failures):
            return None
        streak = self._streak(call)
        streak.counted = False
        if 0 < max_identical <= streak.repeats + 1 and _fingerprint(call) in streak.recent:
            return _halt_repeats(call, max_identical)
        if 0 < max_failures <= streak.failures:
            return Verdict.halt(f"Stopped: {max_failures} tool calls failed in a row (max_failures_in_a_row)")
        return None

    def after_call(self, call: ToolCall, result: ToolResult) -> None:
        if call.parent_id and not any(self._for_scripts):
            return
        streak = self._streak(call)
        step, streak.counted = 0 if streak.counted else 1, True
        streak.record(_fingerprint(call), hash(result.text), step)
        streak.failures = streak.failures + step if result.is_error else 0

    def after_refusal(self, call: ToolCall, result: ToolResult) -> Verdict | None:
        """Only repeats count: most refusals skip `before_call`, so nothing shows which were made side by side."""
        max_identical, _ = self._for_scripts if call.parent_id else self._for_model
        if not max_identical:
            return None
        streak = self._streak(call)
        # By its code, since the wording can vary, as the rate rule's does.
        streak.record(_fingerprint(call), hash(result.code), 1)
        return _halt_repeats(call, max_identical) if streak.repeats >= max_identical else None

    def _streak(self, call: ToolCall) -> _Streak:
        callers: LRUCache[tuple[str, str | None], _Streak] | None = call.state.get(self)
        if callers is None:
            callers = call.state[self] = LRUCache(_CALLERS_KEPT)
        return callers.get(caller := (call.turn, call.parent_id)) or callers.setdefault(caller, _Streak())


def _halt_repeats(call: ToolCall, limit: int) -> Verdict:
    return Verdict.halt(
        f"Stopped: {call.tool[:100]} was repeated after {limit} calls in a row brought nothing new "
        "(max_identical_calls)"
    )


def _fingerprint(call: ToolCall) -> int:
    return hash((call.tool, repr(sorted(call.args.items()))))
