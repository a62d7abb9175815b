"""The plan of a commit: its steps, how they are taken, and how they are reversed.

Every step is a rename between a path and a slot, or makes or removes an empty folder. So what is on the disk always
shows which steps have been taken, and a reversal can itself be cut off and begun again.
"""

import errno
import json
import os
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

import msgspec

from ...tools import ToolError
from ...tools.files.confinement import Workspace, os_errors, within
from . import disk
from .change import FOLDER, Attributes, Conflict, Version, holds, version_at
from .names import folded

# What each real path must still hold when its step is taken.
Expected = Mapping[str, Version | None]


class Step(msgspec.Struct, omit_defaults=True):
    """What a commit does to one path, which is relative if it can be. The fields are stored, so none is renamed."""

    path: str
    before: Version | None
    after: Version | None
    # The slot that takes what is at the path, and the slot that goes there. If they are one, the two are exchanged.
    outgoing: str | None = None
    incoming: str | None = None
    # The slot that holds the old content once the commit is done.
    kept: str | None = None
    # The former name of what comes, and whether it comes unchanged.
    origin: str | None = None
    is_move: bool = False
    # Whether the time of what comes was chosen, so that it is a change even if the content is the same.
    sets_time: bool = False
    # The attributes of a folder that is removed, and the attributes and mode wanted for one that is made.
    old_attributes: Attributes | None = None
    new_attributes: Attributes | None = None
    new_mode: int = 0o777

    @property
    def is_exchange(self) -> bool:
        return self.incoming is not None and self.incoming == self.outgoing


class Plan(msgspec.Struct):
    """With a `turn`, what the commit replaces is kept. One that `undoes` a turn discards what was kept of it."""

    steps: list[Step]
    turn: str | None = None
    undoes: str | None = None
    # The time of the stage's lock. A checkout cannot set that, so a repository cannot bring along a plan to be obeyed.
    seal: int = 0

    @classmethod
    def read(cls, path: str) -> Self:
        """Raises ValueError if it is not as it was written, since a wrong step could throw an old content away."""
        with open(path, "rb") as file:
            text, _, checksum = file.read().partition(b"\n")
        if checksum == b"%d" % zlib.crc32(text):
            with suppress(ValueError, RecursionError, msgspec.ValidationError):
                return msgspec.convert(json.loads(text), cls)  # unlike msgspec, json takes names that are not UTF-8
        raise ValueError("its plan is damaged")

    def write(self, path: str) -> None:
        text = json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()
        with open(path, "wb") as file:
            file.write(b"%s\n%d" % (text, zlib.crc32(text)))
            file.flush()
            os.fsync(file.fileno())


def relative(files: Workspace, path: str) -> str:
    """A real path as a step holds it, so that the workspace may be mounted or copied elsewhere."""
    root = files.real_root
    return path[len(root) :].lstrip("/") if within(path, root) else path


def real(files: Workspace, path: str) -> str:
    """The real path for one that a step holds."""
    return os.path.normpath(os.path.join(files.real_root, path))


