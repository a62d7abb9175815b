"""Pruning: on request, and by itself when `[sessions] retain_days` is set."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..concurrency import stop
from ..errors import describe
from ..mistakes import wrong_type
from ..store import Batch, KeepsRecords, PruneReport, Prunes, Store
from ..store.abilities import require
from ..store.saved_files import erase_files, has_any_files, with_files
from .pauses.records import drop_expired

# Its lease lets one worker prune at a time, and its state says when that was last done. No session can have this id.
_LEASE_NAME = "\x1fretention"
_FIRST_LOOK_SECONDS = 1
_LONGEST_INTERVAL_SECONDS = 24 * 3600
_RETRY_SECONDS = 300
log = logging.getLogger("ethos_runtime")


async def prune(
    store: Store, home: Path, older_than: timedelta, sinks: Collection[str], ignore_sinks: Collection[str]
) -> PruneReport:
    """Prune the store, and erase the files that the chat saved for the sessions which went."""
    if not isinstance(older_than, timedelta):
        raise wrong_type("older_than", "an age, such as timedelta(days=90)", older_than)
    if older_than < timedelta(0):
        raise ValueError("`older_than` cannot be negative. Give an age, such as timedelta(days=90).")
    older_than = min(older_than, timedelta(seconds=time.time()))  # a greater age may lead to no date at all
    pruner = require(store, Prunes, "prune")
    if isinstance(store, KeepsRecords):
        await drop_expired(store, datetime.now(UTC) - older_than)
    had_files: list[str] = []
    if await asyncio.to_thread(has_any_files, home):
        had_files = await asyncio.to_thread(with_files, home, [info.id for info in await store.sessions()])
    try:
        return await pruner.prune(older_than, sinks=sinks, ignore_sinks=ignore_sinks)
    finally:  # a run that is cut short has removed some sessions too
        for session in had_files:
            if not await store.sessions(id=session):
                await asyncio.to_thread(erase_files, home, session)


@asynccontextmanager
async def retaining(
    store: Store, days: float | None, prune: Callable[[timedelta], Awaitable[PruneReport]]
) -> AsyncIterator[None]:
    """While the block runs, prune what is older than `days`, in the background."""
    if days is None:
        yield
        return
    require(store, Prunes, "prune, as retain_days under [sessions] asks")
    task = asyncio.create_task(_keep_pruning(store, timedelta(days=days), prune))
    try:
        yield
    finally:
        await stop([task])


async def _keep_pruning(store: Store, age: timedelta, prune: Callable[[timedelta], Awaitable[PruneReport]]) -> None:
    # Each run that removes something ends with a scrub, so runs are as rare as the age allows.
    interval = min(max(age.total_seconds() / 10, _FIRST_LOOK_SECONDS), _LONGEST_INTERVAL_SECONDS)
    wait: float = _FIRST_LOOK_SECONDS
    while True:
        await asyncio.sleep(wait)
        try:
            wait = await _prune_if_due(store, interval, lambda: prune(age))
        except Exception as error:
            wait = min(interval, _RETRY_SECONDS)
            log.warning("Pruning failed, and will be tried again in %g s: %s", wait, describe(error))


async def _prune_if_due(store: Store, interval: float, prune: Callable[[], Awaitable[PruneReport]]) -> float:
    """Gives the seconds until the next run is due."""
    lease = await store.acquire(_LEASE_NAME)
    try:
        since_last: float = time.time() - lease.state.get("pruned_at", 0)
        if 0 <= since_last < interval:
            return interval - since_last
        report = await prune()
        await store.append(lease, Batch(state={"pruned_at": time.time()}))
    finally:
        await store.release(lease)
    log.info("Pruned %d sessions and %d events.", report.sessions, report.events)
    if report.sinks_behind:
        log.warning(
            "Old events were kept for sinks that have not had them: %s. "
            "If one is retired, run `ethos sessions prune --ignore-sink NAME`.",
            ", ".join(report.sinks_behind),
        )
    return interval
