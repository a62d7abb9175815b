"""Puts many prompts to a model side by side, each by itself, for a tool."""

import asyncio
from contextlib import suppress
from typing import Any

from attrs import define, field

from ..concurrency import stop
from ..errors import ConfigError, Halt, public_reason
from ..providers import Message, ProviderError, Text
from ..providers.models import Model
from ..text import clip, to_json
from ..tools import ToolError
from .client import Fallbacks, ModelClient
from .output import Output

# After this many outages in a row, the prompts that are left would only wait to fail as well.
_MOST_OUTAGES = 32
# All the answers must fit in one result for a script. This leaves room for those that are under way, and for errors.
_MOST_ANSWER_CHARS = 750_000
_ERROR_CHARS = 200


@define(kw_only=True)
class PromptBatch:
    """One call's prompts. A prompt that fails takes no other with it, unless they could only fail too."""

    client: ModelClient
    model: Model
    # Empty if the caller chose the model.
    fallbacks: Fallbacks
    instructions: str
    shape: Output | None
    # How often an answer that is blank, or does not fit the shape, is asked for again.
    retries: int
    slots: asyncio.Semaphore
    # Why no more prompts are sent.
    _stopped: ToolError | None = field(default=None, init=False)
    _outages: int = field(default=0, init=False)
    _chars: int = field(default=0, init=False)

    async def answers(self, prompts: list[str], at_once: int) -> list[Any]:
        """In order, with a ToolError in the place of each that failed. Raises Halt if a guard objects."""
        answers: list[Any] = [None] * len(prompts)
        pending = enumerate(prompts)

        async def work() -> None:
            for index, prompt in pending:
                async with self.slots:
                    answers[index] = self._stopped or await self._answer(prompt)
                await asyncio.sleep(0)  # a model that never waits must not hold the loop

        workers = [asyncio.create_task(work()) for _ in range(min(at_once, len(prompts)))]
        try:
            await asyncio.gather(*workers)
        finally:
            await stop(workers)
        return answers

    async def _answer(self, prompt: str) -> Any:
        try:
            answer = await self._converse(prompt)
        except ToolError as error:
            return error
        except ConfigError as error:  # the schema took too long on this answer
            return ToolError("invalid_output", str(error))
        except ProviderError as error:
            if error.retryable or error.kind in ("auth", "quota"):
                self._outages += 1
                if self._outages >= _MOST_OUTAGES:
                    self._stopped = ToolError(error.kind, "It was not asked, since the model kept failing.")
            return ToolError(error.kind, public_reason(error))
        except Halt as halt:
            if halt.cause != "cost_limit":
                raise
            # The answers that are paid for are kept. The turn's own next request meets the cap too.
            self._stopped = ToolError("cost_limit", halt.reason)
            return self._stopped
        self._outages, self._chars = 0, self._chars + len(to_json(answer))
        if self._chars > _MOST_ANSWER_CHARS:
            self._stopped = ToolError("too_large", "It was not asked, since the result is full. Ask in another call.")
        return answer

    async def _converse(self, prompt: str) -> Any:
        messages = [Message(role="user", parts=(Text(text=self.client.scope.masker.mask(prompt)),))]
        for _ in range(1 + self.retries):
            text = await self._reply(messages)
            try:
                return await self._checked(text)
            except ValueError as error:
                problem = clip(str(error), _ERROR_CHARS)
            if text.strip():
                again = f"That answer cannot be used: {problem}. Answer again, with only the JSON."
                messages = [
                    messages[0],
                    Message(role="assistant", parts=(Text(text=text),)),
                    Message(role="user", parts=(Text(text=again),)),
                ]
        raise ToolError("invalid_output", f"The answer cannot be used: {problem}.")

    async def _reply(self, messages: list[Message]) -> str:
        while True:
            model = self.model
            try:
                reply = await self.client.ask(model, self.client.request(model, messages, self.instructions))
                break
            except ProviderError as error:
                if self.model is model:  # or another prompt has moved the batch on already
                    self.model = self.client.fall_back(error, self.fallbacks)
        if reply.finish == "refusal":
            raise ToolError("refusal", clip(f"The model refused to answer. {reply.explanation}".strip(), _ERROR_CHARS))
        if reply.finish == "length":
            raise ToolError("length", "The model reached its output limit before it finished.")
        return reply.text

    async def _checked(self, text: str) -> Any:
        """Raises ValueError, with a message for the model."""
        if not text.strip():
            raise ValueError("it is empty")
        if self.shape is None:
            return text.strip()
        try:
            return await self.shape.checked(text)
        except ValueError:
            # Asked for one of a few words, a model often leaves the quotes out.
            with suppress(ValueError):
                if len(text.split()) <= 3 and text.strip()[0].isalpha():
                    return await self.shape.checked(to_json(text.strip()))
            raise
