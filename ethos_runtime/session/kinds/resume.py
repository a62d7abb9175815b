"""The turn that answers a pause: it takes on the pause's rights, runs what was approved, and lets the model go on."""

from collections.abc import Mapping
from typing import cast

from attrs import evolve

from ...agent.history import History
from ...errors import ConfigError, EthosError
from ...mistakes import check_name
from ...personality.model import Personality
from ...providers import Message, Text
from ...store.shared import wrong_tenant
from ...tools.holding import defer
from ...tools.scope import Scope
from ..pauses.answers import Answers, Matched, check_answers, choose_pause, match
from ..pauses.pause import Paused, announce
from ..pauses.record import Pause, read_pauses
from ..pauses.release import Release
from ..pauses.report import report, warn_of_shortfalls
from ..turn.handle import TurnOptions
from ..turn.state import RunningTurn
from .ask import Conversation

_NO_PAUSE = (
    "There is no open pause with these calls in this session, so nothing was run. "
    "It may have been answered already, or have expired, been rewound or been erased."
)


class Resumption(Conversation):
    """Goes on from a pause, in the place of a new message. `paused_turn` is needed when several are open."""

    _turn: RunningTurn
    _pause: Pause
    _matched: Matched

    def __init__(self, answers: Answers, paused_turn: str | None, options: TurnOptions) -> None:
        super().__init__("", options.get("output"))
        check_answers(answers)
        check_name("turn", paused_turn)
        if options.get("attachments"):
            raise ConfigError("A resume takes no attachments. Send them in a message of their own.")
        self._answers = dict(answers) if isinstance(answers, Mapping) else answers
        self._paused_turn = paused_turn
        self._answered_by = options.get("sender")

    async def before_waiting(self, turn: RunningTurn) -> None:
        """Settle which pause is meant. One that is made while this turn waits has been seen by nobody."""
        self._turn = turn
        if pause := await self._find(turn):
            self._paused_turn = pause.turn
            self._take_sender(turn, pause)
        elif self._paused_turn is None and not isinstance(self._answers, Mapping):
            self._paused_turn = turn.id  # which names no pause

    async def admit(self) -> None:
        """Read the pause again, now that no other process can change it."""
        if (pause := await self._find(self._turn)) is None:
            raise EthosError(_NO_PAUSE)
        self._pause, self.resumes = pause, pause.turn

    async def prepare(self, turn: RunningTurn) -> None:
        pause = self._pause
        self._take_sender(turn, pause)
        turn.binding = await pause.rights.restore(turn.services, turn.binding)
        stored = pause.options | ({"approve": defer} if pause.defers else {})
        given = {name: value for name, value in turn.options.items() if value is not None}
        turn.options = cast(TurnOptions, stored | given)
        turn.inbox.takes_steers = pause.has_model

    def choose_model(self, turn: RunningTurn, personality: Personality) -> str | None:
        return super().choose_model(turn, personality) if self._pause.has_model else None

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        pause = self._pause
        # First, so that no call runs for a turn that could not go on to tell of it.
        loop = await self._assemble_loop(turn, personality, scope) if pause.has_model else None
        release = Release(turn, scope, pause, self._matched)
        try:
            await release.run(self._answered_by)
        finally:
            self._conclude(turn, release, loop.history if loop else None)
        if pause.unsettled:
            raise Paused([entry.call for entry in pause.unsettled], pause.pending())
        if loop:
            try:
                await loop.run()
            finally:
                self.text, self.output = loop.text, loop.answer.output

    async def _find(self, turn: RunningTurn) -> Pause | None:
        binding = turn.binding
        pauses = await read_pauses(turn.services.store, session=binding.session, tenant=binding.tenant)
        if any(pause.rights.tenant != binding.tenant for pause in pauses):
            raise wrong_tenant(binding.session)
        try:
            if pause := choose_pause(pauses, self._answers, self._paused_turn):
                self._matched = match(pause, self._answers)
        except ConfigError as error:
            self.mistake = error
            raise
        return pause

    def _take_sender(self, turn: RunningTurn, pause: Pause) -> None:
        """The turn is the original sender's. The `sender` that it was given only names who answered."""
        turn.options["sender"] = pause.rights.sender
        turn.context = evolve(turn.context, sender=pause.rights.sender)
        turn.inbox.speak_for(turn.context, sender_only=pause.options.get("steerable_by") == "sender")

    def _conclude(self, turn: RunningTurn, release: Release, history: History | None) -> None:
        """With no await in it, so that the outcomes join the history in the batch that closes or updates the pause."""
        pause = self._pause
        if ended := [entry for entry in pause.entries if entry.outcome and not entry.told]:
            warn_of_shortfalls(turn, ended)
            text = report(ended, still_held=len(pause.unsettled))
            if history:
                history.add(Message(role="user", parts=(Text(text=text), *release.images), turn=turn.id))
            else:
                self.text = text.partition("\n")[2]  # its heading is for a model
            for entry in ended:
                entry.told = True
                if entry.by and entry.quotes_approver:
                    turn.journal.note_speaker(entry.by)
        if pause.unsettled:
            pause.resumed_in.append(turn.id)
            pause.save(turn.journal)
            announce(turn, pause, [entry for entry in release.newly_held if entry.outcome is None])
        else:
            pause.delete(turn.journal)
