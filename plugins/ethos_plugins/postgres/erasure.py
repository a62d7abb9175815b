"""Takes content out of the tables. Each erasure is one transaction, during which other writers wait."""

import json
from collections.abc import Collection

from ethos_runtime.store import (
    RecordKind,
    erase_event,
    erase_state,
    is_anothers,
    kinds_with,
    messages_left,
    turns_to_erase,
)

from . import records, rows
from .database import Fetch, Row, to_json

_CHOSEN = "session = $1 AND ($2::text[] IS NULL OR turn = ANY($2))"
_OF_SENDER = "left(sender, 200) = left($1, 200) AND sender = $1"
_THEIRS = f"{_OF_SENDER} AND tenant IS NOT DISTINCT FROM $2"
_ANOTHERS_OWN = f"kind IN ({', '.join(map(repr, kinds_with(quotes='its_sender')))}) AND sender IS NOT NULL"
_QUOTES_NOTES = f"kind IN ({', '.join(map(repr, kinds_with(quotes='others_and_notes')))})"
_ANSWERS_THAT_MAY_NAME = """
    SELECT id, position, body FROM ethos.events JOIN ethos.sessions ON number = session
    WHERE type IN ('approval_result', 'pending_end') AND strpos(body, $1) > 0 AND tenant IS NOT DISTINCT FROM $2
"""
_ERASE_RECORDS = f"""
    DELETE FROM ethos.records WHERE session = $1 AND ($3 OR quotes_others OR {_QUOTES_NOTES} OR CASE
        WHEN $2::text[] IS NULL THEN sender IS NULL OR turn IS NOT NULL
        ELSE turn = ANY($2) AND NOT ({_ANOTHERS_OWN})
    END)
"""
_ERASE_REQUESTS_SINCE = f"""
    WITH gone AS (
        DELETE FROM ethos.records WHERE {_QUOTES_NOTES} AND tenant IS NOT DISTINCT FROM $1 AND written >= $2
        RETURNING session
    )
    UPDATE ethos.sessions SET token = token + 1 WHERE number IN (SELECT session FROM gone)
"""
# What a sender added to their own note may be in the requests of any session that they wrote in.
_ERASE_REQUESTS_OF_SENDER = f"""
    WITH gone AS (
        DELETE FROM ethos.records WHERE {_QUOTES_NOTES}
        AND session IN (SELECT number FROM ethos.events JOIN ethos.sessions ON number = events.session WHERE {_THEIRS})
        RETURNING session
    )
    UPDATE ethos.sessions SET token = token + 1 WHERE number IN (SELECT session FROM gone)
"""


async def delete_session(fetch: Fetch, session: str) -> bool:
    await fetch("SELECT ethos.lock_log()")
    listed = await fetch("SELECT 1 FROM ethos.sessions WHERE id = $1 AND created IS NOT NULL", session)
    await _erase(fetch, session)
    return bool(listed)


async def forget_sender(fetch: Fetch, sender: str, tenant: str | None) -> list[str]:
    answers = await fetch(_ANSWERS_THAT_MAY_NAME, to_json(sender), tenant)  # no index helps, so writers need not wait
    answers = [row for row in answers if getattr(rows.read_event(row), "by", None) == sender]
    await fetch("SELECT ethos.lock_log()")
    await _blank(fetch, answers)
    found = await fetch(
        f"SELECT number, id FROM ethos.events JOIN ethos.sessions ON number = session WHERE {_THEIRS} "
        "UNION SELECT number, id FROM ethos.sessions "
        f"WHERE number IN (SELECT session FROM ethos.records WHERE {_THEIRS} AND kind = $3)",
        sender,
        tenant,
        RecordKind.SPEAKER,
    )
    for session in found:
        # Locked first, or pruning could turn events into speakers that are never seen here.
        await fetch("SELECT FROM ethos.sessions WHERE number = $1 FOR UPDATE", session["number"])
        said = await fetch(
            "SELECT position, body FROM ethos.events WHERE session = $1 AND type IN ('turn_start', 'steer')",
            session["number"],
        )
        speakers = await records.page(fetch, RecordKind.SPEAKER, session=session["id"])
        await _erase(
            fetch,
            session["id"],
            turns_to_erase(map(rows.read_event, said), sender, speakers),
            sender,
            spares_senders_notes=True,
        )
    await fetch(f"DELETE FROM ethos.records WHERE {_THEIRS}", sender, tenant)
    await fetch(f"DELETE FROM ethos.notes WHERE {_THEIRS}", sender, tenant)
    return list(dict.fromkeys(row["id"] for row in (*found, *answers)))


