"""The cap on what one replay may spend."""

from ..errors import ConfigError
from ..providers import Usage
from .case import NotReplayable

DEFAULT_CAP_USD = 5.0
# Under the default cap, so that a model with no known price is neither refused nor left without a limit.
_ASSUMED_USD_PER_TOKEN = 5 / 1_000_000


class Allowance:
    """A request's cost is known only afterwards, so those that are under way may pass the cap."""

    def __init__(self, cap: float | None) -> None:
        if cap is not None and not (isinstance(cap, int | float) and cap >= 0):
            raise ConfigError(f"The cap on a replay's cost is a number of dollars, not {cap!r:.80}.")
        self._is_default, self._cap = cap is None, DEFAULT_CAP_USD if cap is None else cap
        self._spent = 0.0

    def add(self, usage: Usage, model: str) -> None:
        if usage.cost_usd is not None:
            self._spent += usage.cost_usd
        elif self._is_default:
            self._spent += (usage.input_tokens + usage.output_tokens) * _ASSUMED_USD_PER_TOKEN
        elif self._cap != float("inf"):
            raise ConfigError(
                f"The replay was stopped, since the cost of {model} is unknown. "
                f'Set its price under [models."{model}"], or replay with no cap of your own.'
            )

    def check(self) -> None:
        if self._spent >= self._cap:
            raise NotReplayable(f"The replay reached its cap of ${self._cap:g}. Raise max_cost_usd, or --max-cost.")
