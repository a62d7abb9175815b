"""Lists sessions. No index follows `updated`, which every turn changes."""

from datetime import datetime

from ethos_runtime.store import SessionInfo

from .database import Fetch
from .rows import Conditions

# PostgreSQL's JSON refuses a NUL, which any text may hold. Before format 3, only the log said whose a session was.
_STATE = r"replace(state, E'\\u0000', E'\\u0020')::json"
_PERSONALITY = f"""coalesce({_STATE} -> 'handed' ->> 'to', {_STATE} -> 'personality' ->> 'id', (
    SELECT personality FROM ethos.turns
    WHERE session = number AND personality IS NOT NULL ORDER BY position DESC LIMIT 1
))"""
_LATEST_FIRST = 'ORDER BY updated DESC, id COLLATE "C" DESC'
_WROTE_IN = "SELECT session FROM ethos.events WHERE left(sender, 200) = left({0}, 200) AND sender = {0}"


async def page(
    fetch: Fetch,
    limit: int | None,
    since: datetime | None,
    in_turn: bool,
    after: tuple[datetime, str] | None,
    **names: str | None,
) -> list[SessionInfo]:
    where = Conditions()
    where.add("id = {}", names["id"])
    where.add("left(tenant, 200) = left({0}, 200) AND tenant = {0}", names["tenant"])
    where.add("parent = {}", names["parent"])
    where.add("updated >= {}", since)
    where.add('(updated, id COLLATE "C") < ({}, {})', *(after or (None, None)))
    where.add(f"number IN ({_WROTE_IN})", names["sender"])
    where.add(f"{_PERSONALITY} = {{}}", names["personality"])
    tests = filter(None, ["created IS NOT NULL", "mid_turn" if in_turn else "", str(where)])
    # The page is chosen first, so that only its own personalities are looked up.
    found = await fetch(
        f"SELECT id, tenant, parent, {_PERSONALITY} AS personality, created, updated, message_count FROM ("
        f"SELECT * FROM ethos.sessions WHERE {' AND '.join(tests)} "
        f"{_LATEST_FIRST} LIMIT ${len(where.values) + 1}) AS chosen {_LATEST_FIRST}",
        *where.values,
        limit,
    )
    return [SessionInfo(**row) for row in found]
