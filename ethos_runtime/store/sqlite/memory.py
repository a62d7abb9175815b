"""The same store on a database in memory."""

import asyncio
import math
import sqlite3
import threading
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

from ..contract import Lease, Record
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
        # Each event loop has parts of its own, as each process has with a file. Their threads take turns by the lock.
        self._lock = threading.RLock()
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[Watch, Worker, Worker, Worker]] = {}
        self._lines: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock] = weakref.WeakValueDictionary()
        self._next_top_up = math.inf

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        # Runtimes on one loop count as one holder, so it is here that they take turns.
        async with self._lines.setdefault((asyncio.get_running_loop(), session), asyncio.Lock()):
            return await super().acquire(session, tenant=tenant, parent=parent)

    async def dump(self) -> AsyncIterator[Record]:
        with closing(self._copy()) as snapshot:
            async for record in transfer.dump(InlineWorker(snapshot, self._lock)):
                yield record

    async def restore(self, records: AsyncIterable[Record]) -> None:
        with closing(self._copy()) as draft:
            await transfer.restore(InlineWorker(draft, self._lock), records)
            with self._lock:
                transfer.check_empty(self._db)
                draft.backup(self._db)
        await self._writer.write(self._watch.look)

    def _copy(self) -> sqlite3.Connection:
        with self._lock:
            self._db.backup(copy := sqlite3.connect(":memory:", isolation_level=None))
        return copy

    def _opened(self) -> tuple[Watch, Worker, Worker, Worker]:
        if (loop := asyncio.get_running_loop()) not in self._by_loop:
            with self._lock:
                for closed in [one for one in self._by_loop if one.is_closed()]:
                    del self._by_loop[closed]
                worker = InlineWorker(self._db, self._lock, partial(_tell_other_loops, self._by_loop, loop))
                self._by_loop[loop] = Watch(lease_seconds=math.inf), worker, worker, worker
        return self._by_loop[loop]

    @contextmanager
    def _room_to_remove(self) -> Iterator[None]:
        yield

    async def _scrub_after(self, erasure: asyncio.Future[T]) -> T:
        await self._writer.run(self._watch.look)
        return await erasure


def _tell_other_loops(by_loop: Mapping[Any, Sequence[Any]], own: object, db: sqlite3.Connection) -> None:
    for loop, (watch, *_) in by_loop.items():
        if loop is not own:
            watch.look(db)
