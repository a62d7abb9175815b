"""The plan of a commit: how it is carried out, and how it is rolled back or finished after a crash.

Every step is a rename between a path and a slot, or makes or removes an empty folder, so each can be reversed. The
name of the plan's file says how far the commit has come:

    taking    what must go is being renamed into slots, and emptied folders are being removed
    putting   folders are being made, and slots are being renamed into place
    done      the commit has happened, and only tidying is left

A stage whose lock nobody holds has lost its process. One that is `done` is finished, and any other is rolled back.
"""

import errno
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Self

import msgspec

from ...tools import ToolError
from ...tools.confinement import TEMP_PREFIX, os_errors, within
from ..arguments import counted, first_few
from . import disk
from .change import FOLDER, Attributes, Conflict, Version, holds, version_at
from .names import Names, folded
from .vault import LOCK, KeptCommit, Vault, names_in, release, remove_entry, remove_stage, try_lock

TAKING, PUTTING, DONE = "taking", "putting", "done"
# Lists the folders of the workspace that hold slots of this stage, which are those on other disks.
_ELSEWHERE = "elsewhere"

log = logging.getLogger("ethos_runtime")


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
    # Those of a folder that is removed, and the wishes for one that is made.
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
        with open(path, "rb") as file:
            return msgspec.convert(json.load(file), cls)  # unlike msgspec, json takes names that are not UTF-8


