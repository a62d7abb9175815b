"""Finds the paths below a folder that a confined command must be kept from."""

import os
import stat
import time
from collections.abc import Container, Iterator
from functools import lru_cache

from ....tools.files.confinement import STATE_DIRECTORY
from ....tools.files.sensitive import credential_matcher, is_named_to_run_later

GIT = ".git"
_OTHERS_FILES = ("/node_modules/", "/site-packages/")
# A file system's clock moves in steps, so a folder that changed this recently could change again and keep its time.
_SETTLED_NS = 3_000_000_000


def guarded_paths(top: str, leave_out: Container[str], credentials: tuple[str, ...] | None) -> Iterator[str]:
    """Each `.git` and state directory, and each folder that cannot be listed and so may hold one.

    Unless `credentials` is None, also each file that matches them, and whatever runs by itself later.
    """
    pending, settled = [top], time.time_ns() - _SETTLED_NS
    while pending:
        folder = pending.pop()
        try:
            status = os.lstat(folder)
            listing = _remembered_listing if status.st_ctime_ns < settled else _listing
            guarded, folders = listing(folder, credentials, status.st_ino, status.st_ctime_ns)
            if folders and not os.access(folder, os.X_OK):
                raise PermissionError
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            yield folder
            continue
        yield from guarded
        pending += [inner for inner in folders if inner not in leave_out]


def _listing(
    folder: str, credentials: tuple[str, ...] | None, *_version: int
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The guarded entries, and the other folders."""
    guarded, folders, is_credential = [], [], credential_matcher(credentials or ())
    # Packages ship test keys and editors' settings by the hundred, and none of those is the user's.
    has_own_files = credentials is not None and not any(name in f"{folder}/" for name in _OTHERS_FILES)
    with os.scandir(folder) as entries:
        for entry in entries:
            # Folded, because on a file system that ignores case git would take `.GIT` too.
            if entry.name[0] == "." and entry.name.casefold() in (GIT, STATE_DIRECTORY):
                guarded.append(entry.path)
                continue
            if is_folder := entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            if has_own_files and (is_named_to_run_later(entry.path) or (not is_folder and is_credential(entry.path))):
                guarded.append(entry.path)
            elif has_own_files and entry.name == "pyvenv.cfg":
                guarded.append(folder)
    return tuple(guarded), tuple(folders)


# Every command needs two scans, and most folders do not change between them.
_remembered_listing = lru_cache(maxsize=50_000)(_listing)


def closed_to_others(folder: str) -> Iterator[str]:
    """What not every user may read. Root owns most of it, and so could read it even with no capabilities."""
    try:
        with os.scandir(folder) as listing:
            entries = [(entry.path, entry.stat().st_mode) for entry in listing if not entry.is_symlink()]
    except OSError:
        if os.path.isdir(folder):
            yield folder
        return
    for path, mode in entries:
        if not mode & stat.S_IROTH:
            yield path
        elif stat.S_ISDIR(mode):
            yield from closed_to_others(path)
