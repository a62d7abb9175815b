"""The store contract on PostgreSQL."""

import json
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from ethos_runtime.events import Event
from ethos_runtime.providers import Message, Usage
from ethos_runtime.store import (
    Batch,
    Lease,
    NoteKey,
    NotePiece,
    PruneReport,
    Pruning,
    Record,
    RecordKind,
    SearchHit,
    SessionInfo,
    Signal,
    StoredRecord,
    StoreError,
    TurnFilter,
    TurnInfo,
    position_of,
    revise_note,
)

from . import erasure, listing, pruner, queries, records, rows, transfer
from . import turns as turn_index
from .database import Database, Fetch
from .leases import Leases, lost
from .listener import Listener
from .schema import migrate
from .settings import PostgresSettings
from .writer import Writer

_NUMBER = "(SELECT number FROM ethos.sessions WHERE id = $1)"
_MESSAGES = f"SELECT id, body FROM ethos.messages WHERE session = {_NUMBER} ORDER BY id OFFSET $2"
# A body's length is known without reading it.
_PAGE_OF_MESSAGES = f"""
    SELECT body FROM (
        SELECT id, body, sum(octet_length(body)) OVER (ORDER BY id) - octet_length(body) AS bytes_before
        FROM ({_MESSAGES} LIMIT 1000) AS candidates
    ) AS measured WHERE bytes_before < $3 ORDER BY id
"""
_NOT_REWOUND = f"""NOT EXISTS (
    SELECT FROM ethos.records
    WHERE kind = '{RecordKind.REWOUND}' AND records.session = messages.session AND key = messages.turn
)"""
# This must read the session's own messages by the primary key. `coalesce` keeps the planner off the index of words,
# which holds the whole tenant's, and BETWEEN keeps it from scanning the table when a few sessions fill most of it.
_SEARCH_SESSION = f"""
    SELECT $1::text AS id, body FROM ethos.messages
    WHERE session BETWEEN {_NUMBER} AND {_NUMBER} AND coalesce(words, '{{}}') @> $2
        AND EXISTS (SELECT FROM ethos.sessions WHERE id = $1 AND tenant IS NOT DISTINCT FROM $3) AND {_NOT_REWOUND}
    ORDER BY session DESC, messages.id DESC LIMIT $4
"""


