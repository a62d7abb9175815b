"""Reads and writes of transcripts, events and notes."""

import json
from collections.abc import Collection, Sequence
from contextlib import closing
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any

import msgspec

from ...events import Event, event_from_dict, event_to_dict
from ...providers import Message, message_from_dict, message_to_dict
from ...text import valid_unicode
from ..contract import Batch, NoteKey, NotePiece
from ..erasure import revise_note
from ..rules import lease_lost
from . import records, turns

_HEAD = "SELECT max(position, coalesce((SELECT max(id) FROM events), 0)) FROM log_floor"
_STANDING = f"""
    SELECT leases.token, message_count, mid_turn, ({_HEAD}) FROM sessions LEFT JOIN leases ON session = id WHERE id = ?
"""
_SPAN_OF_TURN = """
    SELECT session, coalesce((
        SELECT seq FROM events WHERE session = start.session AND seq < start.seq AND turn != :turn
        ORDER BY seq DESC LIMIT 1
    ), 0), coalesce((
        SELECT seq FROM events WHERE session = start.session AND seq > start.seq AND turn != :turn ORDER BY seq LIMIT 1
    ), 1 << 62) FROM events AS start
    WHERE turn = :turn AND type = 'turn_start' AND session = coalesce(:session, session)
"""
_NOTE = "personality = ? AND tenant IS ? AND sender IS ? AND place IS ?"


def encode(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # a lone surrogate survives only as an escape
        return json.dumps(value)


def stamp(time: datetime | None) -> str | None:
    """Text that sorts as the times do."""
    return time.astimezone(UTC).isoformat("T", "microseconds") if time else None


def append(db: Connection, session: str, batch: Batch, token: int | None = None) -> int:
    """Gives the head of the log. With a `token`, it writes only if that is still the token of the session's lease.

    A turn commits at every step, so this asks as few statements of SQLite as it can.
    """
    row = db.execute(_STANDING, [session]).fetchone()
    if token is not None and (row is None or row[0] != token):
        raise lease_lost(session)
    _, count, was_mid_turn, newest = row
    changes: dict[str, object] = {}
    if batch.messages:
        db.executemany(
            "INSERT INTO messages (session, position, turn, role, body) VALUES (?, ?, ?, ?, ?)",
            [
                (session, position, message.turn, message.role, encode(message_to_dict(message)))
                for position, message in enumerate(batch.messages, count)
            ],
        )
        changes["message_count"] = count + len(batch.messages)
    if batch.events:
        _insert_events(db, session, batch.events, newest + 1)
        changes |= _columns_after(batch.events[-1])
        if changes["mid_turn"] == was_mid_turn:  # setting it would write its index
            del changes["mid_turn"]
        if started := next((event.time for event in batch.events if event.type == "turn_start"), None):
            db.execute("UPDATE sessions SET created = ? WHERE id = ? AND created IS NULL", [stamp(started), session])
    if batch.keys:
        db.executemany("REPLACE INTO keys VALUES (?, ?, ?)", [(session, *pair) for pair in batch.keys.items()])
    if batch.records or batch.deleted_records:
        records.apply(db, session, batch)
    if batch.state is not None:
        changes["state"] = encode(dict(batch.state))
    if changes:
        _update_session(db, session, changes)
    return int(newest) + len(batch.events)


def restore_event(db: Connection, session: str, event: Event, id: int) -> None:
    """The event keeps its `id`, which is its cursor."""
    _insert_events(db, session, [event], id)
    _update_session(db, session, _columns_after(event))


def _insert_events(db: Connection, session: str, events: Sequence[Event], first: int) -> None:
    db.executemany(
        "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (at, session, e.seq, e.turn, e.type, e.audience, getattr(e, "sender", None), encode(event_to_dict(e)))
            for at, e in enumerate(events, first)
        ],
    )
    for at, event in enumerate(events, first):
        if event.type in turns.EVENT_TYPES:
            turns.note(db, session, event, at, stamp(event.time))


def _columns_after(last: Event) -> dict[str, object]:
    """What a session's row says of its latest event."""
    return {"last_seq": last.seq, "updated": stamp(last.time), "mid_turn": last.type != "turn_end"}


def _update_session(db: Connection, session: str, columns: dict[str, object]) -> None:
    db.execute(f"UPDATE sessions SET {' = ?, '.join(columns)} = ? WHERE id = ?", [*columns.values(), session])


