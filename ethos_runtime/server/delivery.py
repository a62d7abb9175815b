"""What the client that posted a message is sent.

An event that is stored is sent only once it is, and with its cursor. So whatever a client has seen, it can
resume from there at any process that shares the store.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from typing import Any

from attrs import frozen

from ..concurrency import stop
from ..errors import INTERRUPTED_BY
from ..eventlog.followers import Interest, alert_for
from ..eventlog.reader import paged_events, wait_for_events
from ..events import Audience, Event, TurnEnd, audiences_within
from ..session.turn.handle import Turn, interrupt
from ..store import Store, StoreError
from ..tools.turn_result import TurnResult
from .refusal import Refusal


@frozen(kw_only=True)
class Delivery:
    """A message that was posted. If its key is not new, `turn` waits for the first turn, and may carry it on."""

    store: Store
    session: str
    tenant: str | None
    key: str | None
    turn: Turn
    ended: asyncio.Future[TurnResult]

    async def aclose(self) -> None:
        """A repeat gives up its place in the queue, or a client that keeps reconnecting would fill it."""
        with suppress(StoreError):
            if not self.ended.done() and await self._is_repeat():
                interrupt(self.turn, "abandoned")

    async def result(self) -> TurnResult:
        result = await asyncio.shield(self.ended)
        if result.turn == self.turn.id and result.status == "cancelled" and await self._is_repeat():
            # Only the wait was cancelled. The message's own turn may be running elsewhere.
            raise Refusal(503, "This server stopped waiting for the message's turn. Post it again with its key.")
        return result

    async def events(self, audience: Audience, after: str | None) -> AsyncGenerator[Event]:
        """The events of the turn that answers the message, to its `turn_end`."""
        visible = audiences_within(audience)
        # The end of a turn that was cut off is the client's end only if no turn carries that one on.
        held_back: TurnEnd | None = None
        if self.key:
            async for event in self._of_first_delivery(visible, after):
                if isinstance(event, TurnEnd) and event.cause in INTERRUPTED_BY:
                    held_back = event
                    continue
                yield event
                if isinstance(event, TurnEnd):
                    return
        page: deque[Event] = deque()
        async for event in self.turn.events(audience):
            if event.turn != self.turn.id:
                if held_back:
                    yield held_back
                return  # or else it is the first delivery's end, which the client has had
            if event.seq is None:
                yield event
                continue
            if not page:
                page.extend(await self._stored_from(event.seq, visible))
            # Nothing comes back only if the store failed, and then `turn_end` says so.
            yield page.popleft() if page else event

    async def _is_repeat(self) -> bool:
        return await self._turn_of_key() not in (None, self.turn.id)

    async def _turn_of_key(self) -> str | None:
        """A key means nothing in another tenant's session, where this turn will be refused like any other."""
        if not self.key or (turn := await self.store.turn_for_key(self.session, self.key)) is None:
            return None
        owners = [info.tenant for info in await self.store.sessions(id=self.session)]
        return turn if owners == [self.tenant] else None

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
                await wait_for_events(self.store, head, unless=self.ended)
                head = await self.store.head()
        except StoreError:
            if self.ended.done() and self.ended.result().status == "failed":
                return []
            raise

    async def _of_first_delivery(self, visible: Collection[str], after: str | None) -> AsyncGenerator[Event]:
        """The events of an earlier turn with this key, if there is one.

        This turn waits behind that one, which may itself be waiting for this client to answer an approval.
        """

        async def first_event() -> None:
            await anext(self.turn.events(), None)

        woke = asyncio.create_task(first_event())
        try:
            while True:
                async with alert_for(self.store, Interest(self.session)) as alert:
                    last_pass, first = woke.done(), await self._turn_of_key()
                    if first == self.turn.id:
                        return
                    filters: dict[str, Any] = {"session": self.session, "turn": first, "audiences": visible}
                    if not (first and await self.store.events(after=after, limit=1, **filters)):
                        if last_pass:
                            return
                        await alert.wait(unless=woke)
                        continue
                async for event in paged_events(self.store, after, **filters):
                    yield event
                    after = event.cursor
        finally:
            await stop([woke])
