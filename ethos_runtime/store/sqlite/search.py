"""Full-text search. The index catches up when someone searches, so turns pay nothing for it."""

import json
from sqlite3 import Connection

from ...providers import message_from_dict
from ..contract import SearchHit
from ..shared import search_words

_MESSAGES_PER_COMMIT = 500


def index_more(db: Connection) -> bool:
    """Index the next few messages. True if there may be more."""
    rows = db.execute(
        "SELECT id, body FROM messages WHERE id > (SELECT message FROM search_progress) AND role != 'tool' "
        "ORDER BY id LIMIT ?",
        [_MESSAGES_PER_COMMIT],
    ).fetchall()
    if rows:
        entries = [(id, " ".join(search_words(message_from_dict(json.loads(body)).text))) for id, body in rows]
        db.executemany("INSERT INTO search (rowid, words) VALUES (?, ?)", entries)
        db.execute("UPDATE search_progress SET message = ?", [rows[-1][0]])
    return len(rows) == _MESSAGES_PER_COMMIT


def find(db: Connection, words: set[str], tenant: str | None, session: str | None, limit: int) -> list[SearchHit]:
    rows = db.execute(
        "SELECT session, body FROM search CROSS JOIN messages ON messages.id = search.rowid "
        "CROSS JOIN sessions ON sessions.id = session WHERE search MATCH :words AND tenant IS :tenant "
        "AND (:session IS NULL OR session = :session) ORDER BY search.rowid DESC LIMIT :limit",
        {"words": " ".join(f'"{word}"' for word in words), "tenant": tenant, "session": session, "limit": limit},
    )
    found = [(name, message_from_dict(json.loads(body))) for name, body in rows]
    return [SearchHit(session=name, turn=message.turn, role=message.role, text=message.text) for name, message in found]
