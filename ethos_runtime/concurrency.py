"""The few asyncio patterns that the runtime relies on to leave nothing running."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_IDLE_SECONDS = 10


async def resolved(value: T | Awaitable[T]) -> T:
    """The result of a callback that may or may not be async."""
    return await value if inspect.isawaitable(value) else value


async def settle(futures: Iterable[asyncio.Future[Any]], timeout: float | None = None) -> None:
    """Wait for clean-up to end. A cancel that arrives meanwhile is raised afterwards, not instead."""
    futures = list(futures)
    loop = asyncio.get_running_loop()
    deadline = None if timeout is None else loop.time() + timeout
    interrupted = False
    while pending := [future for future in futures if not future.done()]:
        left = None if deadline is None else deadline - loop.time()
        if left is not None and left <= 0:
            break
        try:
            await asyncio.wait(pending, timeout=left)
        except asyncio.CancelledError:
            interrupted = True
    for future in futures:
        future.add_done_callback(_mark_retrieved)
    if interrupted:
        raise asyncio.CancelledError


async def stop(futures: Iterable[asyncio.Future[Any]], timeout: float | None = None) -> None:
    """Cancel, then wait for the end."""
    futures = list(futures)
    for future in futures:
        future.cancel()
    await settle(futures, timeout)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Run in a thread that starts at once. One that hangs starves nobody, and does not block exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()
    context = contextvars.copy_context()

    def finish(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    def work() -> None:
        outcome: tuple[Callable[[Any], None], object]
        try:
            outcome = future.set_result, context.run(function)
        except BaseException as error:
            # A future refuses StopIteration, and SystemExit would end the host.
            usable = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome = future.set_exception, error if usable else RuntimeError(repr(error))
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(finish, *outcome)

    _workers.run(work)
    return future


class _Workers:
    """Daemon threads, as many as there are jobs. They are reused because starting one costs more than most jobs."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        # One entry for each thread that is waiting and has not been promised a job.
        self._idle: list[None] = []

    def run(self, job: Callable[[], None]) -> None:
        if not self._claim_idle():
            threading.Thread(target=self._serve, name="ethos-worker", daemon=True).start()
        self._jobs.put(job)

    def _claim_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if self._claim_idle():
                    return
            else:
                job()
                del job  # it holds its result
                self._idle.append(None)


_workers = _Workers()
os.register_at_fork(after_in_child=lambda: _Workers.__init__(_workers))  # a child inherits none of the threads


def _mark_retrieved(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()
