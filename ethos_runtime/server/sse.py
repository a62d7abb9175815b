"""Sends server-sent events. Nothing is queued for a client: one that stops reading only stops its own stream."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress

import msgspec
from aiohttp import web

from ..concurrency import stop
from ..errors import describe
from ..events import Event, event_to_dict
from ..text import to_json, valid_unicode
from .refusal import Refusal
from .settings import ServerSettings
from .shapes import File

log = logging.getLogger("ethos_runtime")

# The last of these keeps nginx from holding events back.
_HEADERS = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
# JSON leaves these as they are, but some clients take them for the end of a line.
_LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}
# Writing to a quick client never waits, so a long backlog would otherwise hold up every turn.
_FRAMES_BETWEEN_YIELDS = 64


def frame(item: Event | File) -> bytes:
    if isinstance(item, File):
        head, record = "event: file\n", {"type": "file", **msgspec.to_builtins(item)}
    else:
        head, record = f"event: {item.type}\n", event_to_dict(item)
        if item.cursor:
            head = f"id: {item.cursor}\n{head}"
    data = valid_unicode(to_json(record))
    for character, escape in _LINE_BREAKS.items():
        data = data.replace(character, escape)
    return f"{head}data: {data}\n\n".encode()


class Streams:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self.open = 0

    @contextmanager
    def place(self) -> Iterator[None]:
        """Room for one stream. Take it before starting the work that the stream will show."""
        if self.open >= self._settings.max_streams:
            raise Refusal(429, f"{self.open} streams are open. Try again later, or raise max_streams under [server].")
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1

    async def send(self, request: web.BaseRequest, items: AsyncGenerator[Event | File]) -> web.StreamResponse:
        response = web.StreamResponse(headers=_HEADERS)
        try:
            await response.prepare(request)
            await self._pump(response, items)
            async with asyncio.timeout(self._settings.client_timeout_s):
                await response.write_eof()
        except Exception as error:
            if not isinstance(error, TimeoutError | ConnectionError):
                log.error("A stream failed: %s", describe(error))
            # Cut rather than ended, so that the client knows to resume.
            if request.transport:
                request.transport.abort()
        return response

    async def _pump(self, response: web.StreamResponse, items: AsyncGenerator[Event | File]) -> None:
        keep_alive, sent = asyncio.create_task(self._keep_alive(response)), 0
        try:
            async with aclosing(items):
                async for item in items:
                    async with asyncio.timeout(self._settings.client_timeout_s):
                        await response.write(frame(item))
                    if (sent := sent + 1) % _FRAMES_BETWEEN_YIELDS == 0:
                        await asyncio.sleep(0)
        finally:
            await stop([keep_alive])

    async def _keep_alive(self, response: web.StreamResponse) -> None:
        """Proxies close a connection that stays quiet."""
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(self._settings.keep_alive_s)
                await response.write(b": keep-alive\n\n")
