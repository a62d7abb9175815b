"""Tells a message that is delivered again from another one that was given the same key."""

import hashlib
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..errors import ConfigError
from ..store import RecordKind, Store
from ..threads import in_thread

_QUICK_BYTES = 1_000_000


class KeyReused(ConfigError):
    """A key has come with something other than what it first came with."""

    cause = "key_reused"


def fingerprint(content: str, options: Mapping[str, Any]) -> str:
    """It is short, so that it says little of what middleware or masking took out of the text."""
    files = [(file.name, file.media_type, zlib.crc32(file.data)) for file in options.get("attachments", ())]
    return hashlib.sha256(ascii((content, options.get("sender"), files)).encode()).hexdigest()[:8]


async def take_fingerprint(content: str, options: Mapping[str, Any]) -> str:
    """As `fingerprint`, but large files are read in a thread."""
    is_quick = sum(len(file.data) for file in options.get("attachments", ())) <= _QUICK_BYTES
    return fingerprint(content, options) if is_quick else await in_thread(partial(fingerprint, content, options))


async def check_repeat(store: Store, session: str, earlier_turn: str, given: str) -> None:
    """Raises KeyReused. A turn that was erased, or that 0.1 or 0.2 stored, has no fingerprint to differ from."""
    record = await store.record(session, RecordKind.FINGERPRINT, earlier_turn)
    if record and record.data["digest"] != given:
        raise KeyReused("This key came with another message or answer before, so nothing was run. Give each its own.")
