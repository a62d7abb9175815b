"""Takes old events and sessions out of the tables. Only the few that are being cut are locked, never the log."""

import json
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from ethos_runtime.events import Event
from ethos_runtime.store import Pruning, RecordKind, kinds_with

from . import rows
from .database import Database, Fetch, Row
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
# The planner takes every session for a short one, and would read the whole of a long one for each cut. With
# these settings, `ORDER BY key` makes it find records by their primary key, and not through all of their session's.
_WALK_INDEXES = """
    SELECT set_config(name, 'off', true)
    FROM unnest(ARRAY['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'jit']) AS name
"""
_LOCK = "SELECT number FROM ethos.sessions WHERE number = ANY($1) FOR UPDATE"
_PARENT = "(SELECT number FROM ethos.sessions AS above WHERE above.id = sessions.parent)"
_FACTS = f"""
    SELECT number, id, tenant, created, last_seq, ethos.is_held(sessions, $2) AS in_turn,
        CASE WHEN number = ANY($4) THEN {_LAST_WRITTEN} END AS last_written,
        EXISTS (
            SELECT FROM unnest($3::text[]) AS spared, unnest(ARRAY[number, {_PARENT}]) AS n,
                LATERAL (SELECT FROM ethos.records WHERE kind = spared AND session = n ORDER BY key LIMIT 1) AS found
        ) AS has_spared_records,
        array(SELECT data FROM ethos.records WHERE kind = '{RecordKind.JOB}' AND session = number ORDER BY key) AS jobs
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
        WHERE session = ANY($1) AND seq <= $4 AND session = number AND seq <= through_seq RETURNING position, type
    ),
    turns AS (DELETE FROM ethos.turns WHERE position = ANY(ARRAY(SELECT position FROM gone WHERE type = 'turn_start'))),
    floor AS (UPDATE ethos.log_floor SET position = greatest(position, (SELECT max(position) FROM gone))),
    outdated AS (UPDATE ethos.sessions SET token = token + 1 WHERE number = ANY($1)),
    speakers AS (
        INSERT INTO ethos.records
            (session, version, written, quotes_others, kind, key, tenant, turn, sender, data, blob)
        SELECT session, version, clock_timestamp(), quotes_others, kind, key, tenant, turn, sender, data, ''
        FROM jsonb_populate_recordset(NULL::ethos.records, $3::jsonb->'records') ON CONFLICT DO NOTHING
    )
    SELECT count(*) FROM gone
"""
_REMOVE_RECORDS_OF_TURNS = """
    DELETE FROM ethos.records WHERE ctid = ANY(ARRAY(
        SELECT place FROM unnest($2::text[]) AS turn_id, LATERAL (
            SELECT ctid AS place, key FROM ethos.records
            WHERE kind = $3 AND session = $1 AND key >= turn_id ORDER BY key LIMIT 1
        ) AS found WHERE key = turn_id
    )) RETURNING 1
"""
_REMOVE_SESSIONS = f"""
    WITH messages AS (DELETE FROM ethos.messages WHERE session = ANY($1)),
    keys AS (DELETE FROM ethos.keys WHERE session = ANY($1)),
    notes AS (
        DELETE FROM ethos.notes WHERE session IN (SELECT id FROM ethos.sessions WHERE number = ANY($1))
        AND place = 'session:' || session
    ),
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
_IDLE = "number = $1 AND NOT ethos.is_held(sessions, $2)"
# Grouping, unlike a join, has no plan that takes quadratic time.
_REMOVE_STALE_KEYS = """
    DELETE FROM ethos.keys WHERE session = $1 AND digest = ANY(ARRAY(
        SELECT unnest(array_agg(digest)) FROM (
            SELECT turn, digest FROM ethos.keys WHERE session = $1 UNION ALL
            SELECT turn, NULL FROM ethos.events
            WHERE session = $1 AND EXISTS (SELECT FROM ethos.keys WHERE session = $1)
        ) AS both_tables GROUP BY turn HAVING count(digest) = count(*)
    ))
"""
_REMOVE_PIECES = f"""
    WITH unchanged AS (UPDATE ethos.sessions SET token = token + 1 WHERE {_IDLE} AND last_seq = $3 RETURNING number)
    DELETE FROM ethos.records WHERE kind = '{RecordKind.REQUEST_PIECE}' AND session = $1 AND key = ANY($4)
    AND EXISTS (SELECT FROM unchanged) RETURNING 1
