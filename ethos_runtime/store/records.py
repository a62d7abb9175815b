"""Records: what a session keeps besides its transcript, its events and its state."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

from attrs import field, frozen

_LONGEST_NAME = 250
# Encoded, a blob must fit in a line of an export and in one PostgreSQL value.
_LARGEST_BLOB_BYTES = 100 * 2**20


class RecordKind(StrEnum):
    """The kinds that stores treat specially. Any other name is a kind too."""

    # Pruning leaves a session whole while it has one of these.
    PAUSE = "pause"
    # Pruning never removes a session that has one. `data["claimed"]` is when a firing that is not over was begun.
    JOB = "job"
    # What a model was sent in the turn that is its key. It is pruned with the turn's events, and `data["pieces"]`
    # lists the keys of the pieces that it needs. A piece is pruned once no request lists it. Both may quote anyone
    # in the session, and any note that the tenant shares.
    REQUEST = "request"
    REQUEST_PIECE = "request_piece"
    # A list of tools that many sessions' requests name. It belongs to no session, and is never erased or pruned.
    REQUEST_TOOLS = "request_tools"
    # Its key is a turn that was rewound, which search leaves out. It has no `turn`, so erasing that turn spares it.
    REWOUND = "rewound"
    # Someone whose words are in a turn, though no event says so: they gave a reason for a denial in it, or they
    # started or steered it and its events were pruned. The turn is erased when they are forgotten.
    SPEAKER = "speaker"


REQUEST_KINDS = (RecordKind.REQUEST, RecordKind.REQUEST_PIECE)


@frozen(kw_only=True)
class StoredRecord:
    """A small document, perhaps with bytes, that is named by its session, kind and key, and erased with its session.

    It is also erased with its `turn` and with its `sender`. One that `quotes_others`, as a summary does, is erased
    when anyone who wrote in the session is forgotten.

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
