"""The agent loop: ask the model, run its calls, and repeat until it answers."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import attrs
from attrs import define, field

from ..concurrency import stop
from ..errors import EthosError
from ..events import MessageEvent, UsageEvent
from ..providers import Message, Request, ToolSpec, ToolUse, Usage
from ..providers.models import Model, Models
from ..tools.dispatcher import INTERRUPTED, Dispatcher
from ..tools.scope import Scope
from .history import for_model, reply_message
from .journal import Journal
from .reply import Reply
from .requests import request_reply


class Halt(EthosError):
    """A limit or a watcher ends the turn. The message is the reason."""


@define(kw_only=True)
class Loop:
    scope: Scope
    journal: Journal
    dispatcher: Dispatcher
    model: Model
    models: Models
    instructions: str
    context: str
    transcript: list[Message]
    # Messages from `session.steer` that the model has not seen yet.
    steers: list[Message]
    usage: Usage = Usage()
    text: str = ""
    _call_ids: set[str] = field(factory=set, init=False)

    async def run(self, prompt: Message) -> None:
        self._call_ids = {call.id for message in self.transcript for call in message.calls}
        self.add(prompt)
        for _ in range(self.scope.policy.max_steps):
            self.take_steers()
            reply = await self._ask_model()
            message = Message(role="assistant", parts=tuple(reply.parts), model=reply.model.id, turn=self.scope.turn)
            self.add(message)
            self.text, calls = message.text, message.calls
            final = not calls and not self.steers
            if final or self.text.strip():
                self.journal.emit(MessageEvent, text=self.text, final=final and reply.finish != "length")
            if reply.finish == "length" and not calls:
                raise Halt("Stopped: the model reached its output limit before it finished")
            if final:
                return
            await self._run_calls(calls, reply.arguments)
            if reason := self.scope.stop_reason:
                raise Halt(reason)
        raise Halt(f"Stopped: hit {self.scope.policy.max_steps}-step limit for this turn")

    def add(self, message: Message) -> None:
        self.transcript.append(message)
        self.journal.add(message)

    def take_steers(self) -> None:
        while self.steers:
            self.add(self.steers.pop(0))

    async def _build_request(self, model: Model) -> Request:
        tools = self.scope.policy.tools.values()
        request = Request(
            model=model.name,
            messages=for_model(self.transcript, model.id),
            instructions=self.instructions,
            context=self.context,
            tools=[
                ToolSpec(name=tool.name, description=tool.description, input_schema=tool.input_schema)
                for tool in tools
                if tool.advertised
            ],
            settings=model.settings,
            session=self.scope.session,
        )
        for _, verdict in await self.dispatcher.watchers.consult("before_request", request):
            raise Halt(verdict.reason)
        return request

    async def _ask_model(self) -> Reply:
        def new_reply(model: Model) -> Reply:
            return Reply(model, self.scope.masker, self.journal.emit_delta, self._call_ids)

        started = time.perf_counter()
        reply = await request_reply(self.models, self.model, self._build_request, self.journal, new_reply)
        duration = round((time.perf_counter() - started) * 1000, 3)
        self.journal.emit(UsageEvent, model=reply.model.id, duration_ms=duration, **attrs.asdict(reply.usage))
        self.usage += reply.usage
        self._call_ids.update(reply.arguments)
        return reply

    async def _run_calls(self, calls: Sequence[ToolUse], arguments: dict[str, Any]) -> None:
        async def run(call: ToolUse) -> None:
            result = INTERRUPTED
            try:
                result = await self.dispatcher.dispatch(self.scope, call.name, arguments[call.id], call.id)
            finally:
                # Stored as each one ends, so that a cancel or a crash keeps the finished work.
                self.add(reply_message(call.id, result, self.scope.turn))

        if len(calls) == 1:
            return await run(calls[0])
        tasks = [asyncio.create_task(run(call)) for call in calls]
        try:
            if tasks:
                await asyncio.wait(tasks)
        finally:
            await stop(tasks)
