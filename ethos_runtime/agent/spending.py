"""What a turn has used, and the cap on what its session may cost. A child's use is its parent's too."""

from __future__ import annotations

from msgspec import Struct

from ..errors import Halt
from ..eventlog.journal import Journal
from ..events import Notice
from ..providers import Usage
from ..providers.models import Model

_MOST_UNPRICED = 2


class Spending(Struct):
    """Adds up one turn's usage, and keeps the session's total cost in its stored state."""

    journal: Journal
    parent: Spending | None = None
    cap: float | None = None
    _used: Usage | None = None
    # Whether this turn's latest reply had no cost. A model that has a price gets another chance in the next turn.
    _lacks_usage: bool = False

    @property
    def usage(self) -> Usage:
        return self._used or Usage()

    def check(self) -> None:
        """Call it before each request. A request's cost is known only afterwards, so the last one may pass the cap."""
        if self.cap is not None and (spent := self.journal.state.get("cost_usd", 0)) >= self.cap:
            raise Halt(f"Stopped: hit the ${self.cap:g} cost cap for this session (${spent:.4g} spent)", "cost_limit")
        if self.parent:
            self.parent.check()

    def check_price(self, model: Model) -> None:
        """Only a reply shows whether a service reports its costs, so a model with no price is asked once."""
        if self.cap is not None and self.journal.state.get("unpriced", {}).get(model.id, 0) >= _MOST_UNPRICED:
            if model.info.price is None:
                raise self._unenforceable(model.id, f'Set its price under [models."{model.id}"].')
            if self._lacks_usage:
                raise self._unenforceable(model.id, "Its service reports no usage. Turn that on, or lift max_cost_usd.")
        if self.parent:
            self.parent.check_price(model)

    def add(self, usage: Usage, model: Model) -> None:
        self._used = self._used + usage if self._used else usage
        if usage.cost_usd:
            self.journal.remember(cost_usd=round(self.journal.state.get("cost_usd", 0) + usage.cost_usd, 12))
        if self.cap is not None:
            self._note_whether_priced(usage, model)
        if self.parent:
            self.parent.add(usage, model)

    def _note_whether_priced(self, usage: Usage, model: Model) -> None:
        """Any service may leave the usage out of one reply. Tokens that come with no cost are no such slip."""
        unpriced = self.journal.state.get("unpriced", {})
        before = unpriced.get(model.id, 0)
        self._lacks_usage = usage.cost_usd is None
        count = 0 if usage.cost_usd is not None else _MOST_UNPRICED if usage.input_tokens else before + 1
        if count != before:
            self.journal.remember(unpriced=unpriced | {model.id: count})
        if count and not before:
            remedy = f'Set its price under [models."{model.id}"].' if usage.input_tokens else "It reported no usage."
            message = f"The cost of {model.id} is unknown, so the ${self.cap:g} cost cap will stop it. {remedy}"
            self.journal.emit(Notice, kind="cost_cap", message=message)

    def _unenforceable(self, model: str, remedy: str) -> Halt:
        reason = f"Stopped: the ${self.cap:g} cost cap cannot be kept, since the cost of {model} is unknown. {remedy}"
        return Halt(reason, "cost_limit")
