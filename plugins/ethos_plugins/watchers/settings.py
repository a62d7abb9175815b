"""The `[plugins.watchers]` table."""

from typing import Literal

from attrs import field, frozen
from attrs.validators import ge, gt, optional


@frozen(kw_only=True)
class Settings:
    """A limit of 0 turns its rule off. The lists add to the built-in ones."""

    max_identical_calls: int | None = field(default=None, validator=optional(ge(0)))
    max_failures_in_a_row: int | None = field(default=None, validator=optional(ge(0)))
    max_calls_per_window: int = field(default=0, validator=ge(0))
    window_s: float = field(default=60, validator=gt(0))
    network_after_credentials: Literal["allow", "ask", "deny", "halt"] = "ask"
    credential_files: tuple[str, ...] = ()
    network_tools: tuple[str, ...] = ()
