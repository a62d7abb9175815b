"""The whole file as records, and back. Each direction is one long transaction, on a connection of its own."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from sqlite3 import Connection

from attrs import evolve

from ...events import event_from_dict
from ...providers import message_from_dict
from ..contract import Batch, MessageRecord, NoteKey, NotePiece, Record, SessionRecord
from ..dumps import checked_dump
from ..shared import not_empty, position_of
from . import leases, rows
from .worker import Worker

_PAGE = 200


async def dump(path: Path) -> AsyncIterator[Record]:
    worker = Worker(path)
    try:
        records = await worker.run(_records)
        while page := await worker.run(lambda _: list(islice(records, _PAGE))):
            for record in page:
                yield record
    finally:
        await worker.aclose()


async def restore(path: Path, records: AsyncIterable[Record]) -> None:
    worker = Worker(path)
    try:
        await worker.run(_begin)
        page: list[Record] = []
        async for record in checked_dump(records):
            page.append(record)
            if len(page) == _PAGE:
                await worker.run(_insert, page)
                page = []
        await worker.run(_insert, page)
        await worker.run(Connection.commit)
    finally:
        await worker.aclose()  # which rolls back whatever is not committed


def _records(db: Connection) -> Iterator[Record]:
    db.execute("BEGIN")
    for id, tenant, parent, created, updated, state in db.execute(
        "SELECT id, tenant, parent, created, updated, state FROM sessions WHERE last_seq OR state != '{}'"
    ):
        yield SessionRecord(
            id=id,
            tenant=tenant,
            parent=parent,
            created=created and datetime.fromisoformat(created),
            updated=updated and datetime.fromisoformat(updated),
            state=json.loads(state),
            keys=dict(db.execute("SELECT key, turn FROM keys WHERE session = ?", [id])),
        )
    for session, body in db.execute(
        "SELECT session, body FROM messages CROSS JOIN sessions ON sessions.id = session "
        "WHERE last_seq ORDER BY messages.id"
    ):
        yield MessageRecord(session=session, message=message_from_dict(json.loads(body)))
    for id, body in db.execute("SELECT id, body FROM events ORDER BY id"):
        yield event_from_dict(json.loads(body) | {"cursor": str(id)})
    for personality, tenant, sender, session, text in db.execute(
        "SELECT personality, tenant, sender, session, text FROM notes ORDER BY id"
    ):
        yield NotePiece(key=NoteKey(personality=personality, tenant=tenant, sender=sender), text=text, session=session)


def _begin(db: Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    if db.execute("SELECT EXISTS (SELECT 1 FROM events) OR EXISTS (SELECT 1 FROM notes)").fetchone()[0]:
        raise not_empty()


def _insert(db: Connection, records: list[Record]) -> None:
    for record in records:
        if isinstance(record, SessionRecord):
            db.execute("INSERT OR IGNORE INTO sessions (id) VALUES (?)", [record.id])
            db.execute(
                "UPDATE sessions SET tenant = ?, parent = ?, created = ? WHERE id = ?",
                [record.tenant, record.parent, rows.stamp(record.created), record.id],
            )
            leases.revoke(db, record.id)
            rows.append(db, record.id, Batch(state=record.state, keys=record.keys))
        elif isinstance(record, MessageRecord):
            rows.append(db, record.session, Batch(messages=[record.message]))
        elif isinstance(record, NotePiece):
            rows.write_note(db, record, append=True)
        else:
            rows.add_events(db, record.session, [evolve(record, cursor=None)], position_of(record.cursor))
