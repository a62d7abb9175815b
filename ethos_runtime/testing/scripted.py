"""A model that says what it is told to."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from ..concurrency import resolved
from ..providers import Chunk, Finish, ModelInfo, ProviderError, Request, TextChunk, ToolCallChunk, ToolReply

Piece = str | Chunk | Exception
Reply = Piece | Sequence[Piece]


def call(tool: str, /, **args: Any) -> ToolCallChunk:
    """A tool call, for a ScriptedModel's reply."""
    return ToolCallChunk(name=tool, arguments=args)


class ScriptedModel:
    """A provider that gives its replies in order, and keeps the requests that it got.

    A reply is text, a `call(...)`, an exception to raise, a list of those, or a function from the request to
    any of them.
    """

    name = "scripted"
    default_model = "model"

    def __init__(self, *replies: Reply | Callable[[Request], Reply | Awaitable[Reply]]) -> None:
        self.replies = list(replies)
        self.requests: list[Request] = []

    @property
    def tool_results(self) -> list[ToolReply]:
        """The tool results in the latest request."""
        return [part for message in self.requests[-1].messages for part in message.parts if isinstance(part, ToolReply)]

    def info(self, model: str) -> ModelInfo:
        return ModelInfo()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        self.requests.append(request)
        if not self.replies:
            raise ProviderError("bad_request", message="The scripted model has no reply left. Give it another.")
        planned = self.replies.pop(0)
        reply = await resolved(planned(request)) if callable(planned) else planned
        pieces: Sequence[Any] = [reply] if isinstance(reply, str) or not isinstance(reply, Sequence) else reply
        for piece in pieces:
            if isinstance(piece, Exception):
                raise piece
            if isinstance(piece, str):
                for word in re.findall(r"\s*\S+|\s+", piece):
                    yield TextChunk(word)
            else:
                yield piece
        if not any(isinstance(piece, Finish) for piece in pieces):
            yield Finish()
