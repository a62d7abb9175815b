"""Keeps some disk space aside, because SQLite needs room to write even in order to remove something."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

# The write-ahead log reaches 4 MB between checkpoints, and the file may have to grow by as much to take it in.
_LARGEST_BYTES = 16 * 2**20
# An open store needs an index of its log, which takes 32 KB.
_BYTES_FOR_OPENING = 64 * 1024
# With this much free, a removal does not need the reserve, which would have to be written again.
_AMPLE_BYTES = 2**30


class Reserve:
    """A file of zeros beside the store, which grows with it. The methods that take a connection are a writer's jobs."""

    def __init__(self, store: Path) -> None:
        self._path = store.with_name(f"{store.name}-reserve")
        self._borrowers = 0

    def top_up(self, db: Connection) -> None:
        if self._borrowers:
            return
        stored = db.execute("PRAGMA page_count").fetchone()[0] * db.execute("PRAGMA page_size").fetchone()[0]
        with suppress(OSError), open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            size = file.tell()
            half_of_the_room = (shutil.disk_usage(self._path).free + size) // 2
            file.write(bytes(max(min(2 * stored, _LARGEST_BYTES, half_of_the_room) - size, 0)))

    def lend(self, db: Connection) -> None:
        self._borrowers += 1
        with suppress(OSError):
            if shutil.disk_usage(self._path).free < _AMPLE_BYTES:
                self._path.unlink()

    def take_back(self, db: Connection) -> None:
        self._borrowers -= 1
        self.top_up(db)

    def make_room_to_open(self) -> None:
        """The rest stays, or the next turns would use it up before anyone prunes."""
        with suppress(OSError):
            os.truncate(self._path, max(self._path.stat().st_size - _BYTES_FOR_OPENING, 0))
