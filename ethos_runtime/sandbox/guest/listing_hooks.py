"""Makes Python's listings and walks work on the mirror.

Until a script changes something, they are answered from names that the host sends in bulk, and no placeholder is made.
"""

from __future__ import annotations

import json
import os
from bisect import bisect_left
from functools import partial
from typing import Any, Callable, Generator, Iterator

from . import file_hooks
from .file_hooks import ROOT, ask, in_view, is_ready, is_viewed, prepare

# Holds the answer to the latest "names". The supervisor removes it when the answers so far may be out of date.
NAMES_FILE = "/sandbox/.names"

# For each test of os.path, whether it is true of a folder (0) and of a file (1).
_TESTS = {"isdir": (0,), "isfile": (1,), "exists": (0, 1), "islink": ()}

_access_as_is = os.access
# By the folder's absolute path, the names of its folders, files and links.
_names: dict[str, list[list[str]]] = {}


def hooks() -> dict[str, Callable[..., Any]]:
    """As `file_hooks.hooks`."""
    return {"listdir": _listdir, "scandir": _scandir}


def path_hooks() -> dict[str, Callable[..., Any]]:
    """The same for `os.path`."""
    return {name: partial(_test, kinds) for name, kinds in _TESTS.items()}


def _listdir(original: Callable[..., Any], path: Any = None) -> Any:
    if names := _names_in(path):
        return [name for kind in names for name in kind]
    prepare("list", "." if path is None else path)
    return original(path)


def _scandir(original: Callable[..., Any], path: Any = None) -> Any:
    if names := _names_in(path):
        folder = os.path.join("." if path is None else path, "")
        return _Entries(kind(name, folder + name) for kind, some in zip(_KINDS, names) for name in some)
    prepare("list", "." if path is None else path)
    entries = original(path)
    if file_hooks.active and not file_hooks.is_trapped and not isinstance(path, int) and is_viewed(path or "."):
        return _Entries((_entry_for(entry) for entry in entries), entries.close)
    return entries


def _test(true_of: tuple[int, ...], original: Callable[[Any], bool], /, path: Any) -> bool:
    """A function of os.path. os.walk puts one to each folder, and the names that the walk has got can answer it."""
    if _names and isinstance(path, str) and (absolute := _as_walked(path)):
        folder, _, name = absolute.rpartition("/")
        for kind, some in enumerate(_names.get(folder, ())[:2] if path.endswith(name) else ()):
            if (at := bisect_left(some, name)) < len(some) and some[at] == name:
                return kind in true_of
    return original(path)


def _as_walked(path: Any) -> str | None:
    """The key for a path in `_names`, unless those cannot be relied on for it."""
    if not (file_hooks.active and file_hooks.walks_by_name and isinstance(path, (str, os.PathLike))):
        return None
    if not (isinstance(given := os.fspath(path), str) and given) or ".." in given or "\0" in given:
        return None
    if _names and not _access_as_is(NAMES_FILE, os.F_OK):
        _names.clear()
    try:
        return os.path.abspath(given)
    except OSError:  # the working folder has gone
        return None


def _names_in(path: Any) -> list[list[str]] | None:
    """None if the folder must be listed in the usual way."""
    if (absolute := _as_walked("." if path is None else path)) is None:
        return None
    try:
        if absolute not in _names and in_view(absolute) and not is_ready("list", absolute):
            ask("names", absolute, path)
            with open(NAMES_FILE, "rb") as file:
                asked, names = json.load(file)
            _names.update((f"{ROOT}/{folder}".rstrip("/"), inside) for folder, inside in names.items())
            if absolute != f"{ROOT}/{asked}".rstrip("/"):  # it leads through a link, or another thread has asked since
                return None
    except OSError:  # the usual way reports it
        return None
    return _names.get(absolute)


class _Entries:
    """What os.scandir gives."""

    def __init__(self, entries: Generator[_Entry, None, None], close: Callable[[], None] | None = None) -> None:
        self._entries, self.close = entries, close or entries.close

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[_Entry]:
        return self._entries

    def __next__(self) -> _Entry:
        return next(self._entries)


class _Entry:
    """An os.DirEntry that goes through our hooks, where the real one would see a placeholder. It may be a link."""

    __slots__ = ("name", "path")

    def __init__(self, name: Any, path: Any) -> None:
        self.name, self.path = name, path

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For isinstance."""
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False


class _FileEntry(_Entry):
    __slots__ = ()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_symlink(self) -> bool:
        return False


class _FolderEntry(_FileEntry):
    __slots__ = ()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return False


_KINDS = (_FolderEntry, _FileEntry, _Entry)


def _entry_for(real: os.DirEntry[Any]) -> _Entry:
    is_folder, is_file = real.is_dir(follow_symlinks=False), real.is_file(follow_symlinks=False)
    return (_FolderEntry if is_folder else _FileEntry if is_file else _Entry)(real.name, real.path)
