"""Records: what a session keeps besides its transcript, its events and its state."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from attrs import field, frozen

from .kinds import lifetime_of

_LONGEST_NAME = 250
# Encoded, a blob must fit in a line of an export and in one PostgreSQL value.
_LARGEST_BLOB_BYTES = 100 * 2**20


@frozen(kw_only=True)
class StoredRecord:
    """A small document, perhaps with bytes, that is named by its session, kind and key, and erased with its session.

    It is also erased with its `turn` and with its `sender`. One that `quotes_others`, as a summary does, is erased
    when anyone who wrote in the session is forgotten. The `Lifetime` of a kind can set that for all its records.

    A `blob` of None means that the bytes were not read. Putting such a record leaves the stored bytes as they are.

    The store sets `size`, `written` and `version`. A version is only ever compared for equality, and 0 means that
    the record is not stored. No version comes twice, not even for a record that was deleted and is made again.
    """

    session: str
    kind: str = field(converter=str)
    key: str
    tenant: str | None = None
    turn: str | None = None
    sender: str | None = None
    quotes_others: bool = False
    due: datetime | None = None
    data: Mapping[str, Any] = field(factory=dict)
    blob: bytes | None = field(default=None, repr=False)
    size: int = 0
    written: datetime | None = None
    version: int = 0

    def __attrs_post_init__(self) -> None:
        if lifetime_of(self.kind).quotes == "others":
            object.__setattr__(self, "quotes_others", True)
        if self.turn is None and lifetime_of(self.kind).rewind != "stays":
            raise ValueError(f"A rewind finds a {self.kind} record by its `turn`, so it needs one.")
        for label, name in (("kind", self.kind), ("key", self.key)):
            if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
                raise ValueError(f"A record's {label} is 1 to {_LONGEST_NAME} printable characters, not {name!r:.80}.")
        if self.due is not None and self.due.tzinfo is None:
            raise ValueError("A record's `due` time needs a time zone. Use datetime.now(UTC), for example.")
        if self.blob and len(self.blob) > _LARGEST_BLOB_BYTES:
            raise ValueError(f"A record holds at most 100 MiB, not {len(self.blob):,} bytes. Split it into several.")


def new_version() -> int:
    """Random, so that a record which is deleted and made again never takes an old reader's write. JSON can hold it."""
    return secrets.randbits(52) + 1
