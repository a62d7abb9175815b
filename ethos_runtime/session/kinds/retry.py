"""Runs a session's last message again, in the place of the turn that answered it."""

from attrs import evolve, frozen

from ...errors import ConfigError
from ...events import Notice, TurnStart
from ...personality.model import Personality
from ...providers import Message
from ...store.contract import rewound_turns
from ...tools.scope import Scope
from ..attachments import attachments_of
from ..turn.state import RunningTurn
from .ask import Conversation
from .rewind import Tail, events_after, starts_after, tail_holding, take_out
from .steps import accept

_FIRST_WINDOW = 256
# A job's turn says that it is one before it does anything.
_FIRST_NOTICES = 10


@frozen(kw_only=True)
class _LastAsked:
    """The last message that was put to a model. `turns` are its own, and those that resumed it."""

    start: TurnStart
    message: Message
    turns: set[str]
    tail: Tail


class Retry(Conversation):
    """The earlier turn goes only once this one is ready to run. Messages that were added since then stay."""

    def __init__(self, shape: object = None) -> None:
        super().__init__("", shape)

    async def prepare(self, turn: RunningTurn) -> None:
        store = turn.services.store
        self._last = await _find_last_asked(turn)
        message = self._last.message
        if turn.context.sender not in (None, message.sender):
            raise ConfigError("The last message is somebody else's, so it was not run again. Send one of your own.")
        events = await turn.services.store.events(
            session=turn.binding.session, turn=self._last.start.turn, types=("notice",), limit=_FIRST_NOTICES
        )
        if any(isinstance(event, Notice) and event.kind == "schedule" for event in events):
            raise ConfigError(
                "The last message came from a scheduled job, which runs only when it is due and under its own rights. "
                "Send a message of your own."
            )
        turn.context = turn.inbox.context = evolve(turn.context, sender=message.sender)
        turn.options["sender"] = message.sender
        turn.options["attachments"] = await attachments_of(store, turn.binding.session, message)
        turn.options["sender_name"] = self.sender_name = message.sender_name
        self.message = message.text
        self._incoming = await accept(turn, self.message, again=True)

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        last = self._last
        await take_out(turn, last.turns, last.tail, last.start.seq)
        steers = await events_after(turn, last.start.seq or 0, ("steer",))
        if count := sum(steer.turn in last.turns for steer in steers):
            message = (
                f"The {count:,} steer(s) of the earlier try were taken out with it. Send again any that still hold."
            )
            turn.journal.emit(Notice, kind="steer", message=message)
        await super().run(turn, personality, scope)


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
            if start.model and message and message.role == "user" and not start.resumes:
                if refused - {start.text}:  # one with the same text is a retry that could not start
                    raise ConfigError("The last message was refused, and so was not stored. Send it again.")
                turns = {start.turn}
                for later in in_view:
                    if later.resumes in turns:
                        turns.add(later.turn)
                return _LastAsked(start=start, message=message, turns=turns, tail=tail)
        if after_seq == 0:
            raise ConfigError("There is nothing to retry: no message of this session has been put to a model.")
        window *= 8
