"""Reads and writes of records outside a turn's batch. Each is one statement."""

import json
from datetime import datetime

from attrs import evolve

from ethos_runtime.store import StoredRecord, wrong_tenant

from . import rows
from .database import Fetch

_NAMED = "kind = $1 AND session = (SELECT number FROM ethos.sessions WHERE id = $2) AND key = $3"
_NUMBER = "(SELECT number FROM ethos.sessions WHERE id = {})"
COLUMNS = (
    "(SELECT id FROM ethos.sessions WHERE number = session) AS session_id, "
    "kind, key, tenant, turn, sender, quotes_others, due, data, length(blob) AS size, written, version"
)


async def read(fetch: Fetch, session: str, kind: str, key: str) -> StoredRecord | None:
    found = await fetch(f"SELECT {COLUMNS}, blob FROM ethos.records WHERE {_NAMED}", kind, session, key)
    return rows.read_record(found[0]) if found else None


async def page(
    fetch: Fetch,
    kind: str,
    *,
    session: str | None = None,
    tenant: str | None = None,
    turn: str | None = None,
    sender: str | None = None,
    due_by: datetime | None = None,
    after: StoredRecord | None = None,
    limit: int | None = None,
) -> list[StoredRecord]:
    where = rows.Conditions()
    where.add("kind = {}", kind)
    where.add(f"session = {_NUMBER}", session)
    where.add("left(tenant, 100) = left({0}, 100) AND tenant = {0}", tenant)
    where.add("turn = {}", turn)
    where.add("left(sender, 200) = left({0}, 200) AND sender = {0}", sender)
    # The coalesce keeps the planner from finding one session's records by going through all that are due.
    due = "due" if session is None else "coalesce(due, 'infinity')"
    where.add(f"{due} <= {{}}", due_by)
    order = f"{due}, session, key" if due_by else "session, key"
    if after and due_by:
        where.add(f"({order}) > ({{}}, {_NUMBER}, {{}})", after.due, after.session, after.key)
    elif after:
        where.add(f"({order}) > ({_NUMBER}, {{}})", after.session, after.key)
    query = f"SELECT {COLUMNS} FROM ethos.records WHERE {where} ORDER BY {order} LIMIT ${len(where.values) + 1}"
    return [rows.read_record(row) for row in await fetch(query, *where.values, limit)]


async def put(fetch: Fetch, record: StoredRecord) -> StoredRecord | None:
    item = rows.record_row(record, record.session, record.tenant)
    (row,) = await fetch("SELECT * FROM ethos.put_record($1, $2, $3)", record.session, item, record.version)
    if row.pop("owner") != record.tenant:
        raise wrong_tenant(record.session)
    if row["written"] is None:
        return None
    return evolve(record, data=json.loads(item["data"]), blob=None, version=item["version"], **row)


async def delete(fetch: Fetch, record: StoredRecord) -> bool:
    statement = f"DELETE FROM ethos.records WHERE {_NAMED} AND version = $4 RETURNING 1"
    return bool(await fetch(statement, record.kind, record.session, record.key, record.version))
