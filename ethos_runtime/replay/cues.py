"""What reaches a replayed turn's loop from outside: the recorded model's replies, and the steers that people sent."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from attrs import evolve

from ..agent.history import History
from ..events import ToolEnd, UsageEvent
from ..providers import (
    Chunk,
    Finish,
    Message,
    ModelInfo,
    ProviderError,
    Request,
    Text,
    TextChunk,
    ToolCallChunk,
    ToolUse,
    Usage,
)
from .case import EndOfRecord
from .recording import Recording

# The recorded replies fitted their requests, so no summary is ever called for.
_ENDLESS = ModelInfo(context_window=2**40)


class RecordedModel:
    """A provider that gives a recording's replies, whatever it is asked."""

    def __init__(self, recording: Recording) -> None:
        self.name, _, self.default_model = (recording.start.model or "").partition(":")
        self._recording, self._replies = recording, recording.replies
        used = (event for event in recording.events if isinstance(event, UsageEvent))
        self._usage = [event for event in used if event.finish_reason and event.step not in recording.asides]
        ends = (event for event in recording.events if isinstance(event, ToolEnd))
        self._invalid = {end.call_id for end in ends if end.code == "invalid_input"}
        self._given = 0

    def info(self, model: str) -> ModelInfo:
        return _ENDLESS

    def takes_pdfs(self, model: str) -> bool:
        return True

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        if self._given == len(self._replies):
            if (end := self._recording.end).cause == "provider":
                raise ProviderError("recorded", message=end.reason or "")
            raise EndOfRecord("The turn would go on past the end of its record.")
        number, self._given = self._given, self._given + 1
        for part in self._replies[number].parts:
            if isinstance(part, Text):
                yield TextChunk(part.text)
            elif isinstance(part, ToolUse):
                # Arguments that were no JSON are stored as none at all.
                arguments = "{" if part.id in self._invalid and not part.args else part.args
                yield ToolCallChunk(name=part.name, arguments=arguments, id=part.id)
        # Counted from the end, since a reply that was withdrawn has usage too.
        used = next(iter(self._usage[number - len(self._replies) :]), None)
        # The cost is for the session's cap. The tokens would not fit today's prompt, which would then seem cut.
        yield Usage(cost_usd=used.cost_usd if used else None)
        yield Finish((used and used.finish_reason) or "stop")

    async def problem_with(self, _: Any) -> str:
        """Checks a typed answer as it was checked then, by a class whose code is not here."""
        later, end = self._recording.later, self._recording.end
        following = later[later.index(self._replies[self._given - 1]) + 1 :]
        was_last = self._given == len(self._replies)
        return "it did not fit" if (end.cause == "output_misfit" if was_last else following) else ""


class RecordedSteers:
    """Gives the loop each steer after as many replies as came before it, or else once the model has answered.

    The loop asks at the start of every step, so `check` is called then, and may raise to end the turn.
    """

    def __init__(self, recording: Recording, history: History, check: Callable[[], Awaitable[None]]) -> None:
        self._history, self._check = history, check
        self._seen, self._replies = history.view.end, 0
        self._waiting: list[tuple[int, Message]] = []
        replies, last = 0, len(recording.replies)
        for message in recording.later:
            replies += message.role == "assistant"
            if message.origin == "person" and replies < last:  # one after the last reply was never read
                self._waiting.append((replies, evolve(message, turn=history.turn)))

    async def has_steers(self) -> bool:
        view = self._history.view
        new = view.messages[len(view.messages) - (view.end - self._seen) :]
        self._seen, self._replies = view.end, self._replies + sum(message.role == "assistant" for message in new)
        if not self._has_answered:
            await self._check()
        return bool(self._due())

    def take_steers(self) -> list[Message]:
        due = self._due()
        del self._waiting[: len(due)]
        return due

    @property
    def _has_answered(self) -> bool:
        return self._history.view.messages[-1].role == "assistant"

    def _due(self) -> list[Message]:
        is_early = self._has_answered and bool(self._waiting) and self._waiting[0][0] > self._replies
        replies = self._waiting[0][0] if is_early else self._replies
        return [message for after, message in self._waiting if after <= replies]
