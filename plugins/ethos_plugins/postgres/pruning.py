"""Takes old events and sessions out of the tables. Only the few that are being cut are locked, never the log."""

import json
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import Any

from ethos_runtime.events import Event
from ethos_runtime.store import Pruning, RecordKind

from . import rows
from .database import Fetch, Row
from .queries import EVENT_TIME

_SESSIONS_PER_LOOK = 1000
_SESSIONS_PER_TRANSACTION = 20
_LAST_WRITTEN = f"(SELECT max(written) FROM ethos.records WHERE session = number AND kind <> '{RecordKind.SPEAKER}')"
_NEXT_SESSIONS = f"""
    SELECT number, coalesce(
        (SELECT {EVENT_TIME} FROM ethos.events WHERE session = number ORDER BY seq LIMIT 1), {_LAST_WRITTEN}
    ) < $2 AS is_old
    FROM ethos.sessions WHERE number > $1 ORDER BY number LIMIT {_SESSIONS_PER_LOOK}
"""
_LOCK = "SELECT number FROM ethos.sessions WHERE number = ANY($1) FOR UPDATE"
_FACTS = f"""
    SELECT number, id, tenant, created, last_seq, {_LAST_WRITTEN} AS last_written,
        mid_turn OR ethos.is_held(sessions, $2) AS in_turn,
        EXISTS (
            SELECT FROM ethos.records WHERE kind = ANY($3)
            AND session IN (number, (SELECT number FROM ethos.sessions AS above WHERE above.id = sessions.parent))
        ) AS has_spared_records,
        array(SELECT data FROM ethos.records WHERE kind = '{RecordKind.JOB}' AND session = number) AS jobs
    FROM ethos.sessions WHERE number = ANY($1)
"""
_FIRST_EVENTS = """
    SELECT number, position, body FROM unnest($1::bigint[]) AS number, LATERAL (
        SELECT position, body FROM ethos.events WHERE session = number AND type = ANY($2) ORDER BY seq LIMIT $3
    ) AS firsts ORDER BY position
"""
_EVENTS_OF_TURN = (
    "SELECT position, body FROM ethos.events WHERE session = $1 AND type = ANY($2) AND turn = $3 ORDER BY seq"
)
_REMOVE_EVENTS = """
    WITH gone AS (
        DELETE FROM ethos.events USING unnest($1::bigint[], $2::bigint[]) AS cuts (number, through_seq)
        WHERE session = ANY($1) AND session = number AND seq <= through_seq RETURNING position
    ),
    floor AS (UPDATE ethos.log_floor SET position = greatest(position, (SELECT max(position) FROM gone))),
    outdated AS (UPDATE ethos.sessions SET token = token + 1 WHERE number = ANY($1))
    SELECT count(*), ethos.add_rows($3) FROM gone
"""
_REMOVE_SESSIONS = f"""
    WITH messages AS (DELETE FROM ethos.messages WHERE session = ANY($1)),
    keys AS (DELETE FROM ethos.keys WHERE session = ANY($1)),
    emptied AS (
        UPDATE ethos.sessions SET created = NULL, updated = NULL, message_count = 0, state = '{{}}'
        WHERE number = ANY($1) RETURNING number, noted
    ),
    gone AS (
        DELETE FROM ethos.records WHERE session = ANY($1)
        AND (kind <> '{RecordKind.SPEAKER}' OR session IN (SELECT number FROM emptied WHERE noted IS NULL))
        RETURNING kind
    )
    SELECT count(*) FROM gone WHERE kind <> '{RecordKind.SPEAKER}'
"""


async def sink_states(fetch: Fetch) -> dict[str, dict[str, Any]]:
    found = await fetch("SELECT id, state FROM ethos.sessions WHERE starts_with(id, $1)", Pruning.SINK_PREFIX)
    return {row["id"]: json.loads(row["state"]) for row in found}


