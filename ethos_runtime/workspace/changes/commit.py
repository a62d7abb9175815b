"""The one commit. It checks what each change expects, prepares the new contents, and makes all the changes or none."""

import atexit
import errno
import hashlib
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from ...tools import ToolError
from ...tools.files.confinement import os_errors
from ..descriptors import opened
from ..phrases import first_few
from . import disk
from .change import (
    FOLDER,
    HASHED_BYTES,
    Attributes,
    Change,
    Conflict,
    Version,
    digest_of,
    hashed_version_at,
    is_version,
    version_at,
    version_of,
    with_parents,
)
from .names import Names, folded
from .plan import Plan, Step, relative
from .stage import Stage
from .vault import Vault

# Of access and of modification, in nanoseconds.
_Times = tuple[int, int] | None

_BLOCK_BYTES = 1 << 20
# One for each commit under way. Commits run in threads that do not keep the process alive.
_under_way: set[threading.Event] = set()


class Committed(NamedTuple):
    """The steps that were taken, and sentences on what a caller might not expect of them."""

    steps: list[Step]
    remarks: list[str]


def commit(
    vault: Vault,
    changes: Iterable[Change],
    check: Callable[[], None],
    *,
    stage: Stage | None = None,
    turn: str | None = None,
    unkept: Collection[str] = (),
    undoes: str | None = None,
) -> Committed:
    """Make all the changes, or none. It blocks. Raises ToolError, with nothing changed.

    Args:
        check: Is called between steps, and raises to have the commit rolled back.
        stage: One that holds the changes' new contents already. The caller closes it.
        turn: The turn under which the old contents are kept, but for those of the paths in `unkept`.
        undoes: The turn whose old contents the changes put back.
    """
    with _delaying_exit(), os_errors("The workspace"):
        with nullcontext(stage) if stage else Stage.new(vault, check) as stage:
            planner = _Planner(stage, changes, check, keeps=lambda path: turn is not None and path not in unkept)
            if steps := planner.steps():
                stage.carry_out(Plan(steps, turn=turn, undoes=undoes), planner.found, check)
        return Committed(steps, planner.remarks)


