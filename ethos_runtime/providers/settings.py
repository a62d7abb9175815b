"""The `[providers.<name>]`, `[models."<provider:name>"]` and `[retries]` tables."""

from attrs import field, frozen
from attrs.validators import ge, gt, optional

from ..masking import Secret


@frozen(kw_only=True)
class Endpoint:
    """A server that speaks a wire format which some plugin knows, under a provider name of its own."""

    base_url: str
    api: str = "openai-chat"
    api_key: Secret | None = None


@frozen(kw_only=True)
class ModelSettings:
    max_output_tokens: int | None = field(default=None, validator=optional(ge(1)))
    temperature: float | None = None


@frozen(kw_only=True)
class RetrySettings:
    attempts: int = field(default=4, validator=ge(1))
    first_delay_s: float = field(default=0.5, validator=ge(0))
    max_delay_s: float = field(default=30, validator=ge(0))
    stall_timeout_s: float = field(default=120, validator=gt(0))
