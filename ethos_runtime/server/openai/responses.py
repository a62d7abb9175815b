"""Writes a turn as a response of the Responses API. Its output is one message."""

import itertools
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from msgspec.structs import replace

from ...tools.turn_result import TurnResult
from ..refusal import Refusal
from ..results import result_shape
from ..sse import data_frame
from . import shapes
from .reply import Answering, finish_reason
from .stored_responses import id_of

_WHY_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


async def response(answering: Answering) -> shapes.Response:
    result = await answering.result()
    return _ended(answering, result, answering.whole_text(result))


async def events(answering: Answering) -> AsyncGenerator[bytes]:
    numbers = itertools.count()

    def event(type: str, /, **fields: Any) -> bytes:
        value = msgspec.to_builtins({"type": type, "sequence_number": next(numbers), **fields})
        return f"event: {type}\n".encode() + data_frame(value)

    begun, message = _begun(answering), _empty_message(answering)
    in_text = {"item_id": message.id, "output_index": 0, "content_index": 0}
    yield event("response.created", response=begun)
    yield event("response.in_progress", response=begun)
    yield event("response.output_item.added", output_index=0, item=message)
    yield event("response.content_part.added", **in_text, part=shapes.OutputText(""))
    pieces = []
    try:
        async for piece in answering.streamed_text():
            pieces.append(piece)
            yield event("response.output_text.delta", **in_text, delta=piece, logprobs=[])
    except Refusal as refusal:
        # The reference has these fields at the top, and the SDKs look for them under `error`.
        error = refusal.for_openai()["error"]
        yield event("error", code=error["code"], message=error["message"], param=None, error=error)
        failed = replace(begun, status="failed", error={"code": "server_error", "message": str(refusal)})
        yield event("response.failed", response=failed)
        return
    ended = _ended(answering, await answering.result(), text := "".join(pieces))
    yield event("response.output_text.done", **in_text, text=text, logprobs=[])
    yield event("response.content_part.done", **in_text, part=shapes.OutputText(text))
    yield event("response.output_item.done", output_index=0, item=ended.output[0])
    yield event(f"response.{ended.status}", response=ended)


def _begun(answering: Answering) -> shapes.Response:
    return shapes.Response(id_of("resp", answering.session, answering.turn.id), answering.created, answering.model)


def _empty_message(answering: Answering) -> shapes.OutputMessage:
    return shapes.OutputMessage(id_of("msg", answering.session, answering.turn.id))


def _ended(answering: Answering, result: TurnResult, text: str) -> shapes.Response:
    reason, used = _WHY_INCOMPLETE.get(finish_reason(result)), result.usage
    status = "incomplete" if reason else "completed"
    cached = {"cached_tokens": used.cache_read_tokens, "cache_write_tokens": used.cache_write_tokens}
    total = used.input_tokens + used.output_tokens
    return replace(
        _begun(answering),
        id=id_of("resp", answering.session, result.turn),  # that of an earlier turn, if its key had come before
        status=status,
        incomplete_details={"reason": reason} if reason else None,
        output=[replace(_empty_message(answering), status=status, content=[shapes.OutputText(text)])],
        usage=shapes.ResponseUsage(used.input_tokens, used.output_tokens, total, cached, {"reasoning_tokens": 0}),
        ethos=result_shape(result, answering.session),
    )
