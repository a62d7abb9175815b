"""A script's time: the clock of its time limit, and the zone of its local time."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime, tzinfo

from ..config.schedules import ScheduleSettings
from ..errors import ConfigError


def time_zone(name: str | None) -> tzinfo | None:
    """The zone of that name, or else the host's. None is UTC."""
    if name is None and time.timezone == time.altzone == 0:
        return None
    try:
        return ScheduleSettings().zone(name)
    except ConfigError:  # the host's zone has no name
        return datetime.now().astimezone().tzinfo


class Clock:
    """It runs from the script's start, and stands still while a person is being asked."""

    def __init__(
        self, limit_ms: int, expire: Callable[[], None], step_aside: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`step_aside` is entered for as long as any of the script's calls waits for a person."""
        self.limit_ms = limit_ms
        self._expire, self._step_aside = expire, step_aside
        self._questions = 0
        self._aside = ExitStack()
        self._loop = asyncio.get_running_loop()
        self._used = 0.0
        self._since = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._holds = 1  # until the script starts

    def release(self) -> None:
        self._holds -= 1
        if self._holds == 0:
            self._since = self._loop.time()
            self._timer = self._loop.call_later(self.limit_ms / 1000 - self._used, self._expire)

    def hold(self) -> None:
        self._holds += 1
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._used += self._loop.time() - self._since

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.hold()
        self._questions += 1
        if self._questions == 1:
            self._aside.enter_context(self._step_aside())
        try:
            yield
        finally:
            self._questions -= 1
            if self._questions == 0:
                self._aside.close()
            self.release()

    def extend(self, limit_ms: int) -> None:
        self.hold()
        self.limit_ms = limit_ms
        self.release()
