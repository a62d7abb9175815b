"""Tells a database that was only read from one that was written, since a reader changes files too.

SQLite makes `-shm` and `-wal`, and as it closes it moves the log's pages into the database. `git diff` writes the
index again, with the times and inodes of the view's copies.
"""

from __future__ import annotations

import contextlib
import os
import struct
from typing import Any

from .local_tree import FILE, LocalTree

COMPANIONS = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_INDEX_HEADER_BYTES, _INDEX_ENTRY_BYTES, _HAS_MORE_FLAGS = 12, 62, 0x40


class Databases:
    """The databases in one tree."""

    def __init__(self, tree: LocalTree) -> None:
        self._tree = tree
        # What each database that came with a log held at that time, and what each index of git's did.
        self._digests: dict[str, str] = {}

    def note_fetched(self, name: str) -> None:
        tree, name = self._tree, database_of(name)
        files = [name] if _is_git_index(name) else [f"{name}-wal", name]
        if all(tree.state(one) == FILE and tree.status_if_untouched(one) for one in files):
            with contextlib.suppress(OSError):
                self._digests[name] = self._digest(name)

    def forget(self, name: str) -> None:
        self._digests.pop(database_of(name), None)

    def without_reads(self, changes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        names = {change["path"] for change in changes}
        concerned = {database_of(name) for name in names if name.endswith(COMPANIONS)} | (names & set(self._digests))
        opened = set(filter(self._is_database, concerned))
        only_read = set(filter(self._was_only_read, opened))
        return [
            change
            for change in changes
            if (database := database_of(change["path"])) not in only_read
            # This one is shared memory, which means nothing outside the sandbox.
            and not (database in opened and change["path"].endswith("-shm") and change["kind"] == "file")
        ]

    def _is_database(self, name: str) -> bool:
        local = self._tree.local(name)
        return os.path.isfile(local) and (_is_git_index(name) or _is_sqlite(local))

    def _was_only_read(self, name: str) -> bool:
        tree = self._tree
        if name in self._digests:
            is_same_mode = tree.placed[name].fingerprint[4:] == (os.lstat(tree.local(name)).st_mode,)
            return (is_same_mode or _is_git_index(name)) and self._digest(name) == self._digests[name]
        is_untouched = tree.state(name) == FILE and tree.status_if_untouched(name) is not None
        return is_untouched and not _has_log(tree.local(name))

    def _digest(self, name: str) -> str:
        return (_index_digest if _is_git_index(name) else _content_digest)(self._tree.local(name))


def database_of(name: str) -> str:
    """The database that a companion belongs to. Any other name is given back."""
    return name.rpartition("-")[0] if name.endswith(COMPANIONS) else name


def is_part_of_database(name: str, content: bytes) -> bool:
    return name.endswith(COMPANIONS) or content.startswith(_HEADER)


def _is_sqlite(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False


def _has_log(path: str) -> bool:
    return os.path.isfile(f"{path}-wal") and os.path.getsize(f"{path}-wal") > _LOG_HEADER_BYTES


def _content_digest(path: str) -> str:
    """A digest of the pages that a reader would see, wherever they are now. Raises OSError."""
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as database, open(f"{path}-wal" if _has_log(path) else os.devnull, "rb") as log:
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


def _is_git_index(name: str) -> bool:
    return name.endswith("/index") and ".git" in name.split("/")


def _index_digest(path: str) -> str:
    """A digest of each entry's mode, object, flags and name. It is of the whole file if that cannot be parsed."""
    import hashlib

    with open(path, "rb") as file:
        index = file.read()
    try:
        _, version, count = struct.unpack_from(">4sII", index)
        entries, start = [], _INDEX_HEADER_BYTES
        for _ in range(count):
            name = start + _INDEX_ENTRY_BYTES + (2 if index[start + 60] & _HAS_MORE_FLAGS else 0)
            if version == 4:  # a number comes before each name, and no padding after it
                while index[name] & 0x80:
                    name += 1
                name += 1
            end = index.index(0, name) + 1
            entries.append(index[start + 24 : start + 28] + index[start + 40 : end])
            start = end if version == 4 else end + (start - end) % 8
    except (struct.error, IndexError, ValueError):
        entries = [index]
    return hashlib.sha256(b"".join(entries)).hexdigest()
