"""Takes turns out of the model's view and of search. The transcript and the log stay whole.

A rewound turn is named by a record, which the history's loader and the stores' search obey. Records outlive the
session's state, so a rewind holds after a sender is erased.
"""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from attrs import asdict, frozen

from ...agent.model_view import Compacted
from ...errors import Mistake
from ...events import Event, Notice, PendingEnd, ToolStart, TurnStart
from ...events.types import PendingOutcome
from ...providers import Message
from ...store import RecordKind, Store, StoredRecord, kinds_with
from ...store.contract import all_records, rewound_turns
from ..pauses.record import Pause, read_pauses
from ..pauses.report import lasting_note
from ..turn.state import RunningTurn
from .steps import start_writing, take_session

_FIRST_WINDOW = 64


@frozen
class Tail:
    """The end of a transcript. `start` is the index of its first message."""

    start: int
    messages: Sequence[Message]

    def index_of(self, turns: set[str]) -> int:
        """That of the first message of any of these turns, or the transcript's end."""
        indexes = (index for index, message in enumerate(self.messages, self.start) if message.turn in turns)
        return next(indexes, self.start + len(self.messages))


class _Replaced(NamedTuple):
    """What one turn replaced: keys of the session's state, and values that plugins remember."""

    state: dict[str, Any]
    values: dict[str, Any]

    def drop(self, other: Self) -> None:
        for own, names in zip(self, other, strict=True):
            for name in names:
                own.pop(name, None)


async def rewind(first: str, turn: RunningTurn) -> None:
    """Take out that turn and all that came after it."""
    await take_session(turn)
    turn.open_log()
    store, session = turn.services.store, turn.binding.session
    turns, tail, after_seq = await turns_from(first, turn)
    turns -= await rewound_turns(store, session)
    if first not in turns:
        raise Mistake(
            f"The session {session} has no turn {first!r:.80}, or it is rewound already. "
            "Give the `turn` of one of its results."
        )
    start_writing(turn)
    turn.give(await take_out(turn, turns, tail, after_seq))


async def turns_from(first: str, turn: RunningTurn) -> tuple[set[str], Tail, int]:
    """That turn and all later ones, a tail that holds their messages, and the `seq` that their events come after.

    One that carried another on began with that one, which has its message.
    """
    store, session = turn.services.store, turn.binding.session
    start_of = partial(store.events, session=session, types=("turn_start",), limit=1)
    found = await start_of(turn=first)
    while found and isinstance(found[0], TurnStart) and (earlier := found[0].continues):
        found = await start_of(turn=(first := earlier))
    after_seq = (found[0].seq or 1) - 1 if found else 0
    turns = {start.turn for start in await starts_after(turn, after_seq)}
    if found:
        tail = await tail_holding(turn, turns)
    else:  # its events may have been pruned, and then only the transcript knows it
        tail = Tail(0, await store.messages(session))
        later = tail.messages[tail.index_of({first}) :]
        turns = turns | {message.turn for message in later if message.turn} if later else set()
    return turns, tail, after_seq


async def starts_after(turn: RunningTurn, seq: int) -> list[TurnStart]:
    """The starts of the session's turns past that place in its log."""
    return [event for event in await events_after(turn, seq, ("turn_start",)) if isinstance(event, TurnStart)]


async def events_after(turn: RunningTurn, seq: int, types: Sequence[str]) -> list[Event]:
    events: list[Event] = []
    while page := await turn.services.store.events(session=turn.binding.session, after_seq=seq, types=types):
        events += page
        seq = page[-1].seq or 0
    return events


async def tail_holding(turn: RunningTurn, latest_turns: set[str]) -> Tail:
    """Enough of the transcript to hold every message of these turns. A long one is not read whole."""
    window = _FIRST_WINDOW
    while True:
        start = max(turn.hold.lease.message_count - window, 0)
        messages = await turn.services.store.messages(turn.binding.session, start)
        if start == 0 or (messages[0].turn and messages[0].turn not in latest_turns):
            return Tail(start, messages)
        window *= 4


