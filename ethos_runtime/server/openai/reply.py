"""Writes a turn as a chat completion. The agent's calls never appear as `tool_calls`, or the client would run them."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import msgspec
from attrs import field, frozen

from ...agent.loop import CUT_SHORT
from ...agent.refusals import REFUSED
from ...events import MessageEvent, TextDelta
from ...session.turn import Turn
from ...text import clip, to_json
from ...tools.turn_result import TurnResult
from ..deltas import Restart, with_whole_deltas
from ..refusal import Refusal
from ..results import result_shape
from . import shapes

_RESTARTED = "\n\n[That reply broke off, and starts again.]\n\n"
_LISTED_CALLS = 20
_ARGS_CHARS = 200


@frozen(kw_only=True)
class Answering:
    """A running turn, and how its request wants it told. `session` is the caller's name for the session."""

    turn: Turn
    ended: asyncio.Future[TurnResult]
    session: str
    model: str
    wants_json: bool
    created: int = field(factory=lambda: int(time.time()))

    async def completion(self) -> shapes.Completion:
        result = await self._result()
        content = self._json(result) or "\n\n".join(filter(None, [result.text, *_remarks(result)]))
        choice = shapes.Choice(shapes.Reply(content), _finish_reason(result))
        return shapes.Completion(
            self._id, self.created, self.model, [choice], _usage(result), result_shape(result, self.session)
        )

    async def chunks(self, *, with_usage: bool) -> AsyncGenerator[object]:
        """The stream's values, with None for its end mark. A failure is the last, since the status has been sent."""
        yield self._chunk({"role": "assistant", "content": ""})
        spoke = False
        if not self.wants_json:  # a reply that is not JSON is asked for again, so only the last one counts
            async for text in self._text():
                spoke = True
                yield self._chunk({"content": text})
        try:
            result = await self._result()
        except Refusal as refusal:
            yield refusal.for_openai()
            return
        if rest := self._json(result) or "\n\n".join(_remarks(result)):
            yield self._chunk({"content": f"\n\n{rest}" if spoke else rest})
        own_result = msgspec.to_builtins(result_shape(result, self.session))
        yield self._chunk({}, _finish_reason(result)) | {"ethos": own_result}
        if with_usage:
            yield self._chunk({}) | {"choices": [], "usage": msgspec.to_builtins(_usage(result))}
        yield None

    async def _text(self) -> AsyncIterator[str]:
        """All that the agent says, with a blank line between its replies."""
        gap, spoke = "", False
        async for event in with_whole_deltas(self.turn.events("user")):
            if isinstance(event, TextDelta):
                yield gap + event.text
                gap, spoke = "", True
            elif isinstance(event, Restart):
                gap = _RESTARTED
            elif isinstance(event, MessageEvent) and spoke:
                gap = "\n\n"

    async def _result(self) -> TurnResult:
        result = await asyncio.shield(self.ended)
        if result.status in ("failed", "cancelled"):
            raise Refusal(424, result.reason or result.status, code=f"turn_{result.status}")
        return result

    def _json(self, result: TurnResult) -> str | None:
        return to_json(result.output) if self.wants_json and result.status == "completed" else None

    @property
    def _id(self) -> str:
        return f"chatcmpl-{self.turn.id}"

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        header = {"id": self._id, "object": "chat.completion.chunk", "created": self.created, "model": self.model}
        return header | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _remarks(result: TurnResult) -> list[str]:
    """A chat UI shows only the text, so what the format has no place for is said there."""
    remarks = [
        f"[Sent a file, which this chat cannot show: {file.name or file.media_type}]" for file in result.attachments
    ]
    if result.status == "halted":
        remarks.append(f"[{result.reason}]")
    for held in result.pending[:_LISTED_CALLS]:
        remarks.append(
            f"[Not done yet. Waiting for its {held.kind}: {held.tool} {clip(to_json(held.args), _ARGS_CHARS)}]"
        )
    if (more := len(result.pending) - _LISTED_CALLS) > 0:
        remarks.append(f"[And {more:,} more.]")
    return remarks


def _finish_reason(result: TurnResult) -> str:
    reason = result.reason or ""
    if reason == CUT_SHORT:
        return "length"
    return "content_filter" if reason.startswith(REFUSED) else "stop"


def _usage(result: TurnResult) -> shapes.ChatUsage:
    used = result.usage
    total = used.input_tokens + used.output_tokens
    return shapes.ChatUsage(used.input_tokens, used.output_tokens, total, shapes.PromptDetails(used.cache_read_tokens))
