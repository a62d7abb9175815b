"""The private folder in which a workspace's changes are prepared, and in which its old contents are kept.

    .ethos-state/changes/
      lock                           held while files are swapped, by whichever process swaps them
      work/ID/                       a stage: the new contents of one commit, and its plan
      kept/TIME-TURN-NUMBER-BYTES/   the stage of a finished commit, which now holds what that commit replaced

Whatever is empty is removed, so a workspace with nothing to undo shows no trace of it.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ...tools.files.confinement import CHANGES_FOLDER, STATE_DIRECTORY, Workspace

MAX_COMMITS = 10_000
MAX_DAYS = 30
LOCK = "lock"
_IGNORE_FILE = ".gitignore"
_SECRET = os.urandom(8).hex()
_LONGEST_PAUSE_SECONDS = 0.05


class KeptCommit(NamedTuple):
    """One folder under `kept`. Its name holds these facts, so that one listing gives them for every commit."""

    time_ns: int
    turn: str
    number: int
    size: int

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


class Vault:
    """One workspace's vault. It lies inside, so that old contents get there by a rename and every worker finds them."""

    def __init__(self, files: Workspace, folder: str | None = None) -> None:
        self.files = files
        self.folder = folder or _folder_for(files)
        self.work, self.kept = f"{self.folder}/work", f"{self.folder}/kept"

    @property
    def budget(self) -> int:
        return self.files.options.max_undo_mb * 1_000_000

    @property
    def may_need_recovery(self) -> bool:
        """False if the last process to use it left it tidy. Each turn asks, so it is quick."""
        try:
            return sorted(os.listdir(self.folder)) != [_IGNORE_FILE, "kept"]
        except OSError:
            self._remove_state_directory()
            return False

    @contextmanager
    def locked(self, check: Callable[[], None] | None = None) -> Iterator[None]:
        """Keep other threads and processes from swapping files. `check` is called while waiting, and may raise."""
        try:
            descriptor = self._take_lock(check)
        except OSError:
            self._remove_if_empty()
            raise
        try:
            with suppress(OSError), open(f"{self.folder}/{_IGNORE_FILE}", "x") as rules:
                rules.write("*\n")
            yield
        finally:
            for folder in (self.work, self.kept):
                with suppress(OSError):
                    os.rmdir(folder)
            with suppress(OSError):
                if not (os.path.lexists(self.work) or os.path.lexists(self.kept)):
                    os.unlink(f"{self.folder}/{_IGNORE_FILE}")
            with suppress(OSError):
                os.unlink(f"{self.folder}/{LOCK}")
            release(descriptor)
            self._remove_if_empty()

    def commits(self, turn: str | None = None) -> list[KeptCommit]:
        """The kept commits of one turn, or of all, oldest first."""
        found = []
        for name in names_in(self.kept):
            if turn is None or turn in name:
                with suppress(ValueError):
                    time_ns, owner, number, size = name.split("-")
                    found.append(KeptCommit(int(time_ns), owner, int(number), int(size)))
        return sorted(commit for commit in found if turn in (None, commit.turn))

    def room_for(self, turn: str) -> int:
        """How many more bytes a turn can keep. Those of other turns do not count, since they make way."""
        return self.budget - sum(commit.size for commit in self.commits(turn))

    def discard(self, turn: str) -> None:
        """Erase what is kept of a turn. The caller holds the lock."""
        self._discard(self.commits(turn))

    def keep_to_budget(self, newest: str) -> None:
        """Discard the oldest turns, each as a whole, until the rest fit. The caller holds the lock."""
        by_turn: dict[str, list[KeptCommit]] = {}
        for commit in (commits := self.commits()):
            by_turn.setdefault(commit.turn, []).append(commit)
        count, size = len(commits), sum(commit.size for commit in commits)
        oldest_allowed = time.time_ns() - MAX_DAYS * 86_400 * 10**9
        for turn, own in by_turn.items():
            if turn != newest and (size > self.budget or count > MAX_COMMITS or own[0].time_ns < oldest_allowed):
                self._discard(own)
                count, size = count - len(own), size - sum(commit.size for commit in own)

    def _discard(self, commits: list[KeptCommit]) -> None:
        # The first goes first: a turn that lacks it is known to be incomplete, should this be cut off.
        for commit in sorted(commits, key=lambda commit: commit.number):
            remove_stage(f"{self.kept}/{commit.name}")

    def _take_lock(self, check: Callable[[], None] | None) -> int:
        path, pause = f"{self.folder}/{LOCK}", 0.001
        os.stat(self.files.real_root)  # a workspace that has gone is not to be made again
        while True:
            # A holder removes the lock and its empty folders as it leaves, so any of these may go at any moment.
            with suppress(FileNotFoundError):
                for folder in (os.path.dirname(self.folder), self.folder):
                    with suppress(FileExistsError):
                        os.makedirs(folder, 0o700)
                if (descriptor := try_lock(path)) is not None:
                    return descriptor
            if check:
                check()
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            os.rmdir(self.folder)
            self._remove_state_directory()

    def _remove_state_directory(self) -> None:
        if (parent := os.path.dirname(self.folder)).endswith(STATE_DIRECTORY):
            with suppress(OSError):  # the shell keeps its output there too
                os.rmdir(parent)


def try_lock(path: str) -> int | None:
    """A descriptor that holds the file's lock, or None if another has it. It is freed when its process dies."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), os.lstat(path)):
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:
        os.close(descriptor)
        raise
    os.close(descriptor)
    return None


def release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child would keep the lock past a mere close
    os.close(descriptor)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_stage(folder: str) -> None:
    """Its plan goes first, which makes the rest mere litter if this is cut off. Slots have numbers for names."""
    if os.path.islink(folder):
        return os.unlink(folder)
    for name in sorted(names_in(folder), key=lambda name: name == LOCK or name.isdecimal()):
        remove_entry(f"{folder}/{name}")
    with suppress(FileNotFoundError):
        os.rmdir(folder)
    return None


def remove_entry(path: str) -> None:
    """A file, a link or an empty folder."""
    with suppress(FileNotFoundError):
        try:
            os.unlink(path)
        except (IsADirectoryError, PermissionError):
            os.rmdir(path)


def _folder_for(files: Workspace) -> str:
    """Where the workspace cannot hold it, as when its root is read-only, it is in a folder of this user's own."""
    state = files.state_directory
    folder = f"{state}/{CHANGES_FOLDER}"
    if not os.path.lexists(state):
        is_usable = os.access(files.real_root, os.W_OK | os.X_OK)
    else:  # a repository can bring a link along, which could lead anywhere
        is_usable = all(map(_is_free_or_usable, (state, folder, f"{folder}/work", f"{folder}/kept")))
    if is_usable:
        return folder
    return f"{files.spare_state or _temporary_state()}/{hashlib.sha256(os.fsencode(files.real_root)).hexdigest()[:32]}"


def _is_free_or_usable(folder: str) -> bool:
    is_usable = os.path.isdir(folder) and not os.path.islink(folder) and os.access(folder, os.W_OK | os.X_OK)
    return is_usable or not os.path.lexists(folder)


def _temporary_state() -> str:
    import tempfile

    folder = os.path.join(os.path.realpath(tempfile.gettempdir()), f"ethos-changes-{os.geteuid()}")
    with suppress(OSError):
        os.mkdir(folder, 0o700)
    # Anybody may make a folder of that name first.
    return folder if os.path.isdir(folder) and os.lstat(folder).st_uid == os.geteuid() else f"{folder}-{_SECRET}"
