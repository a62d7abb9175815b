"""Finds the jobs that are due, and fires them side by side: one at a time in each session, and only so many in all."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextvars import Context
from typing import Any, Self

from cachetools import LRUCache

from ...checks import check_lists, wrong_type
from ...concurrency import resolved, settle, stop
from ...errors import EthosError, describe
from ...personality.model import Personality
from ...store import RecordKind, StoredRecord
from ...tools import Approver
from ..binding import SessionBinding
from ..options import TurnOptions, checked
from ..turn.end import Cancelled
from ..turn.queue import stop_turns
from ..turn.services import Services
from .claim import Claim
from .job import Firing, Job, StoredJob, job_in
from .run import RETRY_BLOCKED, FiringContext, JobRun
from .slots import Slot, Slots
from .times import now

OptionsFor = Callable[[Job], TurnOptions | Awaitable[TurnOptions]]
OnFiring = Callable[[Firing], object]

_PAGE = 200
# The sessions of one tenant that are in line for a slot. Any more are found again by a later poll.
_MOST_IN_LINE = 1000
# What a firing gets to store its end, and to tell of it, once its turn has been cancelled.
_WIND_UP_SECONDS = 5
_MOST_PROBLEMS_REMEMBERED = 1000
log = logging.getLogger("ethos_runtime")


class Scheduler:
    """Fires due jobs for as long as its block runs. `Runtime.scheduler` describes the arguments."""

    def __init__(
        self,
        services: Services,
        bind: Callable[[str], SessionBinding],
        active: set["Scheduler"],
        *,
        deps: Any,
        approve: Approver | None,
        personalities: Iterable[Personality],
        options: OptionsFor | None,
        only: Callable[[Job], bool] | None,
        on_firing: OnFiring | None,
        grace: float,
    ) -> None:
        check_lists(personalities=personalities)
        personalities = list(personalities)
        for one in personalities:
            if not isinstance(one, Personality):
                raise wrong_type("personalities", "a list of Personality objects", one)
        for name, callback in {"approve": approve, "options": options, "only": only, "on_firing": on_firing}.items():
            if not (callback is None or callable(callback)):
                raise wrong_type(name, "a function", callback)
        if not isinstance(grace, int | float):
            raise wrong_type("grace", "a number of seconds", grace)
        self._services, self._settings, self._store = services, services.config.schedules, services.store
        self._active, self._only, self._on_firing, self._grace = active, only, on_firing, grace
        self._common, self._options = TurnOptions(deps=deps, approve=approve), options
        by_id = {one.id: one for one in personalities}
        self._context = FiringContext(services=services, bind=bind, personalities=by_id, options=self._options_for)
        self._slots = Slots(self._settings.max_running)
        self._poller: asyncio.Task[None] | None = None
        # By session, the task that works through its due jobs.
        self._session_tasks: dict[str, asyncio.Task[None]] = {}
        self._in_line: Counter[str | None] = Counter()
        self._closing = False
        self._problems: LRUCache[str, None] = LRUCache(_MOST_PROBLEMS_REMEMBERED)

    async def __aenter__(self) -> Self:
        if self._poller:
            raise EthosError("A scheduler runs once. Call runtime.scheduler(...) again for another.")
        if self._services.queue.closed:
            raise EthosError("The runtime is closed. Start the scheduler inside `async with Runtime(...)`.")
        # In a context of its own: started by a tool, its turns would count as part of that tool's turn.
        self._poller = asyncio.create_task(self._poll(), context=Context())
        self._active.add(self)
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.aclose(self._grace if kind is None else 0)

    async def aclose(self, grace: float) -> None:
        """Take no more jobs, give those that run `grace` seconds, and cancel the rest."""
        self._closing = True
        self._active.discard(self)
        try:
            await stop([self._poller] if self._poller else [])
            if self._session_tasks:
                await asyncio.wait(self._session_tasks.values(), timeout=grace)
        finally:
            self._context.stopped = True
            try:
                await stop_turns(self._context.turns, Cancelled("The scheduler was stopped.", "shutdown"))
                await settle(self._session_tasks.values(), _WIND_UP_SECONDS)
            finally:
                await stop(self._session_tasks.values())

    def keep_files(self) -> None:
        """For a bot, which shows a firing from the store: store the files that its tools send, too."""
        self._context.keeps_files = True

    def takes(self, job: Job) -> bool:
        return self._wants(job) and not self._context.lacking_guards(job)

    def _wants(self, job: Job) -> bool:
        return self._only is None or bool(self._only(job))

    @property
    def _is_open(self) -> bool:
        return not (self._closing or self._services.queue.closed)

    async def _poll(self) -> None:
        while self._is_open:
            try:
                async for record in self._due():
                    has_room = self._in_line[record.tenant] < _MOST_IN_LINE + self._settings.max_running
                    if has_room and record.session not in self._session_tasks and self._is_ours(record):
                        self._in_line[record.tenant] += 1
                        self._session_tasks[record.session] = asyncio.create_task(self._work_through(record))
            except Exception as error:
                self._warn("The scheduler cannot look for jobs, and keeps trying", error)
            await asyncio.sleep(self._settings.poll_s)

    async def _due(self, session: str | None = None) -> AsyncIterator[StoredRecord]:
        """The records that are due, earliest first."""
        due_by, after = now(), None
        while True:
            page = await self._store.records(RecordKind.JOB, session=session, due_by=due_by, after=after, limit=_PAGE)
            for record in page:
                yield record
            if len(page) < _PAGE:
                return
            after = page[-1]

    def _is_ours(self, record: StoredRecord) -> bool:
        try:
            # One whose guards are not here is left to its own program, and is blocked only if that has not come.
            is_left_over = record.due is not None and now() - record.due > RETRY_BLOCKED
            return (self._wants if is_left_over else self.takes)(job_in(record))
        except Exception as error:
            self._warn(f"The scheduler passes over a job of the session {record.session!r}", error)
            return False

    async def _work_through(self, first: StoredRecord) -> None:
        """A session's due jobs, until another worker is found to be at them. Each queues anew for a slot."""
        try:
            due = [first]
            while due and await self._fire(due.pop(0)):
                due = due or [record async for record in self._due(first.session) if self._is_ours(record)]
        except Exception as error:
            self._warn(f"A job of the session {first.session!r} is left for later", error)
        finally:
            self._in_line[first.tenant] -= 1
            del self._session_tasks[first.session]

    async def _fire(self, record: StoredRecord) -> bool:
        """False if the job was not to be had."""
        await (slot := Slot(self._slots, record.tenant, record.sender)).take()
        try:
            if not self._is_open:
                return False
            if StoredJob.of(record).due is None:  # it has ended, and has been listed for long enough
                return await self._store.delete_record(record)
            claim = Claim(self._store, record, self._settings.claim_s)
            if not await claim.take():
                return False
            if firing := await JobRun(self._context, claim, slot).fire():
                await self._tell(firing)
            return True
        finally:
            slot.give_back()

    async def _tell(self, firing: Firing) -> None:
        if firing.status not in ("completed", "paused"):
            log.warning("The job %s of %r: %s. %s", firing.job_id, firing.session, firing.status, firing.detail)
        try:
            if self._on_firing:
                await resolved(self._on_firing(firing))
        except Exception as error:
            self._warn(f"`on_firing` failed for the job {firing.job_id}", error)

    async def _options_for(self, job: Job) -> TurnOptions:
        own = await resolved(self._options(job)) if self._options else TurnOptions()
        if not isinstance(own, dict):
            raise wrong_type("options", "a function that gives a dict of a turn's options", own)
        return checked(self._common | own, "A job's turn", job="given")

    def _warn(self, what: str, error: Exception) -> None:
        """A problem that lasts is met at every poll, and is a warning only the first time."""
        problem = f"{what}: {self._services.masker.mask(describe(error))}"
        log.log(logging.DEBUG if problem in self._problems else logging.WARNING, "%s", problem)
        self._problems[problem] = None
