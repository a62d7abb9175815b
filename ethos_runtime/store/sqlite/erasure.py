"""Takes content out of the tables."""

import json
from collections.abc import Collection, Sequence
from sqlite3 import Connection

from ...events import event_from_dict, event_to_dict
from ...providers import message_from_dict, message_to_dict
from ..erasure import erase_event, erase_state, is_anothers, messages_left, turns_to_erase
from ..kinds import RecordKind
from . import leases, records, rows, search
from .turns import forget_metadata_of


def delete_session(db: Connection, session: str) -> bool:
    listed = db.execute("SELECT 1 FROM sessions WHERE id = ? AND created IS NOT NULL", [session]).fetchone()
    _erase(db, session)
    return listed is not None


def forget_sender(db: Connection, sender: str, tenant: str | None) -> list[str]:
    found = db.execute(
        "SELECT session FROM events CROSS JOIN sessions ON sessions.id = session "
        "WHERE sender = :sender AND tenant IS :tenant "
        "UNION SELECT session FROM records WHERE sender = :sender AND +tenant IS :tenant AND +kind = :kind",
        {"sender": sender, "tenant": tenant, "kind": RecordKind.SPEAKER},
    )
    sessions = [session for (session,) in found]
    for session in sessions:
        said = rows.events(db, session=session, types=("turn_start", "steer"))
        speakers = records.page(db, RecordKind.SPEAKER, session=session)
        _erase(db, session, turns_to_erase(said, sender, speakers), sender, spares_senders_notes=True)
    db.execute("DELETE FROM records WHERE sender = ? AND +tenant IS ?", [sender, tenant])
    db.execute("DELETE FROM notes WHERE sender = ? AND tenant IS ?", [sender, tenant])
    answers = db.execute(
        "SELECT events.id, session FROM events CROSS JOIN sessions ON sessions.id = session "
        "WHERE type IN ('approval_result', 'pending_end') AND json_extract(body, '$.by') = ? AND tenant IS ?",
        [sender, tenant],
    )
    for id, session in answers.fetchall():
        _blank_event(db, id)
        sessions.append(session)
    return list(dict.fromkeys(sessions))


def tenants_of(db: Connection, sender: str) -> list[str | None]:
    found = db.execute(
        "SELECT tenant FROM events CROSS JOIN sessions ON sessions.id = session WHERE sender = ?1 "
        "UNION SELECT tenant FROM records WHERE sender = ?1 UNION SELECT tenant FROM notes WHERE sender = ?1",
        [sender],
    )
    return [tenant for (tenant,) in found]


def _blank_event(db: Connection, id: int, sender: str | None = None) -> None:
    (body,) = db.execute("SELECT body FROM events WHERE id = ?", [id]).fetchone()
    if is_anothers(event := event_from_dict(json.loads(body)), sender):
        return
    blank = rows.encode(event_to_dict(erase_event(event)))
    db.execute("UPDATE events SET sender = NULL, body = ? WHERE id = ?", [blank, id])
    forget_metadata_of(db, id)


def _erase(
    db: Connection,
    session: str,
    turns: Collection[str] | None = None,
    sender: str | None = None,
    *,
    spares_senders_notes: bool = False,
) -> None:
    """Erase those turns of the sender's, or with None the whole session."""
    leases.revoke(db, session)
    chosen = "session = :session AND (:turns IS NULL OR turn IN (SELECT value FROM json_each(:turns)))"
    values = {"session": session, "turns": None if turns is None else json.dumps(list(turns))}
    for (id,) in db.execute(f"SELECT id FROM events WHERE {chosen}", values).fetchall():
        _blank_event(db, id, sender)
    search.forget(db, session)
    if turns is None:
        db.execute("DELETE FROM messages WHERE session = ?", [session])
    else:
        _erase_messages(
            db, db.execute(f"SELECT id, body FROM messages WHERE {chosen} ORDER BY position", values).fetchall(), sender
        )
    if spares_senders_notes:
        db.execute(
            f"DELETE FROM notes WHERE sender IS NULL AND ({chosen} OR session = :session AND turn IS NULL)", values
        )
    else:
        records.erase_quotes_of_own_notes(db, session)
        db.execute("DELETE FROM notes WHERE session = ?", [session])
    records.erase(db, session, turns, sender)
    if turns is None or sender is None:
        db.execute("DELETE FROM keys WHERE session = ?", [session])
        db.execute("UPDATE sessions SET created = NULL, message_count = 0, state = '{}' WHERE id = ?", [session])
    else:
        left = [id for (id,) in db.execute("SELECT id FROM messages WHERE session = ? ORDER BY position", [session])]
        db.executemany("UPDATE messages SET position = ? WHERE id = ?", enumerate(left))
        (state,) = db.execute("SELECT state FROM sessions WHERE id = ?", [session]).fetchone()
        state = rows.encode(erase_state(json.loads(state), sender))
        db.execute("UPDATE sessions SET message_count = ?, state = ? WHERE id = ?", [len(left), state, session])
    for (child,) in db.execute("SELECT id FROM sessions WHERE parent = ?", [session]).fetchall():
        _erase(db, child, spares_senders_notes=spares_senders_notes)


def _erase_messages(db: Connection, found: Sequence[tuple[int, str]], sender: str | None) -> None:
    left = messages_left([message_from_dict(json.loads(body)) for _, body in found], sender)
    for (id, _), message in zip(found, left, strict=True):
        if message is None:
            db.execute("DELETE FROM messages WHERE id = ?", [id])
        else:
            body = rows.encode(message_to_dict(message))
            db.execute("UPDATE messages SET role = ?, body = ? WHERE id = ?", [message.role, body, id])
