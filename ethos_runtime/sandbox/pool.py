"""Keeps supervised sandboxes warm. Each runs one script at a time, and serves one owner until it is destroyed.

A wipe does not make a sandbox safe for another owner, since its supervisor's memory holds what it has relayed.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Collection, Coroutine, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..concurrency import settle
from ..config.sandbox import DockerSettings
from .contract import Exit, Packages, SandboxError, Script, ScriptHost, Setup
from .link import Box, Link, NotStarted, StartAgain
from .packages import Report
from .queue import ScriptQueue

Owner = tuple[str, ...]

_MOST_SPARES = 4
_STARTS_AT_ONCE = 8
_INSTALLS_AT_ONCE = 3
# A program that runs a few scripts and ends should not pay for a spare.
_FIRST_SPARE_AFTER_SECONDS = 0.5
_LULL_SECONDS, _LONGEST_WAIT_FOR_A_LULL = 0.1, 3
# In a full pool, a spare is worth more than a warm sandbox that has been idle for this long.
_STALE_SECONDS = 60
_CLOSED = "The runtime is closed. Run scripts inside `async with Runtime(...)`."


class _Resting(NamedTuple):
    owner: Owner
    since: float
    expiry: asyncio.TimerHandle


class PooledSandbox:
    """All that Docker and bubblewrap share. Scripts wait in `queue`, never here.

    Each of the two supplies `new_box` and `place_packages`.
    """

    name: str
    runtimes: Sequence[str] = ("python", "js", "bash")

    def __init__(self, settings: DockerSettings, packages: Sequence[str], memory: int) -> None:
        self.settings, self.packages = settings, packages
        self.queue = ScriptQueue(settings, memory)
        # Every sandbox that is not being destroyed is in `_alive`, and is starting, blank, running or idle.
        self._alive: set[Link] = set()
        self._starting: Counter[Setup] = Counter()
        self._blank: deque[Link] = deque()
        self._idle: dict[Link, _Resting] = {}  # longest idle first
        # The scripts that wait for a blank sandbox, oldest first, each with the setup that it needs.
        self._claims: dict[asyncio.Future[Link], Setup] = {}
        # Spares get the setup of the latest script that took a blank sandbox.
        self._spare_setup = Setup()
        self._installed: dict[frozenset[str], Packages] = {}
        self._installing: WeakValueDictionary[frozenset[str], asyncio.Lock] = WeakValueDictionary()
        self._install_slots = asyncio.Semaphore(_INSTALLS_AT_ONCE)
        self._start_slots = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._chores: set[asyncio.Task[None]] = set()
        self._blanks_taken = self._spares_wanted = 0
        self._first_spare: asyncio.TimerHandle | None = None
        self._lull: asyncio.TimerHandle | None = None
        self._last_script = 0.0
        self._closed = False

    def new_box(self, setup: Setup) -> Box:
        raise NotImplementedError

    async def place_packages(self, requirements: list[str], report: Report) -> str:
        """Install them, or find them installed, and give their `Packages.place`."""
        raise NotImplementedError

    async def install(self, requirements: frozenset[str], report: Report) -> Packages:
        """Scripts that ask for the same packages share one installation. Raises InstallError or SandboxError."""
        async with self._installing.setdefault(requirements, asyncio.Lock()):
            if requirements not in self._installed:
                async with self._install_slots:
                    place = await self.place_packages(sorted(requirements), report)
                self._installed[requirements] = Packages(requirements=requirements, place=place)
            return self._installed[requirements]

    @property
    def summary(self) -> str:
        settings = self.settings
        packages = f" and {', '.join(self.packages)}" if self.packages else ""
        return (
            f"Python's standard library{packages}, no network, {settings.memory_mb} MB of memory, "
            f"and a {settings.tmp_mb} MB scratch /tmp"
        )

    async def prove(self, setup: Setup) -> None:
        """Start a sandbox, and keep it for the first script. Raises SandboxError."""
        if not self._blank:
            self._offer(await self._claim(setup))

    async def run(self, script: Script, host: ScriptHost) -> Exit:
        while True:
            link, is_fresh = await self._take(script)
            try:
                return await link.run(script, host)
            except NotStarted:
                if is_fresh:
                    raise
            finally:
                if link.reusable and not self._closed:
                    self._rest(link, script.owner)
                else:
                    await settle([self._chore(self._end_script(link))])

    async def drop_namespaces(self, sessions: Collection[str] | None) -> None:
        chosen = [
            link
            for link, resting in self._idle.items()
            if sessions is None or any(name in sessions for name in resting.owner[:1])
        ]
        await settle([self._discard(link) for link in chosen if link.namespace])

    def forget_files(self, session: str | None) -> None:
        """Drop the bytes of files that are kept for an idle session's next scripts, or with None for anyone's."""
        for link in self._alive:
            if session is None or (link in self._idle and session in self._idle[link].owner[:1]):
                link.forget_files()

    async def aclose(self) -> None:
        self._closed = True
        for timer in filter(None, (self._first_spare, self._lull)):
            timer.cancel()
        for link in [*self._blank, *self._idle]:
            self._discard(link)
        while self._chores or self._alive:
            await settle(self._chores or [self._discard(link) for link in list(self._alive)])
            self._chores = {chore for chore in self._chores if not chore.done()}

    async def _take(self, script: Script) -> tuple[Link, bool]:
        """A sandbox for this script, and whether it was started just now."""
        if self._closed:
            raise SandboxError(_CLOSED)
        self._last_script = time.monotonic()
        resume = script.keep and script.keep.resume
        for link in [link for link, resting in reversed(self._idle.items()) if resting.owner == script.owner]:
            if link.reusable and link.namespace in (None, resume) and _suits(link, script):
                self._wake(link)
                self._plan_first_spare()
                return link, False
            if link.namespace or not link.reusable:
                self._discard(link)
        setup = Setup(folder=script.folder, packages=script.packages)
        # While each newcomer has a folder of their own, no spare is of use, and so none is replaced.
        is_usual_folder, self._spare_setup = setup.folder == self._spare_setup.folder, setup
        self._blanks_taken += 1
        if self._blanks_taken > 1:
            self._spares_wanted = min(_MOST_SPARES, self._spares_wanted + 1)
        if blank := next((link for link in self._blank if link.setup == setup), None):
            self._blank.remove(blank)
            asyncio.get_running_loop().call_soon(self._top_up)
            return blank, False
        if self._blank and (
            (is_usual_folder and len(self._blank) >= self._spares_wanted) or len(self._alive) >= self.queue.room
        ):
            self._discard(self._blank.popleft())
        return await self._claim(setup), True

    async def _claim(self, setup: Setup) -> Link:
        claim: asyncio.Future[Link] = asyncio.get_running_loop().create_future()
        self._claims[claim] = setup
        self._start_for_claims()
        try:
            await asyncio.wait([claim])
        except asyncio.CancelledError:
            if not claim.done():
                del self._claims[claim]
            elif claim.exception() is None:
                self._offer(claim.result())
            raise
        return claim.result()

    def _plan_first_spare(self) -> None:
        def want_one() -> None:
            self._spares_wanted = max(1, self._spares_wanted)
            self._top_up()

        if self._first_spare is None:
            self._first_spare = asyncio.get_running_loop().call_later(_FIRST_SPARE_AFTER_SECONDS, want_one)

    def _start_for_claims(self) -> None:
        for setup in (Counter(self._claims.values()) - self._starting).elements():
            self._shrink_to(self.queue.room - 1)
            self._begin_start(setup)

    def _top_up(self) -> None:
        """Start one spare, if there is room. The next follows in a lull after it."""
        if self._closed or self._starting or len(self._blank) >= self._spares_wanted:
            return
        if len(self._alive) >= self.queue.room:
            stale = time.monotonic() - _STALE_SECONDS
            unused = (link for link, resting in self._idle.items() if resting.since < stale and not link.namespace)
            if (link := next(unused, None)) is None:
                return
            self._discard(link)
        self._begin_start(self._spare_setup)

    def _top_up_in_a_lull(self, at_the_latest: float) -> None:
        """A start costs as much as fifty warm scripts, and would slow those that run beside it."""
        if self._lull:
            self._lull.cancel()
        now = time.monotonic()
        if now - self._last_script > _LULL_SECONDS or now > at_the_latest:
            self._top_up()
        else:
            self._lull = asyncio.get_running_loop().call_later(_LULL_SECONDS, self._top_up_in_a_lull, at_the_latest)

    def _shrink_to(self, size: int) -> None:
        """A session that holds more than its share loses first. Warmth only saves time, while variables are work."""
        while len(self._alive) > size and self._idle:
            held = Counter(resting.owner[:1] for resting in self._idle.values())
            worth = {
                link: (held[resting.owner[:1]] <= self.queue.share, link.namespace is not None)
                for link, resting in self._idle.items()
            }
            self._discard(min(worth, key=worth.__getitem__))

    def _begin_start(self, setup: Setup) -> None:
        link = Link(self.new_box(setup), self.settings, setup)
        self._alive.add(link)
        self._starting[setup] += 1
        self._chore(self._start(link))

    async def _start(self, link: Link) -> None:
        """Never interrupted: a create that is cut short would leave a container whose id nobody knows."""
        try:
            async with self._start_slots:
                if not self._closed:
                    await link.start()
                if self._closed:
                    raise SandboxError(_CLOSED)
        except StartAgain:
            self._discard(link)
            self._begin_start(link.setup)
        except Exception as error:
            self._discard(link)
            # The packages' image or folder may have been removed, and the next script should look again.
            if packages := link.setup.packages:
                self._installed.pop(packages.requirements, None)
            # A spare fails in silence, since the next script will meet the same failure and report it.
            if claim := self._pop_claim(link):
                claim.set_exception(error)
        else:
            self._offer(link)
            asyncio.get_running_loop().call_soon(self._top_up_in_a_lull, time.monotonic() + _LONGEST_WAIT_FOR_A_LULL)
        finally:
            self._starting -= Counter([link.setup])

    def _pop_claim(self, link: Link) -> asyncio.Future[Link] | None:
        """The claim of the script that has waited longest for such a sandbox."""
        claim = next((claim for claim, setup in self._claims.items() if setup == link.setup), None)
        if claim:
            del self._claims[claim]
        return claim

    def _offer(self, blank: Link) -> None:
        if claim := self._pop_claim(blank):
            self._last_script = time.monotonic()
            claim.set_result(blank)
        elif len(self._blank) < _MOST_SPARES:
            self._blank.append(blank)
        else:
            self._discard(blank)

    def _rest(self, link: Link, owner: Owner) -> None:
        seconds = self.settings.kept_timeout_s if link.namespace else self.settings.idle_timeout_s
        expiry = asyncio.get_running_loop().call_later(seconds, self._discard, link)
        self._idle[link] = _Resting(owner, time.monotonic(), expiry)
        self._last_script = time.monotonic()
        self._shrink_to(self.queue.room)

    def _wake(self, link: Link) -> None:
        if link in self._idle:
            self._idle.pop(link).expiry.cancel()

    async def _end_script(self, link: Link) -> None:
        """Returns once nothing of the script runs. As a rule, its sandbox is then still being removed."""
        is_dead = await link.kill_script()
        destroying = self._discard(link)
        if not is_dead:
            await destroying

    def _discard(self, link: Link) -> asyncio.Task[None]:
        self._wake(link)
        self._alive.discard(link)
        return self._chore(link.destroy())

    def _chore(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(lambda _: self._chores.discard(task))
        return task


def _suits(link: Link, script: Script) -> bool:
    """A script gets just the packages that it names. Only kept variables bring along those of an earlier script."""
    packages = link.setup.packages
    if link.setup.folder != script.folder:
        return False
    if link.namespace and packages:
        return not script.packages or script.packages.requirements <= packages.requirements
    return packages == script.packages
