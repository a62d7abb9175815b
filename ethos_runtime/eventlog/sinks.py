"""Delivers stored events to sinks. Sinks read from the store, so a slow or broken one never touches a turn."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from ..concurrency import first_of, settle, stop
from ..errors import ConfigError, EthosError, describe
from ..events import Sink
from ..events.types import Event, audiences_within
from ..store import Batch, Pruning
from .reader import wait_for_events

if TYPE_CHECKING:
    from ..masking import Masker
    from ..store import Lease, Store

_WRITE_SECONDS = 60
_DRAIN_SECONDS = 5
_LAST_CLAIM_SECONDS = 0.5
_REMINDER_SECONDS = 300
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 10
log = logging.getLogger("ethos_runtime")


@asynccontextmanager
async def deliver(sinks: Sequence[Sink], store: Store, masker: Masker) -> AsyncIterator[None]:
    """Feed each sink what is stored while the block runs, and give it a moment to finish afterwards."""
    closing = asyncio.get_running_loop().create_future()
    start = await store.head() if sinks else None
    pumps = [_Pump(sink, store, start, closing) for sink in sinks]
    names = [pump.name for pump in pumps if pump.name]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"Two sinks are named {name!r}, so only one would ever run. Rename one.")
    tasks = [asyncio.create_task(pump.run(masker)) for pump in pumps]
    try:
        yield
    finally:
        closing.set_result(None)
        try:
            await settle(tasks, _DRAIN_SECONDS)
        finally:
            await stop(tasks, 1)


class _Pump:
    def __init__(self, sink: Sink, store: Store, cursor: str | None, closing: asyncio.Future[None]) -> None:
        self.name: str | None = getattr(sink, "name", None)
        self._label = self.name or type(sink).__name__
        self._sink, self._store, self._cursor, self._closing = sink, store, cursor, closing
        self._delay = _FIRST_DELAY
        self._warned: float | None = None
        try:
            self._visible = audiences_within(getattr(sink, "audience", "internal"))
        except ValueError as error:
            raise ConfigError(f"The sink {self._label} cannot be used. {error}") from None

    async def run(self, masker: Masker) -> None:
        while True:
            last_chance = self._closing.done()
            try:
                return await (self._follow_under_lease() if self.name else self._follow(None))
            except Exception as error:
                self._report(masker.mask(describe(error)))
            if last_chance:
                return None
            self._delay = min(self._delay * 2, _LONGEST_DELAY)
            await asyncio.wait([self._closing], timeout=self._delay)

    def _report(self, problem: str) -> None:
        """An outage gets one warning at its start and a reminder now and then, not one for each retry."""
        now = time.monotonic()
        if due := self._warned is None or now - self._warned >= _REMINDER_SECONDS:
            self._warned = now
        log.log(logging.WARNING if due else logging.DEBUG, "The sink %s failed: %s", self._label, problem)

    async def _follow_under_lease(self) -> None:
        """The lease goes back after a failure too: another process may be able to reach what this one cannot."""
        claim = asyncio.ensure_future(self._store.acquire(f"{Pruning.SINK_PREFIX}{self.name}"))
        try:
            either: list[asyncio.Future[Any]] = [claim, self._closing]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([claim], timeout=_LAST_CLAIM_SECONDS)
            if claim.done():
                lease = claim.result()
                self._cursor = lease.state.get("cursor")
                await first_of(self._follow(lease), self._until_lost(lease))
        finally:
            await stop([claim])
            if not claim.cancelled() and not claim.exception():
                with suppress(EthosError):  # the lease then runs out by itself
                    await self._store.release(claim.result())

    async def _until_lost(self, lease: Lease) -> None:
        while True:
            await self._store.receive(lease)

    async def _follow(self, lease: Lease | None) -> None:
        while True:
            last_chance = self._closing.done()
            while page := await self._store.events(after=self._cursor):
                if batch := [event for event in page if event.audience in self._visible]:
                    await self._write(batch)
                self._cursor, self._delay = page[-1].cursor, _FIRST_DELAY
                if lease:
                    await self._store.append(lease, Batch(state={"cursor": self._cursor}))
                if self._warned is not None:
                    self._warned = None
                    log.info("The sink %s works again.", self._label)
            if last_chance:
                return
            await wait_for_events(self._store, self._cursor, unless=self._closing)

    async def _write(self, batch: Sequence[Event]) -> None:
        """In a task of its own, so that a cancel which the sink leaks or swallows is not taken for ours."""
        writing = asyncio.ensure_future(self._sink.write(batch))
        try:
            await asyncio.wait([writing], timeout=_WRITE_SECONDS)
            if not writing.done() or writing.cancelled():
                raise EthosError("it did not finish a batch, and will be given it again.")
            writing.result()
        finally:
            await stop([writing], 0.5)
