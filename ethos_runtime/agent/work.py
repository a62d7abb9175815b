"""The two things that a turn can do: hold a conversation, or make one call with no model."""

import asyncio
import secrets
from typing import Any

from ..errors import ConfigError, describe
from ..events import Notice
from ..personality.model import Personality
from ..providers import Image, Message, Part, Text, Usage
from ..providers.models import Model
from ..tools import ToolContext, ToolResult
from ..tools.scope import Scope
from .loop import Halt, Loop
from .running import RunningTurn

_CONTEXT_TIMEOUT_SECONDS = 10


class Conversation:
    steerable = True
    output = None
    _model: Model

    def __init__(self, prompt: str) -> None:
        self.prompt = prompt
        self._loop: Loop | None = None

    @property
    def text(self) -> str:
        return self._loop.text if self._loop else ""

    @property
    def usage(self) -> Usage:
        return self._loop.usage if self._loop else Usage()

    def choose_model(self, turn: RunningTurn, personality: Personality) -> str:
        self._model = turn.services.choose_model(personality, turn.options.get("model"))
        return self._model.id

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        services, mask = turn.services, scope.masker.mask
        prompt = self._message(turn, scope)
        if turn.memory.transcript is None:
            turn.memory.transcript = await services.store.messages(scope.session)
        context = [*await _contributions(turn, scope), turn.options.get("instructions")]
        self._loop = loop = Loop(
            scope=scope,
            journal=turn.journal,
            dispatcher=services.dispatcher,
            model=self._model,
            models=services.models,
            instructions=mask(personality.instructions),
            context=mask("\n\n".join(filter(None, context))),
            transcript=turn.memory.transcript,
            steers=[] if turn.steers is None else turn.steers,
        )
        try:
            await loop.run(prompt)
        finally:
            loop.take_steers()  # those that came too late are kept for the next turn

    def _message(self, turn: RunningTurn, scope: Scope) -> Message:
        parts: list[Part] = [Text(text=scope.masker.mask(self.prompt))] if self.prompt.strip() else []
        for file in turn.options.get("attachments", ()):
            if not file.media_type.startswith("image/"):
                raise ConfigError(
                    f"Only images can be attached, not {file.media_type}. Put other files in the workspace."
                )
            parts.append(Image(data=file.data, media_type=file.media_type))
        if not parts:
            raise ConfigError("The message is empty. Send some text or an image.")
        return Message(role="user", parts=tuple(parts), sender=scope.sender, turn=scope.turn)


async def _contributions(turn: RunningTurn, scope: Scope) -> list[str | None]:
    texts = []
    for contributor in turn.services.contributors:
        try:
            async with asyncio.timeout(_CONTEXT_TIMEOUT_SECONDS):
                texts.append(await contributor.context(ToolContext[Any](scope)))
        except Exception as error:
            message = f"{type(contributor).__name__} added nothing to the prompt: {describe(error)}"
            turn.journal.emit(Notice, kind="context", message=message, audience="dashboard")
    return texts


class SingleCall:
    prompt = text = ""
    steerable = False
    usage = Usage()

    def __init__(self, tool: str, args: object) -> None:
        self._tool, self._args = tool, args
        self.output: ToolResult | None = None

    def choose_model(self, turn: RunningTurn, personality: Personality) -> None:
        return None

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        call_id = f"call_{secrets.token_hex(8)}"
        self.output = await turn.services.dispatcher.dispatch(scope, self._tool, self._args, call_id)
        if reason := scope.stop_reason:
            raise Halt(reason)
