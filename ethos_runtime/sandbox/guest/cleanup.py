"""Puts the sandbox back as it was before a script, or reports that it cannot."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time

# More than any table holds while it is pristine.
_TABLE_BYTES = 2048
# The table of mounts spells a space as \040.
_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Cleaner:
    def __init__(self, view: str) -> None:
        self._view = os.open(view, os.O_RDONLY)
        self.reopen_view()
        with open("/proc/self/mounts", "rb") as mounts:
            points = [os.fsdecode(_ESCAPE.sub(_unescaped, line.split(b" ")[1])) for line in mounts]
        way_to_view = [view[:end] for end in range(1, len(view)) if view[end] == "/"]  # it may be within /tmp
        # Each folder that a script can write to, with a descriptor of it and the names that it starts with.
        self._writable = [
            (folder, os.open(folder, os.O_RDONLY), os.listdir(folder))
            for folder in dict.fromkeys([*points, *way_to_view])
            if not f"{folder}/".startswith(("/proc/", "/sys/")) and os.path.isdir(folder) and os.access(folder, os.W_OK)
        ]
        self._tables = []
        for path in ("/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg", "/proc/self/limits"):
            with contextlib.suppress(FileNotFoundError):
                self._tables.append(os.open(path, os.O_RDONLY))
        self._pristine = self._fingerprint()

    def reopen_view(self) -> None:
        """A mirror closes the folder of its view until that is listed."""
        os.chmod(self._view, 0o755)

    def signal_all(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, number)

    def kill_all(self) -> None:
        """As process 1, the supervisor inherits every orphan, so having no child means that nobody is left."""
        with contextlib.suppress(ChildProcessError):
            while True:
                self.signal_all(signal.SIGKILL)
                os.waitpid(-1, 0)

    def freeze(self, spared: int) -> None:
        """Stop one process, and kill every other."""
        while True:
            self.signal_all(signal.SIGSTOP)
            states = _process_states()
            others = [pid for pid, state in states.items() if pid not in (1, spared) and state != "Z"]
            if not others and states.get(spared, "Z") in "TZ":
                return
            for pid in others:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.0005)

    def wipe(self) -> bool:
        """False when some trace is left, in which case the sandbox must go."""
        try:
            self.reopen_view()
            for folder, descriptor, at_first in self._writable:
                if (names := os.listdir(descriptor)) != at_first:
                    if not set(names).issuperset(at_first):
                        return False
                    for name in set(names).difference(at_first):
                        _remove(f"{folder}/{name}")
            return self._fingerprint() == self._pristine
        except (OSError, RecursionError):
            return False

    def _fingerprint(self) -> object:
        """What a script can change outside its files: System V IPC, and what children inherit from us."""
        tables = [os.pread(table, _TABLE_BYTES, 0) for table in self._tables]
        folders = [(os.fstat(descriptor).st_mode, _attributes(descriptor)) for _, descriptor, _ in self._writable]
        return (
            tables,
            folders,
            os.getcwd(),
            os.getpriority(os.PRIO_PROCESS, 0),
            os.sched_getaffinity(0),
            os.sched_getscheduler(0),
        )


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8)])


def _process_states() -> dict[int, str]:
    """A process whose first thread has ended looks like a zombie, and is not one while it has others."""
    states = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].decode().split()
            states[int(name)] = "T" if fields[0] == "Z" and fields[17] != "1" else fields[0]
    return states


def _attributes(descriptor: int) -> list[str]:
    try:
        return os.listxattr(descriptor)
    except OSError:
        return []


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except (IsADirectoryError, PermissionError):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            _remove(f"{path}/{name}")
        os.rmdir(path)
