"""Opens the workspace's files for reading, without harm to a database that the host's own process has open.

When a process closes any descriptor of a file, it loses all its POSIX locks on that file. Another program then takes
the database for unused and removes its log, and the host's later commits are lost. So while this process has such a
file open elsewhere, our descriptor is kept for the next read, and not closed.
"""

import fcntl
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_SQLITE_HEADER = b"SQLite format 3\0"
# A `struct flock` that asks about a write lock on the whole file. Its first field is the kind of lock.
_ANY_LOCK = fcntl.F_WRLCK.to_bytes(2, sys.byteorder) + bytes(30)

# The descriptors that wait to be closed, each with its file's device and inode.
_kept: dict[int, tuple[int, int]] = {}
_keeping = threading.Lock()


class opened:
    """Gives a descriptor for a `with` block. Raises OSError."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> int:
        kept = _take_kept(self._path) if _kept else None
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) if kept is None else kept
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        if self._path.endswith("-shm") or _may_be_locked(self._descriptor):
            _close_when_harmless(self._descriptor)
        else:
            os.close(self._descriptor)


@contextmanager
def opened_stream(path: str) -> Iterator[BinaryIO]:
    with opened(path) as descriptor, open(descriptor, "rb", closefd=False) as stream:
        yield stream


def _may_be_locked(descriptor: int) -> bool:
    """SQLite may take a lock at any moment. Linux can also tell of the locks that other libraries hold."""
    try:
        if os.pread(descriptor, len(_SQLITE_HEADER), 0) == _SQLITE_HEADER:
            return True
        if sys.platform != "linux":
            return False
        return int.from_bytes(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _ANY_LOCK)[:2], sys.byteorder) != fcntl.F_UNLCK
    except OSError:
        return False


def _take_kept(path: str) -> int | None:
    wanted = _identity(path)
    with _keeping:
        for descriptor, file in _kept.items():
            if file == wanted:
                del _kept[descriptor]
                os.lseek(descriptor, 0, os.SEEK_SET)
                return descriptor
    return None


def _close_when_harmless(descriptor: int) -> None:
    """It also closes those from earlier reads whose files nothing else has open any more."""
    with _keeping:
        _kept[descriptor] = _identity(descriptor)
        in_use = set()
        with suppress(OSError):
            for other in set(map(int, os.listdir("/dev/fd"))).difference(_kept):
                with suppress(OSError):  # it has been closed meanwhile
                    in_use.add(_identity(other))
        for unneeded in [kept for kept, file in _kept.items() if file not in in_use]:
            del _kept[unneeded]
            os.close(unneeded)


def _identity(file: str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino
