"""The `[plugins.code]` table."""

from attrs import field, frozen
from attrs.validators import gt


@frozen(kw_only=True)
class Settings:
    test_command: str | None = None
    lint_command: str | None = None
    timeout_s: float = field(default=600, validator=gt(0))
