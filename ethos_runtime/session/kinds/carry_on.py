"""Carries on a turn that a crash or a shutdown cut off, when its message or its resume comes again with the same key.

The history has every step that was stored, so the loop simply goes on. A changing call is in the log before it runs,
so the log says which calls may have taken effect, and none of those runs again.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from attrs import frozen

from ...agent.history import runtime_note
from ...agent.loop import Loop
from ...agent.model_view import reply_message
from ...errors import INTERRUPTED_BY
from ...eventlog.reader import paged_events
from ...events import (
    AttachmentEvent,
    Event,
    Handoff,
    MessageEvent,
    Notice,
    PendingEvent,
    Steer,
    ToolEnd,
    ToolStart,
    TurnStart,
)
from ...providers import Message, Text, ToolReply
from ...store import RecordKind, Store
from ...store.contract import rewound_turns
from ...store.erasure import ERASED
from ...text import clip, to_json
from ...tools.dispatch.dispatcher import INTERRUPTED, NEVER_RAN, identities_of, is_safe_to_repeat
from ...tools.held_calls import PENDING
from ...tools.scope import Scope
from ..pauses.pause import paused
from ..pauses.record import Pause, read_pauses
from ..turn.end import Paused, Repeated
from ..turn.state import RunningTurn
from .rewind import turns_from

# A turn that kills each worker which takes it must not go round for ever.
_MOST_TRIES = 10
_TYPES = ("turn_start", "tool_start", "tool_end", "steer", "handoff", "message", "pending", "attachment")
_QUOTED_CHARS = 300

E = TypeVar("E", bound=Event)


class _Ran(NamedTuple):
    """A call that ran well, or that may have."""

    call: ToolStart
    is_sure: bool


@frozen(kw_only=True)
class CutOff:
    """What is stored of the tries so far, oldest first."""

    turns: Sequence[str]
    events: Sequence[Event]
    messages: Sequence[Message]
    # Whether nothing has been said in the session since.
    is_latest: bool

    def of_type(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def handed_to(self) -> str | None:
        return next((event.to for event in reversed(self.of_type(Handoff))), None)

    @property
    def handed_on_by(self) -> list[str]:
        return list(dict.fromkeys(event.personality for event in self.of_type(Handoff)))

    async def own_pause(self, turn: RunningTurn) -> Pause | None:
        """One that a try has made, and that is still open."""
        pauses = await read_pauses(turn.services.store, session=turn.binding.session, tenant=None)
        return next((pause for pause in pauses if pause.turn in self.turns and not pause.is_expired), None)

    async def carry_on(self, turn: RunningTurn, loop: Loop) -> bool:
        """Make the loop ready to go on. True if the answer was stored already. Raises Paused if a pause was."""
        for steer in _unread_steers(turn, self):
            loop.history.add(steer)
        if pause := await self.own_pause(turn):
            pause.resumed_in.append(turn.id)  # the caller knows it by this turn
            pause.save(turn.journal)
            raise paused([entry.call for entry in pause.unsettled], pause.pending())
        if self.of_type(PendingEvent):
            raise Paused("The calls that this turn held have ended since.")
        if any(event.final for event in self.of_type(MessageEvent)):
            loop.text = next(message.text for message in reversed(self.messages) if message.role == "assistant")
            return await loop.answer.accepts(loop.text)

        loop.steps = sum(message.role == "assistant" for message in self.messages)
        loop.scope.budget.used += len(self.of_type(ToolStart))
        await _bar_calls_in_doubt(turn, loop.scope, self)
        for message in (*_replies_to_calls_never_begun(turn, self), *await _notes(turn, self)):
            loop.history.add(message)
        last = next(reversed(loop.history.view.messages), None)
        if last and last.role == "assistant" and not last.calls and await loop.answer.accepts(last.text):
            loop.text = last.text
            turn.journal.emit(MessageEvent, text=last.text, final=True)
            return True
        return False


async def read_cut_off(turn: RunningTurn, repeated: Repeated) -> CutOff:
    """Raises `repeated` if the earlier turn with the key is not to be carried on."""
    if repeated.end.cause not in INTERRUPTED_BY:
        raise repeated
    store, session = turn.services.store, turn.binding.session
    turns, events = list[str](), list[Event]()
    earlier: str | None = repeated.end.turn
    while earlier:
        own = [event async for event in paged_events(store, None, session=session, turn=earlier, types=_TYPES)]
        if not (own and isinstance(start := own[0], TurnStart)) or start.text == ERASED or len(turns) == _MOST_TRIES:
            raise repeated
        if not (start.model or start.resumes):  # the key was that of another kind of turn
            raise repeated
        turns, events, earlier = [earlier, *turns], own + events, start.continues
    if not set(turns).isdisjoint(await rewound_turns(store, session)):
        raise repeated
    _, tail, _ = await turns_from(turns[0], turn)
    messages = [message for message in tail.messages if message.turn in turns]
    turn.opens_with(continues=turns[-1])
    is_latest = bool(messages) and tail.messages[-1] is messages[-1]
    return CutOff(turns=turns, events=events, messages=messages, is_latest=is_latest)


async def _bar_calls_in_doubt(turn: RunningTurn, scope: Scope, cut_off: CutOff) -> None:
    """Those with no known outcome, and all those of a script or a delegation that has none."""
    own = _calls_that_ran(cut_off.events)
    unknown = {call.call_id: call for call, is_sure in own if not is_sure}
    in_doubt = [ran for ran in own if not ran.is_sure or ran.call.parent_id in unknown]
    in_doubt += await _delegated_calls(turn.services.store, list(unknown.values()))

    last_try, to_check = cut_off.of_type(TurnStart)[-1], []
    for call, is_sure in in_doubt:
        tool = scope.policy.tools.get(call.tool)
        # A script's changes to files are made when it ends, or not at all.
        if tool and (is_safe_to_repeat(tool) or (call.parent_id and tool.effect.on == "files")):
            continue
        scope.shared.in_doubt.update(identities_of(call.tool, tool, call.args))
        if not is_sure and call.time >= last_try.time:
            to_check.append(call.tool)
    if to_check:
        message = f"This was cut off, and may or may not have taken effect: {', '.join(dict.fromkeys(to_check))}."
        turn.journal.emit(Notice, kind="cut_off", message=message)


def _calls_that_ran(events: Sequence[Event]) -> list[_Ran]:
    ends = {(event.turn, event.call_id): event for event in events if isinstance(event, ToolEnd)}
    found = []
    for call in (event for event in events if isinstance(event, ToolStart)):
        end = ends.get((call.turn, call.call_id))
        if end is None or end.ok or (end.code == INTERRUPTED.code and end.result != NEVER_RAN.text):
            found.append(_Ran(call, is_sure=bool(end and end.ok)))
    return found


async def _delegated_calls(store: Store, calls: Sequence[ToolStart]) -> list[_Ran]:
    """Those of the turns that worked for these calls of one session, at any depth."""
    found, ids = list[_Ran](), {call.call_id for call in calls}
    for child in await store.sessions(parent=calls[0].session, since=calls[0].time) if calls else ():
        events = [event async for event in paged_events(store, None, session=child.id, types=_TYPES)]
        if events and isinstance(events[0], TurnStart) and events[0].parent in ids:
            own = _calls_that_ran(events)
            found += [*own, *await _delegated_calls(store, [ran.call for ran in own])]
    return found


def _replies_to_calls_never_begun(turn: RunningTurn, cut_off: CutOff) -> list[Message]:
    """A model is told of any other call without a result that its outcome is unknown."""
    begun = {call.call_id for call in cut_off.of_type(ToolStart)}
    begun |= {part.call_id for message in cut_off.messages for part in message.parts if isinstance(part, ToolReply)}
    calls = [call.id for message in cut_off.messages for call in message.calls if call.id not in begun]
    return [reply_message(id, NEVER_RAN, turn.id) for id in calls] if cut_off.is_latest else []


def _unread_steers(turn: RunningTurn, cut_off: CutOff) -> list[Message]:
    """Their senders were told that they were taken."""
    read = {turn.masker.mask_event(message.text) for message in cut_off.messages if message.role == "user"}
    unread = [steer for steer in cut_off.of_type(Steer) if steer.text not in read]
    for sender in {steer.sender for steer in unread if steer.sender}:
        turn.journal.note_speaker(sender)
    return [
        Message(role="user", parts=(Text(text=one.text),), sender=one.sender, sender_name=one.sender_name, turn=turn.id)
        for one in unread
    ]


async def _lost_files(turn: RunningTurn, cut_off: CutOff) -> list[str | None]:
    """The names of the files that the turn sent before it was cut off. Their bytes are gone unless a bot kept them."""
    session, latest = turn.binding.session, cut_off.turns[-1]
    names = [one.name for one in cut_off.of_type(AttachmentEvent) if one.turn == latest]
    if not (names and turn.binding.bot):
        return names
    records = await turn.services.store.records(RecordKind.SENT_FILE, session=session, turn=latest, limit=len(names))
    kept = {record.data["index"] for record in records}
    return [name for index, name in enumerate(names) if index not in kept]


async def _notes(turn: RunningTurn, cut_off: CutOff) -> list[Message]:
    notes = []
    if any(end.code == PENDING and end.turn == cut_off.turns[-1] for end in cut_off.of_type(ToolEnd)):
        notes.append("The calls that were reported as pending were dropped at a restart. Make them again if needed.")
    if files := await _lost_files(turn, cut_off):
        notes.append(f"The files that you sent were lost at a restart: {to_json(files)}. Send them again.")
    if not cut_off.is_latest:
        asked = next((message.text for message in cut_off.messages if message.origin == "person"), None)
        about = f"the earlier message {to_json(clip(asked, _QUOTED_CHARS))}" if asked else "the approved calls above"
        notes.append(f"A restart cut off your work on {about}. Finish whatever of that is still open, and answer.")
    return [runtime_note(" ".join(notes), turn.id)] if notes else []
