"""A store that lives and dies with its process."""

import asyncio
import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from attrs import define, evolve, field

from ..events import Event
from ..providers import Message
from .contract import Batch, Lease, LeaseLost, NoteKey, SearchHit, SessionInfo, Signal, StoreError


@define
class _Record:
    tenant: str | None
    parent: str | None
    token: int = 0
    state: Mapping[str, Any] = field(factory=dict)
    messages: list[Message] = field(factory=list)
    positions: list[int] = field(factory=list)
    keys: dict[str, str] = field(factory=dict)
    lock: asyncio.Lock = field(factory=asyncio.Lock)
    inbox: asyncio.Queue[Signal] | None = None


class MemoryStore:
    def __init__(self) -> None:
        self._sessions: dict[str, _Record] = {}
        self._log: list[Event] = []
        self._notes: dict[NoteKey, str] = {}
        self._grew = asyncio.Event()

    async def open(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        if (record := self._sessions.get(session)) is None:
            record = self._sessions[session] = _Record(tenant, parent)
        if record.tenant != tenant:
            raise StoreError(f"The session {session!r} belongs to another tenant. Use a different session id.")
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
        if record.token == lease.token and record.inbox:
            record.inbox = None
            record.lock.release()

    async def append(self, lease: Lease, batch: Batch) -> None:
        record, _ = self._held(lease)
        record.messages += batch.messages
        record.positions += range(len(self._log), len(self._log) + len(batch.events))
        record.keys.update(batch.keys)
        if batch.state is not None:
            record.state = batch.state
        self._log += batch.events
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
        start = _position(after)
        positions: Collection[int] = range(start, len(self._log))
        if session is not None:
            positions = self._sessions[session].positions[after_seq:] if session in self._sessions else ()
        found = (
            evolve(event, cursor=str(position + 1))
            for position in positions
            if position >= start
            and (event := self._log[position])
            and turn in (None, event.turn)
            and (audiences is None or event.audience in audiences)
            and (types is None or event.type in types)
        )
        return list(islice(found, limit))

    async def head(self) -> str | None:
        return str(len(self._log)) if self._log else None

    async def wait_for_events(self, after: str | None) -> None:
        while len(self._log) <= _position(after):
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
        return await inbox.get()

    async def turn_for_key(self, session: str, key: str) -> str | None:
        return self._sessions[session].keys.get(key) if session in self._sessions else None

    async def sessions(self, *, tenant: str | None = None, limit: int | None = None) -> list[SessionInfo]:
        found = [
            SessionInfo(
                id=session,
                tenant=record.tenant,
                parent=record.parent,
                created=self._log[record.positions[0]].time,
                updated=self._log[record.positions[-1]].time,
                message_count=len(record.messages),
            )
            for session, record in self._sessions.items()
            if record.positions and tenant in (None, record.tenant)
        ]
        return sorted(found, key=lambda info: info.updated, reverse=True)[:limit]

    async def read_note(self, key: NoteKey) -> str:
        return self._notes.get(key, "")

    async def write_note(self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None) -> None:
        self._notes[key] = self._notes.get(key, "") + text if append else text

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        words = _words(query)
        hits = (
            SearchHit(session=name, turn=message.turn, role=message.role, text=message.text)
            for name, record in reversed(self._sessions.items())
            if words and record.tenant == tenant and session in (None, name)
            for message in reversed(record.messages)
            if message.role != "tool" and words <= _words(message.text)
        )
        return list(islice(hits, limit))

    def _held(self, lease: Lease) -> tuple[_Record, asyncio.Queue[Signal]]:
        record = self._sessions[lease.session]
        if record.token != lease.token or record.inbox is None:
            raise LeaseLost(f"This process no longer holds the session {lease.session!r}.")
        return record, record.inbox


def _position(cursor: str | None) -> int:
    if cursor is not None and not cursor.isdecimal():
        raise StoreError(f"{cursor!r} is not a cursor. Use the `cursor` of an event from this store.")
    return int(cursor or 0)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
