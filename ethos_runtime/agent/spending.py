"""What a turn has used, and the cap on what its session may cost. A child's use is its parent's too."""

from __future__ import annotations

from attrs import define

from ..errors import Halt
from ..eventlog.journal import Journal
from ..events import Notice
from ..providers import Usage


@define
class Spending:
    """Adds up one turn's usage, and keeps the session's total cost in its stored state."""

    journal: Journal
    parent: Spending | None = None
    cap: float | None = None
    _used: Usage | None = None
    _warned: bool = False

    @property
    def usage(self) -> Usage:
        return self._used or Usage()

    def check(self) -> None:
        """Call it before each request. A request's cost is known only afterwards, so the last one may pass the cap."""
        if self.cap is not None and (spent := self.journal.state.get("cost_usd", 0)) >= self.cap:
            raise Halt(f"Stopped: hit the ${self.cap:g} cost cap for this session (${spent:.4g} spent)", "cost_limit")
        if self.parent:
            self.parent.check()

    def add(self, usage: Usage, model: str) -> None:
        self._used = self._used + usage if self._used else usage
        if usage.cost_usd:
            self.journal.remember(cost_usd=round(self.journal.state.get("cost_usd", 0) + usage.cost_usd, 12))
        elif usage.cost_usd is None and self.cap is not None and not self._warned:
            self._warned = True
            remedy = f'Set its price under [models."{model}"].' if usage.input_tokens else "It reports no usage."
            message = f"The ${self.cap:g} cost cap cannot be enforced: the cost of {model} is unknown. {remedy}"
            self.journal.emit(Notice, kind="cost_cap", message=message)
        if self.parent:
            self.parent.add(usage, model)
