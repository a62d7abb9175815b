"""Reads request bodies, within limits that bound the memory and the work which decoding them will take."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from ..config import Config
from .refusal import Refusal

_MB = 2**20
# How many of the largest bodies one tenant's open requests may hold together.
_LARGEST_BODIES_AT_ONCE = 8

ReadBody = Callable[[], Awaitable[bytearray]]


class Bodies:
    """A body of up to 1 MB is always cheap. A larger one must be mostly text or files, and needs room."""

    def __init__(self, config: Config) -> None:
        given = config.server.max_body_bytes
        self.limit = given or _MB
        # Base64 adds a third, and a chat's earlier files are sent again with each message.
        self._limit_with_files = given or int((3 * config.sessions.max_attachments_mb + 4) * _MB)
        self._seconds = config.server.client_timeout_s
        self._held = Counter[str | None]()

    @contextmanager
    def reader(self, request: web.Request, tenant: str | None, *, takes_files: bool) -> Iterator[ReadBody]:
        """Gives the function that reads the body, which counts against its tenant until the block ends."""
        limit, held = self._limit_with_files if takes_files else self.limit, 0

        async def read() -> bytearray:
            nonlocal held
            _check_size(request.content_length or 0, limit)
            data, structure = bytearray(), _Structure(most=max(_MB, limit // 64))
            with self._explained():
                async with asyncio.timeout(self._seconds):
                    async for piece in request.content.iter_any():
                        data += piece
                        _check_size(len(data), limit)
                        if len(data) > _MB:
                            self._held[tenant] += len(data) - held
                            held = len(data)
                            self._check_room(tenant)
                            structure.check(data)
            return data

        try:
            yield read
        finally:
            if held:
                self._held[tenant] -= held

    def _check_room(self, tenant: str | None) -> None:
        if self._held[tenant] > _LARGEST_BODIES_AT_ONCE * self._limit_with_files:
            raise Refusal(429, "Too many large requests are open. Try again when one of them has ended.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {self._seconds:g} s. Send it again.") from None
        except web.RequestPayloadError as error:
            raise Refusal(400, f"The body cannot be read: {error}") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(
            413,
            f"The body is over {limit:,} bytes. Send less, start a new chat, or raise max_body_bytes under [server].",
        )


class _Structure:
    """Measures the part of a growing JSON text that is outside its strings. Each byte of that may become an object."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._measured = self._size = 0
        self._in_string = False

    def check(self, data: bytearray) -> None:
        new = data[self._measured :].replace(b"\\\\", b"__").replace(b'\\"', b"__")
        new = new.removesuffix(b"\\")  # what it escapes has yet to come
        self._measured += len(new)
        stretches = new.split(b'"')
        quotes = len(stretches) - 1
        self._size += quotes + sum(map(len, stretches[self._in_string :: 2]))
        self._in_string ^= quotes % 2 == 1
        if self._size > self._most:
            raise Refusal(413, f"Apart from its text and files, the body is over {self._most:,} bytes. Send less.")