async def take_out(turn: RunningTurn, turns: set[str], tail: Tail, after_seq: int) -> str:
    """Hide these turns, with their summaries, pauses, variables and remembered values. Gives what the user is told.

    Their events come after `after_seq`, unless they have been pruned.
    """
    store, session, journal = turn.services.store, turn.binding.session, turn.journal
    pauses = [pause for pause in await read_pauses(store, session=session, tenant=None) if pause.turn in turns]
    events = await events_after(turn, after_seq, ("turn_start", "tool_start", "pending_end"))
    events = [event for event in events if event.turn in turns]
    calls = [event for event in events if isinstance(event, ToolStart) and event.parent_id is None]
    stored_jobs = await all_records(store, RecordKind.JOB, session=session) if calls else []
    jobs = [job.data["id"] for job in stored_jobs if job.turn in turns and job.data["due"]]
    replaced = await replaced_by(store, session, turns)
    deleted = [
        record
        for kind in kinds_with(rewind="deleted")
        for record in await all_records(store, kind, session=session)
        if record.turn in turns
    ]
    if calls:
        await _hide_children(store, turn, calls)

    # Nothing is awaited from here on, so all of this is stored in one write.
    for hidden in turns:
        journal.put_record(StoredRecord(session=session, kind=RecordKind.REWOUND, key=hidden))
    for pause in pauses:
        pause.delete(journal)
    if ended := _ends_of_earlier_pauses(events, turns, pauses):
        journal.add(lasting_note(ended))
    if "compacted" in journal.state:
        journal.remember(compacted=asdict(Compacted.of(journal.state).rewound(tail.index_of(turns), turns)))
    if replaced:
        journal.restore(dict.fromkeys(journal.state) | restored(journal.state, replaced))
    for record in deleted:
        journal.delete_record(record.kind, record.key)
    turn.hold.cached.view = None
    turn.services.policies.scripts.forget_files(session)

    told = f"Took {len(turns):,} turn(s) out of the conversation."
    if pauses:
        told += f" The calls that {len(pauses):,} of them held will never run."
    if calls:
        told += " What their tools did is not undone."
    if jobs:
        told += f" The jobs that they scheduled will still fire, unless they are cancelled: {', '.join(jobs)}."
    journal.emit(Notice, kind="rewind", message=told)
    await journal.commit()
    return told


def restored(state: Mapping[str, Any], replaced: Sequence[_Replaced]) -> dict[str, Any]:
    """A session's state as it was before these changes."""
    for old, old_values in reversed(replaced):
        values = {name: value for name, value in (state.get("plugins", {}) | old_values).items() if value is not None}
        state = {**state, **old, "plugins": values}
    return {key: value for key, value in state.items() if value is not None}


async def replaced_by(store: Store, session: str, turns: set[str]) -> list[_Replaced]:
    """What each of these turns replaced, earliest first.

    A value is left out if a later turn that stays has changed it, as a direct call before a retry can.
    """
    found: list[_Replaced] = []
    for listed in await all_records(store, RecordKind.REPLACED_VALUES, session=session):
        if (found or listed.turn in turns) and (record := await store.record(session, listed.kind, listed.key)):
            replaced = _Replaced(dict(record.data), json.loads(record.blob or b"{}"))
            if record.turn in turns:
                found.append(replaced)
            else:
                for earlier in found:
                    earlier.drop(replaced)
    return found


def _ends_of_earlier_pauses(
    events: Sequence[Event], turns: set[str], dropped: Sequence[Pause]
) -> list[tuple[str, str, PendingOutcome]]:
    """How these turns ended the calls of turns that stay. A model that still saw them pending might make them again."""
    resumes: set[str] = set()
    for start in (event for event in events if isinstance(event, TurnStart) and event.model):
        if start.resumes and (start.resumes not in turns or start.resumes in resumes):
            resumes.add(start.turn)
    ended = [
        (end.tool, end.call_id, end.outcome) for end in events if isinstance(end, PendingEnd) and end.turn in resumes
    ]
    for pause in dropped:
        if pause.turn in resumes:  # it took that turn's id when one of its calls held more
            ended += [
                (one.call.tool, one.call.call_id, "unknown" if one.started else "not_run") for one in pause.unsettled
            ]
    return ended


async def _hide_children(store: Store, turn: RunningTurn, calls: Sequence[ToolStart]) -> None:
    """Delegated turns have sessions of their own, which search would still find."""
    call_ids, tenant, cursor = {call.call_id for call in calls}, turn.binding.tenant, calls[0].cursor
    descendants: set[str] = set()
    while page := await store.events(after=cursor, tenant=tenant, types=("turn_start",)):
        for start in page:
            if not (isinstance(start, TurnStart) and start.parent):
                continue
            outer = start.session.rpartition("/")[0]
            if outer in descendants or (outer == turn.binding.session and start.parent in call_ids):
                descendants.add(start.session)
                hidden = StoredRecord(session=start.session, kind=RecordKind.REWOUND, key=start.turn, tenant=tenant)
                await store.put_record(hidden)
        cursor = page[-1].cursor
