"""Carries on a turn that a crash or a shutdown cut off, when its message or its resume comes again with the same key.

The history has every step that was stored, so the loop simply goes on. A changing call is in the log before it runs,
so the log says which calls may have taken effect, and none of those runs again.
"""

from collections.abc import Sequence
from typing import TypeVar

from attrs import frozen

from ...agent.loop import Loop
from ...agent.model_view import reply_message
from ...errors import INTERRUPTED_BY
from ...eventlog.reader import paged_events
from ...events import Event, Handoff, MessageEvent, Notice, Steer, ToolEnd, ToolStart, TurnStart
from ...providers import Message, Text, ToolReply
from ...store.contract import rewound_turns
from ...store.erasure import ERASED
from ...text import clip, to_json
from ...tools.dispatch.dispatcher import INTERRUPTED, NEVER_RAN, identity_of
from ...tools.held_calls import PENDING
from ...tools.scope import Scope
from ..pauses.pause import paused
from ..pauses.record import read_pauses
from ..turn.end import Repeated
from ..turn.state import RunningTurn
from .rewind import turns_from

# A turn that kills each worker which takes it must not go round for ever.
_MOST_TRIES = 10
_TYPES = ("turn_start", "tool_start", "tool_end", "steer", "handoff")
_QUOTED_CHARS = 300

E = TypeVar("E", bound=Event)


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

    async def carry_on(self, turn: RunningTurn, loop: Loop) -> bool:
        """Make the loop ready to go on. True if the answer was stored already. Raises Paused if a pause was."""
        for pause in await read_pauses(turn.services.store, session=turn.binding.session, tenant=None):
            if pause.turn in self.turns and not pause.is_expired:
                raise paused([entry.call for entry in pause.unsettled], pause.pending())
        loop.steps = sum(message.role == "assistant" for message in self.messages)
        loop.scope.budget.used += len(self.of_type(ToolStart))
        _bar_calls_in_doubt(turn, loop.scope, self)

        untold = [*_replies_to_calls_never_begun(turn, self), *_unread_steers(turn, self), *_notes(turn, self)]
        last = self.messages[-1] if self.is_latest and not untold else None
        if last and last.role == "assistant" and not last.calls and await loop.answer.accepts(last.text):
            loop.text = last.text
            turn.journal.emit(MessageEvent, text=last.text, final=True)
            return True
        for message in untold:
            loop.history.add(message)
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


def _bar_calls_in_doubt(turn: RunningTurn, scope: Scope, cut_off: CutOff) -> None:
    """Those with no known outcome, and those of a script that has no result, which a model would run again."""
    ends = {end.call_id: end for end in cut_off.of_type(ToolEnd)}
    unknown = {id for id, end in ends.items() if end.code == INTERRUPTED.code and end.result != NEVER_RAN.text}
    to_check = []
    for call in cut_off.of_type(ToolStart):
        tool = scope.policy.tools.get(call.tool)
        # A script's changes to files are made when it ends, or not at all.
        if tool and (not tool.can_change or (call.parent_id and tool.effect.on == "files")):
            continue
        if call.call_id in unknown or (call.parent_id in unknown and call.call_id in ends and ends[call.call_id].ok):
            scope.shared.in_doubt.add(identity_of(call.tool, call.args))
        if call.call_id in unknown and call.turn == cut_off.turns[-1]:
            to_check.append(call.tool)
    if to_check:
        message = f"This was cut off, and may or may not have taken effect: {', '.join(dict.fromkeys(to_check))}."
        turn.journal.emit(Notice, kind="cut_off", message=message)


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


def _notes(turn: RunningTurn, cut_off: CutOff) -> list[Message]:
    notes = []
    if any(end.code == PENDING and end.turn == cut_off.turns[-1] for end in cut_off.of_type(ToolEnd)):
        notes.append("The calls that were reported as pending were dropped at a restart. Make them again if needed.")
    if not cut_off.is_latest:
        asked = next((message.text for message in cut_off.messages if message.origin == "person"), None)
        about = f"the earlier message {to_json(clip(asked, _QUOTED_CHARS))}" if asked else "the approved calls above"
        notes.append(f"A restart cut off your work on {about}. Finish whatever of that is still open, and answer.")
    text = Text(text=f"[From the runtime, not from a user] {' '.join(notes)}")
    return [Message(role="user", origin="runtime", parts=(text,), turn=turn.id)] if notes else []
