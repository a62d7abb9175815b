"""What one turn did to files, summed up from its commits, and the changes that take it back."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from attrs import define

from ...errors import EthosError
from ...tools.files.confinement import Workspace, within
from ..phrases import first_few
from . import disk
from .change import FOLDER, Attributes, Change, Version, digest_of, hashed_version_at, holds, version_at, version_with
from .commit import commit
from .names import Names, folded
from .plan import Plan, Step, real
from .stage import DONE
from .vault import Vault


@define(kw_only=True)
class PathHistory:
    """What a path held before the turn and after it."""

    before: Version | None
    after: Version | None = None
    # Where the old content is now: in the vault, or at the path that it was moved to. None if it was not kept.
    old_path: str | None = None
    # Stores from before the vault hold the old content itself.
    old_content: bytes | None = None
    old_attributes: Attributes | None = None
    # The name that what is now here had before the turn, if that was another.
    origin: str | None = None
    # True if something else changed it between two of the turn's own changes.
    is_disturbed: bool = False
    # True if the turn chose its time, which is then a change by itself.
    has_set_time: bool = False

    @property
    def is_lost(self) -> bool:
        return self.before not in (None, FOLDER) and self.old_path is None and self.old_content is None


History = dict[str, PathHistory]


def read_history(vault: Vault, turn: str) -> History | None:
    """A turn's history by real path. None unless all of it is kept. It blocks. Raises EthosError."""
    commits = sorted(vault.commits(turn), key=lambda commit: commit.number)
    if not commits or commits[-1].number != len(commits):
        return None
    summary = _Summary(vault.files)
    for kept in commits:
        folder = f"{vault.kept}/{kept.name}"
        try:
            summary.add(Plan.read(f"{folder}/{DONE}").steps, folder)
        except FileNotFoundError:  # it is being discarded
            return None
        except ValueError:
            raise EthosError(
                f"The record of that turn's changes is damaged. Its old contents are in {vault.files.display(folder)}. "
                "Take what you need, and remove that folder."
            ) from None
    return summary.result()


class _Summary:
    def __init__(self, files: Workspace) -> None:
        self._real = partial(real, files)
        self._history: History = {}
        # Both go from a path of now to a path of before the turn: for a file that is still the very same one, and
        # for any file or folder that descends from another.
        self._unchanged: dict[str, str] = {}
        self._descent: dict[str, str] = {}

    def add(self, steps: list[Step], folder: str) -> None:
        for step in steps:
            self._note_start(step, folder)
        origins = {self._real(step.path): self._real(step.origin) for step in steps if step.origin}
        moves = {self._real(step.path) for step in steps if step.is_move}
        unchanged = {path: self._unchanged.pop(origins[path]) for path in moves if origins[path] in self._unchanged}
        descent = {path: self._descent.pop(origin) for path, origin in origins.items() if origin in self._descent}
        for step in steps:
            path = self._real(step.path)
            self._history[path].after, self._history[path].has_set_time = step.after, step.sets_time
            if first := self._unchanged.pop(path, None):
                self._history[first].old_path = step.kept and f"{folder}/{os.path.basename(step.kept)}"
            if step.after is None or step.origin:
                self._descent.pop(path, None)
        self._unchanged |= unchanged
        self._descent |= descent

    def result(self) -> History:
        for path, first in self._unchanged.items():
            self._history[first].old_path = path
        for path, first in self._descent.items():
            self._history[path].origin = first if first != path else None
        return self._history

    def _note_start(self, step: Step, folder: str) -> None:
        if (known := self._history.get(path := self._real(step.path))) is None:
            self._history[path] = PathHistory(before=step.before, old_attributes=step.old_attributes)
            if step.before:
                self._descent[path] = path
            if step.before not in (None, FOLDER):
                self._unchanged[path] = path
        elif (known.after and known.after._replace(digest=None)) != (step.before and step.before._replace(digest=None)):
            # Its time may differ although its content does not.
            known.is_disturbed |= not (step.kept and holds(f"{folder}/{os.path.basename(step.kept)}", known.after))


