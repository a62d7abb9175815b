"""Tells a turn as text. The agent's calls never appear as calls, or the client would run them."""

import asyncio
import time
from collections.abc import AsyncIterator

from attrs import field, frozen

from ...events import MessageEvent, TextDelta
from ...session.turn.handle import Turn
from ...text import clip, to_json
from ...tools.turn_result import TurnResult
from ..deltas import Restart, with_whole_deltas
from ..refusal import Refusal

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
    has_key: bool
    created: int = field(factory=lambda: int(time.time()))

    async def result(self) -> TurnResult:
        """Raises Refusal if the turn failed, or if text that is not the JSON which was asked for would pass for it."""
        result = await asyncio.shield(self.ended)
        if self.has_key and result.cause == "shutdown":  # an SDK sends it again, which the key makes safe
            raise Refusal(503, "This server is shutting down. Send the request again with its key.")
        if result.status in ("failed", "cancelled"):
            raise Refusal(424, result.reason or result.status, code=f"turn_{result.status}")
        if self.wants_json and result.status != "completed" and finish_reason(result) == "stop":
            message = f"The session {self.session} has no answer yet. {' '.join(_remarks(result))}"
            raise Refusal(424, message, code=f"turn_{result.status}")
        return result

    def whole_text(self, result: TurnResult) -> str:
        return self._json(result) or "\n\n".join(filter(None, [result.text, *_remarks(result)]))

    async def streamed_text(self) -> AsyncIterator[str]:
        """Raises as `result` does."""
        spoke = False
        if not self.wants_json:  # a reply that does not fit is asked for again, so only the last one counts
            async for text in self._text():
                spoke = True
                yield text
        result = await self.result()
        # A turn that said nothing may have the answer of an earlier one with its key.
        if rest := "\n\n".join(_remarks(result)) if spoke else self.whole_text(result):
            yield f"\n\n{rest}" if spoke else rest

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

    def _json(self, result: TurnResult) -> str | None:
        return to_json(result.output) if self.wants_json and result.status == "completed" else None


def _remarks(result: TurnResult) -> list[str]:
    """A chat UI shows only the text, so what the format has no place for is said there."""
    remarks = [
        f"[Sent a file, which this chat cannot show: {file.name or file.media_type}]" for file in result.attachments
    ]
    if result.status == "halted" or result.cause == "taken_over":
        remarks.append(f"[{result.reason}]")
    for held in result.pending[:_LISTED_CALLS]:
        remarks.append(
            f"[Not done yet. Waiting for its {held.kind}: {held.tool} {clip(to_json(held.args), _ARGS_CHARS)}]"
        )
    if (more := len(result.pending) - _LISTED_CALLS) > 0:
        remarks.append(f"[And {more:,} more.]")
    return remarks


def finish_reason(result: TurnResult) -> str:
    return {"output_limit": "length", "refusal": "content_filter"}.get(result.cause or "", "stop")
