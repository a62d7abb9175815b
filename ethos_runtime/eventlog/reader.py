"""Reads events back from a store, in commit order."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterable
from datetime import datetime
from functools import partial
from typing import Any

from ..checks import check_name, check_session_id, check_since, wrong_type
from ..concurrency import first_of
from ..errors import ConfigError, did_you_mean
from ..events.codec import EVENT_TYPES, is_plugin_type
from ..events.types import Audience, Event, TextDelta, ThinkingDelta, audiences_within
from ..store import Store, position_of
from .followers import Interest, alert_for

_FIRST_PAGE_EVENTS = 16
_MAX_PAGE_EVENTS = 500
_MAX_PAGE_CHARS = 250_000
# Only old events are pruned, so a follower that keeps up need not look for any that it has lost.
_STALL_SECONDS = 1
log = logging.getLogger("ethos_runtime")


def check_types(names: Collection[str], *, stored: bool = True) -> None:
    """A filter that could never match is a mistake, and would otherwise look like an empty log."""
    for name in names:
        if is_plugin_type(name):
            continue
        if name not in EVENT_TYPES:
            hint = did_you_mean(name, EVENT_TYPES) or f" Use {', '.join(EVENT_TYPES)}."
            raise ConfigError(f"There is no event type {name!r}.{hint}")
        if stored and issubclass(EVENT_TYPES[name], TextDelta | ThinkingDelta):
            raise ConfigError(f"{name} events are not stored. A `message` event has the whole text of a reply.")


def checked_filters(**filters: Any) -> dict[str, Any]:
    """A program's filters, for `read_events`."""
    if not isinstance(filters["after"], str | None):
        raise wrong_type("after", "the `cursor` of an event, which is a string", filters["after"])
    if filters["session"] is not None:
        check_session_id(filters["session"])
    check_since(filters["since"])
    check_name("tenant", filters["tenant"])
    check_name("turn", filters["turn"])
    return filters if filters["types"] is None else filters | {"types": _checked_types(filters["types"])}


def _checked_types(types: Iterable[str]) -> list[str]:
    """A program's filter. It may name deltas beside stored types, since one list often serves live events too."""
    names = list(types) if isinstance(types, Iterable) and not isinstance(types, str) else [types]
    for name in names:
        if not isinstance(name, str):
            raise wrong_type("types", 'the names of event types, such as ["turn_end"]', name)
    check_types(names, stored=all(EVENT_TYPES.get(name) in (TextDelta, ThinkingDelta) for name in names))
    return names


async def read_events(
    store: Store,
    *,
    after: str | None = None,
    session: str | None = None,
    audience: Audience = "internal",
    types: Collection[str] | None = None,
    follow: bool = False,
    until: asyncio.Future[None] | None = None,
    since: datetime | None = None,
    tenant: str | None = None,
    turn: str | None = None,
) -> AsyncGenerator[Event]:
    """Following ends when `until` is done, but what was stored by then is still given."""
    interest = Interest(session, frozenset(audiences_within(audience)), None if types is None else frozenset(types))
    filters: dict[str, Any] = {"session": session, "audiences": audiences_within(audience), "types": types}
    filters |= {"since": since, "tenant": tenant, "turn": turn}
    # A reader with no cursor has asked for what is there, so only what is stored from now on can be lost to it.
    owed_after = after or (await store.head() if follow else None)
    # From when on a read also looks for pruned events. A reader with a cursor may have been away for any time.
    look_at = 0.0
    if not after:
        look_at = time.monotonic() + _STALL_SECONDS if follow else math.inf

    async def read(after: str | None, limit: int) -> list[Event]:
        nonlocal look_at
        is_behind = time.monotonic() >= look_at
        page = await store.events(after=after, limit=limit, **filters)
        if is_behind:
            start = max(after, owed_after, key=position_of)
            if await warn_if_pruned(store, start, page[-1].cursor if page else None, session):
                look_at = math.inf
        return page

    while True:
        follow = follow and not (until and until.done())
        # Taken first, so that the read below covers everything up to it.
        head = await store.head() if follow else None
        start = after
        async for event in pages(read, after):
            yield event
            after = event.cursor
        if not follow:
            return
        if after == start and head:
            after = head  # nothing up to here matches, so a narrow filter need not search it again
        async with alert_for(store, interest) as alert:
            if not await store.events(after=after, limit=1, **filters):
                await alert.wait(unless=until)
        look_at = time.monotonic() + _STALL_SECONDS


async def has_lost_events(store: Store, after: str | None, through: str | None, session: str | None) -> bool:
    """True if events between the cursors are gone. Nothing is left to tell whether a filter would have chosen them."""
    # A session's log is cut from its start, so it has lost nothing that comes after an event which it still has.
    first = await store.events(session=session, limit=1) if session else []
    if first and (first[0].seq == 1 or position_of(first[0].cursor) <= position_of(after)):
        return False
    return await store.was_pruned(after, through)


async def warn_if_pruned(store: Store, after: str | None, through: str | None, session: str | None) -> bool:
    """Log a warning if `has_lost_events`, and say whether it did."""
    if was_pruned := await has_lost_events(store, after, through, session):
        message = "Events after the cursor %s were pruned before a reader got to them. Any that it asked for are lost."
        log.warning(message, after or 0)
    return was_pruned


async def wait_for_events(store: Store, head: str | None, *, unless: asyncio.Future[Any] | None) -> None:
    grown = store.wait_for_events(head)
    await (first_of(grown, asyncio.wait([unless])) if unless else grown)


def paged_events(store: Store, after: str | None, **filters: Any) -> AsyncIterator[Event]:
    return pages(partial(store.events, **filters), after)


async def pages(read: Callable[..., Awaitable[list[Event]]], after: str | None) -> AsyncGenerator[Event]:
    """Stored events, a page at a time. A reader that stalls keeps its page, so pages are bounded by size too."""
    limit = _FIRST_PAGE_EVENTS
    while page := await read(after=after, limit=limit):
        fitting = _fitting(page)
        page = page[:fitting]
        limit = fitting or min(2 * limit, _MAX_PAGE_EVENTS)
        for event in page:
            yield event
        after = page[-1].cursor


def _fitting(page: list[Event]) -> int | None:
    """How many of these events fill a page, or None if there is room for more."""
    chars = 0
    for count, event in enumerate(page, 1):
        chars += sum(len(str(getattr(event, name, ""))) for name in ("text", "args", "result", "message", "fields"))
        if chars >= _MAX_PAGE_CHARS:
            return count
    return None
