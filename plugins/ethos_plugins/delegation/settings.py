"""The `[plugins.delegation]` table."""

from attrs import field, frozen
from attrs.validators import ge, gt


@frozen(kw_only=True)
class Settings:
    max_depth: int = field(default=2, validator=ge(0))
    timeout_s: float = field(default=1800, validator=gt(0))
    # None allows every installed personality.
    personalities: tuple[str, ...] | None = None
    # Patterns for the tools that a child may have although its parent does not.
    extra_tools: tuple[str, ...] = ()