class _Planner:
    """Turns changes into steps, and fills their slots. It changes nothing in the workspace."""

    def __init__(
        self, stage: Stage, changes: Iterable[Change], check: Callable[[], None], keeps: Callable[[str], bool]
    ) -> None:
        self._stage, self._files, self._check, self._keeps = stage, stage.vault.files, check, keeps
        self._changes = with_parents(changes, version_at)
        self._moved_away = {change.source for change in self._changes.values() if change.action == "move"}
        self._anchors: dict[str, str] = {}
        self._reaches: dict[tuple[str, str], bool] = {}
        self._passed_on = {stage.folder: disk.passed_on_by(stage.folder)}
        self._split: list[str] = []
        self.found: dict[str, Version | None] = {}
        self.remarks: list[str] = []

    def steps(self) -> list[Step]:
        """The steps in the order of their paths, so that a folder comes before what is in it."""
        self._refuse_conflicts()
        self._leave_full_folders()
        steps = {path: self._outgoing(path) for path in sorted(self._changes)}
        for path, step in list(steps.items()):
            self._check()
            with os_errors(self._files.display(path)):
                if self._add_incoming(self._changes[path], step, steps):
                    self._keep_old_content(path, step)
                else:
                    del steps[path]
        if self._split:
            self.remarks.append(
                f"A hard link was split: {first_few(self._split)} had other names too, which keep the old content."
            )
        return list(steps.values())

    def _refuse_conflicts(self) -> None:
        names, conflicts, in_use = Names(), [], []
        # On a disk that ignores case, a file that is to get another spelling is found under that one already.
        leaving = {folded(path) for path, change in self._changes.items() if change.expect}
        for path, change in sorted(self._changes.items()):
            self._check()
            folder = os.path.dirname(path)
            with os_errors(self._files.display(path)):
                if change.expect is None:
                    found = None if folder in self._changes or folded(path) in leaving else version_at(path)
                    if found == FOLDER and change.action == "folder":
                        del self._changes[path]
                        continue
                else:
                    found = version_at(path) if folded(names.folder(folder)) == folded(folder) else None
                if not is_version(path, found, change.expect):
                    conflicts.append(path)
                elif found and found.kind == "file" and disk.is_being_written(path):
                    in_use.append(self._files.display(path))
            self.found[path] = found
        if in_use:
            raise ToolError(
                "in_use",
                f"Another program has {first_few(in_use)} open for writing, and its later writes would be lost, so "
                "nothing was changed. Work on a copy, or ask the user to close that program.",
            )
        if conflicts:
            raise Conflict(conflicts, self._files.display)

    def _leave_full_folders(self) -> None:
        """A folder is removed only if the changes empty it. It may hold what their author could not see."""
        left = []
        for path in sorted((path for path, found in self.found.items() if found == FOLDER), reverse=True):
            if any(not self.found.get(f"{path}/{name}") for name in os.listdir(path)):
                if self._changes[path].action != "remove":
                    raise Conflict([path], self._files.display)
                del self._changes[path], self.found[path]
                left.append(self._files.display(path))
        if left:
            self.remarks.append(f"These folders stay, since something else is in them: {first_few(left[::-1])}.")

    def _outgoing(self, path: str) -> Step:
        found = self.found[path]
        step = Step(relative(self._files, path), before=found and found.portable, after=None)
        if found == FOLDER:
            step.old_attributes = disk.attributes_of(path)
        elif found:
            step.outgoing = self._slot_for(path)
        return step

    def _add_incoming(self, change: Change, step: Step, steps: dict[str, Step]) -> bool:
        """False if the change turns out to change nothing."""
        path, found = change.path, self.found[change.path]
        origin = change.former
        step.origin, step.is_move = origin and relative(self._files, origin), change.action == "move"
        if change.action == "remove":
            return True
        if change.action == "folder":
            step.after, step.new_mode = FOLDER, 0o777 if change.mode is None else change.mode
            step.new_attributes = change.attributes or (disk.attributes_of(origin) if origin else None)
            return True

        if step.is_move:
            assert origin, "A move has a source."
            self._add_moved(origin, path, step, steps[origin])
        else:
            self._add_written(change, step)
        assert step.after, "A file comes."
        if found and found.kind == step.after.kind == "file" and path not in self._moved_away:
            if not (origin or step.sets_time) and _is_same_file(path, found, step.after):
                return False
            if os.lstat(path).st_nlink > 1:
                self._split.append(self._files.display(path))
            # After a crash, only the digest can tell whether an exchange has happened.
            if step.after.digest and not _is_same_file(path, found, step.after):
                step.outgoing = step.incoming
        return True

    def _add_moved(self, source: str, path: str, step: Step, leaving: Step) -> None:
        if self._can_rename(self._anchor(source), self._anchor(path)):
            moved = hashed_version_at(source, HASHED_BYTES if self.found[path] else -1)
            step.incoming, step.after = leaving.outgoing, moved and moved.portable
        else:
            step.incoming = self._slot_for(path)
            step.after = copy_whole(source, self._stage.at(step.incoming), self._check)

    def _add_written(self, change: Change, step: Step) -> None:
        found = self.found[change.path]
        like = change.origin or (change.path if found and found.kind == "file" else None)
        attributes = disk.attributes_of(like) if like else None
        slot = self._slot_for(change.path, is_new=like is None)
        times = None if change.mtime_ns is None else (time.time_ns(), change.mtime_ns)
        step.sets_time = times is not None
        if change.source and os.path.dirname(change.source) == self._stage.folder and slot.isdecimal():
            step.incoming, digest = os.path.basename(change.source), digest_of(change.source)
            with open(change.source, "rb") as file:
                step.after = _seal(file.fileno(), digest, attributes, change.mode, times)
        else:
            blocks = _blocks_of(change.source, self._check) if change.content is None else [change.content]
            step.incoming, step.after = slot, _write(self._stage.at(slot), blocks, attributes, change.mode, times)

    def _keep_old_content(self, path: str, step: Step) -> None:
        if not step.outgoing or path in self._moved_away or not self._keeps(path):
            return
        if step.outgoing.isdecimal():
            step.kept = step.outgoing
        else:  # it is on another disk than the vault
            step.kept = self._stage.new_slot()
            copy_whole(path, self._stage.at(step.kept), self._check)

    def _slot_for(self, path: str, *, is_new: bool = False) -> str:
        """A slot is in the stage, unless no rename leads there or a new file must inherit something from its folder."""
        anchor, home = self._anchor(path), self._stage.folder
        if is_new and anchor not in self._passed_on:
            self._passed_on[anchor] = disk.passed_on_by(anchor)
        inherits = is_new and self._passed_on[anchor] != self._passed_on[home]
        return self._stage.new_slot(None if self._can_rename(home, anchor) and not inherits else anchor)

    def _anchor(self, path: str) -> str:
        """The nearest folder above a path that the changes leave alone."""
        folder = anchor = os.path.dirname(path)
        if folder not in self._anchors:
            while anchor in self._changes and anchor not in self._anchors:
                anchor = os.path.dirname(anchor)
            self._anchors[folder] = self._anchors.get(anchor, anchor)
        return self._anchors[folder]

    def _can_rename(self, folder: str, other: str) -> bool:
        if (folder, other) not in self._reaches:
            self._reaches[folder, other] = folder == other or disk.can_rename_between(folder, other)
        return self._reaches[folder, other]


