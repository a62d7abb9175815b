"""The events that a stream sends.

An event that is stored is sent only once it is, and with its cursor. So whatever a client has seen, it can
resume from there at any process that shares the store.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Collection
from typing import Any

from attrs import frozen

from ..agent.turn import Turn, TurnResult
from ..concurrency import stop
from ..events import Audience, Event, TurnEnd, audiences_within
from ..runtime import Runtime
from ..store import Store, StoreError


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
        await _wait_for_events(runtime.store, head, unless=follow_until)


@frozen(kw_only=True)
class Delivery:
    """A message that was posted, perhaps not for the first time."""

    store: Store
    session: str
    key: str | None
    turn: Turn
    ended: asyncio.Future[TurnResult]

    async def events(self, audience: Audience, after: str | None) -> AsyncGenerator[Event]:
        """The events of the turn that answers the message, to its `turn_end`."""
        visible = audiences_within(audience)
        if self.key:
            async for event in self._of_first_delivery(self.key, visible, after):
                yield event
                if isinstance(event, TurnEnd):
                    return
        page: deque[Event] = deque()
        async for event in self.turn.events(audience):
            if event.turn != self.turn.id:
                return  # the first delivery's end, which the client has had
            if event.seq is None:
                yield event
                continue
            if not page:
                page.extend(await self._stored_from(event.seq, visible))
            # Nothing comes back only if the store failed, and then `turn_end` says so.
            yield page.popleft() if page else event

    async def _stored_from(self, seq: int, visible: Collection[str]) -> list[Event]:
        """The turn's stored events from this one on, once it is among them."""
        head = None
        try:
            while True:
                last_pass = self.ended.done()
                page = await self.store.events(
                    session=self.session, turn=self.turn.id, after_seq=seq - 1, audiences=visible, limit=100
                )
                if page or last_pass:
                    return page
                await _wait_for_events(self.store, head, unless=self.ended)
                head = await self.store.head()
        except StoreError:
            if self.ended.done() and self.ended.result().status == "failed":
                return []
            raise

    async def _of_first_delivery(self, key: str, visible: Collection[str], after: str | None) -> AsyncGenerator[Event]:
        """The events of an earlier turn with this key, if there is one.

        This turn waits behind that one, which may itself be waiting for this client to answer an approval.
        """

        async def first_event() -> None:
            await anext(self.turn.events(), None)

        woke = asyncio.create_task(first_event())
        try:
            while True:
                last_pass, head = woke.done(), await self.store.head()
                first = await self.store.turn_for_key(self.session, key)
                if first == self.turn.id:
                    return
                while first and (
                    page := await self.store.events(session=self.session, turn=first, after=after, audiences=visible)
                ):
                    for event in page:
                        yield event
                    after = page[-1].cursor
                if last_pass:
                    return
                await _wait_for_events(self.store, head, unless=woke)
        finally:
            await stop([woke])


async def _wait_for_events(store: Store, head: str | None, *, unless: asyncio.Future[Any]) -> None:
    grew = asyncio.create_task(store.wait_for_events(head))
    try:
        await asyncio.wait([grew, unless], return_when=asyncio.FIRST_COMPLETED)
        if grew.done():
            grew.result()
    finally:
        await stop([grew])
