"""All that the memory store holds: sessions, the log, records and notes."""

import asyncio
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from attrs import define, evolve, field

from ...events import Event
from ...providers import Message
from ..contract import NoteKey, NotePiece, Signal
from ..shared import position_of, wrong_tenant
from .records import RecordTable


@define
class SessionRow:
    tenant: str | None
    parent: str | None
    token: int = 0
    # The holder's token. `token` may rise past it while the holder goes on.
    held_by: int | None = None
    created: datetime | None = None
    # When it first wrote to a shared note.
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


class Tables:
    def __init__(self) -> None:
        self.sessions: dict[str, SessionRow] = {}
        self.log: dict[int, Event] = {}
        # The keys of `log`, as a list that can be bisected.
        self.positions: list[int] = []
        self.head = 0
        self.records = RecordTable()
        self.notes: dict[NoteKey, list[NotePiece]] = {}

    def claim(self, session: str, tenant: str | None, parent: str | None) -> SessionRow:
        """The session's row, which is made if need be. Raises StoreError if it is another tenant's."""
        if (row := self.sessions.get(session)) is None:
            row = self.sessions[session] = SessionRow(tenant, parent)
        if row.tenant != tenant:
            raise wrong_tenant(session)
        return row

    def add_event(self, row: SessionRow, event: Event, position: int) -> None:
        self.log[position] = event
        self.positions.append(position)
        row.positions.append(position)
        self.head = max(self.head, position)

    def events(
        self,
        *,
        after: str | None = None,
        session: str | None = None,
        after_seq: int = 0,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
    ) -> Iterator[Event]:
        positions, start = self.positions, 0
        if session is not None:
            row = self.sessions.get(session)
            positions, start = (row.positions, after_seq - row.pruned) if row else ([], 0)
        for index in range(max(start, bisect_right(positions, position_of(after))), len(positions)):
            event = self.log[positions[index]]
            if (
                turn in (None, event.turn)
                and (audiences is None or event.audience in audiences)
                and (types is None or event.type in types)
            ):
                yield evolve(event, cursor=str(positions[index]))

    def mark_noted(self, piece: NotePiece) -> None:
        if piece.key.sender is None and piece.session and (row := self.sessions.get(piece.session)):
            row.noted = row.noted or datetime.now(UTC)
