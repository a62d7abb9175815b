"""The index of turns. `ethos.index_turns` writes it, from the facts that `rows.event_row` puts beside an event."""

import json
from collections.abc import Collection

from ethos_runtime.events import Event
from ethos_runtime.store import TurnFilter, TurnInfo

from . import rows
from .database import Fetch, Row

_HAS_TAG = """EXISTS (
    SELECT FROM ethos.turn_metadata AS given WHERE tag = {} AND turn = position AND NOT EXISTS (
        SELECT FROM ethos.turn_metadata WHERE turn = given.turn AND name = given.name AND event > given.event
    )
)"""
_COLUMNS = """
    position, id, (SELECT id FROM ethos.sessions WHERE number = session) AS session, tenant, personality, started,
    status, cause, end_position,
    ARRAY(SELECT ARRAY[name, json] FROM ethos.turn_metadata WHERE turn = position ORDER BY name, event) AS metadata
"""
# The positions are sorted first, so that only the bodies of one page are read.
_EVENTS = """
    SELECT position, body FROM ethos.events WHERE position = ANY(ARRAY(
        SELECT found.position FROM ethos.turns, LATERAL (
            SELECT position FROM ethos.events
            WHERE session = turns.session AND seq BETWEEN first_seq AND coalesce(last_seq, 1::bigint << 62)
                AND position + 0 > $2 AND turn = turns.id
                AND ($3::text[] IS NULL OR audience = ANY($3)) AND ($4::text[] IS NULL OR type = ANY($4))
            ORDER BY seq LIMIT $5
        ) AS found WHERE turns.position = ANY($1) ORDER BY found.position LIMIT $5
    )) ORDER BY position
"""
# How many turns a filter leaves depends on its value, so no plan may be kept from one query to the next.
_PLAN_EACH_TIME = "SET LOCAL plan_cache_mode = force_custom_plan"


async def page(chosen: TurnFilter, after: int, limit: int, fetch: Fetch) -> list[TurnInfo]:
    """It needs a transaction."""
    await fetch(_PLAN_EACH_TIME)
    if chosen.since and not after:  # times need not rise with the positions, so this is only where to begin
        query = "SELECT min(position + 0) AS first FROM ethos.turns WHERE started >= $1"
        if (first := (await fetch(query, chosen.since))[0]["first"]) is None:
            return []
        after = first - 1
    where = rows.Conditions()
    where.add("position > {}", after)
    where.add("started >= {}", chosen.since)
    where.add("session = (SELECT number FROM ethos.sessions WHERE id = {})", chosen.session)
    where.add("position IN (SELECT position FROM ethos.events WHERE turn = {} AND type = 'turn_start')", chosen.turn)
    for column in ("tenant", "personality"):
        where.add(f"left({column}, 200) = left({{0}}, 200) AND {column} = {{0}}", getattr(chosen, column))
    where.add("status = {}", chosen.status)
    where.add("cause = {}", chosen.cause)
    for tag in chosen.tags:
        where.add(_HAS_TAG, tag)
    query = f"SELECT {_COLUMNS} FROM ethos.turns WHERE {where} ORDER BY position LIMIT ${len(where.values) + 1}"
    return [_info(row) for row in await fetch(query, *where.values, limit)]


async def events(
    fetch: Fetch,
    turns: list[int],
    after: int,
    audiences: Collection[str] | None,
    types: Collection[str] | None,
    limit: int,
) -> list[Event]:
    choices = [None if given is None else list(given) for given in (audiences, types)]
    return [rows.read_event(row) for row in await fetch(_EVENTS, turns, after, *choices, limit)]


def _info(row: Row) -> TurnInfo:
    position, end, entries = row.pop("position"), row.pop("end_position"), row.pop("metadata")
    metadata = {name: json.loads(value) for name, value in entries}
    return TurnInfo(**row, metadata=metadata, cursor=str(position), end_cursor=None if end is None else str(end))