async def tenants_of(fetch: Fetch, sender: str) -> list[str | None]:
    found = await fetch(
        f"SELECT tenant FROM ethos.events JOIN ethos.sessions ON number = session WHERE {_OF_SENDER} "
        f"UNION SELECT tenant FROM ethos.records WHERE {_OF_SENDER} "
        f"UNION SELECT tenant FROM ethos.notes WHERE {_OF_SENDER}",
        sender,
    )
    return [row["tenant"] for row in found]


async def _erase(
    fetch: Fetch,
    session: str,
    turns: Collection[str] | None = None,
    sender: str | None = None,
    *,
    spares_senders_notes: bool = False,
) -> None:
    """Erase those turns of the sender's, or with None the whole session."""
    chosen = None if turns is None else list(turns)
    notes = await fetch(
        f"DELETE FROM ethos.notes WHERE ({_CHOSEN} OR session = $1 AND turn IS NULL) AND (sender IS NULL OR NOT $3) "
        "RETURNING sender, tenant",
        session,
        chosen,
        spares_senders_notes,
    )
    for owner in {(note["sender"], note["tenant"]) for note in notes if note["sender"] is not None}:
        await fetch(_ERASE_REQUESTS_OF_SENDER, *owner)
    for row in await fetch("SELECT number, tenant, noted, state FROM ethos.sessions WHERE id = $1", session):
        number = row["number"]
        await fetch("SELECT ethos.revoke($1)", number)
        await _blank_events(fetch, number, chosen, sender)
        if chosen is None:
            await fetch("DELETE FROM ethos.messages WHERE session = $1", number)
        else:
            await _erase_messages(fetch, number, row["tenant"], chosen, sender)
        await fetch(_ERASE_RECORDS, number, chosen, sender is None)
        if row["noted"]:
            await fetch(_ERASE_REQUESTS_SINCE, row["tenant"], row["noted"])
        if turns is None:
            await fetch("DELETE FROM ethos.keys WHERE session = $1", number)
            await fetch("UPDATE ethos.sessions SET created = NULL, noted = NULL WHERE number = $1", number)
        await fetch(
            "UPDATE ethos.sessions "
            "SET state = $2, message_count = (SELECT count(*) FROM ethos.messages WHERE session = $1) "
            "WHERE number = $1",
            number,
            to_json({} if turns is None or sender is None else erase_state(json.loads(row["state"]), sender)),
        )
    for child in await fetch("SELECT id FROM ethos.sessions WHERE parent = $1", session):
        await _erase(fetch, child["id"], spares_senders_notes=spares_senders_notes)


async def _erase_messages(fetch: Fetch, number: int, tenant: str | None, turns: list[str], sender: str | None) -> None:
    found = await fetch(f"SELECT id, body FROM ethos.messages WHERE {_CHOSEN} ORDER BY id", number, turns)
    left = zip(found, messages_left(list(map(rows.read_message, found)), sender), strict=True)
    kept = {row["id"]: rows.message_row(message, number, tenant) for row, message in left if message}
    await fetch(f"DELETE FROM ethos.messages WHERE {_CHOSEN} AND id <> ALL($3)", number, turns, list(kept))
    for id, row in kept.items():
        statement = "UPDATE ethos.messages SET body = $3, words = $4 WHERE session = $1 AND id = $2"
        await fetch(statement, number, id, row["body"], row["words"])


async def _blank_events(fetch: Fetch, number: int, turns: list[str] | None, sender: str | None) -> None:
    query = f"SELECT position, seq, body FROM ethos.events WHERE {_CHOSEN} AND seq > $3 ORDER BY seq LIMIT 1000"
    seq = 0
    while page := await fetch(query, number, turns, seq):
        seq = page[-1]["seq"]
        await _blank(fetch, [row for row in page if not is_anothers(rows.read_event(row), sender)])


async def _blank(fetch: Fetch, events: list[Row]) -> None:
    await fetch(
        "WITH metadata AS (DELETE FROM ethos.turn_metadata WHERE event = ANY($1)) "
        "UPDATE ethos.events SET sender = NULL, body = blank "
        "FROM unnest($1::bigint[], $2::text[]) AS blanks (place, blank) WHERE position = place",
        [row["position"] for row in events],
        [rows.event_body(erase_event(rows.read_event(row))) for row in events],
    )
