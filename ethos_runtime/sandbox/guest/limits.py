"""Bounds the processes and memory of a sandbox that has no control group to do it."""

from __future__ import annotations

import contextlib
import os
import resource
import time

from .file_hooks import ROOT

_CHECK_SECONDS = 0.05
_OPEN_FILES = 1024
# Thread stacks count against the limit on a process's data, and node cannot start with much less.
_LEAST_DATA_BYTES = 256 << 20
_FOLDERS = ("/tmp", "/sandbox", "/dev/shm", ROOT)
# The kernel's own memory for each file, roughly.
_INODE_BYTES = 1024
_PAGE_BYTES = resource.getpagesize()
_GONE = (FileNotFoundError, ProcessLookupError)


class Limits:
    """The kernel holds each process to the limits. Their sum with the files is ours to watch."""

    def __init__(self, memory_mb: int, max_processes: int) -> None:
        self._memory = memory_mb << 20
        self.next_check = 0.0
        for kind, wanted in (
            (resource.RLIMIT_NPROC, max_processes),
            (resource.RLIMIT_DATA, max(self._memory, _LEAST_DATA_BYTES)),
            (resource.RLIMIT_NOFILE, _OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            inherited = resource.getrlimit(kind)[1]
            limit = wanted if inherited == resource.RLIM_INFINITY else min(wanted, inherited)
            resource.setrlimit(kind, (limit, limit))

    def postpone(self) -> None:
        self.next_check = time.monotonic() + _CHECK_SECONDS

    def is_over_memory(self) -> bool:
        """Measures only when a check is due."""
        if time.monotonic() < self.next_check:
            return False
        room = self._memory - _file_bytes() - _segment_bytes()
        pids = [pid for pid in os.listdir("/proc") if pid.isdigit() and pid != "1"]
        # The quick figure counts a page once for each fork that shares it, so a slower one has the last word. That one
        # is taken twice, since the shares of those that are left grow when forks end during a count.
        is_over = all(sum(map(measure, pids)) > room for measure in (_resident_bytes, _fair_share, _fair_share))
        self.postpone()
        return is_over


def _file_bytes() -> int:
    return sum(
        (usage.f_blocks - usage.f_bfree) * usage.f_frsize + (usage.f_files - usage.f_ffree) * _INODE_BYTES
        for usage in map(os.statvfs, _FOLDERS)
    )


def _segment_bytes() -> int:
    with contextlib.suppress(FileNotFoundError), open("/proc/sysvipc/shm", "rb") as table:
        return sum(int(row.split()[3]) for row in table.readlines()[1:])
    return 0


def _resident_bytes(pid: str) -> int:
    """Asked of a live thread, because a process whose first thread has ended reports nothing."""
    with contextlib.suppress(*_GONE):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(*_GONE), open(f"/proc/{pid}/task/{thread}/statm", "rb") as file:
                if pages := int(file.read().split()[1]):
                    return pages * _PAGE_BYTES
    return 0


def _fair_share(pid: str) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        for line in file:
            if line.startswith(b"Pss:"):
                return int(line.split()[1]) << 10
    return _resident_bytes(pid)
