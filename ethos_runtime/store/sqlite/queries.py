"""Reads the log by time and tenant. No index serves these, so that turns pay nothing for them."""

from datetime import datetime
from sqlite3 import Connection
from typing import Any

from ...events import Event
from ...providers import Usage
from . import rows

# An event's time as `time_text` gives it. The runtime writes UTC; SQLite reads any other zone to the millisecond.
EVENT_TIME = """
    CASE WHEN json_extract(body, '$.time') LIKE '%Z' THEN json_extract(body, '$.time')
    ELSE strftime('%Y-%m-%dT%H:%M:%f000Z', json_extract(body, '$.time')) END
"""
_OF_TENANT = "(SELECT tenant FROM sessions WHERE sessions.id = session) = ?"
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# Times need not rise through the log, but they do within a session. Each recent one is read back from its end.
_FIRST_SINCE = f"""
    SELECT min((
        SELECT id FROM events WHERE session = sessions.id AND seq > coalesce(
            (SELECT seq FROM events WHERE session = sessions.id AND {EVENT_TIME} < ? ORDER BY seq DESC LIMIT 1), 0
        ) ORDER BY seq LIMIT 1
    )) FROM sessions WHERE updated >= ?
"""


def time_text(time: datetime) -> str:
    return str(rows.stamp(time)).replace("+00:00", "Z")


def usage(db: Connection, tenant: str | None, since: datetime | None) -> Usage:
    conditions = [("id > ?", _start(db, since)), *_conditions(since, tenant)]
    tokens = ", ".join(f"coalesce(sum(json_extract(body, '$.{name}')), 0)" for name in _TOKENS)
    *sums, cost, unpriced = db.execute(
        f"SELECT {tokens}, total(json_extract(body, '$.cost_usd')), sum(json_extract(body, '$.cost_usd') IS NULL) "
        f"FROM events WHERE type = 'usage' AND {' AND '.join(condition for condition, _ in conditions)}",
        [value for _, value in conditions],
    ).fetchone()
    return Usage(**dict(zip(_TOKENS, sums, strict=True)), cost_usd=None if unpriced else cost)


def events(db: Connection, /, after: int, since: datetime | None, tenant: str | None, **filters: Any) -> list[Event]:
    return rows.events(db, after=after or _start(db, since), also=_conditions(since, tenant), **filters)


def _start(db: Connection, since: datetime | None) -> int:
    """A position that comes before every event since that time."""
    if since is None:
        return 0
    head = rows.head(db)  # taken first, so that what is committed meanwhile comes after it
    (first,) = db.execute(_FIRST_SINCE, [time_text(since), rows.stamp(since)]).fetchone()
    return head if first is None else int(first) - 1


def _conditions(since: datetime | None, tenant: str | None) -> list[tuple[str, object]]:
    conditions: list[tuple[str, object]] = []
    if tenant is not None:
        conditions.append((_OF_TENANT, tenant))
    if since is not None:
        conditions.append((f"{EVENT_TIME} >= ?", time_text(since)))
    return conditions
