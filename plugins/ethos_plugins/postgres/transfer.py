"""The whole store as records, and back. Each direction is one long transaction."""

import json
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator

from ethos_runtime.store import (
    DumpHeader,
    MessageRecord,
    NoteKey,
    NotePiece,
    Record,
    SessionRecord,
    StoredRecord,
    StoreError,
    checked_dump,
)

from . import rows
from .database import Fetch, Row, to_json
from .records import COLUMNS

_PAGE = 200
# A record may hold many megabytes.
_LARGE_BYTES = 50_000

_SESSIONS = """
    SELECT id, tenant, parent, created, updated, state, noted,
        coalesce((SELECT min(seq) - 1 FROM ethos.events WHERE session = number), last_seq) AS pruned,
        ARRAY(SELECT ARRAY[key, turn] FROM ethos.keys WHERE session = number) AS keys
    FROM ethos.sessions
    WHERE last_seq > 0 OR state <> '{}' OR EXISTS (SELECT FROM ethos.records WHERE session = number) ORDER BY number
"""
_MESSAGES = """
    SELECT sessions.id, body FROM ethos.messages JOIN ethos.sessions ON number = session
    WHERE last_seq > 0 OR state <> '{}' ORDER BY messages.id
"""
_ADD_SESSION = """
    INSERT INTO ethos.sessions AS old (id, tenant, parent, created, updated, noted, last_seq, state)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
    ON CONFLICT (id) DO UPDATE
    SET tenant = $2, parent = $3, created = $4, updated = $5, noted = $6, last_seq = $7, state = $8,
        token = old.token + 1, claim = NULL
    RETURNING number
"""
_SUM_UP = """
    UPDATE ethos.sessions SET
        message_count = (SELECT count(*) FROM ethos.messages WHERE session = number),
        (last_seq, mid_turn, updated) = (
            SELECT seq, type <> 'turn_end', coalesce(updated, now()) FROM ethos.events
            WHERE session = number ORDER BY seq DESC LIMIT 1
        )
    WHERE number IN (SELECT session FROM ethos.events)
"""


async def dump(fetch: Fetch) -> AsyncIterator[Record]:
    for row in await fetch("SELECT CASE WHEN position > 0 THEN ethos.head() ELSE 0 END AS floor FROM ethos.log_floor"):
        yield DumpHeader(**row)
    async for row in _scan(fetch, _SESSIONS):
        yield SessionRecord(**{**row, "state": json.loads(row["state"]), "keys": dict(row["keys"])})
    async for row in _scan(fetch, _MESSAGES):
        yield MessageRecord(session=row["id"], message=rows.read_message(row))
    async for row in _scan(fetch, "SELECT position, body FROM ethos.events ORDER BY position"):
        yield rows.read_event(row)
    for size, per_page in ((f"<= {_LARGE_BYTES}", _PAGE), (f"> {_LARGE_BYTES}", 1)):
        query = f"SELECT {COLUMNS}, blob FROM ethos.records WHERE length(blob) {size} ORDER BY kind, session, key"
        async for row in _scan(fetch, query, per_page):
            yield rows.read_record(row)
    notes = "SELECT personality, tenant, sender, place, session, turn, text FROM ethos.notes ORDER BY id"
    async for row in _scan(fetch, notes):
        yield NotePiece(session=row.pop("session"), turn=row.pop("turn"), text=row.pop("text"), key=NoteKey(**row))


async def restore(fetch: Fetch, records: AsyncIterable[Record]) -> None:
    await fetch("SELECT ethos.lock_log()")
    if await fetch(
        "SELECT 1 WHERE ethos.head() > 0 OR EXISTS (SELECT FROM ethos.notes UNION ALL SELECT FROM ethos.records)"
    ):
        raise StoreError("The store is not empty, so nothing was imported. Import into a new database.")
    places: dict[str, tuple[int, str | None]] = {}
    page: defaultdict[str, list[Row]] = defaultdict(list)
    async for record in checked_dump(records):
        if isinstance(record, SessionRecord):
            columns = record.id, record.tenant, record.parent, record.created, record.updated
            (row,) = await fetch(_ADD_SESSION, *columns, record.noted, record.pruned, to_json(dict(record.state)))
            places[record.id] = row["number"], record.tenant
            page["keys"] += rows.key_rows(record.keys, row["number"])
        elif isinstance(record, MessageRecord):
            page["messages"].append(rows.message_row(record.message, *places[record.session]))
        elif isinstance(record, NotePiece):
            page["notes"].append(rows.note_row(record))
        elif isinstance(record, StoredRecord):
            page["records"].append(_restored_row(record, *places[record.session]))
        elif isinstance(record, DumpHeader):
            await fetch("UPDATE ethos.log_floor SET position = $1", record.floor)
        else:
            page["events"].append(rows.event_row(record, places[record.session][0]) | {"position": record.cursor})
        if sum(map(len, page.values())) >= _PAGE or (isinstance(record, StoredRecord) and record.size > _LARGE_BYTES):
            await _insert(fetch, page)
    await _insert(fetch, page)
    await fetch("ANALYZE ethos.sessions, ethos.events, ethos.messages, ethos.records, ethos.turns")
    await fetch(_SUM_UP)
    await fetch("SELECT pg_notify('ethos_head', ethos.head()::text)")


def _restored_row(record: StoredRecord, number: int, tenant: str | None) -> Row:
    row = rows.record_row(record, record.session, tenant)
    written = record.written.isoformat() if record.written else None
    return row | {"session": number, "written": written, "version": record.version or row["version"]}


async def _insert(fetch: Fetch, page: dict[str, list[Row]]) -> None:
    await fetch("SELECT ethos.add_rows($1), ethos.add_notes($1, NULL)", page)
    page.clear()


async def _scan(fetch: Fetch, query: str, per_page: int = _PAGE) -> AsyncIterator[Row]:
    # Named after its query: the driver remembers the columns of each statement by its text.
    name = f'"{rows.digest(query)}"'
    await fetch(f"DECLARE {name} NO SCROLL CURSOR FOR {query}")
    while page := await fetch(f"FETCH {per_page} FROM {name}"):
        for row in page:
            yield row
