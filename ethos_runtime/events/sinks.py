"""Delivers stored events to sinks. Sinks read from the store, so a slow or broken one never touches a turn."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Protocol

from ..concurrency import settle, stop
from ..errors import describe
from .types import Event, audiences_within

if TYPE_CHECKING:
    from ..masking import Masker
    from ..store import Store

_DRAIN_SECONDS = 5
log = logging.getLogger("ethos_runtime")


class Sink(Protocol):
    """A consumer of stored events. An optional `audience` attribute narrows what it gets."""

    async def write(self, events: Sequence[Event]) -> None:
        """Take a batch, in commit order. If this raises, the batch is offered again later."""


@asynccontextmanager
async def deliver(sinks: Sequence[Sink], store: Store, masker: Masker) -> AsyncIterator[None]:
    """Feed each sink what is stored while the block runs, and give it a moment to finish afterwards."""
    closing = asyncio.get_running_loop().create_future()
    start = await store.head() if sinks else None
    tasks = [asyncio.create_task(_pump(sink, store, start, closing, masker)) for sink in sinks]
    try:
        yield
    finally:
        closing.set_result(None)
        await settle(tasks, _DRAIN_SECONDS)
        await stop(tasks, 1)


async def _pump(sink: Sink, store: Store, cursor: str | None, closing: asyncio.Future[None], masker: Masker) -> None:
    visible = audiences_within(getattr(sink, "audience", "internal"))
    delay = 0.1
    while True:
        last_chance = closing.done()
        try:
            while page := await store.events(after=cursor):
                if batch := [event for event in page if event.audience in visible]:
                    await sink.write(batch)
                cursor, delay = page[-1].cursor, 0.1
            pause = asyncio.ensure_future(store.wait_for_events(cursor))
        except Exception as error:
            log.warning("The sink %s failed: %s", type(sink).__name__, masker.mask(describe(error)))
            pause = asyncio.ensure_future(asyncio.sleep(delay := min(delay * 2, 30)))
        try:
            if last_chance:
                return
            await asyncio.wait([pause, closing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop([pause])
