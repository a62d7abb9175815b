"""One turn's live events.

Publishing never waits and memory is bounded: the feed keeps only the latest events. A reader that falls
further behind loses deltas, and reads everything else back from the store.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from ..events.types import Event, audiences_within

_KEPT = 2048


class Feed:
    def __init__(self, read_stored: Callable[[int], Awaitable[Sequence[Event]]]) -> None:
        """`read_stored(seq)` gives a page of the session's events after that `seq`."""
        self._read_stored = read_stored
        self._recent: deque[Event] = deque()
        self._dropped = 0
        self._dropped_seqs = range(0)
        self._waiters: list[asyncio.Future[None]] = []
        self._closed = False

    def publish(self, event: Event) -> None:
        self._recent.append(event)
        if len(self._recent) > _KEPT:
            self._dropped += 1
            if (seq := self._recent.popleft().seq) is not None:
                self._dropped_seqs = range(self._dropped_seqs.start or seq, seq + 1)
        if self._waiters:
            self._wake()

    def close(self) -> None:
        self._closed = True
        self._wake()

    async def read(self, audience: str) -> AsyncIterator[Event]:
        """Every event from the turn's start, for as long as the turn runs."""
        visible = audiences_within(audience)
        position = seen = 0
        while True:
            if (index := position - self._dropped) < 0:
                position, missed = self._dropped, self._dropped_seqs
                seen = max(seen, missed.start - 1)
                while seen + 1 in missed and (page := await self._read_stored(seen)):
                    for event in page[: missed.stop - 1 - seen]:
                        seen += 1
                        if event.audience in visible:
                            yield event
            elif index < len(self._recent):
                event = self._recent[index]
                position, seen = position + 1, event.seq or seen
                if event.audience in visible:
                    yield event
            elif self._closed:
                return
            else:
                self._waiters.append(waiter := asyncio.get_running_loop().create_future())
                await waiter

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
