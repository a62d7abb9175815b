"""Takes old events and sessions out of the tables, in stretches short enough for turns to get in between."""

import json
import time
from collections.abc import Collection
from datetime import datetime
from sqlite3 import Connection
from typing import Any

from ..contract import Batch
from ..pruning import Cut, Pruning
from ..records import RecordKind
from . import leases, records, rows, search
from .queries import EVENT_TIME, time_text

_STRETCH_SECONDS = 0.03
_LAST_WRITTEN = f"(SELECT max(written) FROM records WHERE session = sessions.id AND kind != '{RecordKind.SPEAKER}')"
_LISTED = "(SELECT value FROM json_each(?))"


def sink_states(db: Connection) -> dict[str, dict[str, Any]]:
    found = db.execute("SELECT id, state FROM sessions WHERE id GLOB ?", [f"{Pruning.SINK_PREFIX}*"])
    return {name: json.loads(state) for name, state in found}


def old_sessions(db: Connection, before: datetime) -> list[str]:
    """Those whose first event is old, or that have no events and only old records."""
    found = db.execute(
        "SELECT id FROM sessions WHERE coalesce("
        f"(SELECT {EVENT_TIME} < ? FROM events WHERE session = sessions.id ORDER BY seq LIMIT 1), {_LAST_WRITTEN} < ?)",
        [time_text(before), records.to_micros(before)],
    )
    return [session for (session,) in found]


def prune_some(db: Connection, me: leases.Holder, run: Pruning, sessions: list[str], spare: Collection[str]) -> None:
    """Prune these sessions for a moment, and take those that are done off the list."""
    deadline = time.monotonic() + _STRETCH_SECONDS
    while sessions and time.monotonic() < deadline:
        if cut := _plan(db, me, run, sessions[-1], spare):
            _cut(db, run, sessions[-1], cut)
        if cut is None or cut.whole:
            sessions.pop()


def _plan(db: Connection, me: leases.Holder, run: Pruning, session: str, spare: Collection[str]) -> Cut | None:
    last_seq, mid_turn, last_written, has_spared_records = db.execute(
        f"SELECT last_seq, mid_turn, {_LAST_WRITTEN}, "
        f"EXISTS (SELECT 1 FROM records WHERE kind IN {_LISTED} AND session IN (sessions.id, parent)) "
        "FROM sessions WHERE id = ?",
        [json.dumps(list(spare)), session],
    ).fetchone()
    events = rows.events(db, session=session, types=run.EVENT_TYPES, limit=run.EVENTS_PER_CUT)
    if len(events) == run.EVENTS_PER_CUT and all(event.type != "turn_end" for event in events):
        events = rows.events(db, session=session, turn=events[0].turn, types=run.EVENT_TYPES)  # it has that many steers
    return run.plan(
        session,
        events,
        last_seq=last_seq,
        last_written=records.from_micros(last_written),
        in_turn=bool(mid_turn) or leases.is_held(db, me, session),
        has_spared_records=bool(has_spared_records),
        jobs=[job.data for job in records.page(db, RecordKind.JOB, session=session)],
    )


def _cut(db: Connection, run: Pruning, session: str, cut: Cut) -> None:
    db.execute("UPDATE log_floor SET position = ?", [rows.head(db)])
    db.execute("UPDATE sessions SET token = token + 1 WHERE id = ?", [session])
    events = db.execute("DELETE FROM events WHERE session = ? AND seq <= ?", [session, cut.through_seq]).rowcount
    records.apply(db, session, Batch(records=cut.speakers))
    if cut.whole:
        (created,) = db.execute("SELECT created FROM sessions WHERE id = ?", [session]).fetchone()
        run.count(sessions=created is not None, events=events, records=_remove_session(db, session))
    else:
        run.count(sessions=0, events=events, records=_remove_turns(db, run, session, cut.turns))


def _remove_turns(db: Connection, run: Pruning, session: str, turns: Collection[str]) -> int:
    """Gives the number of records that went."""
    theirs = [session, json.dumps(list(turns))]
    db.execute(f"DELETE FROM keys WHERE session = ? AND turn IN {_LISTED}", theirs)
    delete = "DELETE FROM records WHERE kind = ? AND session = ?"
    requests = db.execute(f"{delete} AND turn IN {_LISTED}", [RecordKind.REQUEST, *theirs]).rowcount
    needed = run.pieces_of(request.data for request in records.page(db, RecordKind.REQUEST, session=session))
    pieces = [RecordKind.REQUEST_PIECE, session, json.dumps(list(needed))]
    return requests + db.execute(f"{delete} AND key NOT IN {_LISTED}", pieces).rowcount


def _remove_session(db: Connection, session: str) -> int:
    """Gives the number of records that went."""
    search.forget(db, session)
    db.execute("DELETE FROM messages WHERE session = ?", [session])
    db.execute("DELETE FROM keys WHERE session = ?", [session])
    db.execute(
        "UPDATE sessions SET created = NULL, updated = NULL, message_count = 0, state = '{}' WHERE id = ?", [session]
    )
    count = db.execute("DELETE FROM records WHERE session = ? AND kind != ?", [session, RecordKind.SPEAKER]).rowcount
    if db.execute("SELECT 1 FROM sessions WHERE id = ? AND noted IS NULL", [session]).fetchone():
        db.execute("DELETE FROM records WHERE session = ?", [session])
    return count
