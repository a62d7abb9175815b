"""The store contract on plain Python objects. Nothing waits in the middle of a change, so each one is atomic."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Collection
from datetime import datetime, timedelta
from itertools import islice

from attrs import fields_dict

from ...events import Event, UsageEvent
from ...providers import Message, Usage
from ..contract import Batch, Lease, NoteKey, NotePiece, Record, SearchHit, SessionInfo, Signal
from ..dumps import checked_dump
from ..erasure import revise_note
from ..pruning import PruneReport, Pruning
from ..records import RecordKind, StoredRecord
from ..shared import in_utc, lease_lost, position_of, search_words
from . import erasing, pruning, transfer
from .tables import SessionRow, Tables


class MemoryStore:
    """A store that lasts only as long as its process, for tests and for sessions that need not be kept."""

    def __init__(self) -> None:
        self._tables = Tables()
        self._grew = asyncio.Event()

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        row = self._tables.claim(session, tenant, parent)
        await row.lock.acquire()
        row.held_by = row.token = row.token + 1
        row.inbox = asyncio.Queue()
        return Lease(
            session=session,
            token=row.token,
            last_seq=row.pruned + len(row.positions),
            message_count=len(row.messages),
            state=row.state,
        )

    async def release(self, lease: Lease) -> None:
        row = self._tables.sessions[lease.session]
        if row.held_by == lease.token:
            row.free()

    async def append(self, lease: Lease, batch: Batch) -> None:
        row, _ = self._held(lease)
        if batch.records or batch.deleted_records:
            self._tables.records.apply(lease.session, row.tenant, batch)  # first, since only this can fail
        row.messages += batch.messages
        row.keys.update(batch.keys)
        if batch.state is not None:
            row.state = batch.state
        if row.created is None:
            row.created = next((event.time for event in batch.events if event.type == "turn_start"), None)
        for event in batch.events:
            self._tables.add_event(row, event, self._tables.head + 1)
        self._grew.set()

    async def messages(self, session: str, start: int = 0, *, page_bytes: int | None = None) -> list[Message]:
        stored = self._tables.sessions[session].messages if session in self._tables.sessions else []
        return stored[start:] if page_bytes is None else stored[start : start + 1]

    async def events(
        self,
        *,
        after: str | None = None,
        session: str | None = None,
        after_seq: int = 0,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        found = self._tables.events(
            after=after, session=session, after_seq=after_seq, turn=turn, audiences=audiences, types=types
        )
        return list(islice(found, limit))

    async def head(self) -> str | None:
        return str(self._tables.head) if self._tables.head else None

    async def wait_for_events(self, after: str | None) -> None:
        position = position_of(after)
        while not self._tables.positions or self._tables.positions[-1] <= position:
            self._grew.clear()
            await self._grew.wait()

    async def post(self, session: str, signal: Signal) -> bool:
        row = self._tables.sessions.get(session)
        if row is None or row.inbox is None:
            return False
        row.inbox.put_nowait(signal)
        return True

    async def receive(self, lease: Lease) -> Signal:
        _, inbox = self._held(lease)
        if (signal := await inbox.get()) is None:
            raise lease_lost(lease.session)
        return signal

    async def turn_for_key(self, session: str, key: str) -> str | None:
        return self._tables.sessions[session].keys.get(key) if session in self._tables.sessions else None

    async def sessions(
        self, *, id: str | None = None, tenant: str | None = None, limit: int | None = None
    ) -> list[SessionInfo]:
        found = [
            SessionInfo(
                id=session,
                tenant=row.tenant,
                parent=row.parent,
                created=row.created,
                updated=self._tables.log[row.positions[-1]].time,
                message_count=len(row.messages),
            )
            for session, row in self._tables.sessions.items()
            if row.created and id in (None, session) and tenant in (None, row.tenant)
        ]
        return sorted(found, key=lambda info: info.updated, reverse=True)[:limit]

    async def abandoned(self) -> dict[str, str | None]:
        return {
            session: row.tenant
            for session, row in self._tables.sessions.items()
            if row.positions and not row.inbox and self._tables.log[row.positions[-1]].type != "turn_end"
        }

    async def read_note(self, key: NoteKey) -> str:
        return "".join(piece.text for piece in self._tables.notes.get(key, ()))

    async def write_note(self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None) -> None:
        old, new = self._tables.notes.get(key, []), NotePiece(key=key, text=text, session=session)
        self._tables.notes[key] = [*old, new] if append else revise_note(old, new)
        self._tables.mark_noted(new)

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        words = search_words(query)
        hits = (
            SearchHit(session=name, turn=message.turn, role=message.role, text=message.text)
            for name, row in reversed(self._tables.sessions.items())
            if words and row.tenant == tenant and session in (None, name)
            for message in reversed(row.messages)
            if message.role != "tool" and words <= search_words(message.text)
            if not self._tables.records.has(name, RecordKind.REWOUND, message.turn)
        )
        return list(islice(hits, limit))

    async def delete_session(self, session: str) -> bool:
        return erasing.delete_session(self._tables, session)

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        return erasing.forget_sender(self._tables, sender, tenant)

    async def dump(self) -> AsyncIterator[Record]:
        for item in transfer.dump(self._tables):
            yield item

    async def restore(self, records: AsyncIterable[Record]) -> None:
        transfer.restore(self._tables, [item async for item in checked_dump(records, keeps_records=True)])
        self._grew.set()

    async def record(self, session: str, kind: str, key: str) -> StoredRecord | None:
        return self._tables.records.read(session, kind, key)

    async def records(
        self,
        kind: str,
        *,
        session: str | None = None,
        tenant: str | None = None,
        turn: str | None = None,
        due_by: datetime | None = None,
        after: StoredRecord | None = None,
        limit: int = 100,
    ) -> list[StoredRecord]:
        found = self._tables.records.find(kind, session=session)
        chosen = (record for record in found if tenant in (None, record.tenant) and turn in (None, record.turn))
        return self._tables.records.page(chosen, in_utc(due_by), after, limit)

    async def put_record(self, record: StoredRecord) -> StoredRecord | None:
        self._tables.claim(record.session, record.tenant, None)
        return self._tables.records.put(record) if self._tables.records.is_current(record) else None

    async def delete_record(self, record: StoredRecord) -> bool:
        if deleted := bool(record.version) and self._tables.records.is_current(record):
            self._tables.records.remove([record])
        return deleted

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        total = Usage(cost_usd=0)
        for event in await self.find_events(tenant=tenant, since=since, types=["usage"], limit=len(self._tables.log)):
            if isinstance(event, UsageEvent):
                total += Usage(**{name: getattr(event, name) for name in fields_dict(Usage)})
        return total

    async def find_events(
        self,
        *,
        after: str | None = None,
        since: datetime | None = None,
        tenant: str | None = None,
        session: str | None = None,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        since = in_utc(since)
        found = (
            event
            for event in self._tables.events(after=after, session=session, turn=turn, audiences=audiences, types=types)
            if (since is None or event.time >= since) and tenant in (None, self._tables.sessions[event.session].tenant)
        )
        return list(islice(found, limit))

    async def prune(
        self,
        older_than: timedelta,
        *,
        spare: Collection[str] = Pruning.SPARED_KINDS,
        sinks: Collection[str] = (),
        ignore_sinks: Collection[str] = (),
    ) -> PruneReport:
        states = {name: row.state for name, row in self._tables.sessions.items()}
        run = Pruning(older_than, states, sinks, ignore_sinks)
        pruning.prune(self._tables, run, spare)
        return run.report()

    def _held(self, lease: Lease) -> tuple[SessionRow, asyncio.Queue[Signal | None]]:
        row = self._tables.sessions[lease.session]
        if row.held_by != lease.token or row.inbox is None:
            raise lease_lost(lease.session)
        return row, row.inbox
