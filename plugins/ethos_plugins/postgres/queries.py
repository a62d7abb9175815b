"""Reads the log. No index serves a search by time or tenant, so that turns pay nothing for them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from ethos_runtime.events import Event
from ethos_runtime.providers import Usage

from . import rows
from .database import Fetch

# This is quicker than parsing the body. No text can come before the time and match, since its quotes are escaped.
EVENT_TIME = """substring(body FROM '"time":"([^"]+)"')::timestamptz"""
_OF_SESSION = "session = (SELECT number FROM ethos.sessions WHERE id = {})"
_SPAN_OF_TURN = """
    SELECT id, (
        SELECT seq FROM ethos.events WHERE session = number AND seq < start.seq AND turn <> $1 ORDER BY seq DESC LIMIT 1
    ) AS previous, (
        SELECT seq FROM ethos.events WHERE session = number AND seq > start.seq AND turn <> $1 ORDER BY seq LIMIT 1
    ) AS next FROM ethos.events AS start JOIN ethos.sessions ON number = session
    WHERE turn = $1 AND type = 'turn_start' AND id = coalesce($2, id) LIMIT 1
"""
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# Times need not rise through the log, but they do within a session. Each recent one is read back from its end.
_START = f"""
    SELECT coalesce(min((
        SELECT position FROM ethos.events WHERE session = number AND seq > coalesce(
            (SELECT seq FROM ethos.events WHERE session = number AND {EVENT_TIME} < $1 ORDER BY seq DESC LIMIT 1), 0
        ) ORDER BY seq LIMIT 1
    )) - 1, (SELECT max(position) FROM ethos.events), 0) AS start FROM ethos.sessions WHERE updated >= $1
"""


async def events(
    fetch: Fetch,
    after: int,
    since: datetime | None,
    tenant: str | None,
    session: str | None,
    after_seq: int,
    **filters: Any,
) -> list[Event]:
    spans = await fetch(_SPAN_OF_TURN, filters["turn"], session) if filters["turn"] is not None else []
    if session is None and not spans:
        return await _read(fetch, await _conditions(fetch, after, since, tenant), "position", **filters)
    where = _of_time_and_tenant(since, tenant)
    for span in spans:
        session, after_seq = span["id"], max(after_seq, span["previous"] or 0)
        where.add("seq < {}", span["next"])
    where.add(_OF_SESSION, session)
    where.add("seq > {}", after_seq)
    if after:
        # A follower is near the end, so the cursor's `seq` is sought from there.
        seen = f"SELECT seq FROM ethos.events WHERE {_OF_SESSION} AND position + 0 <= {{}} ORDER BY seq DESC LIMIT 1"
        where.add(f"seq > coalesce(({seen}), 0)", session, after)
    return await _read(fetch, where, "seq", **filters)


async def usage(fetch: Fetch, tenant: str | None, since: datetime | None) -> Usage:
    where = await _conditions(fetch, 0, since, tenant)
    tokens = ", ".join(f"coalesce(sum({name}), 0)::bigint AS {name}" for name in _TOKENS)
    columns = ", ".join(f"{name} bigint" for name in _TOKENS)
    # PostgreSQL's JSON refuses a NUL, which a name may hold.
    (row,) = await fetch(
        f"SELECT {tokens}, CASE WHEN count(cost_usd) = count(*) THEN coalesce(sum(cost_usd), 0) END AS cost_usd "
        f"FROM (SELECT body FROM ethos.events WHERE type = 'usage' AND {where}) AS chosen, "
        rf"json_to_record(replace(body, E'\\u0000', E'\\u0020')::json) AS used ({columns}, cost_usd float8)",
        *where.values,
    )
    return Usage(**row)


async def _read(
    fetch: Fetch,
    where: rows.Conditions,
    order: str,
    *,
    turn: str | None,
    audiences: Collection[str] | None,
    types: Collection[str] | None,
    limit: int,
) -> list[Event]:
    where.add("turn = {}", turn)
    where.add("audience = ANY({})", None if audiences is None else list(audiences))
    where.add("type = ANY({})", None if types is None else list(types))
    query = f"SELECT position, body FROM ethos.events WHERE {where} ORDER BY {order} LIMIT ${len(where.values) + 1}"
    return [rows.read_event(row) for row in await fetch(query, *where.values, limit)]


async def _conditions(fetch: Fetch, after: int, since: datetime | None, tenant: str | None) -> rows.Conditions:
    if since and not after:
        after = (await fetch(_START, since))[0]["start"]
    where = _of_time_and_tenant(since, tenant)
    where.add("position > {}", after)
    return where


def _of_time_and_tenant(since: datetime | None, tenant: str | None) -> rows.Conditions:
    where = rows.Conditions()
    where.add(f"{EVENT_TIME} >= {{}}", since)
    theirs = "left(tenant, 200) = left({0}, 200) AND tenant = {0}"
    where.add(f"session IN (SELECT number FROM ethos.sessions WHERE {theirs})", tenant)
    return where
