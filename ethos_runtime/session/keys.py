"""Tells a message that is delivered again from another one that was given the same key."""

import hashlib
from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError
from ..store import RecordKind, Store


class KeyReused(ConfigError):
    """A key has come with something other than what it first came with."""

    cause = "key_reused"


def fingerprint(content: str, options: Mapping[str, Any]) -> str:
    """It is short, so that it says little of what middleware or masking took out of the text."""
    files = [(file.name, len(file.data)) for file in options.get("attachments", ())]
    return hashlib.sha256(ascii((content, options.get("sender"), files)).encode()).hexdigest()[:8]


async def check_repeat(store: Store, session: str, earlier_turn: str, given: str) -> None:
    """Raises KeyReused. A turn that was erased, or that 0.1 or 0.2 stored, has no fingerprint to differ from."""
    record = await store.record(session, RecordKind.FINGERPRINT, earlier_turn)
    if record and record.data["digest"] != given:
        raise KeyReused("This key came with another message or answer before, so nothing was run. Give each its own.")