class Swaps:
    """Takes a plan's steps on the disk, in two passes, or reverses them. `slot_path` says where a slot is."""

    def __init__(self, plan: Plan, files: Workspace, slot_path: Callable[[str], str]) -> None:
        self._steps = [(real(files, step.path), step) for step in plan.steps]
        self._display, self._slot_path = files.display, slot_path
        # What a reversal has left as it found it, since somebody else has changed it meanwhile.
        self.left: list[str] = []

    def take_out(self, expected: Expected, check: Callable[[], None]) -> None:
        """Rename what must go into slots, and remove the folders that this empties. Raises ToolError."""
        for path, step in reversed(self._steps):
            check()
            with os_errors(self._display(path)):
                if step.before == FOLDER:
                    self._remove_folder(path)
                elif step.outgoing and not step.is_exchange:
                    self._swap_out(path, step.outgoing, expected[path], lambda slot, path: os.rename(path, slot))

    def put_in(self, expected: Expected, check: Callable[[], None]) -> None:
        """Make the new folders, and rename slots into place. Raises ToolError."""
        for path, step in self._steps:
            check()
            with os_errors(self._display(path)):
                try:
                    if step.after == FOLDER:
                        _make_folder(path, step.new_mode, step.new_attributes)
                    elif step.incoming and step.is_exchange:
                        self._swap_out(path, step.incoming, expected[path], disk.exchange)
                    elif step.incoming:
                        disk.put(self._slot_path(step.incoming), path)
                except FileExistsError:
                    if step.after != FOLDER or version_at(path) != FOLDER:
                        raise self._name_in_use(path) from None
        self._sync()

    def reverse_put_in(self) -> None:
        for path, step in reversed(self._steps):
            if step.after == FOLDER:
                with suppress(OSError):  # it was never made, or somebody has put something in it
                    os.rmdir(path)
            elif step.incoming and step.is_exchange:
                self._reverse_exchange(path, self._slot_path(step.incoming), step.after)
            elif step.incoming and not os.path.lexists(slot := self._slot_path(step.incoming)):
                if holds(path, step.after):
                    os.rename(path, slot)
                elif os.path.lexists(path):
                    self.left.append(self._display(path))

    def reverse_take_out(self) -> None:
        for path, step in self._steps:
            if step.before == FOLDER and not os.path.lexists(path):
                _make_folder(path, 0o700, step.old_attributes)
            elif step.outgoing and not step.is_exchange and os.path.lexists(slot := self._slot_path(step.outgoing)):
                self._put_back(slot, path)
        self._sync()

    def _remove_folder(self, path: str) -> None:
        try:
            os.rmdir(path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise Conflict([path], self._display) from None
            raise

    def _swap_out(self, path: str, slot: str, expected: Version | None, swap: Callable[[str, str], None]) -> None:
        """What comes out is checked too, since somebody may save the file between the last look and the swap."""
        assert expected, "Only what is there can be swapped out."
        # Swapping one name of a file changes the ctime of its other names.
        if not holds(path, expected._replace(ctime_ns=None)):
            raise Conflict([path], self._display)
        swap(slot := self._slot_path(slot), path)
        if not holds(slot, expected.portable) or (expected.kind == "file" and disk.is_being_written(slot)):
            raise Conflict([path], self._display)

    def _name_in_use(self, path: str) -> ToolError:
        for other, step in self._steps:
            if other != path and step.after and folded(other) == folded(path):
                names = f"{self._display(other)} and {self._display(path)}"
                return ToolError("invalid_input", f"{names} are one name on this disk. Give one of them another name.")
        return Conflict([path], self._display)

    def _reverse_exchange(self, path: str, slot: str, new: Version | None) -> None:
        disk.mend_exchange(slot, path)
        if not os.path.lexists(slot) or holds(slot, new):  # it has not happened
            return
        if holds(path, new):
            disk.exchange(slot, path)
        else:
            self._put_back(slot, path)

    def _put_back(self, slot: str, path: str) -> None:
        """If somebody has taken its name, the old content is saved beside theirs."""
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            disk.put(slot, path)
        except (FileExistsError, NotADirectoryError):
            taken = path
            while not os.path.isdir(os.path.dirname(taken)):
                taken = os.path.dirname(taken)
            name = f"{os.path.basename(path)[:50]}.recovered-{os.urandom(3).hex()}"
            disk.put(slot, saved := os.path.join(os.path.dirname(taken), name))
            self.left.append(f"{self._display(taken)} (the old content is in {self._display(saved)})")

    def _sync(self) -> None:
        disk.sync_folders({os.path.dirname(path) for path, _ in self._steps})


def _make_folder(path: str, mode: int, attributes: Attributes | None) -> None:
    os.mkdir(path, 0o700 if attributes else mode)
    if attributes:
        disk.give_attributes(path, attributes)
