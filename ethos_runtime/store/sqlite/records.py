"""Reads and writes of records. Their times are whole microseconds, which keeps rows and indexes small."""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from sqlite3 import Connection
from typing import Any

from ..contract import Batch
from ..kinds import kinds_with
from ..records import StoredRecord, new_version
from ..rules import in_utc, record_json, wrong_tenant

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_COLUMNS = "session, kind, key, tenant, turn, sender, quotes_others, due, written, version, data, length(blob)"
_NAMED = "kind = ? AND session = ? AND key = ?"
_QUOTES_NOTES = f"kind IN ({', '.join(map(repr, kinds_with(quotes='others_and_notes')))})"
_ANOTHERS_OWN = f"kind IN ({', '.join(map(repr, kinds_with(quotes='its_sender')))}) AND sender NOT NULL"
_WRITE = """
    INSERT INTO records VALUES (
        ?1, ?2, ?3, (SELECT tenant FROM sessions WHERE id = ?1), ?4, ?5, ?6, ?7, ?8, ?9, ?10, coalesce(?11, x'')
    ) ON CONFLICT (kind, session, key) DO UPDATE SET
        turn = ?4, sender = ?5, quotes_others = ?6, due = ?7, written = ?8, version = ?9, data = ?10,
        blob = coalesce(?11, blob)
"""


def to_micros(time: datetime | None) -> int | None:
    utc = in_utc(time)
    return (utc - _EPOCH) // _MICROSECOND if utc else None


def from_micros(micros: int | None) -> datetime | None:
    return None if micros is None else _EPOCH + micros * _MICROSECOND


def read(db: Connection, session: str, kind: str, key: str) -> StoredRecord | None:
    row = db.execute(f"SELECT {_COLUMNS}, blob FROM records WHERE {_NAMED}", [kind, session, key]).fetchone()
    return _record(row) if row else None


def page(
    db: Connection,
    kind: str,
    *,
    session: str | None = None,
    tenant: str | None = None,
    turn: str | None = None,
    sender: str | None = None,
    due_by: datetime | None = None,
    after: StoredRecord | None = None,
    limit: int = -1,
) -> list[StoredRecord]:
    # The plus keeps SQLite from finding one session's records by going through all that are due.
    due = "due" if session is None else "+due"
    # Likewise, one sender's are found by that index and not among all of the kind.
    plus = "" if sender is None else "+"
    whose = {"session =": session, f"{plus}tenant =": tenant, "turn =": turn, "sender =": sender}
    filters = {f"{plus}kind =": kind, **whose, f"{due} <=": to_micros(due_by)}
    conditions = [f"{test} ?" for test, value in filters.items() if value is not None]
    values: list[object] = [value for value in filters.values() if value is not None]
    order = [due] * (due_by is not None) + ["session"] * (session is None) + ["key"]
    if after:
        place = {due: to_micros(after.due), "session": after.session, "key": after.key}
        conditions.append(f"({', '.join(order)}) > ({', '.join('?' * len(order))})")
        values += [place[column] for column in order]
    query = f"SELECT {_COLUMNS}, NULL FROM records WHERE {' AND '.join(conditions)} ORDER BY {', '.join(order)} LIMIT ?"
    return [_record(row) for row in db.execute(query, [*values, limit]).fetchall()]


def dump(db: Connection) -> Iterator[StoredRecord]:
    return map(_record, db.execute(f"SELECT {_COLUMNS}, blob FROM records ORDER BY rowid"))


def put(db: Connection, record: StoredRecord) -> StoredRecord | None:
    db.execute("INSERT OR IGNORE INTO sessions (id, tenant) VALUES (?, ?)", [record.session, record.tenant])
    if _tenant_of(db, record.session) != record.tenant:
        raise wrong_tenant(record.session)
    name = [record.kind, record.session, record.key]
    (version,) = db.execute(f"SELECT version FROM records WHERE {_NAMED}", name).fetchone() or (0,)
    if version != record.version:
        return None
    _write(db, record, record.session, datetime.now(UTC), new_version())
    return _record(db.execute(f"SELECT {_COLUMNS}, NULL FROM records WHERE {_NAMED}", name).fetchone())


