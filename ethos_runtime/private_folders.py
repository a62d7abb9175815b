"""Temporary folders for users' files, which a process that is killed does not leave behind for good.

A folder is locked for as long as it is in use, so the next process can tell one that was abandoned, and remove it.
"""

import os
from contextlib import suppress
from typing import Literal, get_args

Purpose = Literal["attachments", "script"]
_PREFIXES = tuple(f"ethos-{purpose}-" for purpose in get_args(Purpose))


class PrivateFolder:
    """It has its path from the start, and is on the disk from `make` to `remove`. Both of those block."""

    def __init__(self, purpose: Purpose) -> None:
        self.path = os.path.join(_temporary_folder(), f"ethos-{purpose}-{os.urandom(16).hex()}")
        self._lock: int | None = None

    @property
    def is_made(self) -> bool:
        return self._lock is not None

    def make(self) -> None:
        """It does nothing if the folder is there already."""
        if not self.is_made:
            remove_abandoned_folders()
            os.mkdir(self.path, 0o700)
            self._lock = _locked(self.path)

    def remove(self) -> None:
        if self._lock is not None:
            _remove_tree(self.path)
            os.close(self._lock)
            self._lock = None


def remove_abandoned_folders() -> None:
    """Remove those of this user's processes that have died. It blocks."""
    top = _temporary_folder()
    with suppress(OSError):
        for folder in [os.path.join(top, name) for name in os.listdir(top) if name.startswith(_PREFIXES)]:
            with suppress(OSError):
                # A folder is filled only once its lock is held, so one that is just being made is never taken.
                if os.lstat(folder).st_uid == os.getuid() and os.listdir(folder):
                    os.close(_locked(folder))
                    _remove_tree(folder)


def _locked(folder: str) -> int:
    """A descriptor that holds the folder's lock. Raises OSError if someone else has it."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_tree(top: str) -> None:
    import shutil

    for folder, inner, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in inner):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)  # or else its owner may not be able to list it
    shutil.rmtree(top, ignore_errors=True)


def _temporary_folder() -> str:
    import tempfile

    return os.path.realpath(tempfile.gettempdir())