"""


class _Round(NamedTuple):
    """What one transaction did. `shortened` sessions lost turns but live on, and `busy` ones could not be locked."""

    removed: dict[str, int]
    shortened: list[int]
    busy: list[int]


async def prune(database: Database, run: Pruning, lease_seconds: float) -> None:
    """A cut costs what it removes. Whatever reads a whole session is done once, and with no lock."""
    async for numbers in _old_sessions(database.fetch, run.before):
        shortened: set[int] = set()
        while numbers:
            done = await database.atomically(partial(_cut_once, run, numbers, lease_seconds))
            run.count(**done.removed)
            shortened.update(done.shortened)
            numbers = done.shortened + done.busy
        for number in shortened:
            run.count(records=await _remove_leftovers(database.fetch, number, lease_seconds))


async def sink_states(fetch: Fetch) -> dict[str, dict[str, Any]]:
    found = await fetch("SELECT id, state FROM ethos.sessions WHERE starts_with(id, $1)", Pruning.SINK_PREFIX)
    return {row["id"]: json.loads(row["state"]) for row in found}


async def _old_sessions(fetch: Fetch, before: datetime) -> AsyncIterator[list[int]]:
    """Those whose first event is old, or that have no events and only old records, a few at a time."""
    page: list[Row] = []
    while page := await fetch(_NEXT_SESSIONS, page[-1]["number"] if page else 0, before):
        old = [row["number"] for row in page if row["is_old"]]
        for start in range(0, len(old), _SESSIONS_PER_TRANSACTION):
            yield old[start : start + _SESSIONS_PER_TRANSACTION]


async def _cut_once(run: Pruning, numbers: list[int], lease_seconds: float, fetch: Fetch) -> _Round:
    """Make one cut in each of these sessions, in the caller's transaction."""
    await fetch(_WALK_INDEXES)
    # Locked first, so that the next statement sees a job that was being put meanwhile. Waiting for one session while
    # holding others could deadlock, so a busy one is left for later.
    found = await fetch(f"{_LOCK} SKIP LOCKED", numbers) or await fetch(_LOCK, numbers[:1])
    locked = [row["number"] for row in found]
    events = await _first_events(fetch, run, locked)
    cuts = {}
    speakers: list[Row] = []
    listed_sessions = 0
    without_events = [number for number in locked if not events[number]]
    for facts in await fetch(_FACTS, locked, lease_seconds, kinds_with(pruning="spares_session"), without_events):
        number, session, tenant, created = (facts.pop(name) for name in ("number", "id", "tenant", "created"))
        facts["jobs"] = [json.loads(data) for data in facts["jobs"]]
        if cut := run.plan(session, events[number], **facts):
            cuts[number] = cut
            speakers += [rows.record_row(one, session, tenant) | {"session": number} for one in cut.speakers]
            listed_sessions += cut.whole and created is not None

    shortened = [number for number, cut in cuts.items() if not cut.whole]
    removed = {}
    if cuts:
        ends = [cut.through_seq for cut in cuts.values()]
        (gone,) = await fetch(_REMOVE_EVENTS, list(cuts), ends, {"records": speakers}, max(ends))
        records = (await fetch(_REMOVE_SESSIONS, [number for number in cuts if cuts[number].whole]))[0]["count"]
        for number, kind in product(shortened, kinds_with(pruning="with_turn")):
            records += len(await fetch(_REMOVE_RECORDS_OF_TURNS, number, list(cuts[number].turns), kind))
        removed = {"sessions": listed_sessions, "events": gone["count"], "records": records}
    return _Round(removed, shortened, busy=[number for number in numbers if number not in locked])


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


async def _remove_leftovers(fetch: Fetch, number: int, lease_seconds: float) -> int:
    """Remove the message keys and request pieces that no turn needs any more. Gives the number of pieces.

    A session that has a turn meanwhile keeps its pieces until a later run.
    """
    await fetch(_REMOVE_STALE_KEYS, number)
    if not (idle := await fetch(f"SELECT last_seq FROM ethos.sessions WHERE {_IDLE}", number, lease_seconds)):
        return 0
    of_kind = "FROM ethos.records WHERE kind = $1 AND session = $2"
    unlisted = {row["key"] for row in await fetch(f"SELECT key {of_kind}", RecordKind.REQUEST_PIECE, number)}
    next_requests, after = f"SELECT key, data {of_kind} AND key > $3 ORDER BY key LIMIT 1000", ""
    while unlisted and (page := await fetch(next_requests, RecordKind.REQUEST, number, after)):
        unlisted -= Pruning.pieces_of(json.loads(row["data"]) for row in page)
        after = page[-1]["key"]
    if not unlisted:
        return 0
    return len(await fetch(_REMOVE_PIECES, number, lease_seconds, idle[0]["last_seq"], list(unlisted)))
