"""Tells a message that is delivered again from another one that was given the same key."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..errors import ConfigError
from ..store import RecordKind, Store
from ..threads import in_thread
from ..tools import Attachment

_QUICK_BYTES = 1_000_000


class KeyReused(ConfigError):
    """A key has come with something other than what it first came with."""

    cause = "key_reused"


def digest_of(content: str, sender: str | None = None, files: Sequence[Attachment] = ()) -> str:
    """A short digest of a message. A longer one would say more of what middleware or masking took out of the text."""
    described = [(file.name, file.media_type, hashlib.sha256(file.data).digest()) for file in files]
    return hashlib.sha256(ascii((content, sender, described)).encode()).hexdigest()[:8]


async def fingerprint(content: str, options: Mapping[str, Any]) -> str:
    """The digest of a message with its turn's options. Large files are read in a thread."""
    files = options.get("attachments", ())
    digest = partial(digest_of, content, options.get("sender"), files)
    return digest() if sum(len(file.data) for file in files) <= _QUICK_BYTES else await in_thread(digest)


async def check_repeat(store: Store, session: str, earlier_turn: str, given: str) -> None:
    """Raises KeyReused. A turn that was erased, or that 0.1 or 0.2 stored, has no fingerprint to differ from."""
    record = await store.record(session, RecordKind.FINGERPRINT, earlier_turn)
    if record and record.data["digest"] != given:
        raise KeyReused("This key came with another message or answer before, so nothing was run. Give each its own.")
