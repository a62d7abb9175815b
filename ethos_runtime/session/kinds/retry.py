"""Runs a session's last message again, in the place of the turn that answered it."""

from attrs import frozen

from ...errors import ConfigError
from ...events import Notice, TurnStart
from ...providers import Message
from ...store.contract import rewound_turns
from ..attachments import attachments_of
from ..ownership import after_handoffs
from ..turn.state import RunningTurn
from .ask import answer
from .rewind import Tail, events_after, replaced_by, restored, starts_after, tail_holding, take_out
from .steps import receive, take_session, working

_FIRST_WINDOW = 256
# A job's turn says that it is one before it does anything.
_FIRST_NOTICES = 10


@frozen(kw_only=True)
class _LastAsked:
    """The last message that was put to a model. `turns` are its own, and those that went on from it."""

    start: TurnStart
    message: Message
    turns: set[str]
    tail: Tail


async def retry(turn: RunningTurn) -> None:
    """The earlier turn goes only once this one is ready to run. Messages that were added since then stay."""
    await take_session(turn)
    turn.open_log()
    last = await _find_last_asked(turn)
    await _check_may_repeat(turn, last)
    message, store, session = last.message, turn.services.store, turn.binding.session
    files = await attachments_of(store, session, message)
    turn.go_on_with(turn.options | {"sender": message.sender, "sender_name": message.sender_name, "attachments": files})
    if "handed" in turn.journal.state:  # a hand-off in the earlier try goes with it
        before = restored(turn.journal.state, await replaced_by(store, session, last.turns))
        turn.go_on_with(turn.options, after_handoffs(turn.binding, before, turn.services.personalities))
    turn.inbox.takes_steers = True
    await turn.find_deps()
    received = await receive(turn, message.text, message.origin, again=True)
    async with working(turn, asks_model=True) as scope:
        await take_out(turn, last.turns, last.tail, last.start.seq or 0)
        steers = await events_after(turn, last.start.seq or 0, ("steer",))
        if count := sum(steer.turn in last.turns for steer in steers):
            told = f"The {count:,} steer(s) of the earlier try were taken out with it. Send again any that still hold."
            turn.journal.emit(Notice, kind="steer", message=told)
        await answer(turn, scope, received)


async def _check_may_repeat(turn: RunningTurn, last: _LastAsked) -> None:
    if turn.context.sender not in (None, last.message.sender):
        raise ConfigError("The last message is somebody else's, so it was not run again. Send one of your own.")
    # By its notice, since the messages of 0.2 have no `origin`.
    events = await turn.services.store.events(
        session=turn.binding.session, turn=last.start.turn, types=("notice",), limit=_FIRST_NOTICES
    )
    if any(isinstance(event, Notice) and event.kind == "schedule" for event in events):
        raise ConfigError(
            "The last message came from a scheduled job, which runs only when it is due and under its own rights. "
            "Send a message of your own."
        )


async def _find_last_asked(turn: RunningTurn) -> _LastAsked:
    rewound = await rewound_turns(turn.services.store, turn.binding.session)
    window = _FIRST_WINDOW
    while True:
        after_seq = max(turn.hold.lease.last_seq - window, 0)
        starts = await starts_after(turn, after_seq)
        tail = await tail_holding(turn, {start.turn for start in starts})
        first_of = {message.turn: message for message in reversed(tail.messages)}
        in_view = [start for start in starts if start.turn not in rewound]
        refused: set[str] = set()
        for start in reversed(in_view):
            message = first_of.get(start.turn)
            if message is None and start.text and start.personality is None:
                refused.add(start.text)
            if start.model and message and message.role == "user" and not (start.resumes or start.continues):
                if refused - {start.text}:  # one with the same text is a retry that could not start
                    raise ConfigError("The last message was refused, and so was not stored. Send it again.")
                turns = {start.turn}
                for later in in_view:
                    if later.resumes in turns or later.continues in turns:
                        turns.add(later.turn)
                return _LastAsked(start=start, message=message, turns=turns, tail=tail)
        if after_seq == 0:
            raise ConfigError("There is nothing to retry: no message of this session has been put to a model.")
        window *= 8
