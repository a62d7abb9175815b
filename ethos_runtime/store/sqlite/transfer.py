"""The whole file as records, and back. Each direction is one long transaction, on a worker that it closes."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from datetime import datetime
from sqlite3 import Connection

from attrs import evolve

from ...events import event_from_dict
from ...providers import message_from_dict
from ..contract import Batch, DumpHeader, MessageRecord, NoteKey, NotePiece, Record, SessionRecord
from ..dumps import checked_dump
from ..records import StoredRecord
from ..rules import not_empty, position_of
from . import leases, rows
from . import records as record_rows
from .worker import Worker

_PAGE = 200
_PAGE_BYTES = 8 * 2**20


async def dump(worker: Worker) -> AsyncIterator[Record]:
    try:
        records = await worker.run(_records)
        while page := await worker.run(lambda _: _next_page(records)):
            for record in page:
                yield record
    finally:
        await worker.aclose()


async def restore(worker: Worker, records: AsyncIterable[Record]) -> None:
    try:
        await worker.run(_begin)
        page: list[Record] = []
        async for record in checked_dump(records):
            page.append(record)
            if _is_full(page):
                await worker.run(_insert, page)
                page = []
        await worker.run(_insert, page)
        await worker.run(Connection.commit)
    finally:
        await worker.aclose()  # which rolls back whatever is not committed


def _is_full(page: list[Record]) -> bool:
    """One large record ends a page, so that a page never holds many."""
    last = page[-1]
    return len(page) == _PAGE or (isinstance(last, StoredRecord) and last.size > _PAGE_BYTES // _PAGE)


def _next_page(records: Iterator[Record]) -> list[Record]:
    page = []
    for record in records:
        page.append(record)
        if _is_full(page):
            break
    return page


def _records(db: Connection) -> Iterator[Record]:
    db.execute("BEGIN")
    (floor,) = db.execute("SELECT position FROM log_floor").fetchone()
    yield DumpHeader(floor=rows.head(db) if floor else 0)
    for id, tenant, parent, created, updated, state, noted, pruned in db.execute(
        "SELECT id, tenant, parent, created, updated, state, noted, "
        "coalesce((SELECT min(seq) - 1 FROM events WHERE session = sessions.id), last_seq) FROM sessions "
        "WHERE last_seq OR state != '{}' OR EXISTS (SELECT 1 FROM records WHERE session = sessions.id)"
    ):
        yield SessionRecord(
            id=id,
            tenant=tenant,
            parent=parent,
            created=created and datetime.fromisoformat(created),
            updated=updated and datetime.fromisoformat(updated),
            state=json.loads(state),
            keys=dict(db.execute("SELECT key, turn FROM keys WHERE session = ?", [id])),
            pruned=pruned,
            noted=record_rows.from_micros(noted),
        )
    for session, body in db.execute(
        "SELECT session, body FROM messages CROSS JOIN sessions ON sessions.id = session "
        "WHERE last_seq ORDER BY messages.id"
    ):
        yield MessageRecord(session=session, message=message_from_dict(json.loads(body)))
    for id, body in db.execute("SELECT id, body FROM events ORDER BY id"):
        yield event_from_dict(json.loads(body) | {"cursor": str(id)})
    yield from record_rows.dump(db)
    for personality, tenant, sender, place, session, turn, text in db.execute(
        "SELECT personality, tenant, sender, place, session, turn, text FROM notes ORDER BY id"
    ):
        key = NoteKey(personality=personality, tenant=tenant, sender=sender, place=place)
        yield NotePiece(key=key, text=text, session=session, turn=turn)


def _begin(db: Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    check_empty(db)


def check_empty(db: Connection) -> None:
    if rows.head(db) or db.execute("SELECT 1 FROM notes UNION ALL SELECT 1 FROM records").fetchone():
        raise not_empty()


def _insert(db: Connection, records: list[Record]) -> None:
    for record in records:
        if isinstance(record, SessionRecord):
            db.execute("INSERT OR IGNORE INTO sessions (id) VALUES (?)", [record.id])
            created, noted = rows.stamp(record.created), record_rows.to_micros(record.noted)
            db.execute(
                "UPDATE sessions SET tenant = ?, parent = ?, created = ?, noted = ?, last_seq = ? WHERE id = ?",
                [record.tenant, record.parent, created, noted, record.pruned, record.id],
            )
            leases.revoke(db, record.id)
            rows.append(db, record.id, Batch(state=record.state, keys=record.keys))
        elif isinstance(record, MessageRecord):
            rows.append(db, record.session, Batch(messages=[record.message]))
        elif isinstance(record, NotePiece):
            rows.write_note(db, record, append=True)
        elif isinstance(record, StoredRecord):
            record_rows.restore(db, record)
        elif isinstance(record, DumpHeader):
            db.execute("UPDATE log_floor SET position = ?", [record.floor])
        else:
            rows.restore_event(db, record.session, evolve(record, cursor=None), position_of(record.cursor))
