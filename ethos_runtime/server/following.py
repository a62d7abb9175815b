"""Follows the store, in a way that can be told to finish."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from typing import Any

from ..concurrency import stop
from ..events import Audience, Event
from ..runtime import Runtime
from ..store import Store


async def logged_events(
    runtime: Runtime,
    *,
    after: str | None,
    session: str | None,
    audience: Audience,
    types: Collection[str] | None,
    follow_until: asyncio.Future[None] | None,
) -> AsyncGenerator[Event]:
    """Stored events. When `follow_until` is done, what was stored by then is still sent."""
    while True:
        last_pass, head = follow_until is None or follow_until.done(), await runtime.store.head()
        start, after = after, head  # where to go on from if nothing matches
        async for event in runtime.events(after=start, session=session, audience=audience, types=types):
            yield event
            after = event.cursor
        if last_pass or follow_until is None:
            return
        await wait_for_events(runtime.store, head, unless=follow_until)


async def wait_for_events(store: Store, head: str | None, *, unless: asyncio.Future[Any]) -> None:
    grew = asyncio.create_task(store.wait_for_events(head))
    try:
        await asyncio.wait([grew, unless], return_when=asyncio.FIRST_COMPLETED)
        if grew.done():
            grew.result()
    finally:
        await stop([grew])
