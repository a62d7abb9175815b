"""A store that lives and dies with its process."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterable, AsyncIterator, Collection, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from attrs import define, evolve, field

from ..events import Event
from ..providers import Message
from .contract import (
    Batch,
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
from .shared import lease_lost, not_empty, position_of, search_words, wrong_tenant


@define
class _Record:
    tenant: str | None
    parent: str | None
    token: int = 0
    created: datetime | None = None
    state: Mapping[str, Any] = field(factory=dict)
    messages: list[Message] = field(factory=list)
    positions: list[int] = field(factory=list)
    keys: dict[str, str] = field(factory=dict)
    lock: asyncio.Lock = field(factory=asyncio.Lock)
    inbox: asyncio.Queue[Signal | None] | None = None

    def free(self) -> None:
        if self.inbox:
            self.inbox.put_nowait(None)
            self.inbox = None
            self.lock.release()


class MemoryStore:
    def __init__(self) -> None:
        self._sessions: dict[str, _Record] = {}
        self._log: list[Event] = []
        self._cursors: list[int] = []
        self._notes: dict[NoteKey, list[NotePiece]] = {}
        self._grew = asyncio.Event()

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        if (record := self._sessions.get(session)) is None:
            record = self._sessions[session] = _Record(tenant, parent)
        if record.tenant != tenant:
            raise wrong_tenant(session)
        await record.lock.acquire()
        record.token += 1
        record.inbox = asyncio.Queue()
        return Lease(
            session=session,
            token=record.token,
            last_seq=len(record.positions),
            message_count=len(record.messages),
            state=record.state,
        )

    async def release(self, lease: Lease) -> None:
        record = self._sessions[lease.session]
        if record.token == lease.token:
            record.free()

    async def append(self, lease: Lease, batch: Batch) -> None:
        record, _ = self._held(lease)
        record.messages += batch.messages
        record.positions += range(len(self._log), len(self._log) + len(batch.events))
        record.keys.update(batch.keys)
        if batch.state is not None:
            record.state = batch.state
        if record.created is None:
            record.created = next((event.time for event in batch.events if event.type == "turn_start"), None)
        self._log += batch.events
        self._cursors += range(self._head + 1, self._head + 1 + len(batch.events))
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
        start = bisect_right(self._cursors, position_of(after))
        positions: Collection[int] = range(start, len(self._log))
        if session is not None:
            positions = self._sessions[session].positions[after_seq:] if session in self._sessions else ()
        found = (
            evolve(event, cursor=str(self._cursors[position]))
            for position in positions
            if position >= start
            and (event := self._log[position])
            and turn in (None, event.turn)
            and (audiences is None or event.audience in audiences)
            and (types is None or event.type in types)
        )
        return list(islice(found, limit))

    async def head(self) -> str | None:
        return str(self._head) if self._log else None

    async def wait_for_events(self, after: str | None) -> None:
        while self._head <= position_of(after):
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
        )
        return list(islice(hits, limit))

    async def delete_session(self, session: str) -> bool:
        listed = session in self._sessions and self._sessions[session].created is not None
        self._erase(session)
        return listed

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        written_in = {
            event.session: None
            for event in self._log
            if getattr(event, "sender", None) == sender and self._sessions[event.session].tenant == tenant
        }
        for session in written_in:
            events = [self._log[position] for position in self._sessions[session].positions]
            self._erase(session, turns_to_erase(events, sender), sender)
        self._notes = {key: note for key, note in self._notes.items() if (key.tenant, key.sender) != (tenant, sender)}
        return list(written_in)

    async def dump(self) -> AsyncIterator[Record]:
        sessions = {session: record for session, record in self._sessions.items() if record.positions or record.state}
        records: list[Record] = [
            SessionRecord(
                id=session,
                tenant=record.tenant,
                parent=record.parent,
                created=record.created,
                updated=self._log[record.positions[-1]].time if record.positions else None,
                state=record.state,
                keys=dict(record.keys),
            )
            for session, record in sessions.items()
        ]
        for session, held in sessions.items():
            records += (MessageRecord(session=session, message=message) for message in held.messages)
        records += (evolve(event, cursor=str(at)) for event, at in zip(self._log, self._cursors, strict=True))
        for record in [*records, *(piece for note in self._notes.values() for piece in note)]:
            yield record

    async def restore(self, records: AsyncIterable[Record]) -> None:
        everything = [record async for record in checked_dump(records)]
        if self._log or any(self._notes.values()):
            raise not_empty()
        for item in everything:
            if isinstance(item, SessionRecord):
                record = self._sessions.setdefault(item.id, _Record(None, None))
                record.tenant, record.parent, record.created = item.tenant, item.parent, item.created
                record.state, record.keys, record.token = item.state, dict(item.keys), record.token + 1
                record.free()
            elif isinstance(item, MessageRecord):
                self._sessions[item.session].messages.append(item.message)
            elif isinstance(item, NotePiece):
                self._notes.setdefault(item.key, []).append(item)
            else:
                self._sessions[item.session].positions.append(len(self._log))
                self._log.append(evolve(item, cursor=None))
                self._cursors.append(position_of(item.cursor))
        self._grew.set()

    @property
    def _head(self) -> int:
        return self._cursors[-1] if self._cursors else 0

    def _erase(self, session: str, turns: Collection[str] | None = None, sender: str = "") -> None:
        """Erase those turns, or with None the whole session."""
        for key, note in self._notes.items():
            self._notes[key] = [piece for piece in note if piece.session != session]
        if record := self._sessions.get(session):
            record.token += 1
            record.free()
            for position in record.positions:
                if turns is None or self._log[position].turn in turns:
                    self._log[position] = erase_event(self._log[position])
            if turns is None:
                record.messages, record.keys, record.state, record.created = [], {}, {}, None
            else:
                record.messages = [message for message in record.messages if message.turn not in turns]
                record.state = erase_state(record.state, sender)
        for child in [name for name, other in self._sessions.items() if other.parent == session]:
            self._erase(child)

    def _held(self, lease: Lease) -> tuple[_Record, asyncio.Queue[Signal | None]]:
        record = self._sessions[lease.session]
        if record.token != lease.token or record.inbox is None:
            raise lease_lost(lease.session)
        return record, record.inbox
