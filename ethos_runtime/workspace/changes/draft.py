"""The changes of one script, gathered until it ends. Its tools and its view see the workspace as if they were made."""

import os
import shutil
import stat
import threading
from collections.abc import Container, Iterable
from functools import cached_property
from typing import NamedTuple

from ...tools.files.confinement import Entry, Workspace
from ..descriptors import opened_stream
from .change import FOLDER, Change, Conflict, Version, holds, version_at, with_parents
from .disk import give_mode
from .names import Names
from .stage import Stage
from .vault import Vault

# Nothing can be at this path.
_NOWHERE = "/nonexistent/removed by the script"


class Draft:
    """The implementation of `confinement.Overlay`. It holds one change for each path: the sum of all so far."""

    def __init__(self, files: Workspace, source: str = "") -> None:
        self._files = files
        self.changes: dict[str, Change] = {}
        # The files that the script has read from the host, as they were then.
        self.seen: dict[str, Version] = {}
        # The script's own text, and the files with credentials that its listings lack because it does not name them.
        self.source, self.withheld = source, set[str]()
        self._names_in: dict[str, set[str]] = {}
        self._lock = threading.RLock()
        self._is_closed = False
        self.stage: Stage | None = None

    def __bool__(self) -> bool:
        return bool(self.changes)

    def new_file(self) -> str:
        """A free path in the stage, for new content. It blocks."""
        with self._lock:
            if self._is_closed:
                raise OSError(0, "The script has ended")
            self.stage = self.stage or Stage.new(Vault(self._files))
            return self.stage.at(self.stage.new_slot())

    def add(self, changes: Iterable[Change]) -> None:
        """Add changes that expect what `locate` shows. It blocks. Raises ToolError or OSError."""
        with self._lock:
            batch = with_parents(changes, lambda path: version_at(self._located(path)))
            if stale := [
                path
                for path, change in batch.items()
                if path in self.changes and change.action != "folder" and not holds(self._located(path), change.expect)
            ]:
                raise Conflict(stale, self._files.display)
            moved_away = {change.former for change in batch.values()}
            for change in [self._summed(change, moved_away) for change in batch.values()]:
                folder, name = os.path.split(change.path)
                if _changes_nothing(change):
                    self.changes.pop(change.path, None)
                    self._names_in.get(folder, set()).discard(name)
                else:
                    self.changes[change.path] = change
                    self._names_in.setdefault(folder, set()).add(name)

    def locate(self, absolute: str, *, follow: bool) -> str:
        path = Names(self.changes).of(absolute)
        if follow and path not in self.changes and os.path.islink(path):
            path = os.path.realpath(path)
        located = self._located(path)
        return absolute if located == path else located

    def entries(self, folder: str) -> list[Entry]:
        real = Names(self.changes).folder(folder)
        with self._lock:
            drafted = {name: self._located(f"{real}/{name}") for name in self._names_in.get(real, ())}
        with os.scandir(self.locate(folder, follow=True)) as listing:
            entries: list[Entry] = [entry for entry in listing if entry.name not in drafted]
        return entries + [
            _DraftedEntry(name, os.path.join(folder, name), located)
            for name, located in drafted.items()
            if located != _NOWHERE
        ]

    def close(self) -> None:
        """Take no more changes, and remove the stage. It blocks."""
        with self._lock:
            self._is_closed = True
            if self.stage:
                self.stage.close()

    def close_if_unused(self) -> bool:
        """Most scripts change nothing, and then there is nothing to wait for."""
        if not self._lock.acquire(blocking=False):
            return False
        self._is_closed = self.stage is None
        self._lock.release()
        return self._is_closed

    def _located(self, path: str) -> str:
        if change := self.changes.get(path):
            return self._empty_folder if change.action == "folder" else change.source or _NOWHERE
        folder = path
        while self.changes and (folder := os.path.dirname(folder)) != "/":
            if folder in self.changes:
                return _NOWHERE
        return path

    @cached_property
    def _empty_folder(self) -> str:
        os.mkdir(folder := self.new_file())
        return folder

    def _summed(self, change: Change, moved_away: Container[str | None]) -> Change:
        """The change together with the earlier ones that it builds on, as it applies to the workspace itself."""
        if change.action == "write":
            change = change._replace(content=None, source=self._staged(change))
        replaced = self.changes.get(change.path)
        # It builds on what was under its former name, or else on what is at its path, unless that leaves at once.
        built_on = change.former or (change.path not in moved_away and change.path)
        earlier = self.changes.get(built_on) if built_on else None
        if earlier and earlier.brings_file and change.brings_file:
            change = _file_changed_twice(earlier, change)
        elif earlier and change.former:  # a folder that is renamed again
            change = change._replace(origin=earlier.origin)
        return change._replace(expect=replaced.expect, is_blind=replaced.is_blind) if replaced else change

    def _staged(self, change: Change) -> str:
        if change.source and not change.tool:  # the view has put it in the stage already
            return change.source
        path = self.new_file()
        with open(path, "xb") as file:
            if change.content is None:
                with opened_stream(change.source or "") as source:
                    shutil.copyfileobj(source, file)
            else:
                file.write(change.content)
        like = version_at(self._located(change.origin or change.path))
        mode = like.mode if change.mode is None and like and like.kind == "file" else change.mode
        if mode is not None:  # so that file_stat and the view show the mode that it will have
            give_mode(path, mode | stat.S_IRUSR)
        return path


class _DraftedEntry(NamedTuple):
    name: str
    path: str
    located: str

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.located) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.located) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.located)


def _file_changed_twice(first: Change, second: Change) -> Change:
    """One change that brings the file from where it was at the start, with what the two have given it."""
    if second.action == "move":
        second = second._replace(action=first.action, source=first.source, mtime_ns=first.mtime_ns)
        if first.action == "move":
            return second
    was_edited_in_place = first.expect is not None and first.expect.kind == "file"
    origin = first.former or (first.path if was_edited_in_place else None)
    return second._replace(
        origin=None if origin == second.path else origin, mode=first.mode if second.mode is None else second.mode
    )


def _changes_nothing(change: Change) -> bool:
    if change.action == "remove":
        return change.expect is None
    return change.expect == FOLDER if change.action == "folder" else change.source == change.path
