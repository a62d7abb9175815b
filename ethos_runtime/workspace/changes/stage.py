"""The folder in which one commit is prepared and recorded, and its recovery after a crash.

The name of the plan's file in that folder says how far the commit has come:

    taking    what must go is being renamed into slots, and emptied folders are being removed
    putting   folders are being made, and slots are being renamed into place
    done      the commit has happened, and only tidying is left

A stage whose lock nobody holds has lost its process. One that is `done` is finished, and any other is rolled back.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Self

from ...tools import ToolError
from ...tools.files.confinement import TEMP_PREFIX, within
from ..phrases import counted, first_few
from . import disk
from .change import FOLDER, Conflict, holds, version_at
from .names import Names
from .plan import Expected, Plan, Swaps, real
from .vault import LOCK, KeptCommit, Vault, names_in, release, remove_entry, remove_stage, try_lock

TAKING, PUTTING, DONE = "taking", "putting", "done"
# Lists the folders of the workspace that hold slots of this stage, which are those on other disks.
_ELSEWHERE = "elsewhere"

log = logging.getLogger("ethos_runtime")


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

    def carry_out(self, plan: Plan, expected: Expected, check: Callable[[], None]) -> None:
        """Take every step or none. Raises ToolError or OSError."""
        swaps = Swaps(plan, self.vault.files, self.at)
        with recovered(self.vault, check):
            if changed := [path for path, version in expected.items() if version and not holds(path, version)]:
                raise Conflict(changed, self.vault.files.display)
            self._write(plan, TAKING)
            try:
                swaps.take_out(expected, check)
                os.rename(self.at(TAKING), self.at(PUTTING))
                swaps.put_in(expected, check)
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
        paths = sum(not within(real(self.vault.files, step.path), self.vault.kept) for step in plan.steps)
        what = f"{'An undo of' if plan.undoes else 'A change to'} {counted(paths, 'path')} was cut off"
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
        plan.write(self.at("plan"))
        os.rename(self.at("plan"), self.at(phase))
        disk.sync_folders([self.folder])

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
        swaps = Swaps(plan, self.vault.files, self.at)
        if self._phase() == PUTTING:
            swaps.reverse_put_in()
            os.rename(self.at(PUTTING), self.at(TAKING))
        swaps.reverse_take_out()
        os.unlink(self.at(TAKING))
        left = first_few(swaps.left)
        return f" Somebody has changed these meanwhile, so they stay as they are: {left}." if left else ""

    def _finish(self, plan: Plan) -> None:
        vault = self.vault
        if plan.undoes:
            vault.discard(plan.undoes)
        if not plan.turn:
            self._remove()
            return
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
        vault.keep_to_budget(plan.turn)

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
        files = self.vault.files
        names = Names({real(files, step.path) for step in plan.steps})
        if plan.seal != os.fstat(self._lock).st_mtime_ns:
            raise ValueError("it was copied here from somewhere else")
        for step in plan.steps:
            path = names.of(real(files, step.path))
            is_ours = within(path, files.real_root) or within(path, self.vault.kept)
            if not is_ours and files.refusal(path, write=True):
                raise ValueError("it concerns files that this personality may not write")
            for slot in filter(None, (step.outgoing, step.incoming)):
                if not (slot.isdecimal() or os.path.basename(slot).startswith(f"{TEMP_PREFIX}{self.name}-")):
                    raise ValueError("its plan is damaged")

    def _phase(self) -> str | None:
        return next((phase for phase in (DONE, PUTTING, TAKING) if os.path.lexists(self.at(phase))), None)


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
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        where = vault.files.display(folder)
        return f"A change that was cut off cannot be rolled back: {cause}. Its files and its plan are in {where}."
    finally:
        stage.unlock()