class PostgresStore:
    def __init__(self, url: str, settings: PostgresSettings) -> None:
        self._lease_seconds = settings.lease_s
        self._database = Database(url, settings)
        self._fetch = self._database.fetch
        self._leases = Leases(self._database, settings.lease_s)
        self._listener = Listener(self._database, self._leases, settings.lease_s / 4)
        self._writer = Writer(self._database, settings.lease_s)

    async def open(self) -> None:
        try:
            await self._database.open()
            await self._listener.connect()
            await self._listener.check_hearing()
            await migrate(self._database)
        except BaseException:
            await self.aclose()
            raise
        self._listener.start()

    async def aclose(self) -> None:
        try:
            await self._leases.release_all()
        finally:
            await self._listener.aclose()
            await self._database.aclose()
            await self._writer.aclose()

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        return await self._leases.acquire(session, tenant, parent)

    async def release(self, lease: Lease) -> None:
        await self._leases.release(lease)

    async def append(self, lease: Lease, batch: Batch) -> None:
        hold = self._leases.held(lease)
        hold.writes += 1
        try:
            row = rows.batch_row(batch, lease.session, hold.number, hold.tenant)
        except (TypeError, ValueError, RecursionError) as error:
            raise StoreError(f"Only JSON can be stored: {error}.") from None
        if not await self._writer.write(row | {"claim": str(hold.claim), "write": hold.writes}):
            raise lost(lease)

    async def post(self, session: str, signal: Signal) -> bool:
        return await self._leases.post(session, signal)

    async def receive(self, lease: Lease) -> Signal:
        return await self._leases.receive(lease)

    async def messages(self, session: str, start: int = 0, *, page_bytes: int | None = None) -> list[Message]:
        if page_bytes is None:
            found = await self._fetch(_MESSAGES, session, start)
        else:
            found = await self._fetch(_PAGE_OF_MESSAGES, session, start, page_bytes)
        return [rows.read_message(row) for row in found]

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
        filters: dict[str, Any] = {"turn": turn, "audiences": audiences, "types": types, "limit": limit}
        return await queries.events(self._fetch, position_of(after), since, tenant, session, after_seq, **filters)

    async def turns(self, chosen: TurnFilter, *, after: str | None = None, limit: int = 100) -> list[TurnInfo]:
        return await self._database.atomically(partial(turn_index.page, chosen, position_of(after), limit))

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
        return await turn_index.events(self._fetch, starts, position_of(after), audiences, types, limit)

    async def was_pruned(self, after: str | None, through: str | None) -> bool:
        # Events are numbered with no gaps, and only pruning removes any.
        (row,) = await self._fetch(
            "SELECT (SELECT count(*) FROM ethos.events WHERE position > $1 AND position <= last) < last - $1 AS gap "
            "FROM (SELECT least(position, $2::bigint) AS last FROM ethos.log_floor) AS span",
            position_of(after),
            position_of(through) or None,
        )
        return bool(row["gap"])

    async def event_headers(self, after: str | None, limit: int) -> list[tuple[str, str, str, str]]:
        found = await self._fetch(
            "SELECT position, (SELECT id FROM ethos.sessions WHERE number = session), type, audience "
            "FROM ethos.events WHERE position > $1 ORDER BY position LIMIT $2",
            position_of(after),
            limit,
        )
        return [(str(row["position"]), row["id"], row["type"], row["audience"]) for row in found]

    async def head(self) -> str | None:
        (row,) = await self._fetch("SELECT ethos.head()")
        return str(row["head"]) if row["head"] else None

    async def wait_for_events(self, after: str | None) -> None:
        position, head = position_of(after), self._listener.head
        if head > position and not await self._fetch("SELECT FROM ethos.events WHERE position > $1 LIMIT 1", position):
            position = head  # all that was past the cursor has been pruned
        await self._listener.wait_past(position)

    async def state(self, session: str) -> dict[str, Any]:
        found = await self._fetch("SELECT state FROM ethos.sessions WHERE id = $1", session)
        return json.loads(found[0]["state"]) if found else {}

    async def turn_for_key(self, session: str, key: str) -> str | None:
        query = f"SELECT turn FROM ethos.keys WHERE session = {_NUMBER} AND digest = $2"
        return next((row["turn"] for row in await self._fetch(query, session, rows.digest(key))), None)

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
        return await listing.page(self._fetch, limit, since, in_turn, after, **names)

    async def abandoned(self) -> dict[str, str | None]:
        query = "SELECT id, tenant FROM ethos.sessions WHERE mid_turn AND NOT ethos.is_held(sessions, $1)"
        return {row["id"]: row["tenant"] for row in await self._fetch(query, self._lease_seconds)}

    async def read_note(self, key: NoteKey) -> str:
        return "".join(piece.text for piece in await self._pieces(key))

    async def write_note(
        self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None, turn: str | None = None
    ) -> None:
        new = NotePiece(key=key, text=text, session=session, turn=turn)
        pieces = [new] if append else revise_note(await self._pieces(key), new)
        document = {"notes": [rows.note_row(piece) for piece in pieces]}
        await self._fetch(
            "SELECT ethos.write_note($1, $2, $3, $4)", rows.note_digest(key), uuid.uuid4(), document, append
        )

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        if session is None:
            statement = (
                "SELECT sessions.id, body FROM ethos.messages JOIN ethos.sessions ON number = session "
                f"WHERE words @> $1 AND tenant IS NOT DISTINCT FROM $2 AND {_NOT_REWOUND} "
                "ORDER BY messages.id DESC LIMIT $3"
            )
            found = await self._fetch(statement, rows.index_words(query, tenant), tenant, limit)
        else:
            found = await self._fetch(_SEARCH_SESSION, session, rows.index_words(query, tenant), tenant, limit)
        said = [(row["id"], rows.read_message(row)) for row in found]
        return [SearchHit(session=id, turn=message.turn, role=message.role, text=message.text) for id, message in said]

    async def delete_session(self, session: str) -> bool:
        was_listed = False

        async def erase(fetch: Fetch) -> None:
            nonlocal was_listed  # a commit whose reply was lost leaves nothing for the next try to find
            was_listed |= await erasure.delete_session(fetch, session)

        await self._database.atomically(erase)
        return was_listed

    async def tenants_of(self, sender: str) -> list[str | None]:
        return await erasure.tenants_of(self._fetch, sender)

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        sessions: list[str] = []

        async def erase(fetch: Fetch) -> None:
            sessions.extend(await erasure.forget_sender(fetch, sender, tenant))

        await self._database.atomically(erase)
        return list(dict.fromkeys(sessions))

    async def dump(self) -> AsyncIterator[Record]:
        async with self._transfer(isolation="repeatable_read", readonly=True) as fetch:
            async for record in transfer.dump(fetch):
                yield record

    async def restore(self, records: AsyncIterable[Record]) -> None:
        async with self._transfer() as fetch:
            await transfer.restore(fetch, records)

    async def record(self, session: str, kind: str, key: str) -> StoredRecord | None:
        return await records.read(self._fetch, session, kind, key)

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
        return await records.page(
            self._fetch,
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
        return await records.put(self._fetch, record)

    async def delete_record(self, record: StoredRecord) -> bool:
        return await records.delete(self._fetch, record)

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        return await queries.usage(self._fetch, tenant, since)

    async def prune(
        self, older_than: timedelta, *, sinks: Collection[str] = (), ignore_sinks: Collection[str] = ()
    ) -> PruneReport:
        run = Pruning(older_than, await pruner.sink_states(self._fetch), sinks, ignore_sinks)
        await pruner.prune(self._database, run, self._lease_seconds)
        return run.report()

    async def _pieces(self, key: NoteKey) -> list[NotePiece]:
        query = "SELECT text, session, turn FROM ethos.notes WHERE digest = $1 ORDER BY id"
        return [NotePiece(key=key, **row) for row in await self._fetch(query, rows.note_digest(key))]

    @asynccontextmanager
    async def _transfer(self, **options: Any) -> AsyncIterator[Fetch]:
        async with self._database.transaction(slow=True, **options) as connection:
            yield partial(self._database.fetch_on, connection, timeout=None)
