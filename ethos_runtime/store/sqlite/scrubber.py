"""Takes erased content out of the bytes on disk.

`secure_delete` zeroes rows, but copies remain in the search index, in pages that rows moved out of, and in the
write-ahead log. The log cannot be emptied while anyone reads an older snapshot, as an export does. SQLite would wait
for that reader with the write lock held, so the waiting is done here, in the event loop, while turns go on.
"""

import asyncio
from contextlib import suppress
from sqlite3 import Connection
from typing import Any

from ...concurrency import settle, stop
from ..contract import StoreError, StoreFull
from .schema import BUSY_SECONDS
from .worker import Worker

# Rewriting more than this would hold up every turn for seconds.
_LARGEST_REWRITE_BYTES = 256 * 2**20
_PATIENCE_SECONDS = 90
_CLOSING_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 0.5
# Long enough for an ordinary read or commit to end.
_LOCK_MILLISECONDS = 10


class Scrubber:
    def __init__(self, writer: Worker) -> None:
        self._writer = writer
        self._one_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def after(self, erasure: asyncio.Future[Any]) -> None:
        """Scrub once a queued erasure is done. That goes on when the caller is cancelled, or runs out of patience."""
        self._tasks.add(task := asyncio.create_task(self._scrub(erasure)))
        task.add_done_callback(self._tasks.discard)
        try:
            await asyncio.wait([task], timeout=_PATIENCE_SECONDS)
        finally:
            await settle([task], timeout=0)  # nobody may be left to hear of its failure
        if not task.done() or task.cancelled():
            await erasure
            raise StoreError(
                "The content is erased, but a copy stays on disk while another program, such as an export, reads "
                "the store. Erase again once that has finished."
            )
        task.result()

    async def aclose(self) -> None:
        try:
            await settle(self._tasks, _CLOSING_SECONDS)
        finally:
            await stop(self._tasks)

    async def _scrub(self, erasure: asyncio.Future[Any]) -> None:
        await asyncio.shield(erasure)
        async with self._one_at_a_time:
            # A rewrite copies the whole file into the log, so it too waits until the log can be emptied.
            with suppress(StoreFull):  # the file cannot grow to take the log in, and the rewrite may shrink it
                await self._empty_log()
            try:
                await self._writer.run(_rewrite)
            except StoreFull:
                await self._empty_log()  # of the part of the copy that did fit
                raise StoreFull(
                    "The content is removed, but the disk has no room to rewrite the store, so traces may stay in "
                    "its unused pages. Free some disk space, and erase again."
                ) from None
            await self._empty_log()

    async def _empty_log(self) -> None:
        pause = 0.01
        while not await self._writer.run(try_to_empty_log):  # noqa: ASYNC110 - nothing announces a reader's end
            await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE_SECONDS))


def _rewrite(db: Connection) -> None:
    db.execute("INSERT INTO search_index (search_index) VALUES ('optimize')")
    (size_in_use,) = db.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    if size_in_use <= _LARGEST_REWRITE_BYTES:
        db.execute("VACUUM")


def try_to_empty_log(db: Connection) -> bool:
    db.execute(f"PRAGMA busy_timeout = {_LOCK_MILLISECONDS}")
    try:
        busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
    return not busy