async def old_sessions(fetch: Fetch, before: datetime) -> AsyncIterator[list[int]]:
    """Those whose first event is old, or that have no events and only old records, a few at a time."""
    page: list[Row] = []
    while page := await fetch(_NEXT_SESSIONS, page[-1]["number"] if page else 0, before):
        old = [row["number"] for row in page if row["is_old"]]
        for start in range(0, len(old), _SESSIONS_PER_TRANSACTION):
            yield old[start : start + _SESSIONS_PER_TRANSACTION]


async def cut_once(
    fetch: Fetch, run: Pruning, numbers: list[int], spare: Collection[str], lease_seconds: float
) -> list[int]:
    """Make one cut in each of these sessions, in the caller's transaction. Gives those that may have more to lose."""
    # Locked first, so that the next statement sees a job that was being put meanwhile. Waiting for one session while
    # holding others could deadlock, so a busy one is left for later.
    found = await fetch(f"{_LOCK} SKIP LOCKED", numbers) or await fetch(_LOCK, numbers[:1])
    locked = [row["number"] for row in found]
    events = await _first_events(fetch, run, locked)
    cuts = {}
    speakers: list[Row] = []
    listed_sessions = 0
    for facts in await fetch(_FACTS, locked, lease_seconds, list(spare)):
        number, session, tenant, created = (facts.pop(name) for name in ("number", "id", "tenant", "created"))
        facts["jobs"] = [json.loads(data) for data in facts["jobs"]]
        if cut := run.plan(session, events[number], **facts):
            cuts[number] = cut
            speakers += [rows.record_row(one, session, tenant) | {"session": number} for one in cut.speakers]
            listed_sessions += cut.whole and created is not None

    shortened = [number for number, cut in cuts.items() if not cut.whole]
    if cuts:
        ends = [cut.through_seq for cut in cuts.values()]
        (gone,) = await fetch(_REMOVE_EVENTS, list(cuts), ends, {"records": speakers})
        records = (await fetch(_REMOVE_SESSIONS, [number for number in cuts if cuts[number].whole]))[0]["count"]
        for number in shortened:
            records += await _remove_turns(fetch, run, number, list(cuts[number].turns))
        run.count(sessions=listed_sessions, events=gone["count"], records=records)
    return [number for number in numbers if number in shortened or number not in locked]


async def _first_events(fetch: Fetch, run: Pruning, numbers: list[int]) -> dict[int, list[Event]]:
    """For each session, the events that its next cut is planned from."""
    types = list(run.EVENT_TYPES)
    firsts: dict[int, list[Event]] = {number: [] for number in numbers}
    for row in await fetch(_FIRST_EVENTS, numbers, types, run.EVENTS_PER_CUT):
        firsts[row["number"]].append(rows.read_event(row))
    for number, events in firsts.items():
        if len(events) == run.EVENTS_PER_CUT and all(event.type != "turn_end" for event in events):
            # The first turn has that many steers.
            events[:] = map(rows.read_event, await fetch(_EVENTS_OF_TURN, number, types, events[0].turn))
    return firsts


async def _remove_turns(fetch: Fetch, run: Pruning, number: int, turns: list[str]) -> int:
    """Gives the number of records that went."""
    await fetch("DELETE FROM ethos.keys WHERE session = $1 AND turn = ANY($2)", number, turns)
    theirs = "FROM ethos.records WHERE kind = $1 AND session = $2"
    requests = await fetch(f"DELETE {theirs} AND turn = ANY($3) RETURNING 1", RecordKind.REQUEST, number, turns)
    left = await fetch(f"SELECT data {theirs}", RecordKind.REQUEST, number)
    needed = list(run.pieces_of(json.loads(row["data"]) for row in left))
    pieces = await fetch(f"DELETE {theirs} AND key <> ALL($3) RETURNING 1", RecordKind.REQUEST_PIECE, number, needed)
    return len(requests) + len(pieces)
