"""What a turn can do: hold a conversation, compact it, or make one call with no model."""

import secrets
from contextlib import suppress

from ...agent.answers import AnswerCheck
from ...agent.client import ModelClient
from ...agent.compaction import Compactor
from ...agent.history import History
from ...agent.loop import Loop
from ...agent.output import Output
from ...agent.prompt import build_prompt
from ...errors import ConfigError, Halt
from ...personality.model import Personality
from ...providers.models import Model
from ...tools import ToolResult
from ...tools.scope import Scope
from ..attachments import without_useless_paths
from ..pauses.report import close_expired
from ..turn.state import RunningTurn
from .steps import Incoming, accept, screened


class Work:
    """What a turn does while it holds its session. Returning from `run` completes the turn."""

    # What was said to start the turn. It stays empty until `prepare` has found that it may be logged.
    message = ""
    sender_name: str | None = None
    # The paused turn that this one answers.
    resumes: str | None = None
    steerable = False
    # Work that runs no tool and asks no model has no use for a policy, and does `write` in the place of `run`.
    needs_scope = True
    # For the turn's result. They are read however the turn ends.
    text = ""
    output: object = None
    # What the caller got wrong, where only the held session could show it. A method that awaits the turn raises it.
    mistake: ConfigError | None = None

    async def before_waiting(self, turn: RunningTurn) -> None:
        """Runs before the turn waits for its session. If it raises, the turn ends and nothing of it is stored."""
        return

    async def admit(self) -> None:
        """Runs once the session is held. If it raises, the turn ends and nothing of it is stored."""
        return

    async def prepare(self, turn: RunningTurn) -> None:
        """Runs before anything of the turn is logged."""
        return

    def choose_model(self, turn: RunningTurn, personality: Personality) -> str | None:
        """The id of the model that the work will ask, if it asks one."""
        return None

    def recall_output(self, text: str) -> object:
        """The output of an earlier turn that ended with this text."""
        return None

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        raise NotImplementedError

    async def write(self, turn: RunningTurn) -> None:
        raise NotImplementedError


class _ModelWork(Work):
    """Work that asks a model about the session's history."""

    _model: Model

    def choose_model(self, turn: RunningTurn, personality: Personality) -> str | None:
        self._model = turn.services.choose_model(personality, turn.options.get("model"))
        return self._model.id


class Conversation(_ModelWork):
    """Adds a message to the history, and lets the loop answer it. `shape` is the type that the answer must have."""

    steerable = True
    _incoming: Incoming

    def __init__(self, message: str, shape: object = None) -> None:
        self._given = message
        self._shape = None if shape is None else Output(shape)

    async def prepare(self, turn: RunningTurn) -> None:
        self.message = await screened(turn, self._given)
        self._incoming = await accept(turn, self.message)
        self.sender_name = self._incoming.message.sender_name

    def recall_output(self, text: str) -> object:
        with suppress(ValueError):
            return self._shape.parse(text) if self._shape else None
        return None

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        loop = await self._assemble_loop(turn, personality, scope)
        await close_expired(turn, loop.history)
        self._incoming.keep_files(turn.journal)
        loop.history.add(without_useless_paths(self._incoming.message, scope.policy))
        try:
            await loop.run()
        finally:
            self.text, self.output = loop.text, loop.answer.output

    async def _assemble_loop(self, turn: RunningTurn, personality: Personality, scope: Scope) -> Loop:
        services, shape = turn.services, self._shape
        history = await turn.hold.open_history(turn.journal, turn.id)
        extras = [turn.options.get("instructions"), shape.instructions if shape else None]
        prompt = await build_prompt(scope, personality.instructions, services.contributors, extras)
        client, retries = _client(turn, scope, self._model), services.config.sessions.output_retries
        return Loop(
            history=history,
            compactor=_compactor(turn, history, client, overhead=prompt.size),
            client=client,
            dispatcher=services.dispatcher,
            answer=AnswerCheck(scope=scope, history=history, shape=shape, output_retries=retries),
            steers=turn.inbox,
            scope=scope,
            journal=turn.journal,
            prompt=prompt,
            model=self._model,
        )


class Compaction(_ModelWork):
    """Puts a summary in the place of all that the model sees."""

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        history = await turn.hold.open_history(turn.journal, turn.id)
        self.text = await _compactor(turn, history, _client(turn, scope, self._model)).summarize_all(self._model)


class SingleCall(Work):
    """Makes one call with no model. Its result is the turn's output."""

    def __init__(self, tool: str, args: object) -> None:
        self._tool, self._args = tool, args

    def recall_output(self, text: str) -> ToolResult:
        message = "A call with this key was already made, so nothing ran again. Its `tool_end` event has the outcome."
        return ToolResult.failure("duplicate", message)

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        call_id = f"call_{secrets.token_hex(8)}"
        self.output = await turn.services.dispatcher.dispatch(scope, self._tool, self._args, call_id)
        scope.plan.put_in_order([call_id])
        if reason := scope.stop_reason:
            raise Halt(reason)


def _client(turn: RunningTurn, scope: Scope, model: Model) -> ModelClient:
    return ModelClient(
        scope=scope,
        models=turn.services.models,
        watchers=turn.services.dispatcher.watchers,
        journal=turn.journal,
        spending=turn.spending,
        provider=model.provider,
        recorder=turn.services.requests.recorder(scope, turn.journal, turn.hold.cached.stored),
    )


def _compactor(turn: RunningTurn, history: History, client: ModelClient, overhead: int = 0) -> Compactor:
    settings = turn.services.config.sessions
    return Compactor(history=history, client=client, journal=turn.journal, settings=settings, overhead=overhead)