def delete(db: Connection, record: StoredRecord) -> bool:
    values = [record.kind, record.session, record.key, record.version]
    return bool(db.execute(f"DELETE FROM records WHERE {_NAMED} AND version = ?", values).rowcount)


def apply(db: Connection, session: str, batch: Batch) -> None:
    for kind, key in batch.deleted_records:
        db.execute(f"DELETE FROM records WHERE {_NAMED}", [kind, session, key])
    now = datetime.now(UTC)
    for record in batch.records:
        _write(db, record, session, now, new_version())


def restore(db: Connection, record: StoredRecord) -> None:
    """Only a record that is being restored brings its own time and version."""
    _write(db, record, record.session, record.written or datetime.now(UTC), record.version or new_version())


def _write(db: Connection, record: StoredRecord, session: str, written: datetime, version: int) -> None:
    name, owners = (session, record.kind, record.key), (record.turn, record.sender, int(record.quotes_others))
    times = to_micros(record.due), to_micros(written)
    db.execute(_WRITE, (*name, *owners, *times, version, record_json(record, session), record.blob))


def erase(db: Connection, session: str, turns: Collection[str] | None, sender: str | None) -> None:
    """What goes with those turns of the sender's, or with all turns. With no sender, everything goes."""
    theirs = f"turn IN (SELECT value FROM json_each(:turns)) AND NOT ({_ANOTHERS_OWN})"
    if turns is None:
        theirs = "sender IS NULL OR turn IS NOT NULL"
    db.execute(
        f"DELETE FROM records WHERE session = :session AND (:everything OR quotes_others OR {_QUOTES_NOTES} "
        f"OR {theirs})",
        {"session": session, "everything": sender is None, "turns": json.dumps(list(turns or ()))},
    )
    # Any request since the session first wrote to a shared note may quote what it wrote.
    if noted := db.execute("SELECT tenant, noted FROM sessions WHERE id = ? AND noted", [session]).fetchone():
        quoting = f"FROM records WHERE {_QUOTES_NOTES} AND tenant IS ? AND written >= ?"
        db.execute(f"UPDATE sessions SET token = token + 1 WHERE id IN (SELECT session {quoting})", noted)
        db.execute(f"DELETE {quoting}", noted)
        if turns is None:
            db.execute("UPDATE sessions SET noted = NULL WHERE id = ?", [session])


def erase_quotes_of_own_notes(db: Connection, session: str) -> None:
    """What a sender added to their own note in this session may be in the requests of any session they wrote in."""
    notes = db.execute("SELECT DISTINCT sender, tenant FROM notes WHERE session = ? AND sender NOT NULL", [session])
    for note in notes.fetchall():
        theirs = (
            "SELECT session FROM events CROSS JOIN sessions ON sessions.id = session WHERE sender = ? AND tenant IS ?"
        )
        db.execute(f"UPDATE sessions SET token = token + 1 WHERE id IN ({theirs})", note)
        db.execute(f"DELETE FROM records WHERE {_QUOTES_NOTES} AND session IN ({theirs})", note)


def _tenant_of(db: Connection, session: str) -> str | None:
    tenant: str | None = db.execute("SELECT tenant FROM sessions WHERE id = ?", [session]).fetchone()[0]
    return tenant


def _record(row: Sequence[Any]) -> StoredRecord:
    session, kind, key, tenant, turn, sender, quotes_others, due, written, version, data, size, blob = row
    return StoredRecord(
        session=session,
        kind=kind,
        key=key,
        tenant=tenant,
        turn=turn,
        sender=sender,
        quotes_others=bool(quotes_others),
        due=from_micros(due),
        data=json.loads(data),
        blob=blob,
        size=size,
        written=from_micros(written),
        version=version,
    )
