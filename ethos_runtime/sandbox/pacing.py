"""Keeps one script's work on the event loop to short slices, however much of it is ready at once."""

import asyncio
import time
import types
from collections import deque
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.005
# Past this many open calls, a script gets one more to a pass, so that they are not made faster than they are served.
MANY_CALLS = 64
# How many waiting steps look for their turn in each pass. The others sleep.
_WAKEFUL_STEPS = 64


class TimeSlice:
    """For one task with a loop that may never have to wait."""

    def __init__(self) -> None:
        self._since = time.thread_time()

    async def yield_if_spent(self) -> None:
        """Let the others run, if a slice has passed since the last time."""
        if time.thread_time() - self._since > SLICE_SECONDS:
            await asyncio.sleep(0)
            self._since = time.thread_time()


class Pacer:
    """For many tasks that may all wake together. Once they have used a slice, the rest wait for later passes, in order.

    As many as fit go on in each pass, so that their jobs share a thread and their replies share a write.
    """

    def __init__(self) -> None:
        self._spent = 0.0
        self._waiting = 0
        self._wakeful = asyncio.Semaphore(_WAKEFUL_STEPS)
        self._line: deque[object] = deque()

    @types.coroutine
    def run(self, work: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """As `await work`, but each of its steps may have to wait for a later pass of the loop."""
        thrown: BaseException | None = None
        while True:
            if self._waiting or self._spent > SLICE_SECONDS:
                try:
                    yield from self._wait_in_line().__await__()
                except asyncio.CancelledError as cancel:
                    thrown = cancel
            started = time.perf_counter()
            try:
                awaited = work.send(None) if thrown is None else work.throw(thrown)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                self._charge(time.perf_counter() - started)
            try:
                thrown = None
                yield awaited
            except GeneratorExit:
                work.close()
                raise
            except BaseException as error:
                thrown = error

    async def _wait_in_line(self) -> None:
        self._waiting += 1
        try:
            async with self._wakeful:
                self._line.append(ticket := object())
                try:
                    while self._line[0] is not ticket or self._spent > SLICE_SECONDS:  # noqa: ASYNC110 - one pass each
                        await asyncio.sleep(0)
                finally:
                    self._line.remove(ticket)
        finally:
            self._waiting -= 1

    def _charge(self, seconds: float) -> None:
        """Time adds up across passes too. That costs one needless wait for each slice, and saves a callback a step."""
        if self._spent <= SLICE_SECONDS < self._spent + seconds:
            asyncio.get_running_loop().call_soon(self._start_afresh)
        self._spent += seconds

    def _start_afresh(self) -> None:
        self._spent = 0.0
