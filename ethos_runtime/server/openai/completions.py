"""Writes a turn as a chat completion."""

from collections.abc import AsyncGenerator
from typing import Any

import msgspec

from ...tools.turn_result import TurnResult
from ..refusal import Refusal
from ..results import result_shape
from ..sse import data_frame
from . import shapes
from .reply import Answering, finish_reason


async def completion(answering: Answering) -> shapes.Completion:
    result = await answering.result()
    choice = shapes.Choice(shapes.ChatReply(answering.whole_text(result)), finish_reason(result))
    own_result = result_shape(result, answering.session)
    return shapes.Completion(_id(answering), answering.created, answering.model, [choice], _usage(result), own_result)


async def chunks(answering: Answering, *, with_usage: bool) -> AsyncGenerator[bytes]:
    """A failure is the last frame, since the status has been sent."""

    def chunk(delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> bytes:
        header = {"id": _id(answering), "created": answering.created, "model": answering.model}
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return data_frame(header | {"object": "chat.completion.chunk", "choices": choices} | msgspec.to_builtins(more))

    yield chunk({"role": "assistant", "content": ""})
    try:
        async for text in answering.streamed_text():
            yield chunk({"content": text})
    except Refusal as refusal:
        yield data_frame(refusal.for_openai())
        return
    result = await answering.result()
    yield chunk({}, finish_reason(result), ethos=result_shape(result, answering.session))
    if with_usage:
        yield chunk({}, choices=[], usage=_usage(result))
    yield b"data: [DONE]\n\n"


def _id(answering: Answering) -> str:
    return f"chatcmpl-{answering.turn.id}"


def _usage(result: TurnResult) -> shapes.ChatUsage:
    used = result.usage
    total = used.input_tokens + used.output_tokens
    return shapes.ChatUsage(used.input_tokens, used.output_tokens, total, shapes.PromptDetails(used.cache_read_tokens))
