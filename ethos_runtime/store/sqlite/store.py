"""The event loop's side of the SQLite store."""

import asyncio
import logging
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from ...events import Event
from ...providers import Message, Usage
from ..contract import (
    Batch,
    Lease,
    NoteKey,
    NotePiece,
    PruneReport,
    Record,
    SearchHit,
    SessionInfo,
    Signal,
    StoreError,
    StoreFull,
)
from ..pruning import Pruning
from ..records import StoredRecord
from ..rules import in_utc, lease_lost, position_of, search_words
from ..turns import TurnFilter, TurnInfo
from . import erasure, leases, listing, queries, records, rows, search, transfer
from . import turns as turn_index
from .reserve import Reserve
from .scrubber import Scrubber, try_to_empty_log
from .watch import POLL_SECONDS, Watch
from .worker import Worker

T = TypeVar("T")
# The reserve is topped up when the log has grown by an eighth, within these bounds.
_FEWEST_EVENTS_TO_TOP_UP, _MOST_EVENTS_TO_TOP_UP = 32, 512
log = logging.getLogger("ethos_runtime")


class SqliteStore:
    """A store in one SQLite file, which the processes of one machine can share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._parts: tuple[Watch, Worker, Worker, Worker] | None = None
        self._next_top_up: float = 0

    async def open(self) -> None:
        watch = Watch(leases.LEASE_SECONDS)
        self._parts = watch, Worker(self.path, watch.keep), Worker(self.path), Worker(self.path)
        self._scrubber = Scrubber(self._writer)
        self._reserve, self._next_top_up = Reserve(self.path), 0
        try:
            try:
                await self._writer.run(rows.head)
            except StoreFull:
                await asyncio.to_thread(self._reserve.make_room_to_open)
                await self._writer.run(rows.head)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        if self._parts:
            for session, token in list(self._watch.inboxes):
                with suppress(StoreError):
                    await self.release(Lease(session=session, token=token))
            try:
                await self._scrubber.aclose()
            finally:
                await self._scanner.aclose()
                await self._reader.aclose()
                await self._writer.aclose()

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        pause = 0.005
        while True:
            attempt = self._writer.write(self._watch.take, session, tenant, parent)
            try:
                if lease := await asyncio.shield(attempt):
                    return lease
            except asyncio.CancelledError:
                attempt.add_done_callback(self._give_back)
                raise
            await asyncio.sleep(pause := min(pause * 2, POLL_SECONDS))

    async def release(self, lease: Lease) -> None:
        if (held := (lease.session, lease.token)) in self._watch.given_up:
            self._watch.given_up.remove(held)
        else:
            await self._release(lease)

    async def append(self, lease: Lease, batch: Batch) -> None:
        head = await self._writer.write(leases.append, lease, batch)
        if batch.is_last:
            self._watch.drop(held := (lease.session, lease.token))
            self._watch.given_up.add(held)
        self._watch.note_head(head)
        if head >= self._next_top_up:
            self._next_top_up = head + min(max(head // 8, _FEWEST_EVENTS_TO_TOP_UP), _MOST_EVENTS_TO_TOP_UP)
            self._in_background(self._reserve.top_up)

    async def messages(self, session: str, start: int = 0, *, page_bytes: int | None = None) -> list[Message]:
        return await self._reader.run(rows.messages, session, start, page_bytes)

    async def events(
        self,
        *,
        after: str | None = None,
        session: str | None = None,
        after_seq: int = 0,
        since: datetime | None = None,
        tenant: str | None = None,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        filters: dict[str, Any] = {"session": session, "turn": turn, "audiences": audiences, "types": types}
        may_scan = since or tenant is not None or (turn is not None and session is None)
        return await (self._scanner if may_scan else self._reader).run(
            queries.events, position_of(after), in_utc(since), tenant, after_seq=after_seq, limit=limit, **filters
        )

    async def turns(self, chosen: TurnFilter, *, after: str | None = None, limit: int = 100) -> list[TurnInfo]:
        worker = self._scanner if chosen.turn is None else self._reader
        return await worker.run(turn_index.page, chosen, rows.stamp(chosen.since), position_of(after), limit)

    async def events_of(
        self,
        turns: Collection[TurnInfo],
        *,
        after: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        starts = [position_of(turn.cursor) for turn in turns]
        worker = self._scanner if len(starts) > 1 else self._reader
        return await worker.run(turn_index.events, starts, position_of(after), audiences, types, limit)

    async def event_headers(self, after: str | None, limit: int) -> list[tuple[str, str, str, str]]:
        return await self._reader.run(rows.event_headers, position_of(after), limit)

    async def was_pruned(self, after: str | None, through: str | None) -> bool:
        return await self._scanner.run(rows.was_pruned, position_of(after), position_of(through) or None)

    async def head(self) -> str | None:
        head = await self._reader.run(rows.head)
        return str(head) if head else None

    async def wait_for_events(self, after: str | None) -> None:
        position, watch = position_of(after), self._watch
        watch.followers += 1
        try:
            if watch.head <= position:
                watch.note_head(await self._writer.run(rows.head))  # which also starts the polling
            elif (head := watch.head) and not await self._reader.run(rows.has_events_after, position):
                position = head  # all that was past the cursor has been pruned
            while watch.head <= position:
                watch.grew.clear()
                await watch.grew.wait()
        finally:
            watch.followers -= 1

    async def post(self, session: str, signal: Signal) -> bool:
        posted = await self._writer.write(leases.post, self._watch.holder, session, signal)
        await self._writer.run(self._watch.look)  # the holder may be this store
        return posted

    async def receive(self, lease: Lease) -> Signal:
        inbox = self._watch.inboxes.get((lease.session, lease.token))
        if inbox is None or (signal := await inbox.get()) is None:
            raise lease_lost(lease.session)
        return signal

    async def state(self, session: str) -> dict[str, Any]:
        return await self._reader.run(rows.state, session)

    async def turn_for_key(self, session: str, key: str) -> str | None:
        return await self._reader.run(rows.turn_for_key, session, key)

    async def sessions(
        self,
        *,
        id: str | None = None,
        tenant: str | None = None,
        personality: str | None = None,
        sender: str | None = None,
        parent: str | None = None,
        since: datetime | None = None,
        in_turn: bool = False,
        after: tuple[datetime, str] | None = None,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        names = {"id": id, "tenant": tenant, "personality": personality, "sender": sender, "parent": parent}
        worker = self._scanner if id is None else self._reader
        return await worker.run(listing.page, limit, in_utc(since), in_turn, after, **names)

    async def abandoned(self) -> dict[str, str | None]:
        return await self._writer.run(leases.abandoned, self._watch.holder)

    async def read_note(self, key: NoteKey) -> str:
        return "".join(piece.text for piece in await self._reader.run(rows.read_note, key))

    async def write_note(
        self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None, turn: str | None = None
    ) -> None:
        await self._writer.write(rows.write_note, NotePiece(key=key, text=text, session=session, turn=turn), append)

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        if not (words := search_words(query)):
            return []
        if session is None:
            behind = await self._reader.run(search.sessions_to_index, tenant)
            while behind:
                await self._writer.write(search.index_more, behind)
            return await self._reader.run(search.find_in_tenant, words, tenant, limit)
        hits: list[SearchHit] = []
        for start in await self._reader.run(search.stretches, session, tenant):
            hits += await self._reader.run(search.find_in_stretch, words, session, start)
            if len(hits) >= limit:
                break
        return hits[:limit]

    async def delete_session(self, session: str) -> bool:
        with self._room_to_remove():
            return await self._scrub_after(self._writer.write(erasure.delete_session, session))

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        with self._room_to_remove():
            return await self._scrub_after(self._writer.write(erasure.forget_sender, sender, tenant))

    async def tenants_of(self, sender: str) -> list[str | None]:
        return await self._scanner.run(erasure.tenants_of, sender)

    def dump(self) -> AsyncIterator[Record]:
        return transfer.dump(Worker(self.path))

    async def restore(self, records: AsyncIterable[Record]) -> None:
        await transfer.restore(Worker(self.path), records)

    async def record(self, session: str, kind: str, key: str) -> StoredRecord | None:
        return await self._reader.run(records.read, session, kind, key)

    async def records(
        self,
        kind: str,
        *,
        session: str | None = None,
        tenant: str | None = None,
        turn: str | None = None,
        sender: str | None = None,
        due_by: datetime | None = None,
        after: StoredRecord | None = None,
        limit: int = 100,
    ) -> list[StoredRecord]:
        return await self._reader.run(
            records.page,
            kind,
            session=session,
            tenant=tenant,
            turn=turn,
            sender=sender,
            due_by=due_by,
            after=after,
            limit=limit,
        )

    async def put_record(self, record: StoredRecord) -> StoredRecord | None:
        return await self._writer.write(records.put, record)

    async def delete_record(self, record: StoredRecord) -> bool:
        return await self._writer.write(records.delete, record)

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        return await self._scanner.run(queries.usage, tenant, in_utc(since))

    async def prune(
        self, older_than: timedelta, *, sinks: Collection[str] = (), ignore_sinks: Collection[str] = ()
    ) -> PruneReport:
        from . import pruner

        run = Pruning(older_than, await self._scanner.run(pruner.sink_states), sinks, ignore_sinks)
        if sessions := await self._scanner.run(pruner.old_sessions, run.before):
            with self._room_to_remove():
                too_large = await pruner.Pruner(self._writer, self._scanner, self._watch.holder, run).prune(sessions)
                if (report := run.report()).events or report.records:
                    try:
                        await self._scrub_after(self._writer.run(rows.head))
                    except StoreFull:
                        log.warning("The disk has no room to shrink %s. New turns will use what was freed.", self.path)
            if too_large:
                raise StoreFull(
                    f"The disk is too full to prune {len(too_large):,} session(s), such as {too_large[0]!r}. "
                    "The others were pruned. Prune again, and if that is not enough, free some disk space first."
                )
        return run.report()

    @property
    def _watch(self) -> Watch:
        return self._opened()[0]

    @property
    def _writer(self) -> Worker:
        return self._opened()[1]

    @property
    def _reader(self) -> Worker:
        """Reads have their own thread, so that they go on while a write waits for another process."""
        return self._opened()[2]

    @property
    def _scanner(self) -> Worker:
        """Queries that may read the whole log have a thread too, so that no turn waits behind one."""
        return self._opened()[3]

    def _opened(self) -> tuple[Watch, Worker, Worker, Worker]:
        if self._parts is None:
            raise StoreError("The store is not open. Use it inside `async with Runtime(...)`.")
        return self._parts

    def _in_background(self, job: Callable[[Connection], object]) -> None:
        self._writer.run(job).add_done_callback(asyncio.Future.exception)

    @contextmanager
    def _room_to_remove(self) -> Iterator[None]:
        self._in_background(self._reserve.lend)
        self._in_background(try_to_empty_log)  # before the removal adds to a log that the file had no room for
        try:
            yield
        finally:
            self._in_background(self._reserve.take_back)

    async def _scrub_after(self, erasure: asyncio.Future[T]) -> T:
        # Holders in this process learn at once that they have lost their leases.
        self._in_background(self._watch.look)
        await self._scrubber.after(erasure)
        return erasure.result()

    def _give_back(self, attempt: asyncio.Future[Lease | None]) -> None:
        if not attempt.exception() and (lease := attempt.result()):
            self._release(lease).add_done_callback(asyncio.Future.exception)

    def _release(self, lease: Lease) -> asyncio.Future[None]:
        self._watch.drop((lease.session, lease.token))
        return self._writer.write(leases.release, lease)