def real_changes(history: History) -> Iterator[tuple[str, PathHistory]]:
    """The entries of the paths that did not end as they began. It reads files, so it blocks."""
    for path, entry in history.items():
        before, after = entry.before, entry.after
        if before in (None, FOLDER) or after in (None, FOLDER):
            if before != after:
                yield path, entry
        elif entry.old_path != path and (entry.origin or not _was_already(entry, after)):
            yield path, entry


def _was_already(entry: PathHistory, version: Version | None) -> bool:
    """Whether the old content, with its mode, is that version."""
    before = entry.before
    if not (before and version and version.digest) or (before.kind, before.mode) != (version.kind, version.mode):
        return False
    if entry.has_set_time and before.mtime_ns != version.mtime_ns:
        return False
    if entry.old_content is not None:
        return version_with(entry.old_content).digest == version.digest
    with suppress(OSError):
        return (
            before.size == version.size and entry.old_path is not None and digest_of(entry.old_path) == version.digest
        )
    return False


def undo(vault: Vault, turn: str, history: History, check: Callable[[], None]) -> tuple[list[str], list[str]]:
    """Put everything back, or nothing. Gives the real paths that were put back, and remarks. Raises EthosError."""
    files, names = vault.files, Names()
    changed = dict(real_changes(history))
    # On a disk that ignores case, a name that the turn took away seems to be there, under the name that it gave.
    respelled = {path for path, entry in changed.items() if entry.after is None and names.of(path) != path}
    wanted = {path: entry for path, entry in changed.items() if path in respelled or not _is_back(path, entry, history)}
    obstacles = {
        "are out of this personality's reach": [
            path for path in wanted if folded(names.of(path)) != folded(path) or files.refusal(path, write=True)
        ],
        "have changed since": [
            path
            for path, entry in wanted.items()
            if entry.is_disturbed
            or not (path in respelled or holds(path, entry.after))
            or not _has_old_content(entry, wanted, vault)
        ],
    }
    for why, paths in obstacles.items():
        if paths:
            listed = first_few(list(map(files.display, paths)))
            advice = "Look at the turn's diff, and take its changes back by hand."
            raise EthosError(f"Nothing was undone, because these files {why}: {listed}. {advice}")

    lost = [path for path, entry in wanted.items() if entry.is_lost]
    # With its old content gone, a file is better left as it is than removed.
    moved = {entry.old_path for entry in wanted.values()}
    changes = [
        change
        for path, entry in wanted.items()
        if not entry.is_lost or path in moved
        for change in _putting_back(path, entry, vault)
    ]
    steps, remarks = commit(vault, changes, check, undoes=turn)
    for path, entry in history.items():
        was_remade = entry.before == entry.after == FOLDER and version_at(path) == FOLDER
        if was_remade and entry.old_attributes and names.of(path) == path and not files.refusal(path, write=True):
            disk.give_attributes(path, entry.old_attributes)
    if lost:
        remarks.append(f"These were too large to keep, and are not back: {first_few(list(map(files.display, lost)))}.")
    return sorted({real(files, step.path) for step in steps}.intersection(wanted).difference(lost)), remarks


def _is_back(path: str, entry: PathHistory, history: History) -> bool:
    """Whether somebody, or an undo that was cut off, has put the old content back already."""
    if entry.before in (None, FOLDER):
        return version_at(path) == entry.before
    if holds(path, entry.after):
        return False
    if entry.old_path in history:  # it was moved
        return holds(path, entry.before) and not holds(entry.old_path, history[entry.old_path].after)
    return _was_already(entry, hashed_version_at(path))


def _has_old_content(entry: PathHistory, wanted: History, vault: Vault) -> bool:
    """False if the file was moved, and has since gone from there."""
    return entry.old_path is None or entry.old_path in wanted or within(entry.old_path, vault.kept)


def _putting_back(path: str, entry: PathHistory, vault: Vault) -> Iterator[Change]:
    before, old_path = entry.before, entry.old_path
    if before == FOLDER:
        yield Change(path, "folder", entry.after, attributes=entry.old_attributes)
    elif before and entry.old_content is not None:
        yield Change(path, "write", entry.after, content=entry.old_content, mode=before.mode)
    elif old_path:
        yield Change(path, "move", entry.after, source=old_path)
        if within(old_path, vault.kept):
            yield Change(old_path, "remove", version_at(old_path))
    else:
        yield Change(path, "remove", entry.after)
