"""The counts and sums of a replay, which take the same room however many cases there are."""

from typing import Any

from attrs import asdict, define, field

from ...providers import Usage
from ...replay import Case
from ..phrases import dollars

_MOST_REASONS, _EXAMPLES = 20, 3
_OTHER_REASONS = "There were other reasons, which --json gives."


@define
class Reason:
    """How many turns were not replayed for one reason, and the first few of them."""

    count: int = 0
    turns: list[str] = field(factory=list)


@define(kw_only=True)
class Tally:
    is_recorded: bool
    # False until every chosen turn has been gone through.
    is_whole: bool = False
    cases: int = 0
    changed: int = 0
    skipped: int = 0
    saved: int = 0
    reasons: dict[str, Reason] = field(factory=dict)
    notes: dict[str, None] = field(factory=dict)
    spent: Usage = Usage(cost_usd=0)
    # Only a turn that ran to its end on both sides says what the change would cost.
    finished: int = 0
    before: Usage = Usage(cost_usd=0)
    after: Usage = Usage(cost_usd=0)

    def add(self, case: Case) -> None:
        self.cases += 1
        self.saved += case.saved is not None
        self.spent += case.after.usage
        if len(self.notes) < _MOST_REASONS:
            self.notes |= dict.fromkeys(case.notes)
        if case.skipped:
            self.skipped += 1
            has_room = case.skipped in self.reasons or len(self.reasons) < _MOST_REASONS
            reason = self.reasons.setdefault(case.skipped if has_room else _OTHER_REASONS, Reason())
            reason.count += 1
            reason.turns = [*reason.turns, case.turn][:_EXAMPLES]
            return
        self.changed += case.changed
        if case.after.status and case.after.model and not self.is_recorded:
            self.finished += 1
            self.before, self.after = self.before + case.before.usage, self.after + case.after.usage

    @property
    def compared(self) -> int:
        return self.cases - self.skipped

    @property
    def unchanged(self) -> int:
        return self.compared - self.changed

    @property
    def spent_in_words(self) -> str:
        return in_words(self.spent)

    @property
    def cost_change(self) -> tuple[str, str]:
        """The change, and the two amounts: in dollars if both sides have a price, and else in tokens."""
        is_priced = None not in (self.before.cost_usd, self.after.cost_usd)
        old, new = [(one.cost_usd or 0) if is_priced else _tokens(one) for one in (self.before, self.after)]
        spelled = f"{dollars(old)} → {dollars(new)}" if is_priced else f"{old:,} → {new:,} tokens"
        return f"{new / old - 1:+.0%}" if old else "from nothing" if new else "none", spelled

    def to_json(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("cases", "changed", "unchanged", "skipped", "saved")}
        cost = {"turns": self.finished, "before": asdict(self.before), "after": asdict(self.after)}
        reasons = {why: reason.count for why, reason in self.reasons.items()}
        return counts | {"complete": self.is_whole, "reasons": reasons, "spent": asdict(self.spent), "cost": cost}


def in_words(usage: Usage) -> str:
    return f"{_tokens(usage):,} tokens" if usage.cost_usd is None else dollars(usage.cost_usd)


def _tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens
