"""Takes content out of the tables, and then out of the bytes on disk."""

import json
import time
from collections.abc import Collection
from sqlite3 import Connection

from ...events import event_from_dict, event_to_dict
from ..contract import StoreError
from ..erasure import erase_event, erase_state, turns_to_erase
from . import leases, rows

# Rewriting a larger file would hold up every turn for seconds.
_LARGEST_REWRITE_BYTES = 256 * 2**20


def delete_session(db: Connection, session: str) -> bool:
    listed = db.execute("SELECT 1 FROM sessions WHERE id = ? AND created IS NOT NULL", [session]).fetchone()
    _erase(db, session)
    return listed is not None


def forget_sender(db: Connection, sender: str, tenant: str | None) -> list[str]:
    found = db.execute(
        "SELECT DISTINCT session FROM events JOIN sessions ON sessions.id = session WHERE sender = ? AND tenant IS ?",
        [sender, tenant],
    )
    sessions = [session for (session,) in found]
    for session in sessions:
        said = rows.events(db, session=session, types=("turn_start", "steer"))
        _erase(db, session, turns_to_erase(said, sender), sender)
    db.execute("DELETE FROM notes WHERE sender = ? AND tenant IS ?", [sender, tenant])
    return sessions


def _erase(db: Connection, session: str, turns: Collection[str] | None = None, sender: str = "") -> None:
    """Erase those turns, or with None the whole session."""
    leases.revoke(db, session)
    chosen = "session = :session AND (:turns IS NULL OR turn IN (SELECT value FROM json_each(:turns)))"
    values = {"session": session, "turns": None if turns is None else json.dumps(list(turns))}
    for (id,) in db.execute(f"SELECT id FROM events WHERE {chosen}", values).fetchall():
        (body,) = db.execute("SELECT body FROM events WHERE id = ?", [id]).fetchone()
        blank = rows.encode(event_to_dict(erase_event(event_from_dict(json.loads(body)))))
        db.execute("UPDATE events SET sender = NULL, body = ? WHERE id = ?", [blank, id])
    db.execute(f"DELETE FROM search WHERE rowid IN (SELECT id FROM messages WHERE {chosen})", values)
    db.execute(f"DELETE FROM messages WHERE {chosen}", values)
    # The highest ids may be given out again, and those messages must be indexed.
    db.execute("UPDATE search_progress SET message = min(message, (SELECT coalesce(max(id), 0) FROM messages))")
    db.execute("DELETE FROM notes WHERE session = ?", [session])
    if turns is None:
        db.execute("DELETE FROM keys WHERE session = ?", [session])
        db.execute("UPDATE sessions SET created = NULL, message_count = 0, state = '{}' WHERE id = ?", [session])
    else:
        left = [id for (id,) in db.execute("SELECT id FROM messages WHERE session = ? ORDER BY position", [session])]
        db.executemany("UPDATE messages SET position = ? WHERE id = ?", enumerate(left))
        (state,) = db.execute("SELECT state FROM sessions WHERE id = ?", [session]).fetchone()
        state = rows.encode(erase_state(json.loads(state), sender))
        db.execute("UPDATE sessions SET message_count = ?, state = ? WHERE id = ?", [len(left), state, session])
    for (child,) in db.execute("SELECT id FROM sessions WHERE parent = ?", [session]).fetchall():
        _erase(db, child)


def scrub(db: Connection) -> None:
    """`secure_delete` zeroes rows, but copies remain in the index, in the log, and in pages that rows moved out of."""
    db.execute("INSERT INTO search (search) VALUES ('optimize')")
    (size,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    if size <= _LARGEST_REWRITE_BYTES:
        db.execute("VACUUM")
    for _ in range(3):  # it does not wait for another process's checkpoint
        if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return
        time.sleep(0.2)
    raise StoreError(
        "The content is erased, but a copy stays in the store's write-ahead log while another program reads it. "
        "Erase again once that has finished."
    )
