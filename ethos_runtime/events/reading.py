"""Reads stored events in commit order."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection
from typing import TYPE_CHECKING

from .types import Audience, Event, audiences_within

if TYPE_CHECKING:
    from ..store import Store


async def read_events(
    store: Store,
    *,
    after: str | None = None,
    session: str | None = None,
    audience: Audience = "internal",
    types: Collection[str] | None = None,
    follow: bool = False,
) -> AsyncIterator[Event]:
    audiences = audiences_within(audience)
    wanted = [types] if isinstance(types, str) else types
    while True:
        # Taken first, so that an event committed during the read below still ends the wait.
        head = await store.head() if follow else None
        while page := await store.events(after=after, session=session, audiences=audiences, types=wanted):
            for event in page:
                yield event
            after = page[-1].cursor
        if not follow:
            return
        await store.wait_for_events(head)
