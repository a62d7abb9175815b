"""Full-text search, at a cost that follows what is searched and not the whole file.

One session is simply read through. A tenant is searched in an index, which catches up on that tenant's messages when
someone searches, so turns pay nothing for it. Each function does a short stretch, so that other jobs get in between.
"""

import hashlib
import json
from sqlite3 import Connection

from ...providers import Message, message_from_dict
from ..contract import SearchHit
from ..kinds import RecordKind
from ..rules import search_words

_MESSAGES_PER_JOB = 200
# Rewound messages stay in the index, and are left out here.
_NOT_REWOUND = (
    f"NOT EXISTS (SELECT 1 FROM records WHERE kind = '{RecordKind.REWOUND}' "
    "AND records.session = messages.session AND key = messages.turn)"
)


def sessions_to_index(db: Connection, tenant: str | None) -> list[str]:
    behind = db.execute("SELECT id FROM sessions WHERE tenant IS ? AND messages_indexed < message_count", [tenant])
    return [session for (session,) in behind]


def index_more(db: Connection, sessions: list[str]) -> None:
    """Index the next few messages of these sessions, and take those that are done off the list."""
    room = _MESSAGES_PER_JOB
    while sessions and room > 0:
        session = sessions[-1]
        tenant, start, count = db.execute(
            "SELECT tenant, messages_indexed, message_count FROM sessions WHERE id = ?", [session]
        ).fetchone()
        end = min(count, start + room)
        db.executemany(
            "INSERT INTO search_index (rowid, words) VALUES (?, ?)",
            [
                (id, " ".join([_tenant_word(tenant), *search_words(message.text)]))
                for id, message in _said(db, session, start, end)
            ],
        )
        db.execute("UPDATE sessions SET messages_indexed = ? WHERE id = ?", [end, session])
        room -= max(end - start, 1)
        if end == count:
            sessions.pop()


def forget(db: Connection, session: str) -> None:
    """Take a session out of the index, before any of its messages go. The next search puts the rest back."""
    db.execute("DELETE FROM search_index WHERE rowid IN (SELECT id FROM messages WHERE session = ?)", [session])
    db.execute("UPDATE sessions SET messages_indexed = 0 WHERE id = ?", [session])


def find_in_tenant(db: Connection, words: set[str], tenant: str | None, limit: int) -> list[SearchHit]:
    rows = db.execute(
        "SELECT session, body FROM search_index CROSS JOIN messages ON messages.id = search_index.rowid "
        "CROSS JOIN sessions ON sessions.id = session WHERE search_index MATCH ? AND tenant IS ? "
        f"AND {_NOT_REWOUND} ORDER BY search_index.rowid DESC LIMIT ?",
        [" ".join(f'"{word}"' for word in (_tenant_word(tenant), *words)), tenant, limit],
    )
    return [_hit(session, message_from_dict(json.loads(body))) for session, body in rows]


def stretches(db: Connection, session: str, tenant: str | None) -> range:
    """Where each stretch of the session's messages starts, latest first. Another tenant's session has none."""
    row = db.execute("SELECT message_count FROM sessions WHERE id = ? AND tenant IS ?", [session, tenant]).fetchone()
    return range(0, row[0] if row else 0, _MESSAGES_PER_JOB)[::-1]


def find_in_stretch(db: Connection, words: set[str], session: str, start: int) -> list[SearchHit]:
    said = _said(db, session, start, start + _MESSAGES_PER_JOB, _NOT_REWOUND)
    return [_hit(session, message) for _, message in reversed(said) if _has_words(message.text, words)]


def _has_words(text: str, words: set[str]) -> bool:
    folded = text.casefold()  # this rules most texts out, far quicker than splitting them
    return all(word in folded for word in words) and words <= search_words(text)


def _said(db: Connection, session: str, start: int, end: int, condition: str = "1") -> list[tuple[int, Message]]:
    rows = db.execute(
        "SELECT id, body FROM messages WHERE session = ? AND position >= ? AND position < ? AND role != 'tool' "
        f"AND {condition} ORDER BY position",
        [session, start, end],
    )
    return [(id, message_from_dict(json.loads(body))) for id, body in rows.fetchall()]


def _tenant_word(tenant: str | None) -> str:
    """The tenant counts as one more word, which lets the index skip the others. No real word has a § in it."""
    return "§" + hashlib.sha256(ascii(tenant).encode()).hexdigest()[:12]


def _hit(session: str, message: Message) -> SearchHit:
    return SearchHit(session=session, turn=message.turn, role=message.role, text=message.text)
