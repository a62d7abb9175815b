"""What a provider is asked, and what it answers. Retries, fallback and compaction are the core's job."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Protocol

from attrs import frozen

from ..errors import EthosError
from .messages import Message
from .settings import ModelSettings, Price


@frozen(kw_only=True)
class ToolSpec:
    """A tool as a model is told of it."""

    name: str
    description: str
    input_schema: Mapping[str, Any]


@frozen(kw_only=True)
class Request:
    """`instructions` and `tools` stay the same from turn to turn, so they can be cached; `context` varies."""

    model: str
    messages: Sequence[Message]
    instructions: str = ""
    context: str = ""
    tools: Sequence[ToolSpec] = ()
    settings: ModelSettings = ModelSettings()
    session: str = ""


@frozen(slots=False)  # quicker to make, as the events are
class TextChunk:
    """More of the answer. A chunk with `provider_data` ends its part, and the part keeps that data.

    An empty chunk only says that the model is still at work, which holds off the stall timeout.
    """

    text: str
    provider_data: Any = None


@frozen
class ThinkingChunk:
    """More reasoning. A chunk with `provider_data` ends its part, and the part keeps that data."""

    text: str
    provider_data: Any = None


@frozen(kw_only=True)
class ToolCallChunk:
    """One whole call. The core parses `arguments` and replaces an id that is blank or taken."""

    name: str
    arguments: str | Mapping[str, Any]
    id: str = ""
    provider_data: Any = None


@frozen(kw_only=True)
class Usage:
    """`input_tokens` includes the cached ones. An unknown cost is None, never 0."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        """One unknown cost makes the total unknown, so start a sum from `Usage(cost_usd=0)`."""
        cost = None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost_usd=cost,
        )


@frozen
class Finish:
    """The model ended its reply: `stop`, `length` or `refusal`. A stream without one was cut off.

    `explanation` is what the service says of a refusal, which goes to the log.
    """

    reason: str = "stop"
    explanation: str = ""


Chunk = TextChunk | ThinkingChunk | ToolCallChunk | Usage | Finish


@frozen(kw_only=True)
class ModelInfo:
    """`long_prices` replace `price` for a prompt of more than so many tokens, in rising order."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    price: Price | None = None
    long_prices: tuple[tuple[int, Price], ...] = ()


_FOR_STRANGERS = {
    "auth": "The model's service did not accept the operator's key. The operator's log has the cause.",
    "quota": "The model's service takes no more requests for now. The operator's log has the cause.",
    "rate_limit": "The model's service is busy. Try again in a moment.",
    "network": "The model's service could not be reached. Try again later.",
    "overflow": "The conversation is too long for the model. Send less, or start a new one.",
    "policy": "The model's service objects to something that was said.",
    "bad_request": "The model's service refused the request. The operator's log has the cause.",
}


class ProviderError(EthosError):
    """A failed request.

    The core retries the kinds `rate_limit`, `server`, `network`, `stall` and `incomplete`, then turns to
    the fallback models, as it does at once for `quota`. Others, such as `auth`, `bad_request` and `overflow`,
    would fail the same way again. `policy` means that the service objects to what was said, so the core leaves that
    turn out of later requests. `should_retry` is the service's own word on retrying, which overrules the kind.
    The core sets `model` to the id of the model that failed.
    """

    cause = "provider"

    should_retry: bool | None = None
    # The status of the service's answer, if it refused the request outright.
    http_status: int | None = None

    def __init__(
        self, kind: str, retry_after: float | None = None, *, message: str = "", should_retry: bool | None = None
    ) -> None:
        super().__init__(message or f"The model request failed ({kind}).")
        self.kind = kind
        self.retry_after = retry_after
        self.should_retry = should_retry
        self.model: str | None = None
        self.public = _FOR_STRANGERS.get(kind, "The model's service failed. Try again later.")

    @property
    def retryable(self) -> bool:
        if self.should_retry is not None:
            return self.should_retry
        return self.kind in ("rate_limit", "server", "network", "stall", "incomplete")


class Provider(Protocol):
    """A source of model replies.

    Optional attributes: `default_model`, offered when the user names no model (None while the provider has
    no key), and `secrets`, the Secrets to mask.

    Optional methods: `unusable_tools(model, tools)` gives by name the reason why the service would refuse a tool,
    and the core leaves it out with a notice. `refused_setting(model, settings)` gives the reason why the model would
    refuse those settings, or None, and the core raises it as a ConfigError at start-up. `with_key(key, model)`
    gives a copy for `runtime.provider`, which uses that key, has that `default_model`, and sets `has_own_key`. The
    key is text, or a Secret if it comes from a command. `takes_pdfs(model)` says whether a user's message may hold
    `Document` parts. Without it, none does.
    """

    @property
    def name(self) -> str: ...

    def stream(self, request: Request) -> AsyncIterator[Chunk]: ...

    def info(self, model: str) -> ModelInfo: ...
