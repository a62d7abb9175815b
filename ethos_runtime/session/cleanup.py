"""Erasure and pruning: the store removes its part, and this sees to turns, caches and files on disk."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from ..checks import check_lists, check_name, wrong_type
from ..concurrency import stop
from ..errors import NotAllErased, describe
from ..private_folders import remove_abandoned_folders
from ..store import Batch, PruneReport, RecordKind, Store
from ..store.contract import StoreFull
from ..store.saved_files import erase_files, has_any_files, with_files
from ..threads import in_thread
from ..tools.middleware import TurnContext
from .kept_changes import erasing_old_contents
from .pauses.record import drop_expired, forget_approver
from .turn.end import Cancelled
from .turn.queue import stop_turns
from .turn.recovery import close_abandoned_turns
from .turn.services import Services

# Its lease lets one worker prune at a time, and its state says when that was last done. No session can have this id.
_LEASE_NAME = "\x1fretention"
_FIRST_LOOK_SECONDS = 1
_LONGEST_INTERVAL_SECONDS = 24 * 3600
_RETRY_SECONDS = 300
log = logging.getLogger("ethos_runtime")

T = TypeVar("T")


class Erasure(list[str]):
    """The sessions that a sender was erased from. `files` are those of sinks, which keep their copies."""

    def __init__(self, sessions: Iterable[str], files: Sequence[str]) -> None:
        super().__init__(sessions)
        self.files = files


async def prune(services: Services, older_than: timedelta, ignore_sinks: Collection[str] = ()) -> PruneReport:
    """Prune the store, and let go of all else that belonged to the sessions which went."""
    check_lists(ignore_sinks=ignore_sinks)
    store, home = services.store, services.home
    if not isinstance(older_than, timedelta):
        raise wrong_type("older_than", "an age, such as timedelta(days=90)", older_than)
    if older_than < timedelta(0):
        raise ValueError("`older_than` cannot be negative. Give an age, such as timedelta(days=90).")
    older_than = min(older_than, timedelta(seconds=time.time()))  # a greater age may lead to no date at all
    with suppress(StoreFull):  # their sessions are spared this time, and the others make room
        await drop_expired(store, before := datetime.now(UTC) - older_than)
        # What a bot that no longer runs has left in its inboxes would spare those sessions for ever.
        while stale := await store.records(RecordKind.CHAT_INBOX, due_by=before):
            for record in stale:
                await store.delete_record(record)
    had_files: list[str] = []
    if await asyncio.to_thread(has_any_files, home):
        had_files = await asyncio.to_thread(with_files, home, [info.id for info in await store.sessions()])
    sinks = [name for sink in services.sinks if (name := getattr(sink, "name", None))]
    try:
        async with erasing_old_contents(store):
            report = await store.prune(older_than, sinks=sinks, ignore_sinks=ignore_sinks)
    finally:  # a run that is cut short has removed some sessions too
        for session in had_files:
            if not await store.sessions(id=session):
                await asyncio.to_thread(erase_files, home, session)
    if report.sessions:
        await _forget_pruned(services)
    return report


async def _forget_pruned(services: Services) -> None:
    """Let go of what this process still holds of the sessions that pruning removed."""

    async def is_gone(session: str) -> bool:
        return not await services.store.sessions(id=session) and not services.queue.turns(session)

    services.cache.drop_views()
    await services.policies.scripts.drop_namespaces_of(is_gone)


@asynccontextmanager
async def retaining(services: Services) -> AsyncIterator[None]:
    """While the block runs, prune what is older than `retain_days`, in the background."""
    days = services.config.sessions.retain_days
    if days is None:
        yield
        return
    task = asyncio.create_task(_keep_pruning(services, timedelta(days=days)))
    try:
        yield
    finally:
        await stop([task])


async def _keep_pruning(services: Services, age: timedelta) -> None:
    # Each run that removes something ends with a scrub, so runs are as rare as the age allows.
    interval = min(max(age.total_seconds() / 10, _FIRST_LOOK_SECONDS), _LONGEST_INTERVAL_SECONDS)
    wait: float = _FIRST_LOOK_SECONDS
    while True:
        await asyncio.sleep(wait)
        try:
            wait = await _prune_if_due(services.store, interval, lambda: prune(services, age))
        except Exception as error:
            wait = min(interval, _RETRY_SECONDS)
            log.warning("Pruning failed, and will be tried again in %g s: %s", wait, describe(error))


async def _prune_if_due(store: Store, interval: float, prune: Callable[[], Awaitable[PruneReport]]) -> float:
    """Gives the seconds until the next run is due."""
    try:
        lease = await store.acquire(_LEASE_NAME)
    except StoreFull:  # it does no harm if several workers prune at once
        await prune()
        return min(interval, _RETRY_SECONDS)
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


async def delete_session(services: Services, session: str) -> bool:
    async def delete() -> bool:
        async with erasing_old_contents(services.store, session=session):
            return await services.store.delete_session(session)

    try:
        return await _erase(services, lambda turn: turn.session == session, delete)
    finally:
        services.cache.take(session)  # what its watchers kept goes too
        # A store may raise once the content is erased, to say that a copy lingers.
        await asyncio.to_thread(erase_files, services.home, session)


async def forget_sender(services: Services, sender: str, tenant: str | None) -> Erasure:
    if not isinstance(sender, str):
        raise TypeError(f"A sender must be a string, not {type(sender).__name__}.")
    check_name("sender", sender)
    check_name("tenant", tenant)

    async def forget() -> list[str]:
        await forget_approver(services.store, sender, tenant)  # first, so that the store's scrub covers this too
        async with erasing_old_contents(services.store, tenant=tenant):
            return await services.store.forget_sender(sender, tenant=tenant)

    sessions = await _erase(services, lambda turn: (turn.sender, turn.tenant) == (sender, tenant), forget)
    erased = Erasure(sessions, _sinks_files(services))
    if tenant is None and (others := sorted(one for one in await services.store.tenants_of(sender) if one is not None)):
        raise NotAllErased(sender, others)
    return erased


def _sinks_files(services: Services) -> list[str]:
    return [str(path) for sink in services.sinks for path in getattr(sink, "files", ())]


async def _erase(services: Services, concerns: Callable[[TurnContext], bool], erasure: Callable[[], Awaitable[T]]) -> T:
    """Our own turns are stopped first, so that their tools leave nothing behind. Others lose their leases."""
    places = [place for place in services.queue.all_turns() if concerns(place.inbox.context) and not place.is_enclosing]
    await stop_turns(places, Cancelled("The turn was cancelled because its content is being erased.", "erased"))
    try:
        result = await erasure()
    finally:
        services.cache.drop_views()
        await services.policies.scripts.drop_namespaces()
        await in_thread(remove_abandoned_folders)
    await close_abandoned_turns(services.store)
    if result and (files := _sinks_files(services)):
        log.warning("Erasure does not reach what sinks have written. Clean or delete %s.", ", ".join(files))
    return result
