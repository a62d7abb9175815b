"""Writes that happen whole or not at all."""

import os
import secrets
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

TEMP_PREFIX = ".ethos-tmp-"

# Process-wide on purpose: two runtimes in one process may share a folder.
_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_registry = threading.Lock()


@contextmanager
def locked(real: str) -> Iterator[None]:
    with _registry:
        lock = _locks.setdefault(real, threading.Lock())
    with lock:
        yield


def write_atomically(absolute: str, content: bytes, before_rename: Callable[[], None]) -> None:
    folder = os.path.dirname(absolute)
    missing = []
    parent = folder
    while not os.path.lexists(parent):
        missing.append(parent)
        parent = os.path.dirname(parent)
    temporary = os.path.join(folder, TEMP_PREFIX + secrets.token_hex(8))
    try:
        if missing:
            os.makedirs(folder, exist_ok=True)
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(absolute).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        before_rename()
        os.replace(temporary, absolute)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        for made in missing:
            with suppress(OSError):
                os.rmdir(made)
        raise
    with suppress(OSError):  # not every file system can sync a directory
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
