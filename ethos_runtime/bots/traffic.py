"""The work that a bot has in hand: whose turn it is in each chat, and how it all winds down."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ..concurrency import settle, stop
from ..errors import EthosError
from ..store import StoreError
from . import inbox
from .messages import KeptMessage
from .pieces import Bundle, bundles_of
from .room import Room

T = TypeVar("T")

_MOST_NOTICES = 10_000
_GOODBYE_SECONDS = 5
_LOOK_AGAIN_SECONDS = 1
_STORE_IS_DOWN = "The store cannot be used just now. I will answer as soon as it can."


class Postponed(Exception):
    """An entry could not be dealt with now, and stays in its inbox."""


class Traffic:
    """Chats run side by side, and each does one thing at a time. Nothing here needs to outlive the process."""

    def __init__(self) -> None:
        self._told: LRUCache[tuple[str, str], None] = LRUCache(_MOST_NOTICES)
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        # By line, for each inbox that this process is working through. It is set when an entry is added.
        self._bells: dict[str, asyncio.Event] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._resuming: set[str] = set()
        # The Unix times after which no entry is begun, and after which turns are cut off.
        self._last_call, self._deadline = math.inf, 0.0

    def is_news(self, room: Room, what: str) -> bool:
        """For a notice that this process gives a chat only once."""
        if (room.session.id, what) in self._told:
            return False
        self._told[room.session.id, what] = None
        return True

    def start(self, room: Room, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Do the work in the background. The chat is told of an EthosError, and any other error is logged."""

        async def guarded() -> None:
            with room.logging_failure("answer"):
                try:
                    await work
                except EthosError as error:
                    await room.report(error)

        # In a context of its own: a job's turn may be what starts it, and its turns are no part of that one.
        task = asyncio.create_task(guarded(), context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # it may have been cancelled before its first step
        return task

    def door(self, room: Room) -> asyncio.Lock:
        """Held while something is added to the chat's inbox, so that nothing overtakes a slow middleware."""
        return self._locks.setdefault(("door", room.session.id), asyncio.Lock())

    @asynccontextmanager
    async def floor(self, room: Room) -> AsyncIterator[None]:
        """Held from a message's download to the last of its reply, by one task among all the store's workers."""
        async with self._locks.setdefault(("floor", room.line), asyncio.Lock()):
            lease = await room.store.acquire(f"\x1fchat:{room.line}")
            try:
                yield
            finally:
                with suppress(StoreError):  # the lease then runs out by itself
                    await uninterrupted(room.store.release(lease))

    def wake(self, room: Room, deal_with: Callable[[Room, Bundle], Awaitable[None]]) -> None:
        """See to it that the chat's inbox is worked through."""
        if bell := self._bells.get(room.line):
            bell.set()
        else:
            self._bells[room.line] = asyncio.Event()
            self._workers.add(worker := self.start(room, self._work_through(room, deal_with)))
            worker.add_done_callback(self._workers.discard)

    async def bundles(self, room: Room) -> list[Bundle]:
        """What the chat's inbox holds, once all that this process has been given so far is in it."""
        if bell := self._bells.get(room.line):
            bell.clear()
        async with self.door(room):
            return bundles_of(await inbox.entries(room), room.service)

    async def wait_for_more(self, room: Room, until: float = math.inf) -> None:
        """Return at that Unix time at the latest. It never waits long, since other workers ring no bell."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(until - time.time(), _LOOK_AGAIN_SECONDS)):
                await self._bells.get(room.line, asyncio.Event()).wait()

    @contextmanager
    def resuming(self, room: Room) -> Iterator[None]:
        """For a turn of `Bot.resume`, whose entry does not show that it runs here."""
        self._resuming.add(room.session.id)
        try:
            yield
        finally:
            self._resuming.discard(room.session.id)

    def is_resuming(self, room: Room) -> bool:
        return room.session.id in self._resuming

    def reopen(self) -> None:
        self._last_call, self._deadline = math.inf, 0
        self._bells.clear()

    def wind_down(self, grace: float) -> None:
        """A turn that began late in the grace would be cut off, so what is still waiting then stays in its inbox."""
        self._last_call, self._deadline = time.time() + grace / 2, time.time() + grace
        for bell in self._bells.values():
            bell.set()

    async def drain(self) -> None:
        """Turns that outlast the grace are cut off, for the next worker to carry on. Other work is not stored."""
        try:
            while self._tasks and (left := self._deadline - time.time()) > 0:
                await asyncio.wait(self._tasks, timeout=left)
        finally:
            self._last_call = 0
            try:
                await stop(self._workers)
                await settle(self._tasks, _GOODBYE_SECONDS)
            finally:
                await stop(self._tasks)

    async def _work_through(self, room: Room, deal_with: Callable[[Room, Bundle], Awaitable[None]]) -> None:
        bell, bundles = self._bells[room.line], list[Bundle]()
        try:
            while (now := time.time()) < self._last_call:
                if not (bundles := await self.bundles(room)):
                    if not bell.is_set():
                        return
                elif not self._is_due(bundles[0], now):
                    await self.wait_for_more(room, bundles[0].due)
                else:
                    async with self.floor(room):
                        bundles = await self.bundles(room)  # another worker may have been at it
                        if bundles and self._is_due(bundles[0], now) and time.time() < self._last_call:
                            await deal_with(room, bundles[0])
        except Postponed:
            pass
        except StoreError as error:
            room.log_failure("work through the inbox", error)
            item = bundles[0].item if bundles else None
            if isinstance(item, KeptMessage) and item.addressed and self.is_news(room, item.key):
                self.start(room, room.say(_STORE_IS_DOWN))
        finally:
            del self._bells[room.line]

    def _is_due(self, bundle: Bundle, now: float) -> bool:
        # No more pieces come to a bot that has stopped listening.
        return bundle.due <= now or self._last_call < math.inf


async def uninterrupted(work: Awaitable[T]) -> T:
    """For a post together with the record of it. A shutdown between the two would have it posted again."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        try:
            await settle([task], _GOODBYE_SECONDS)
        finally:
            await stop([task])
        raise
