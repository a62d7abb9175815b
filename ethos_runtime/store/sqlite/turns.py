"""The index of turns: a row for each, and a row for each key of its metadata."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from sqlite3 import Connection
from typing import Any, NamedTuple

from ...events import Event, TurnEnd, TurnStart, event_from_dict
from ..turns import TurnFilter, TurnInfo, metadata_entries

# The events that bear on the index.
EVENT_TYPES = ("turn_start", "turn_end", "annotation")

_START_OF = "SELECT id FROM events WHERE turn = ? AND type = 'turn_start'"
_LATEST_OF_SESSION = "SELECT position FROM turns WHERE session = ? ORDER BY position DESC LIMIT 1"
_HAS_TAG = """EXISTS (
    SELECT 1 FROM turn_metadata AS given WHERE tag = ? AND turn = position AND NOT EXISTS (
        SELECT 1 FROM turn_metadata WHERE turn = given.turn AND name = given.name AND event > given.event
    )
)"""
_COLUMNS = "position, id, session, tenant, personality, started, status, cause, end_position"


class _Way(NamedTuple):
    """A query that walks one index. It gives the positions after `?2` of the turns that may have the value `?1`."""

    query: str
    value: object


def note(db: Connection, session: str, event: Event, position: int, time: str | None) -> None:
    """Bring the index up to date with an event that has just been inserted."""
    if isinstance(event, TurnEnd):
        db.execute(
            "UPDATE turns SET status = ?, cause = ?, end_position = ?, last_seq = ? "
            f"WHERE position = ({_LATEST_OF_SESSION}) AND id = ?",
            [event.status, event.cause, position, event.seq, session, event.turn],
        )
    elif isinstance(event, TurnStart):
        db.execute(
            "INSERT INTO turns (position, id, session, first_seq, started, tenant, personality) "
            "VALUES (?, ?, ?, ?, ?, (SELECT tenant FROM sessions WHERE id = ?3), ?)",
            [position, event.turn, session, event.seq, time, event.personality],
        )
    for entry in metadata_entries(event):
        db.execute(
            f"INSERT OR IGNORE INTO turn_metadata SELECT id, ?, ?, ?, ? FROM ({_START_OF} AND +session = ?)",
            [entry.name, position, entry.json, entry.tag, entry.turn, session],
        )


def forget_metadata_of(db: Connection, event: int) -> None:
    db.execute("DELETE FROM turn_metadata WHERE event = ?", [event])


def remove(db: Connection, session: str, through_seq: int) -> None:
    """Call it before the session's events up to that one are deleted."""
    starts = "SELECT id FROM events WHERE session = ? AND seq <= ? AND type = 'turn_start'"
    db.execute(f"DELETE FROM turn_metadata WHERE turn IN ({starts})", [session, through_seq])
    db.execute(f"DELETE FROM turns WHERE position IN ({starts})", [session, through_seq])


def page(db: Connection, chosen: TurnFilter, since: str | None, after: int, limit: int) -> list[TurnInfo]:
    if since and not after:  # times need not rise with the positions, so this is only where to begin
        query = "SELECT min(position) FROM turns INDEXED BY turns_by_time WHERE started >= ?"
        if (first := db.execute(query, [since]).fetchone()[0]) is None:
            return []
        after = first - 1
    tests = {
        "started >= ?": since,
        "id = ?": chosen.turn,
        **{f"{name} = ?": getattr(chosen, name) for name in ("tenant", "session", "personality", "status", "cause")},
    }
    given = [(test, value) for test, value in tests.items() if value is not None]
    given += [(_HAS_TAG, tag) for tag in chosen.tags]
    way = _narrowest(db, _ways(chosen), after, limit)
    found = db.execute(
        f"SELECT {_COLUMNS} FROM ({way.query}) CROSS JOIN turns ON position = candidate "
        f"WHERE {' AND '.join(test for test, _ in given) or 1} ORDER BY candidate LIMIT ?",
        [way.value, after, *(value for _, value in given), limit],
    ).fetchall()
    return [_info(db, *row) for row in found]


def events(
    db: Connection,
    turns: Collection[int],
    after: int,
    audiences: Collection[str] | None,
    types: Collection[str] | None,
    limit: int,
) -> list[Event]:
    """The positions are sorted first, so that only the bodies of one page are read."""
    choices = {"turns": list(turns), "audiences": audiences, "types": types}
    values = {name: None if given is None else json.dumps(list(given)) for name, given in choices.items()}
    found = db.execute(
        """
        SELECT id, body FROM events WHERE id IN (
            SELECT events.id FROM json_each(:turns) CROSS JOIN turns ON position = value
            CROSS JOIN events INDEXED BY events_by_session ON events.session = turns.session
                AND seq BETWEEN first_seq AND coalesce(last_seq, 1 << 62)
            WHERE events.id > :after AND events.turn = turns.id
                AND (:audiences IS NULL OR audience IN (SELECT value FROM json_each(:audiences)))
                AND (:types IS NULL OR events.type IN (SELECT value FROM json_each(:types)))
            ORDER BY events.id LIMIT :limit
        ) ORDER BY id
        """,
        values | {"after": after, "limit": limit},
    )
    return [event_from_dict(json.loads(body) | {"cursor": str(id)}) for id, body in found]


def _ways(chosen: TurnFilter) -> list[_Way]:
    if chosen.turn is not None:
        return [
            _Way("SELECT id AS candidate FROM events WHERE turn = ?1 AND type = 'turn_start' AND id > ?2", chosen.turn)
        ]
    of_tag = """
        SELECT turn AS candidate FROM turn_metadata AS given WHERE tag = ?1 AND turn > ?2 AND NOT EXISTS (
            SELECT 1 FROM turn_metadata WHERE turn = given.turn AND name = given.name AND event > given.event
        )
    """
    ways = [_Way(of_tag, tag) for tag in chosen.tags]
    for column in ("session", "tenant", "personality", "status", "cause"):
        # Most turns complete, so they have no entry in the index of statuses, and every other turn is soon found.
        if (value := getattr(chosen, column)) is not None and (column, value) != ("status", "completed"):
            indexed = "AND status != 'completed'" * (column == "status")
            walk = f"FROM turns INDEXED BY turns_by_{column} WHERE {column} = ?1 {indexed} AND position > ?2"
            ways.append(_Way(f"SELECT position AS candidate {walk}", value))
    return ways or [_Way("SELECT position AS candidate FROM turns WHERE ?1 AND position > ?2", True)]


def _narrowest(db: Connection, ways: Sequence[_Way], after: int, limit: int) -> _Way:
    """The one that gets furthest through the log with a page of turns. SQLite has no figures to choose by."""

    def reach(way: _Way) -> float:
        last = db.execute(f"{way.query} ORDER BY candidate LIMIT 1 OFFSET ?", [way.value, after, limit]).fetchone()
        return last[0] if last else float("inf")

    return max(ways, key=reach) if len(ways) > 1 else ways[0]


def _info(db: Connection, position: int, *row: Any) -> TurnInfo:
    id, session, tenant, personality, started, status, cause, end = row
    entries = db.execute("SELECT name, json FROM turn_metadata WHERE turn = ? ORDER BY name, event", [position])
    return TurnInfo(
        id=id,
        session=session,
        tenant=tenant,
        personality=personality,
        started=datetime.fromisoformat(started),
        status=status,
        cause=cause,
        metadata={name: json.loads(value) for name, value in entries},
        cursor=str(position),
        end_cursor=None if end is None else str(end),
    )
