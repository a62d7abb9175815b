"""Carries one script's file traffic between a supervisor's frames and the host's view."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..concurrency import stop
from . import framing
from .contract import SandboxError, View
from .kept_pieces import KeptPieces

_FRAME_BYTES = 1 << 18


class ViewRelay:
    def __init__(
        self, view: View, send: Callable[[bytes | Callable[[], bytes]], Awaitable[None]], kept: KeptPieces
    ) -> None:
        self._view, self._send, self._kept = view, send, kept
        # The pieces of small files wait to share a write.
        self._pieces: list[bytes] = []
        self._waiting_bytes = 0
        self._answering: asyncio.Task[None] | None = None
        self._owes_answer = self._closed = False
        self._query_ids = itertools.count(1)
        self._queries: dict[int, asyncio.Future[Any]] = {}
        view.connect(self._query)

    def take(self, kind: int, query_id: int, message: object) -> None:
        """`message` is a DATA frame's bytes, or another's JSON. Raises FrameError for what no honest sandbox sends."""
        if self._closed:
            return
        if kind == framing.ASK:
            if self._owes_answer:
                raise framing.FrameError("a second question about files came before the first was answered")
            self._owes_answer = True
            self._answering = asyncio.create_task(self._answer(message))
        elif (query := self._queries.pop(query_id, None)) and not query.done():
            query.set_result(message)

    async def aclose(self) -> None:
        self._closed = True
        for query in self._queries.values():
            if not query.done():
                query.set_result(None)
        if self._answering:
            await stop([self._answering])

    async def _answer(self, question: object) -> None:
        answer = await self._view.answer(question, self._send_data)
        await self._send_pieces()
        await self._send(framing.encode(framing.ANSWER, 0, json.dumps(answer).encode()))
        self._owes_answer = False

    async def _send_data(self, data: bytes) -> None:
        for start in range(0, len(data), _FRAME_BYTES):
            self._pieces.append(data[start : start + _FRAME_BYTES])
            self._waiting_bytes += len(self._pieces[-1])
            if self._waiting_bytes >= _FRAME_BYTES:
                await self._send_pieces()

    async def _send_pieces(self) -> None:
        """The frames are made as they are written, so no cancel can part what counts as kept from what was sent."""
        pieces, self._pieces, self._waiting_bytes = self._pieces, [], 0
        if pieces:
            await self._send(partial(self._kept.frames, pieces))

    async def _query(self, query: dict[str, Any]) -> Any:
        reply = None
        if not self._closed:
            query_id = next(self._query_ids)
            pending = self._queries[query_id] = asyncio.get_running_loop().create_future()
            await self._send(framing.encode(framing.QUERY, query_id, json.dumps(query).encode()))
            reply = await pending
        if isinstance(reply, bytes):
            return reply
        if isinstance(reply, dict) and "result" in reply:
            return reply["result"]
        cause = str(reply.get("error"))[:200] if isinstance(reply, dict) else "the script has ended"
        raise SandboxError(f"The sandbox could not report on the script's files: {cause}")