def copy_whole(source: str, copy: str, check: Callable[[], None]) -> Version:
    """Copy a link, or a file with its attributes and its times."""
    status = os.lstat(source)
    times = (status.st_atime_ns, status.st_mtime_ns)
    if version_of(status).kind == "link":
        os.symlink(os.readlink(source), copy)
        os.utime(copy, ns=times, follow_symlinks=False)
        return version_of(os.lstat(copy)).portable
    return _write(copy, _blocks_of(source, check), disk.attributes_of(source), None, times)


def _write(
    path: str, blocks: Iterable[bytes], attributes: Attributes | None, mode: int | None, times: _Times
) -> Version:
    digest = hashlib.sha256()
    # It is private until it has its mode, in case the file that it replaces is private.
    opener = partial(os.open, mode=0o666 if attributes is None and mode is None else 0o600)
    with open(path, "xb", opener=opener) as file:
        for block in blocks:
            file.write(block)
            digest.update(block)
        file.flush()
        return _seal(file.fileno(), digest.hexdigest(), attributes, mode, times)


def _seal(descriptor: int, digest: str, attributes: Attributes | None, mode: int | None, times: _Times) -> Version:
    """Give a new file its attributes, and make sure that it is on the disk."""
    if times:
        os.utime(descriptor, ns=times)
    if attributes:
        disk.give_attributes(descriptor, attributes if mode is None else attributes._replace(mode=mode))
    elif mode is not None:
        disk.give_mode(descriptor, mode)
    os.fsync(descriptor)
    version = version_of(os.fstat(descriptor)).portable
    # A file that we may not read again is known by its size and time.
    return version._replace(digest=digest) if os.geteuid() == 0 or (version.mode or 0) & 0o400 else version


def _blocks_of(path: str | None, check: Callable[[], None]) -> Iterator[bytes]:
    if path is None or not os.path.isfile(path):  # opening a pipe would block
        raise FileNotFoundError(errno.ENOENT, "The file to copy is not there")
    with opened(path) as descriptor:
        while block := os.read(descriptor, _BLOCK_BYTES):
            check()
            yield block


def _is_same_file(path: str, found: Version, new: Version) -> bool:
    return bool(new.digest) and os.access(path, os.R_OK) and is_version(path, found, new)


@contextmanager
def _delaying_exit() -> Iterator[None]:
    _under_way.add(ended := threading.Event())
    try:
        yield
    finally:
        _under_way.discard(ended)
        ended.set()


@atexit.register
def _wait_for_commits() -> None:
    for ended in list(_under_way):
        ended.wait()


os.register_at_fork(after_in_child=_under_way.clear)
