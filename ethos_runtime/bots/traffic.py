"""The work that a bot has in hand: what it has seen, whose turn it is in each chat, and how it all winds down."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ..concurrency import settle, stop
from ..errors import EthosError, SessionBusy
from ..session.turn.handle import Turn
from .messages import Chat
from .room import Room

_REMEMBERED_MESSAGES = 10_000
_GOODBYE_SECONDS = 5


class Traffic:
    """Chats run side by side, and each does one thing at a time. Nothing here needs to outlive the process."""

    def __init__(self, most_waiting: int) -> None:
        self._most_waiting = most_waiting
        self._seen: LRUCache[tuple[Chat, str], None] = LRUCache(_REMEMBERED_MESSAGES)
        self._floors: WeakValueDictionary[Chat, asyncio.Lock] = WeakValueDictionary()
        self._waiting: Counter[Chat] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: dict[Chat, Turn] = {}
        self._closing = False

    def is_new(self, chat: Chat, what: str) -> bool:
        """A turn's key does this across restarts, but commands, answers and refusals make no turn."""
        if (chat, what) in self._seen:
            return False
        self._seen[chat, what] = None
        return True

    def start(self, room: Room, work: Coroutine[Any, Any, None]) -> None:
        """Do the work in the background. The chat is told of an EthosError, and any other error is logged."""

        async def guarded() -> None:
            with room.logging_failure("answer"):
                try:
                    await work
                except EthosError as error:
                    await room.report(error)

        task = asyncio.create_task(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def floor(self, chat: Chat) -> asyncio.Lock:
        """Held from a message's download to the last of its reply, so that a chat's replies never interleave."""
        return self._floors.setdefault(chat, asyncio.Lock())

    @asynccontextmanager
    async def in_line(self, chat: Chat) -> AsyncIterator[None]:
        """Wait for the floor and hold it, unless too many are waiting already."""
        if self._waiting[chat] > self._most_waiting:
            raise SessionBusy("Too many messages are waiting, so I skipped this one. Send it later, or send /stop.")
        self._waiting[chat] += 1
        try:
            async with self.floor(chat):
                yield
        finally:
            self._waiting[chat] -= 1
            if not self._waiting[chat]:
                del self._waiting[chat]

    def reopen(self) -> None:
        self._closing = False

    def check_open(self) -> None:
        if self._closing:
            raise EthosError("The bot is shutting down, and did not get to this. Try again in a moment.")

    @asynccontextmanager
    async def running(self, chat: Chat, turn: Turn) -> AsyncIterator[None]:
        """Start a turn for whoever holds the chat's floor."""
        self.check_open()
        async with turn:
            self._turns[chat] = turn
            try:
                yield
            finally:
                del self._turns[chat]

    def has_turn(self, chat: Chat) -> bool:
        return chat in self._turns

    async def drain(self, grace: float) -> None:
        """The service will not deliver these messages again, so each is answered or told that it was not."""
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=grace)
        finally:
            self._closing = True
            for turn in self._turns.values():
                turn.cancel()
            try:
                await settle(self._tasks, _GOODBYE_SECONDS)
            finally:
                await stop(self._tasks)
