"""Decides when a script may start, so that a sandbox's room is shared fairly."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..config.sandbox import DockerSettings
from .contract import SandboxError

_DEFAULT_CAP = 64
# An idle sandbox takes 10 to 25 MB. The rest is for the scripts at work, and for the machine's other programs.
_MB_PER_SANDBOX = 128
_SESSIONS_TO_FILL = 8
_ASIDE_PER_PLACE = 4
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def host_memory() -> int:
    """What our own child processes may use: the machine's memory, or that of the container which we run in."""
    sizes = [machine_memory()]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such limit
            sizes.append(int(Path(path).read_bytes()))
    return min(sizes)


class Caller(NamedTuple):
    session: str
    tenant: str | None = None
    sender: str | None = None

    @property
    def groups(self) -> list[tuple[str | None, ...]]:
        """Its tenant, its person and its session, as they are counted."""
        return [(self.tenant,), (self.tenant, self.sender), (self.tenant, None, self.session)]


class ScriptQueue:
    """A free place goes to the tenant and then the person with the fewest, and among equals to the first that came.

    A session which has its share is passed over until it has less.

    A script that waits for a person steps aside: it keeps its sandbox and counts towards its session's share, but
    leaves its place to the next. When the answer comes it goes on at once, so the cap may be passed for a while.
    """

    def __init__(self, settings: DockerSettings, memory: int) -> None:
        affordable = max(2, min(_DEFAULT_CAP, (memory >> 20) // _MB_PER_SANDBOX))
        self.cap = settings.max_containers or affordable
        self.share = max(1, min(self.cap - 1, max(2, self.cap // _SESSIONS_TO_FILL)))
        self.most_aside = _ASIDE_PER_PLACE * max(affordable, self.cap)
        self._timeout = settings.wait_timeout_s
        self._admitted: Counter[tuple[str | None, ...]] = Counter()
        self._running = self._aside = 0
        # Oldest first.
        self._waiting: dict[asyncio.Future[None], Caller] = {}

    @property
    def room(self) -> int:
        """How many sandboxes there may be now."""
        return self.cap + min(self._aside, self.most_aside)

    @asynccontextmanager
    async def place(self, caller: Caller) -> AsyncIterator[None]:
        """Hold a place for one script. Raises SandboxError if none comes free in time."""
        admission, groups = asyncio.get_running_loop().create_future(), caller.groups
        if self._waiting or self._running >= self.room or self._admitted.get(groups[-1], 0) >= self.share:
            self._waiting[admission] = caller
            self._admit()
        else:
            self._count(groups, 1)
            admission.set_result(None)
        try:
            if not admission.done():
                await asyncio.wait([admission], timeout=self._timeout)
            if not admission.done():
                raise SandboxError(
                    f"No sandbox came free in {self._timeout:g} s, so the script did not run. Try again later. "
                    f"{self.cap} scripts may run at once, and {self.share} of one session. "
                    "The operator can raise `max_containers` or `wait_timeout_s` under [docker]."
                )
            yield
        finally:
            if admission.done():
                self._count(groups, -1)
                self._admit()
            else:
                del self._waiting[admission]

    @contextmanager
    def aside(self) -> Iterator[None]:
        """While one script that has a place waits for a person."""
        self._aside += 1
        self._admit()
        try:
            yield
        finally:
            self._aside -= 1

    def _admit(self) -> None:
        while self._waiting and self._running < self.room:
            loads = {one: [self._admitted[group] for group in caller.groups] for one, caller in self._waiting.items()}
            if not (eligible := [one for one, (*_, own) in loads.items() if own < self.share]):
                return
            admission = min(eligible, key=lambda one: loads[one][:2])
            self._count(self._waiting.pop(admission).groups, 1)
            admission.set_result(None)

    def _count(self, groups: list[tuple[str | None, ...]], change: int) -> None:
        self._running += change
        for group in groups:
            if count := self._admitted.pop(group, 0) + change:
                self._admitted[group] = count
