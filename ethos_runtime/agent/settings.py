"""The `[sessions]` table."""

from attrs import field, frozen
from attrs.validators import ge


@frozen(kw_only=True)
class SessionSettings:
    max_queued_turns: int = field(default=32, validator=ge(0))
    max_cached: int = field(default=256, validator=ge(1))
