"""Makes a new session out of the history before one turn.

The copied messages keep their turns' ids, and each person who spoke in those turns gets a `speaker` record in the fork.
That is how a session whose events were pruned is found and erased, so a fork is too.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import asdict, evolve, frozen

from ...agent.model_view import Compacted
from ...errors import Mistake
from ...eventlog.labels import marked_source
from ...events import Notice, PendingEnd, PendingEvent, TurnEnd
from ...providers import Message
from ...store import Batch, RecordKind, StoredRecord
from ...store.contract import all_records
from ...store.erasure import what_was_said
from ...store.kinds import STATE
from ..pauses.report import lasting_note
from ..turn.handle import Turn
from ..turn.state import RunningTurn
from .rewind import events_after, replaced_by, restored, turns_from
from .steps import start_writing, take_session


@frozen(kw_only=True)
class _History:
    """What a fork starts with. Its `records` are listed without their bytes."""

    session: str
    tenant: str | None
    messages: Sequence[Message]
    records: Sequence[StoredRecord]
    state: dict[str, Any]


async def fork(first: str, new_session: str, turn: RunningTurn) -> None:
    """It holds the session and logs nothing there. The fork's own first turn says where it came from."""
    store = turn.services.store
    if await store.sessions(id=new_session):  # before its lease is waited for
        raise _taken(new_session)
    await take_session(turn)
    history = await _history_before(first, turn)
    binding = evolve(turn.binding, session=new_session)
    writing, has_begun = RunningTurn(turn.services, binding, {}, turn.run_child), asyncio.Event()
    try:
        async with Turn(lambda: writing.start(partial(_take_in, history, first, has_begun))) as running:
            await running.wait()
        if writing.error:
            raise writing.error
        # An erasure since the history was read could not have found the fork yet, and has taken this lease.
        await store.append(turn.hold.lease, Batch())
    except BaseException:
        if has_begun.is_set():
            await store.delete_session(new_session)
        raise


async def _history_before(first: str, turn: RunningTurn) -> _History:
    store, session = turn.services.store, turn.binding.session
    later, tail, _ = await turns_from(first, turn)
    if first not in later:
        raise Mistake(f"The session {session} has no turn {first!r:.80}. Give the `turn` of one of its results.")
    end = tail.index_of(later)
    messages = (tail.messages if tail.start == 0 else await store.messages(session))[:end]
    kept = {message.turn for message in messages}

    events = await events_after(turn, 0, ("turn_start", "steer", "turn_end", "pending", "pending_end"))
    speakers = {(event.turn, event.sender) for event in what_was_said(events)}
    speakers |= {(one.turn or "", one.sender) for one in await all_records(store, RecordKind.SPEAKER, session=session)}
    records = [
        StoredRecord(session=session, kind=RecordKind.SPEAKER, key=f"fork {number}", turn=said_in, sender=sender)
        for number, (said_in, sender) in enumerate(speakers)
        if said_in in kept and sender
    ]

    rewound = await all_records(store, RecordKind.REWOUND, session=session)
    ended = next((event.time for event in events if isinstance(event, TurnEnd) and event.turn == first), None)
    if ended and any(record.key == first for record in rewound):  # what went with it was still there when it ran
        rewound = [record for record in rewound if record.written and record.written <= ended]
    records += [record for record in rewound if record.key in kept]
    hidden = {record.key for record in rewound}
    files = await all_records(store, RecordKind.ATTACHMENT, session=session, hidden_too=True)
    records += [record for record in files if record.turn in kept and record.turn not in hidden]

    earlier = [event for event in events if event.turn not in later and event.turn not in hidden]
    answered = {event.call_id for event in earlier if isinstance(event, PendingEnd)}
    if held := [one for one in earlier if isinstance(one, PendingEvent) and one.call_id not in answered]:
        why = "They belong to the conversation that this one was copied from, and no answer to them will come here."
        messages = [*messages, lasting_note([(one.tool, one.call_id, "unknown") for one in held], why)]

    state = restored(turn.hold.lease.state, await replaced_by(store, session, later))
    state = {key: value for key, value in state.items() if key in STATE and STATE[key].fork == "copied"}
    if "compacted" in state:
        state["compacted"] = asdict(Compacted.of(state).rewound(end, later).up_to(end))
    seen = [message for message in messages if message.turn not in hidden]
    state["labels"] = _labels_in(seen) | await _labels_on_record(first, turn) | state.get("labels", {})
    return _History(session=session, tenant=turn.binding.tenant, messages=messages, records=records, state=state)


def _labels_in(messages: Sequence[Message]) -> dict[str, str]:
    """A session from 0.2 has the marks on its untrusted texts, but no label."""
    sources = (marked_source(message.text) for message in messages if message.role != "assistant")
    return {"untrusted": source} if (source := next(filter(None, sources), None)) else {}


async def _labels_on_record(first: str, turn: RunningTurn) -> dict[str, str]:
    """Those that the turn began with. The session's state has lost them if a rewind went further back."""
    record = await turn.services.store.record(turn.binding.session, RecordKind.REQUEST, first)
    return dict(record.data.get("setting", {}).get("state", {}).get("labels", {})) if record else {}


async def _take_in(history: _History, first: str, has_begun: asyncio.Event, turn: RunningTurn) -> None:
    await take_session(turn)
    store, session, journal = turn.services.store, turn.binding.session, turn.journal
    if turn.binding.tenant != history.tenant or await store.sessions(id=session):
        raise _taken(session)
    turn.open_log()
    has_begun.set()
    # Not as this turn's own changes, which a rewind to one of the copied turns would take back.
    journal.restore(history.state)
    start_writing(turn)
    message = f"This session is a fork of {history.session}, with the history before {first}."
    journal.emit(Notice, kind="fork", message=message, audience="dashboard")
    for record in history.records:
        if record.size:
            await journal.commit()  # so that only one file at a time is in memory
            record = await store.record(record.session, record.kind, record.key) or record
        journal.put_record(evolve(record, session=session))
    for copied in history.messages:
        journal.add(copied)
    journal.restore({key: history.state.get(key) for key in ("labels", "addresses")})  # not those of rewound messages


def _taken(session: str) -> Mistake:
    return Mistake(f"There is a session {session} already. Give the fork another id, or leave it out.")