class Stage:
    """The folder of one commit. Its lock is held for as long as it is open."""

    def __init__(self, vault: Vault, name: str, lock: int) -> None:
        self.vault, self.name, self._lock = vault, name, lock
        self._is_locked = True
        self.folder = f"{vault.work}/{name}"
        self._numbers = count()
        self._elsewhere: set[str] = set()

    @classmethod
    def new(cls, vault: Vault, check: Callable[[], None] | None = None) -> Self:
        name = os.urandom(8).hex()
        with recovered(vault, check):
            with suppress(FileExistsError):
                os.mkdir(vault.work, 0o700)
            os.mkdir(folder := f"{vault.work}/{name}", 0o700)
            try:
                lock = try_lock(f"{folder}/{LOCK}")
            except OSError:
                remove_stage(folder)
                raise
        assert lock is not None, "Nobody else knows of this stage yet."
        return cls(vault, name, lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove it, unless its commit still has to be rolled back or finished."""
        try:
            if os.path.isdir(self.folder) and self._phase() is None:
                with suppress(OSError):  # the next recovery removes what is left
                    self._remove()
                    with self.vault.locked():
                        pass  # leaving the lock removes the folders that are now empty
        finally:
            self.unlock()

    def unlock(self) -> None:
        if self._is_locked:
            self._is_locked = False
            release(self._lock)

    def new_slot(self, folder: str | None = None) -> str:
        """A free name in the stage, or else in that folder of the workspace."""
        if folder is None:
            return str(next(self._numbers))
        if folder not in self._elsewhere:
            self._elsewhere.add(folder)
            with open(self.at(_ELSEWHERE), "ab") as file:
                file.write(os.fsencode(folder) + b"\0")
        return f"{folder}/{TEMP_PREFIX}{self.name}-{next(self._numbers)}"

    def at(self, slot: str) -> str:
        return slot if slot.startswith("/") else f"{self.folder}/{slot}"

    def carry_out(self, plan: Plan, found: dict[str, Version | None], check: Callable[[], None]) -> None:
        """Take every step or none. `found` has what must still be at each path. Raises ToolError or OSError."""
        with recovered(self.vault, check):
            if changed := [path for path, version in found.items() if version and not holds(path, version)]:
                raise Conflict(changed, self.vault.files.display)
            self._write(plan, TAKING)
            try:
                for step in reversed(plan.steps):
                    check()
                    self._take(step, found)
                os.rename(self.at(TAKING), self.at(PUTTING))
                for step in plan.steps:
                    check()
                    self._put(step, found, plan)
                disk.sync_folders({os.path.dirname(self._path(step)) for step in plan.steps})
                os.rename(self.at(PUTTING), self.at(DONE))
            except BaseException as error:
                self._roll_back_after(error, plan)
                raise
            disk.sync_folders([self.folder])
            with suppress(OSError):  # the change is made, and the next recovery tidies what this could not
                self._finish(plan)

    def record(self, plan: Plan) -> None:
        """Keep steps that something else has taken."""
        with recovered(self.vault):
            self._write(plan, DONE)
            self._finish(plan)

    def recover(self) -> str | None:
        """For a stage whose process has died. Gives what was done, unless no file of the workspace was concerned."""
        if (phase := self._phase()) is None:
            self._remove()
            return None
        plan = Plan.read(self.at(phase))
        self._refuse_if_foreign(plan)
        what = (
            f"{'An undo of' if plan.undoes else 'A change to'} {counted(self._count_paths(plan), 'path')} was cut off"
        )
        if phase == DONE:
            self._finish(plan)
            return f"{what} at its very end, and has been finished."
        left = self._roll_back(plan)
        self._remove()
        return f"{what}, and has been rolled back.{left}"

    def _write(self, plan: Plan, phase: str) -> None:
        if plan.turn:
            os.makedirs(self.vault.kept, 0o700, exist_ok=True)
        plan.seal = os.fstat(self._lock).st_mtime_ns
        with open(self.at("plan"), "w") as file:
            file.write(json.dumps(msgspec.to_builtins(plan), separators=(",", ":")))
            file.flush()
            os.fsync(file.fileno())
        os.rename(self.at("plan"), self.at(phase))
        disk.sync_folders([self.folder])

    def _take(self, step: Step, found: dict[str, Version | None]) -> None:
        path = self._path(step)
        with os_errors(self.vault.files.display(path)):
            if step.before == FOLDER:
                try:
                    os.rmdir(path)
                except OSError as error:
                    if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                        raise Conflict([path], self.vault.files.display) from None
                    raise
            elif step.outgoing and not step.is_exchange:
                self._swap_out(path, self.at(step.outgoing), found[path], lambda slot, path: os.rename(path, slot))

    def _put(self, step: Step, found: dict[str, Version | None], plan: Plan) -> None:
        path = self._path(step)
        with os_errors(self.vault.files.display(path)):
            try:
                if step.after == FOLDER:
                    _make_folder(path, step.new_mode, step.new_attributes)
                elif step.incoming and step.is_exchange:
                    self._swap_out(path, self.at(step.incoming), found[path], disk.exchange)
                elif step.incoming:
                    disk.put(self.at(step.incoming), path)
            except FileExistsError:
                if step.after != FOLDER or version_at(path) != FOLDER:
                    raise self._taken(step, plan) from None

    def _swap_out(self, path: str, slot: str, expected: Version | None, swap: Callable[[str, str], None]) -> None:
        """What comes out is checked too, since somebody may save the file between the last look and the swap."""
        assert expected, "Only what is there can be swapped out."
        # Swapping one name of a file changes the ctime of its other names.
        if not holds(path, expected._replace(ctime_ns=None)):
            raise Conflict([path], self.vault.files.display)
        swap(slot, path)
        if not holds(slot, expected.portable) or (expected.kind == "file" and disk.is_being_written(slot)):
            raise Conflict([path], self.vault.files.display)

    def _taken(self, step: Step, plan: Plan) -> ToolError:
        """The error for a new name that turns out to be in use."""
        display = self.vault.files.display
        for other in plan.steps:
            if other is not step and other.after and folded(other.path) == folded(step.path):
                names = f"{display(self._path(other))} and {display(self._path(step))}"
                return ToolError("invalid_input", f"{names} are one name on this disk. Give one of them another name.")
        return Conflict([self._path(step)], display)

    def _roll_back_after(self, error: BaseException, plan: Plan) -> None:
        try:
            left = self._roll_back(plan)
        except OSError as stuck:
            raise ToolError(
                "io_error",
                f"The change failed, and could not be rolled back: {stuck.strerror}. Nothing is lost: mend that, and "
                "the next call that uses this workspace rolls it back.",
            ) from error
        if left and isinstance(error, ToolError):
            raise ToolError(error.code, error.message + left) from None

    def _roll_back(self, plan: Plan) -> str:
        """It may itself be cut off and begun again. Gives a sentence on what others have changed meanwhile."""
        left: list[str] = []
        if self._phase() == PUTTING:
            for step in reversed(plan.steps):
                self._reverse_put(step, left)
            os.rename(self.at(PUTTING), self.at(TAKING))
        for step in plan.steps:
            path = self._path(step)
            if step.before == FOLDER and not os.path.lexists(path):
                _make_folder(path, 0o700, step.old_attributes)
            elif step.outgoing and not step.is_exchange and os.path.lexists(self.at(step.outgoing)):
                self._put_back(self.at(step.outgoing), path, left)
        disk.sync_folders({os.path.dirname(self._path(step)) for step in plan.steps})
        os.unlink(self.at(TAKING))
        return f" Somebody has changed these meanwhile, so they stay as they are: {first_few(left)}." if left else ""

    def _reverse_put(self, step: Step, left: list[str]) -> None:
        path = self._path(step)
        if step.after == FOLDER:
            with suppress(OSError):  # it was never made, or somebody has put something in it
                os.rmdir(path)
        elif step.incoming and step.is_exchange:
            disk.mend_exchange(slot := self.at(step.incoming), path)
            if os.path.lexists(slot) and not holds(slot, step.after):
                disk.exchange(slot, path) if holds(path, step.after) else self._put_back(slot, path, left)
        elif step.incoming and not os.path.lexists(slot := self.at(step.incoming)):
            if holds(path, step.after):
                os.rename(path, slot)
            elif os.path.lexists(path):
                left.append(self.vault.files.display(path))

    def _put_back(self, slot: str, path: str, left: list[str]) -> None:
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
            display = self.vault.files.display
            left.append(f"{display(taken)} (the old content is in {display(saved)})")

    def _finish(self, plan: Plan) -> None:
        vault = self.vault
        if plan.undoes:
            vault.discard(plan.undoes)
        if not plan.turn:
            return self._remove()
        self._remove_slots_elsewhere()
        kept = {DONE, LOCK, *(step.kept for step in plan.steps)}
        size = 0
        for name in os.listdir(self.folder):
            if name in kept:
                size += os.lstat(self.at(name)).st_blocks * 512
            else:
                remove_entry(self.at(name))
        number = 1 + max((commit.number for commit in vault.commits(plan.turn)), default=0)
        os.rename(self.folder, f"{vault.kept}/{KeptCommit(time.time_ns(), plan.turn, number, size).name}")
        return vault.keep_to_budget(plan.turn)

    def _remove(self) -> None:
        self._remove_slots_elsewhere()
        self.unlock()  # on a network disk, a file that is open lingers under another name
        remove_stage(self.folder)

    def _remove_slots_elsewhere(self) -> None:
        with suppress(FileNotFoundError), open(self.at(_ELSEWHERE), "rb") as file:
            for folder in map(os.fsdecode, file.read().split(b"\0")[:-1]):
                for name in names_in(folder):
                    if name.startswith(f"{TEMP_PREFIX}{self.name}-"):
                        os.unlink(f"{folder}/{name}")

    def _refuse_if_foreign(self, plan: Plan) -> None:
        files, names = self.vault.files, Names({self._path(step) for step in plan.steps})
        if plan.seal != os.fstat(self._lock).st_mtime_ns:
            raise ValueError("it was copied here from somewhere else")
        for step in plan.steps:
            path = names.of(os.path.normpath(self._path(step)))
            is_ours = within(path, files.real_root) or within(path, self.vault.kept)
            if not is_ours and files.refusal(path, write=True):
                raise ValueError("it concerns files that this personality may not write")
            for slot in filter(None, (step.outgoing, step.incoming)):
                if not (slot.isdecimal() or os.path.basename(slot).startswith(f"{TEMP_PREFIX}{self.name}-")):
                    raise ValueError("its plan is damaged")

    def _count_paths(self, plan: Plan) -> int:
        return sum(not within(self._path(step), self.vault.kept) for step in plan.steps)

    def _phase(self) -> str | None:
        return next((phase for phase in (DONE, PUTTING, TAKING) if os.path.lexists(self.at(phase))), None)

    def _path(self, step: Step) -> str:
        return os.path.join(self.vault.files.real_root, step.path)


def relative(vault: Vault, path: str) -> str:
    """A real path as a step holds it, so that the workspace may be mounted or copied elsewhere."""
    root = vault.files.real_root
    return path[len(root) :].lstrip("/") if within(path, root) else path


def recover(vault: Vault) -> list[str]:
    """Finish or roll back each commit whose process has died. Gives a sentence for each."""
    if not vault.may_need_recovery:
        return []
    try:
        with recovered(vault) as said:
            return said
    except OSError as error:  # a turn that only reads can go on, and one that writes will meet the error itself
        log.warning("%s cannot be checked for changes that were cut off: %s", vault.folder, error.strerror)
        return []


@contextmanager
def recovered(vault: Vault, check: Callable[[], None] | None = None) -> Iterator[list[str]]:
    """Hold the vault's lock, with no commit left half done. It gives what `recover` does, and logs that too."""
    with vault.locked(check):
        said = [sentence for name in names_in(vault.work) if (sentence := _recover_stage(vault, name))]
        for sentence in said:
            log.warning("%s", sentence)
        yield said


def _recover_stage(vault: Vault, name: str) -> str | None:
    folder = f"{vault.work}/{name}"
    try:
        if version_at(folder) != FOLDER or (lock := try_lock(f"{folder}/{LOCK}")) is None:
            return None
    except FileNotFoundError:  # its owner is removing it
        return None
    stage = Stage(vault, name, lock)
    try:
        return stage.recover()
    except (OSError, ValueError, msgspec.ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        where = vault.files.display(folder)
        return f"A change that was cut off cannot be rolled back: {cause}. Its files and its plan are in {where}."
    finally:
        stage.unlock()


def _make_folder(path: str, mode: int, attributes: Attributes | None) -> None:
    os.mkdir(path, 0o700 if attributes else mode)
    if attributes:
        disk.give_attributes(path, attributes)
