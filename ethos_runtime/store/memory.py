"""A store that lives and dies with its process."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from attrs import define, evolve, field, fields_dict

from ..events import Event, UsageEvent
from ..providers import Message, Usage
from .contract import (
    Batch,
    DumpHeader,
    Lease,
    MessageRecord,
    NoteKey,
    NotePiece,
    Record,
    SearchHit,
    SessionInfo,
    SessionRecord,
    Signal,
)
from .dumps import checked_dump
from .erasure import erase_event, erase_state, revise_note, turns_to_erase
from .memory_records import RecordTable
from .pruning import Cut, PruneReport, Pruning
from .records import REQUEST_KINDS, RecordKind, StoredRecord
from .shared import in_utc, lease_lost, not_empty, position_of, search_words, wrong_tenant


@define
class _Session:
    tenant: str | None
    parent: str | None
    token: int = 0
    # The holder's token. `token` may rise past it while the holder goes on.
    held_by: int | None = None
    created: datetime | None = None
    noted: datetime | None = None
    state: Mapping[str, Any] = field(factory=dict)
    messages: list[Message] = field(factory=list)
    # The places of its events in the log, but for the first `pruned` of them.
    positions: list[int] = field(factory=list)
    pruned: int = 0
    keys: dict[str, str] = field(factory=dict)
    lock: asyncio.Lock = field(factory=asyncio.Lock)
    inbox: asyncio.Queue[Signal | None] | None = None

    def free(self) -> None:
        if self.inbox:
            self.inbox.put_nowait(None)
            self.inbox = self.held_by = None
            self.lock.release()


class MemoryStore:
    """A store that lasts only as long as its process, for tests and for sessions that need not be kept."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._log: dict[int, Event] = {}
        self._positions: list[int] = []
        self._head = 0
        self._records = RecordTable()
        self._notes: dict[NoteKey, list[NotePiece]] = {}
        self._grew = asyncio.Event()

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        record = self._claim(session, tenant, parent)
        await record.lock.acquire()
        record.held_by = record.token = record.token + 1
        record.inbox = asyncio.Queue()
        return Lease(
            session=session,
            token=record.token,
            last_seq=record.pruned + len(record.positions),
            message_count=len(record.messages),
            state=record.state,
        )

    async def release(self, lease: Lease) -> None:
        record = self._sessions[lease.session]
        if record.held_by == lease.token:
            record.free()

    async def append(self, lease: Lease, batch: Batch) -> None:
        record, _ = self._held(lease)
        if batch.records or batch.deleted_records:
            self._records.apply(lease.session, record.tenant, batch)  # first, since only this can fail
        record.messages += batch.messages
        record.keys.update(batch.keys)
        if batch.state is not None:
            record.state = batch.state
        if record.created is None:
            record.created = next((event.time for event in batch.events if event.type == "turn_start"), None)
        for event in batch.events:
            self._add_event(record, event, self._head + 1)
        self._grew.set()

    async def messages(self, session: str, start: int = 0) -> list[Message]:
        return self._sessions[session].messages[start:] if session in self._sessions else []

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
        return list(islice(self._read_log(after, session, after_seq, turn, audiences, types), limit))

    async def head(self) -> str | None:
        return str(self._head) if self._head else None

    async def wait_for_events(self, after: str | None) -> None:
        position = position_of(after)
        while not self._positions or self._positions[-1] <= position:
            self._grew.clear()
            await self._grew.wait()

    async def post(self, session: str, signal: Signal) -> bool:
        record = self._sessions.get(session)
        if record is None or record.inbox is None:
            return False
        record.inbox.put_nowait(signal)
        return True

    async def receive(self, lease: Lease) -> Signal:
        _, inbox = self._held(lease)
        if (signal := await inbox.get()) is None:
            raise lease_lost(lease.session)
        return signal

    async def turn_for_key(self, session: str, key: str) -> str | None:
        return self._sessions[session].keys.get(key) if session in self._sessions else None

    async def sessions(
        self, *, id: str | None = None, tenant: str | None = None, limit: int | None = None
    ) -> list[SessionInfo]:
        found = [
            SessionInfo(
                id=session,
                tenant=record.tenant,
                parent=record.parent,
                created=record.created,
                updated=self._log[record.positions[-1]].time,
                message_count=len(record.messages),
            )
            for session, record in self._sessions.items()
            if record.created and id in (None, session) and tenant in (None, record.tenant)
        ]
        return sorted(found, key=lambda info: info.updated, reverse=True)[:limit]

    async def abandoned(self) -> dict[str, str | None]:
        return {
            session: record.tenant
            for session, record in self._sessions.items()
            if record.positions and not record.inbox and self._log[record.positions[-1]].type != "turn_end"
        }

    async def read_note(self, key: NoteKey) -> str:
        return "".join(piece.text for piece in self._notes.get(key, ()))

    async def write_note(self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None) -> None:
        old, new = self._notes.get(key, []), NotePiece(key=key, text=text, session=session)
        self._notes[key] = [*old, new] if append else revise_note(old, new)
        self._mark_noted(new)

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        words = search_words(query)
        hits = (
            SearchHit(session=name, turn=message.turn, role=message.role, text=message.text)
            for name, record in reversed(self._sessions.items())
            if words and record.tenant == tenant and session in (None, name)
            for message in reversed(record.messages)
            if message.role != "tool" and words <= search_words(message.text)
            if not self._records.has(name, RecordKind.REWOUND, message.turn)
        )
        return list(islice(hits, limit))

    async def delete_session(self, session: str) -> bool:
        listed = session in self._sessions and self._sessions[session].created is not None
        self._erase(session)
        return listed

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        said: list[Event | StoredRecord] = [*self._log.values(), *self._records.find(RecordKind.SPEAKER)]
        written_in = {
            item.session: None
            for item in said
            if getattr(item, "sender", None) == sender and self._sessions[item.session].tenant == tenant
        }
        for session in written_in:
            events = [self._log[position] for position in self._sessions[session].positions]
            speakers = self._records.find(RecordKind.SPEAKER, session=session)
            self._erase(session, turns_to_erase(events, sender, speakers), sender)
        for position, event in self._log.items():
            if getattr(event, "by", None) == sender and self._sessions[event.session].tenant == tenant:
                self._log[position], written_in[event.session] = erase_event(event), None
        self._records.remove(kept for kept in self._records.of() if (kept.tenant, kept.sender) == (tenant, sender))
        self._notes = {key: note for key, note in self._notes.items() if (key.tenant, key.sender) != (tenant, sender)}
        return list(written_in)

    async def dump(self) -> AsyncIterator[Record]:
        sessions = {
            session: record
            for session, record in self._sessions.items()
            if record.positions or record.pruned or record.state or self._records.of(session)
        }
        kept = [self._records.read(one.session, one.kind, one.key) for one in self._records.of()]
        pruned = any(record.pruned for record in sessions.values())
        records: list[Record] = [DumpHeader(floor=self._head if pruned else 0)] if kept or pruned else []
        records += [
            SessionRecord(
                id=session,
                tenant=record.tenant,
                parent=record.parent,
                created=record.created,
                updated=self._log[record.positions[-1]].time if record.positions else None,
                state=record.state,
                keys=dict(record.keys),
                pruned=record.pruned,
                noted=record.noted if kept else None,
            )
            for session, record in sessions.items()
        ]
        for session, held in sessions.items():
            records += (MessageRecord(session=session, message=message) for message in held.messages)
        records += (evolve(event, cursor=str(position)) for position, event in self._log.items())
        records += filter(None, kept)
        for record in [*records, *(piece for note in self._notes.values() for piece in note)]:
            yield record

    async def restore(self, records: AsyncIterable[Record]) -> None:
        everything = [record async for record in checked_dump(records, keeps_records=True)]
        if self._head or any(self._notes.values()) or self._records.of():
            raise not_empty()
        for item in everything:
            if isinstance(item, SessionRecord):
                record = self._sessions.setdefault(item.id, _Session(None, None))
                record.tenant, record.parent, record.created = item.tenant, item.parent, item.created
                record.state, record.keys, record.token = item.state, dict(item.keys), record.token + 1
                record.pruned, record.noted = item.pruned, item.noted
                record.free()
            elif isinstance(item, MessageRecord):
                self._sessions[item.session].messages.append(item.message)
            elif isinstance(item, NotePiece):
                self._notes.setdefault(item.key, []).append(item)
                self._mark_noted(item)
            elif isinstance(item, StoredRecord):
                self._records.restore(item)
            elif isinstance(item, DumpHeader):
                self._head = item.floor
            else:
                self._add_event(self._sessions[item.session], evolve(item, cursor=None), position_of(item.cursor))
        self._grew.set()

    async def record(self, session: str, kind: str, key: str) -> StoredRecord | None:
        return self._records.read(session, kind, key)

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
        found = self._records.find(kind, session=session)
        chosen = (record for record in found if tenant in (None, record.tenant) and turn in (None, record.turn))
        return self._records.page(chosen, in_utc(due_by), after, limit)

    async def put_record(self, record: StoredRecord) -> StoredRecord | None:
        self._claim(record.session, record.tenant, None)
        return self._records.put(record) if self._records.is_current(record) else None

    async def delete_record(self, record: StoredRecord) -> bool:
        if deleted := bool(record.version) and self._records.is_current(record):
            self._records.remove([record])
        return deleted

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        total = Usage(cost_usd=0)
        for event in await self.find_events(tenant=tenant, since=since, types=["usage"], limit=len(self._log)):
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
            for event in self._read_log(after, session, 0, turn, audiences, types)
            if (since is None or event.time >= since) and tenant in (None, self._sessions[event.session].tenant)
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
        states = {name: record.state for name, record in self._sessions.items()}
        pruning = Pruning(older_than, states, sinks, ignore_sinks)
        for session, record in self._sessions.items():
            events = list(self._read_log(None, session, 0, None, None, None))
            written = [kept.written for kept in self._records.of(session) if kept.kind != RecordKind.SPEAKER]
            cut = pruning.plan(
                session,
                events,
                last_seq=record.pruned + len(events),
                last_written=max(filter(None, written), default=None),
                in_turn=bool(record.inbox or (events and events[-1].type != "turn_end")),
                has_spared_records=any(
                    kept.kind in spare for name in (session, record.parent) if name for kept in self._records.of(name)
                ),
                jobs=[job.data for job in self._records.find(RecordKind.JOB, session=session)],
            )
            if cut:
                self._cut(session, cut, pruning)
        self._positions = list(self._log)
        return pruning.report()

    def _cut(self, session: str, cut: Cut, pruning: Pruning) -> None:
        record, count = self._sessions[session], cut.through_seq - self._sessions[session].pruned
        for position in record.positions[:count]:
            del self._log[position]
        del record.positions[:count]
        record.pruned, record.token = cut.through_seq, record.token + 1
        record.keys = {key: turn for key, turn in record.keys.items() if not cut.whole and turn not in cut.turns}
        if cut.whole:
            going = [kept for kept in self._records.of(session) if kept.kind != RecordKind.SPEAKER]
        else:
            requests = self._records.find(RecordKind.REQUEST, session=session)
            going = [request for request in requests if request.turn in cut.turns]
            needed = pruning.pieces_of(request.data for request in requests if request.turn not in cut.turns)
            pieces = self._records.find(RecordKind.REQUEST_PIECE, session=session)
            going += [piece for piece in pieces if piece.key not in needed]
        self._records.remove(going)
        pruning.count(sessions=cut.whole and record.created is not None, events=count, records=len(going))
        self._records.apply(session, record.tenant, Batch(records=cut.speakers))
        if cut.whole:
            record.messages, record.state, record.created = [], {}, None
            if not record.noted:
                self._records.remove(self._records.of(session))

    def _claim(self, session: str, tenant: str | None, parent: str | None) -> _Session:
        if (record := self._sessions.get(session)) is None:
            record = self._sessions[session] = _Session(tenant, parent)
        if record.tenant != tenant:
            raise wrong_tenant(session)
        return record

    def _add_event(self, record: _Session, event: Event, position: int) -> None:
        self._log[position] = event
        self._positions.append(position)
        record.positions.append(position)
        self._head = max(self._head, position)

    def _read_log(
        self,
        after: str | None,
        session: str | None,
        after_seq: int,
        turn: str | None,
        audiences: Collection[str] | None,
        types: Collection[str] | None,
    ) -> Iterator[Event]:
        positions, start = self._positions, 0
        if session is not None:
            record = self._sessions.get(session)
            positions, start = (record.positions, after_seq - record.pruned) if record else ([], 0)
        for index in range(max(start, bisect_right(positions, position_of(after))), len(positions)):
            event = self._log[positions[index]]
            if (
                turn in (None, event.turn)
                and (audiences is None or event.audience in audiences)
                and (types is None or event.type in types)
            ):
                yield evolve(event, cursor=str(positions[index]))

    def _mark_noted(self, piece: NotePiece) -> None:
        if piece.key.sender is None and piece.session and (record := self._sessions.get(piece.session)):
            record.noted = record.noted or datetime.now(UTC)

    def _erase_requests_since(self, noted: datetime, tenant: str | None) -> None:
        """They may quote what a session added to a shared note."""
        requests = (request for kind in REQUEST_KINDS for request in self._records.find(kind))
        going = [one for one in requests if one.tenant == tenant and one.written and one.written >= noted]
        self._records.remove(going)
        for session in {request.session for request in going}:
            self._sessions[session].token += 1

    def _erase_requests_of(self, sender: str, tenant: str | None) -> None:
        """Those of each session that they wrote in, which may quote their own note."""
        for session, record in self._sessions.items():
            senders = (getattr(self._log[position], "sender", None) for position in record.positions)
            if record.tenant == tenant and sender in senders:
                self._records.remove([one for one in self._records.of(session) if one.kind in REQUEST_KINDS])
                record.token += 1

    def _erase(self, session: str, turns: Collection[str] | None = None, sender: str | None = None) -> None:
        """Erase those turns of the sender's, or with None the whole session."""
        for key, note in self._notes.items():
            self._notes[key] = [piece for piece in note if piece.session != session]
            if key.sender is not None and len(self._notes[key]) < len(note):
                self._erase_requests_of(key.sender, key.tenant)
        if record := self._sessions.get(session):
            record.token += 1
            record.free()
            for position in record.positions:
                if turns is None or self._log[position].turn in turns:
                    self._log[position] = erase_event(self._log[position])
            self._records.erase(session, turns, sender)
            if record.noted:
                self._erase_requests_since(record.noted, record.tenant)
                record.noted = None
            if turns is None or sender is None:
                record.messages, record.keys, record.state, record.created = [], {}, {}, None
            else:
                record.messages = [message for message in record.messages if message.turn not in turns]
                record.state = erase_state(record.state, sender)
        for child in [name for name, other in self._sessions.items() if other.parent == session]:
            self._erase(child)

    def _held(self, lease: Lease) -> tuple[_Session, asyncio.Queue[Signal | None]]:
        record = self._sessions[lease.session]
        if record.held_by != lease.token or record.inbox is None:
            raise lease_lost(lease.session)
        return record, record.inbox
