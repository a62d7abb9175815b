import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from ethos_runtime.session.jobs import times


class Clock:
    """Stands in for `datetime` where jobs read the time. It runs, and can be put forward."""

    ahead = timedelta()

    def now(self, zone=UTC):
        return datetime.now(zone) + self.ahead

    def set(self, time):
        self.ahead = datetime.fromisoformat(time) - datetime.now(UTC)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(times, "datetime", clock := Clock())
    return clock


class Firings(asyncio.Queue):
    """An `on_firing` whose firings can be waited for."""

    def __call__(self, firing):
        self.put_nowait(firing)

    async def next(self):
        return await asyncio.wait_for(self.get(), 30)

    async def none_come(self):
        await asyncio.sleep(0.15)  # several polls
        return self.empty()


@pytest.fixture
def firings():
    return Firings()


@pytest.fixture
def open_quick(open_runtime):
    """Opens runtimes whose schedulers poll often."""

    async def open_quick(*, schedules=None, config=None, **arguments):
        config = {"schedules": {"poll_s": 0.02, **(schedules or {})}, **(config or {})}
        return await open_runtime(**{"sandbox": "embedded", "config": config, **arguments})

    return open_quick
