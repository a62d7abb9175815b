"""The clock by which a model is found to have stalled."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar

# Restarts the clock of the request that this task makes. It is for a wait that is ours and not the model's.
restart_stall_clock: ContextVar[Callable[[], None]] = ContextVar("restart_stall_clock", default=lambda: None)


class StallClock:
    """Moves a request's `deadline` on by `seconds` whenever it is restarted, for as long as its block runs."""

    def __init__(self, deadline: asyncio.Timeout, seconds: float) -> None:
        self._deadline, self._seconds = deadline, seconds
        # Moving a timer costs more than handling a chunk, so it is done only now and then.
        self._move_after = time.monotonic() + seconds / 20

    def __enter__(self) -> Callable[[], None]:
        self._token = restart_stall_clock.set(self._restart)
        return self._restart

    def __exit__(self, *_: object) -> None:
        self._move_after = float("inf")
        restart_stall_clock.reset(self._token)

    def _restart(self) -> None:
        if (now := time.monotonic()) > self._move_after and not self._deadline.expired():
            self._move_after = now + self._seconds / 20
            self._deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)
