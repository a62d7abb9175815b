"""A connection in a thread of its own, so that the event loop never waits for the disk or for a lock."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from ...checks import check_loop
from ...concurrency import settle
from ...errors import describe
from ..contract import StoreError, StoreFull
from .schema import connect

P = ParamSpec("P")
T = TypeVar("T")
_LARGEST_GROUP = 256
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another process has kept it locked; end or resume that one.",
    sqlite3.SQLITE_NOTADB: "Move it away, or name another file with the `store` setting.",
    sqlite3.SQLITE_CORRUPT: "Restore a backup, or move it away to start afresh.",
}


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    future: asyncio.Future[Any]
    writes: bool


class Worker:
    """Jobs run in order, even if nobody waits for them any more. Writes that are queued together share a commit."""

    def __init__(self, path: Path, between: Callable[[sqlite3.Connection], float | None] | None = None) -> None:
        """`between` is called after jobs, and again once the seconds that it returns have passed."""
        self._path, self._between = path, between
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        # What was taken from the queue but did not belong in the last group.
        self._next: tuple[_Job | None, ...] = ()
        self._ended: asyncio.Future[None] | None = None
        self._closed = False

    def run(
        self, work: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        return self._submit(lambda db: work(db, *args, **kwargs), writes=False)

    def write(
        self, work: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """As `run`, but atomic, and done only once it is committed."""
        return self._submit(lambda db: work(db, *args, **kwargs), writes=True)

    def _tell_loop(self, callback: Callable[..., object], *args: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *args)

    async def aclose(self) -> None:
        self._closed = True
        if self._ended:
            self._jobs.put(None)
            await settle([self._ended])

    def _submit(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> asyncio.Future[T]:
        check_loop(self._loop)
        future: asyncio.Future[T] = self._loop.create_future()
        if self._closed:
            future.set_exception(StoreError("The store is closed."))
            return future
        self._jobs.put(_Job(work, future, writes))
        if self._ended is None:
            self._ended = self._loop.create_future()
            threading.Thread(target=self._serve, args=[self._ended], name="ethos-store", daemon=True).start()
        return future

    def _serve(self, ended: asyncio.Future[None]) -> None:
        db, pause = None, None
        while (jobs := self._take(pause)) is not None:
            try:
                db = db or connect(self._path)
                outcomes = _outcomes(db, jobs)
            except Exception as error:
                outcomes = [error] * len(jobs)
            if jobs:
                self._tell_loop(self._deliver, jobs, outcomes)
            if db and self._between:
                with suppress(sqlite3.Error):  # it is tried again after the same pause
                    pause = self._between(db)
        if db:
            db.close()
        self._tell_loop(ended.set_result, None)

    def _take(self, pause: float | None) -> list[_Job] | None:
        """A run of writes, one other job, nothing when the pause is over, or None at the end."""
        try:
            (first,), self._next = self._next or (self._jobs.get(timeout=pause),), ()
        except Empty:
            return []
        if first is None:
            return None
        jobs = [first]
        while first.writes and len(jobs) < _LARGEST_GROUP and not self._jobs.empty():
            if (job := self._jobs.get()) is None or not job.writes:
                self._next = (job,)
                break
            jobs.append(job)
        return jobs

    def _deliver(self, jobs: list[_Job], outcomes: list[Any]) -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            if job.future.done():
                continue
            if isinstance(outcome, Exception):
                job.future.set_exception(self._explain(outcome))
            else:
                job.future.set_result(outcome)

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            return error
        if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            return StoreFull(
                f"The store {self._path} cannot be used: the disk is full. "
                "Free some disk space, or remove old sessions with `ethos sessions prune`."
            )
        advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
        if isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CANTOPEN:
            advice = 'Set ETHOS_HOME to a folder that you can write to, or set store = "memory".'
        cause = str(error) if isinstance(error, sqlite3.Error) else describe(error)
        return StoreError(f"The store {self._path} cannot be used: {cause}. {advice}".strip())


class InlineWorker(Worker):
    """Runs each job at once, on a database in memory."""

    def __init__(
        self,
        db: sqlite3.Connection,
        lock: AbstractContextManager[object],
        after_write: Callable[[sqlite3.Connection], None] = lambda _: None,
    ) -> None:
        super().__init__(Path(":memory:"))
        self._db, self._lock, self._after_write = db, lock, after_write

    def _submit(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        jobs = [_Job(work, future, writes)]
        try:
            with self._lock:
                outcomes = _outcomes(self._db, jobs)
                if writes:
                    self._after_write(self._db)
        except Exception as error:
            outcomes = [error]
        self._deliver(jobs, outcomes)
        return future


def _outcomes(db: sqlite3.Connection, jobs: list[_Job]) -> list[Any]:
    return _commit(db, jobs) if jobs and jobs[0].writes else [_attempt(db, job) for job in jobs]


def _attempt(db: sqlite3.Connection, job: _Job) -> Any:
    try:
        return job.work(db)
    except Exception as error:
        return error


def _commit(db: sqlite3.Connection, jobs: list[_Job]) -> list[Any]:
    """Each job's result or error. One that fails is rolled back alone, unless SQLite gave up the whole transaction."""
    db.execute("BEGIN IMMEDIATE")
    try:
        outcomes = [jobs[0].work(db)] if len(jobs) == 1 else [_alone(db, job) for job in jobs]
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise
    return outcomes


def _alone(db: sqlite3.Connection, job: _Job) -> Any:
    db.execute("SAVEPOINT job")
    if isinstance(outcome := _attempt(db, job), Exception):
        if not db.in_transaction:
            raise outcome
        db.execute("ROLLBACK TO job")
    db.execute("RELEASE job")
    return outcome