def messages(db: Connection, session: str, start: int, page_bytes: int | None) -> list[Message]:
    query = "SELECT body FROM messages WHERE session = ? AND position >= ? ORDER BY position"
    found, size = [], 0
    with closing(db.execute(query, [session, start])) as rows:
        for (body,) in rows:
            found.append(message_from_dict(json.loads(body)))
            size += len(body)
            if page_bytes is not None and size >= page_bytes:
                break
    return found


def events(
    db: Connection,
    *,
    after: int = 0,
    session: str | None = None,
    after_seq: int = 0,
    turn: str | None = None,
    audiences: Collection[str] | None = None,
    types: Collection[str] | None = None,
    limit: int = -1,
    also: Sequence[tuple[str, object]] = (),
) -> list[Event]:
    """`also` holds further conditions, each with its one value."""
    conditions = ["id > ?"]
    values: list[Any] = [after]
    if turn is not None and (span := db.execute(_SPAN_OF_TURN, {"turn": turn, "session": session}).fetchone()):
        session, after_seq, also = span[0], max(after_seq, span[1]), [*also, ("seq < ?", span[2])]
    if session is not None:
        if after:  # a follower is near the end, so the cursor's `seq` is sought from there
            seen = "SELECT seq FROM events WHERE session = ? AND +id <= ? ORDER BY seq DESC LIMIT 1"
            after_seq = max([after_seq, *(db.execute(seen, [session, after]).fetchone() or ())])
        conditions, values = ["+id > ? AND session = ? AND seq > ?"], [after, session, after_seq]
    for column, choices in (("turn", None if turn is None else [turn]), ("audience", audiences), ("type", types)):
        if choices is not None:
            conditions.append(f"{column} IN ({', '.join('?' * len(choices))})")
            values += choices
    for condition, value in also:
        conditions.append(condition)
        values.append(value)
    order = "id" if session is None else "seq"
    query = f"SELECT id, body FROM events WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT ?"
    rows = db.execute(query, [*values, limit]).fetchall()
    return [event_from_dict(json.loads(body) | {"cursor": str(id)}) for id, body in rows]


def event_headers(db: Connection, after: int, limit: int) -> list[tuple[str, str, str, str]]:
    query = "SELECT CAST(id AS TEXT), session, type, audience FROM events WHERE id > ? ORDER BY id LIMIT ?"
    return db.execute(query, [after, limit]).fetchall()


def head(db: Connection) -> int:
    return int(db.execute(_HEAD).fetchone()[0])


def was_pruned(db: Connection, after: int, through: int | None) -> bool:
    """Events are numbered with no gaps, and only pruning removes any."""
    (floor,) = db.execute("SELECT position FROM log_floor").fetchone()
    last = min(floor, through or floor)
    (left,) = db.execute("SELECT count(*) FROM events WHERE id > ? AND id <= ?", [after, last]).fetchone()
    return bool(left < last - after)


def has_events_after(db: Connection, position: int) -> bool:
    return db.execute("SELECT 1 FROM events WHERE id > ?", [position]).fetchone() is not None


def state(db: Connection, session: str) -> dict[str, Any]:
    row = db.execute("SELECT state FROM sessions WHERE id = ?", [session]).fetchone()
    return json.loads(row[0]) if row else {}


def turn_for_key(db: Connection, session: str, key: str) -> str | None:
    row = db.execute("SELECT turn FROM keys WHERE session = ? AND key = ?", [session, key]).fetchone()
    return row[0] if row else None


def read_note(db: Connection, key: NoteKey) -> list[NotePiece]:
    rows = db.execute(f"SELECT text, session, turn FROM notes WHERE {_NOTE} ORDER BY id", _columns(key))
    return [NotePiece(key=key, text=text, session=session, turn=turn) for text, session, turn in rows]


def write_note(db: Connection, new: NotePiece, append: bool) -> None:
    pieces = [new]
    if not append:
        pieces = revise_note(read_note(db, new.key), new)
        db.execute(f"DELETE FROM notes WHERE {_NOTE}", _columns(new.key))
    db.executemany(
        "INSERT INTO notes (personality, tenant, sender, place, session, turn, text) VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(*_columns(new.key), piece.session, piece.turn, valid_unicode(piece.text)) for piece in pieces],
    )
    if new.key.sender is None and new.key.place != f"session:{new.session}":
        now = records.to_micros(datetime.now(UTC))
        db.execute("UPDATE sessions SET noted = ? WHERE id = ? AND noted IS NULL", [now, new.session])


def _columns(key: NoteKey) -> tuple[str | None, ...]:
    return key.personality, key.tenant, key.sender, key.place
