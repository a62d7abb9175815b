"""The `[plugins.nats]` table."""

from attrs import field, frozen
from attrs.validators import ge, gt, le, matches_re, optional

from ethos_runtime import Secret
from ethos_runtime.events import Audience


@frozen(kw_only=True)
class NatsSettings:
    # Several servers of one cluster are separated by commas.
    url: str | None = field(default=None, repr=False)
    user: str | None = None
    password: Secret | None = None
    token: Secret | None = None
    audience: Audience = "internal"
    stream: str = field(default="ETHOS", validator=matches_re(r"[A-Za-z0-9_-]{1,64}"))
    prefix: str = field(default="ethos", validator=matches_re(r"[A-Za-z0-9_-]{1,64}(\.[A-Za-z0-9_-]{1,64}){0,7}"))
    # These three shape a new stream. One that exists is left as it is.
    replicas: int = field(default=1, validator=[ge(1), le(5)])
    max_age_s: float | None = field(default=None, validator=optional(gt(0)))
    duplicate_window_s: float = field(default=600, validator=gt(0))
