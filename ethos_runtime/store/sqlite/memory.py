"""The same store on a database in memory."""

import asyncio
import math
import sqlite3
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from ..contract import Record
from . import transfer
from .schema import connect_in_memory
from .store import SqliteStore
from .watch import Watch
from .worker import InlineWorker, Worker

T = TypeVar("T")


class MemoryStore(SqliteStore):
    """A store that lasts only as long as this object, for tests and for sessions that need not be kept.

    It has no disk and no other process to wait for, so it needs no thread, and any number of runtimes may open it.
    """

    def __init__(self) -> None:
        self._db = connect_in_memory()
        weakref.finalize(self, self._db.close)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._next_top_up = math.inf

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def dump(self) -> AsyncIterator[Record]:
        with closing(self._copy()) as snapshot:
            async for record in transfer.dump(InlineWorker(snapshot)):
                yield record

    async def restore(self, records: AsyncIterable[Record]) -> None:
        with closing(self._copy()) as draft:
            await transfer.restore(InlineWorker(draft), records)
            transfer.check_empty(self._db)
            draft.backup(self._db)
        await self._writer.run(self._watch.look)

    def _copy(self) -> sqlite3.Connection:
        self._db.backup(copy := sqlite3.connect(":memory:", isolation_level=None))
        return copy

    def _opened(self) -> tuple[Watch, Worker, Worker, Worker]:
        if self._loop is not asyncio.get_running_loop():
            self._loop, worker = asyncio.get_running_loop(), InlineWorker(self._db)
            self._parts = Watch(lease_seconds=math.inf), worker, worker, worker
        assert self._parts
        return self._parts

    @contextmanager
    def _room_to_remove(self) -> Iterator[None]:
        yield

    async def _scrub_after(self, erasure: asyncio.Future[T]) -> T:
        await self._writer.run(self._watch.look)
        return await erasure
