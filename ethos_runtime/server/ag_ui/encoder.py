"""Turns a running turn's events into AG-UI's."""

import base64
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from ag_ui import core as agui

from ...events import (
    Event,
    MessageEvent,
    PendingEnd,
    PendingEvent,
    TextDelta,
    ToolEnd,
    ToolStart,
    TurnEnd,
    event_to_dict,
)
from ...store import Store
from ...text import clip, to_json
from ...tools.held_calls import PENDING
from ...tools.turn_result import TurnResult
from ..deltas import Restart, with_whole_deltas
from .inputs import Planned
from .interrupts import interrupts_for
from .whole import WholeCalls

_NOTICE_CHARS = 2000
_HEADER_FIELDS = ("v", "type", "session", "tenant", "audience", "seq", "cursor")


def _started(run: agui.RunAgentInput) -> agui.RunStartedEvent:
    return agui.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id, protocol_version=agui.PROTOCOL_VERSION)


async def refused(run: agui.RunAgentInput, error: Exception) -> AsyncGenerator[agui.BaseEvent]:
    """The events of a run that can start no turn."""
    yield _started(run)
    yield agui.RunErrorEvent(message=str(error), code="invalid_input")


class Encoder:
    """The events of a run whose turn has started. They are those of the `user` audience."""

    def __init__(self, store: Store, run: agui.RunAgentInput, planned: Planned) -> None:
        self._run, self._turn, self._held = run, planned.turn, planned.held
        self._whole = WholeCalls(store, planned.turn, planned.message_count)
        self._notices = dict(planned.notices)
        # The calls that the client has been shown, and has had no result for.
        self._open_calls = set(planned.held)
        # The id of the model's reply that is under way, which its text and its calls share.
        self._reply = _new_id()
        self._text_is_open = self._has_spoken = False

    async def events(self) -> AsyncGenerator[agui.BaseEvent]:
        yield _started(self._run)
        if self._run.tools:
            names = clip(", ".join(tool.name for tool in self._run.tools), _NOTICE_CHARS)
            self._notices["tools"] = f"The agent has only its own tools, and was not offered these: {names}."
        for kind, message in self._notices.items():
            if message:
                yield agui.CustomEvent(name="ethos.notice", value={"kind": kind, "message": message})
        async for event in with_whole_deltas(self._turn.events("user")):
            async for encoded in self._encode(event):
                yield encoded
        for encoded in self._ending(await self._turn.wait()):
            yield encoded

    async def _encode(self, event: Event | Restart) -> AsyncIterator[agui.BaseEvent]:
        if isinstance(event, MessageEvent | Restart | ToolStart | TurnEnd) and self._text_is_open:
            self._text_is_open = False
            yield agui.TextMessageEndEvent(message_id=self._reply)
        match event:
            case TextDelta():
                if not self._text_is_open:
                    self._reply, self._text_is_open, self._has_spoken = _new_id(), True, True
                    yield agui.TextMessageStartEvent(message_id=self._reply, role="assistant")
                yield agui.TextMessageContentEvent(message_id=self._reply, delta=event.text)
            case Restart():
                yield agui.CustomEvent(name="ethos.discard", value={"messageId": self._reply})
            case ToolStart() if event.call_id not in self._held:
                for encoded in self._call(event.call_id, event.tool, await self._whole.args(event)):
                    yield encoded
            case ToolEnd() if event.code != PENDING:
                yield self._result(event.call_id, await self._whole.result(event, was_held=event.call_id in self._held))
            case PendingEnd() if event.call_id in self._open_calls:  # it did not run, or its result is a script's alone
                yield self._result(event.call_id, to_json({"outcome": event.outcome}))
            case MessageEvent() | ToolStart() | ToolEnd() | PendingEvent() | PendingEnd() | TurnEnd():
                pass
            case _:
                fields = {name: value for name, value in event_to_dict(event).items() if name not in _HEADER_FIELDS}
                yield agui.CustomEvent(name=f"ethos.{event.type}", value=fields)

    def _call(self, call_id: str, tool: str, args: str) -> Iterator[agui.BaseEvent]:
        self._open_calls.add(call_id)
        yield agui.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=tool, parent_message_id=self._reply)
        yield agui.ToolCallArgsEvent(tool_call_id=call_id, delta=args)
        yield agui.ToolCallEndEvent(tool_call_id=call_id)

    def _result(self, call_id: str, content: str) -> agui.BaseEvent:
        self._open_calls.discard(call_id)
        self._reply = _new_id()  # a later call belongs to a later reply
        return agui.ToolCallResultEvent(message_id=_new_id(), tool_call_id=call_id, content=content, role="tool")

    def _ending(self, result: TurnResult) -> Iterator[agui.BaseEvent]:
        if result.text and not self._has_spoken:  # an earlier turn with its key had the answer
            yield agui.TextMessageStartEvent(message_id=self._reply, role="assistant")
            yield agui.TextMessageContentEvent(message_id=self._reply, delta=result.text)
            yield agui.TextMessageEndEvent(message_id=self._reply)
        for file in result.attachments:
            value = {"name": file.name, "mimeType": file.media_type, "data": base64.b64encode(file.data).decode()}
            yield agui.CustomEvent(name="ethos.file", value=value)
        used = result.usage
        usage = agui.TokenUsage(
            input_tokens=used.input_tokens,
            output_tokens=used.output_tokens,
            total_tokens=used.input_tokens + used.output_tokens,
            cached_input_tokens=used.cache_read_tokens,
            cache_write_input_tokens=used.cache_write_tokens,
        )
        outcome: agui.RunFinishedOutcome
        match result.status:
            case "completed":
                outcome = agui.RunFinishedSuccessOutcome()
            case "cancelled":
                outcome = agui.RunFinishedCancelledOutcome()
            case "paused" if result.cause == "taken_over":  # there is nothing for this client to answer
                yield agui.CustomEvent(name="ethos.notice", value={"kind": "taken_over", "message": result.reason})
                outcome = agui.RunFinishedSuccessOutcome()
            case "paused":
                for held in result.pending:
                    if held.call_id not in self._open_calls:  # a script's, which the user has not seen
                        yield from self._call(held.call_id, held.tool, to_json(held.args))
                outcome = agui.RunFinishedInterruptOutcome(interrupts=interrupts_for(result.pending))
            case _:
                yield agui.RunErrorEvent(message=result.reason or result.status, code=result.status, usage=[usage])
                return
        yield agui.RunFinishedEvent(
            thread_id=self._run.thread_id, run_id=self._run.run_id, outcome=outcome, usage=[usage]
        )


def _new_id() -> str:
    return f"msg_{secrets.token_hex(8)}"
