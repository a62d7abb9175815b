"""The `[plugins.memory]` table."""

from typing import Literal

from attrs import field, frozen
from attrs.validators import ge


@frozen(kw_only=True)
class Settings:
    max_note_chars: int = field(default=8_000, validator=ge(1))
    # Off, because the shared note goes into everybody's prompt.
    senders_write_shared: bool = False
    search_scope: Literal["session", "tenant"] = "session"
