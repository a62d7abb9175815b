"""The `[providers.<name>]`, `[models."<provider:name>"]` and `[retries]` tables."""

from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import ge, gt, optional

from ..masking import Secret


@frozen(kw_only=True)
class Endpoint:
    """A server under a provider name of its own. With no `api` it speaks Chat Completions, or what its preset does."""

    base_url: str
    api: Literal["openai-chat", "openai-responses", "anthropic"] | None = None
    api_key: Secret | None = None
    # The header that carries the key, in place of the format's own. In Authorization it is a bearer token.
    key_header: str | None = None
    headers: dict[str, str | Secret] = field(factory=dict, repr=False)


@frozen(kw_only=True)
class Price:
    """US dollars per million tokens. Cached tokens cost as much as other input unless a rate is given."""

    input: float = field(validator=ge(0))
    output: float = field(validator=ge(0))
    cache_read: float | None = field(default=None, validator=optional(ge(0)))
    cache_write: float | None = field(default=None, validator=optional(ge(0)))
    per_request: float = field(default=0, validator=ge(0))


@frozen(kw_only=True)
class ModelSettings:
    """None leaves the choice to the service. `extra` is merged into the top level of each request's body."""

    max_output_tokens: int | None = field(default=None, validator=optional(ge(1)))
    temperature: float | None = field(default=None, validator=optional(ge(0)))
    reasoning: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    thinking_tokens: int | None = field(default=None, validator=optional(ge(1024)))
    context_window: int | None = field(default=None, validator=optional(ge(1)))
    price: Price | None = None
    images: bool = True
    # None leaves it to the provider. True has no effect on one that lacks `takes_pdfs`.
    pdfs: bool | None = None
    extra: dict[str, Any] = field(factory=dict, hash=False)

    @extra.validator
    def _leaves_the_conversation_alone(self, _: object, extra: dict[str, Any]) -> None:
        if taken := sorted(extra.keys() & {"messages", "input", "tools", "stream"}):
            raise ValueError(f"extra cannot set {taken[0]!r}, which the runtime fills in")


@frozen(kw_only=True)
class RetrySettings:
    attempts: int = field(default=4, validator=ge(1))
    first_delay_s: float = field(default=0.5, validator=ge(0))
    max_delay_s: float = field(default=60, validator=ge(0))
    # A model that reasons in private can be silent for minutes.
    stall_timeout_s: float = field(default=300, validator=gt(0))
