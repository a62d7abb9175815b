"""Lists sessions. No index follows `updated`, which every turn changes."""

from datetime import datetime
from sqlite3 import Connection

from ..contract import SessionInfo
from .rows import stamp

# Before format 3, only the log said whose a session was.
_PERSONALITY = """coalesce(json_extract(state, '$.handed.to'), json_extract(state, '$.personality.id'), (
    SELECT personality FROM turns INDEXED BY turns_by_session
    WHERE session = sessions.id AND personality IS NOT NULL ORDER BY position DESC LIMIT 1
))"""
_TESTS = {
    "id": "id = :id",
    "tenant": "tenant = :tenant",
    "parent": "parent = :parent",
    "since": "updated >= :since",
    "after_time": "(updated, id) < (:after_time, :after_id)",
    "sender": "id IN (SELECT session FROM events WHERE sender = :sender)",
    "personality": f"{_PERSONALITY} = :personality",
}


def page(
    db: Connection,
    /,
    limit: int | None,
    since: datetime | None,
    in_turn: bool,
    after: tuple[datetime, str] | None,
    **names: str | None,
) -> list[SessionInfo]:
    after_time, after_id = after or (None, None)
    values = names | {"since": stamp(since), "after_time": stamp(after_time), "after_id": after_id}
    tests = ["created IS NOT NULL", *(test for name, test in _TESTS.items() if values[name] is not None)]
    if in_turn:
        tests.append("mid_turn")
    # The page is chosen first, so that only its own personalities are looked up.
    found = db.execute(
        f"SELECT id, tenant, parent, {_PERSONALITY}, created, updated, message_count FROM sessions WHERE rowid IN ("
        f"SELECT rowid FROM sessions WHERE {' AND '.join(tests)} ORDER BY updated DESC, id DESC LIMIT :limit"
        ") ORDER BY updated DESC, id DESC",
        {**values, "limit": -1 if limit is None else limit},
    )
    return [
        SessionInfo(
            id=id,
            tenant=tenant,
            parent=parent,
            personality=personality,
            created=datetime.fromisoformat(created),
            updated=datetime.fromisoformat(updated),
            message_count=count,
        )
        for id, tenant, parent, personality, created, updated, count in found
    ]
