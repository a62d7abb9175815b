"""The agent loop: ask the model, run its calls, and repeat until it answers.

By now the turn holds its session and has its policy, and the user's message is the last in the history. The loop
returns once there is an answer, a held call or a hand-off, and raises Halt when a limit or a guard stops it.
`session/turn/state.py` records the end.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from msgspec import Struct

from ..concurrency import stop
from ..errors import Halt, public_reason
from ..eventlog.journal import Journal
from ..events import MessageEvent
from ..providers import Message, ProviderError, ToolUse
from ..providers.models import Model
from ..tools import ToolResult
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.order import Earlier, start_in_order
from ..tools.scope import Scope
from .answers import AnswerCheck
from .client import ModelClient
from .compaction import Compactor
from .history import History
from .model_view import reply_message
from .prompt import Prompt
from .repairs import Repairs, leave_out_refused
from .reply import Reply


class Steers(Protocol):
    """The messages that people have added to the running turn, and that the model has not seen yet."""

    async def has_steers(self) -> bool: ...

    def take_steers(self) -> list[Message]: ...


class Loop(Struct, kw_only=True):
    """One turn's conversation. It goes on from wherever the history stands, so it needs no new message."""

    history: History
    compactor: Compactor
    client: ModelClient
    dispatcher: Dispatcher
    answer: AnswerCheck
    steers: Steers
    scope: Scope
    journal: Journal
    prompt: Prompt
    # Once the turn has fallen back this is the fallback, so that no later step waits for the model that failed.
    model: Model
    # The text of the latest reply, which the turn's result has however the turn ends.
    text: str = ""
    # Those of the whole turn, which may have begun under another personality or in another process.
    steps: int = 0

    async def run(self) -> None:
        while self.steps < self.scope.policy.rules.max_steps:
            self.steps += 1
            if await self.steers.has_steers():
                for steer in self.steers.take_steers():
                    self.history.add(steer)

            reply = await self._get_reply()
            calls = self._record(reply)
            stopped = await self._why_stopped(reply, has_calls=bool(calls))

            # A reply is the answer if it asks for nothing, nobody has spoken since, and it passes the check.
            final = not (calls or stopped or await self.steers.has_steers()) and await self.answer.accepts(self.text)
            if final or self.text.strip():
                self.journal.emit(MessageEvent, text=self.text, final=final)
            if final:
                return

            if calls:
                self.answer.note_calls()
                await self._run_calls(calls, reply.arguments)
            if stopped:
                raise stopped
            self.scope.raise_if_stopped()
            if self.scope.held.calls:
                self.scope.held.put_in_order([call.id for call in calls])
            if self.scope.held.calls or self.scope.handoffs:
                return
        raise Halt(f"Stopped: hit {self.scope.policy.rules.max_steps}-step limit for this turn", "step_limit")

    async def _get_reply(self) -> Reply:
        """If the service refuses something in the history, Repairs takes that out and asks again."""
        repairs = Repairs(
            history=self.history,
            compactor=self.compactor,
            journal=self.journal,
            ask=self._ask_model,
            last_model=lambda: self.model,
        )
        try:
            return await repairs.reply()
        except ProviderError as error:
            if error.kind == "policy":
                await leave_out_refused(self.history, self.scope, public_reason(error))
            raise

    async def _ask_model(self) -> Reply:
        """Make room, build the request and stream the reply. A fallback has its own window, so it starts over."""
        prompt, fallbacks = self.prompt, self.client.fallbacks_for(self.model)
        while True:
            await self.compactor.make_room(self.model)
            messages = self.history.view.for_model(self.model.id)
            request = self.client.request(self.model, messages, prompt.instructions, prompt.context, prompt.tools)
            try:
                # The cost cap, `on_request` and the watchers come first, then the stream, then `on_answer`.
                return await self.client.ask(self.model, request, self.history)
            except ProviderError as error:
                self.model = self.client.fall_back(error, fallbacks)

    def _record(self, reply: Reply) -> list[ToolUse]:
        """Add the reply to the history, and give its calls."""
        self.compactor.note_count(reply.usage.input_tokens, reply.model)
        message = Message(role="assistant", parts=tuple(reply.parts), model=reply.model.id, turn=self.scope.turn)
        self.history.add(message)
        self.text = message.text
        return message.calls

    async def _why_stopped(self, reply: Reply, *, has_calls: bool) -> Halt | None:
        """What ends the turn, when the service stopped the reply."""
        if reply.finish == "refusal":
            await leave_out_refused(self.history, self.scope, "The model refused to answer.")
            return Halt("Stopped: the model refused to answer", "refusal", detail=reply.explanation)
        if reply.finish == "length" and not has_calls:
            return Halt("Stopped: the model reached its output limit before it finished", "output_limit")
        return None

    async def _run_calls(self, calls: Sequence[ToolUse], arguments: dict[str, Any]) -> None:
        """Side by side, except that calls which touch the workspace keep their order."""

        async def run(call: ToolUse, after: Earlier = ()) -> None:
            def keep(result: ToolResult) -> None:
                """As each call ends, so that a cancel or a crash keeps the finished work."""
                self.history.add(reply_message(call.id, result, self.scope.turn))

            await self.dispatcher.dispatch(self.scope, call.name, arguments[call.id], call.id, after=after, on_end=keep)

        if len(calls) == 1:
            return await run(calls[0])
        tasks = start_in_order((self.scope.policy.tools.get(call.name), partial(run, call)) for call in calls)
        try:
            if tasks:
                await asyncio.wait(tasks)
        finally:
            await stop(tasks)
