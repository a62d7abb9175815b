"""Tells a SQLite database that was only read from one that was written.

A reader changes files too: it makes `-shm` and `-wal`, and as it closes it moves the log's pages into the database.
"""

from __future__ import annotations

import os
import struct

COMPANIONS = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24


def database_of(name: str) -> str:
    """The database that a companion belongs to. Any other name is given back."""
    return name.rpartition("-")[0] if name.endswith(COMPANIONS) else name


def is_part_of_database(name: str, content: bytes) -> bool:
    return name.endswith(COMPANIONS) or content.startswith(_HEADER)


def is_database(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False


def has_log(path: str) -> bool:
    return os.path.isfile(f"{path}-wal") and os.path.getsize(f"{path}-wal") > _LOG_HEADER_BYTES


def content_digest(path: str) -> str:
    """A digest of the pages that a reader would see, wherever they are now. Raises OSError."""
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as database, open(f"{path}-wal" if has_log(path) else os.devnull, "rb") as log:
        page_bytes = int.from_bytes(database.read(18)[16:], "big")
        page_bytes = 65_536 if page_bytes == 1 else max(page_bytes, 512)
        pages, logged = os.path.getsize(path) // page_bytes, {}
        salt, uncommitted = log.read(_LOG_HEADER_BYTES)[16:24], {}
        # Frames with another salt are left over from before the log was last reset.
        while len(frame := log.read(_FRAME_HEADER_BYTES + page_bytes)) > page_bytes and frame[8:16] == salt:
            number, pages_after_commit = struct.unpack(">II", frame[:8])
            uncommitted[number] = log.tell() - page_bytes
            if pages_after_commit:
                logged.update(uncommitted)
                pages, uncommitted = min(pages_after_commit, pages + len(logged)), {}
        for number in range(1, pages + 1):
            file, offset = (log, logged[number]) if number in logged else (database, (number - 1) * page_bytes)
            digest.update(os.pread(file.fileno(), page_bytes, offset))
    return digest.hexdigest()
