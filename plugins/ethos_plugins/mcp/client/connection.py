"""One connection to a server, held by a task of its own.

The SDK must be entered and left in one task, last in first out. With a task each, connections may be opened by
any turn and closed in any order.
"""

import asyncio
import contextvars
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from ethos_runtime import EthosError

from ..placeholders import expand, fetch
from ..server_settings import ServerSettings
from .headers import SecretHeaders
from .oauth import explain_login, user_auth

_MAX_EVENT_BYTES = 32 << 20
_TOKENS_REMEMBERED = 16
_STDERR_KEPT_BYTES = 16_384
_STDERR_SHOWN_CHARS = 500


class Connection:
    def __init__(self, name: str, settings: ServerSettings, home: Path) -> None:
        self._name, self._settings, self._home = name, settings, home
        # A login's tokens change as we run, so the runtime, which masks the settings' secrets, does not know them.
        self.access_tokens = deque[str](maxlen=_TOKENS_REMEMBERED)
        self._scope = anyio.CancelScope()
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._stderr = b""
        self._error: BaseException | None = None
        self._refused_with: int | None = None
        # An empty context, since the connection outlives the turn that opens it.
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())

    @property
    def closed(self) -> bool:
        return self._scope.cancel_called or self.task.done()

    async def client(self) -> Client:
        """Waits for the handshake. Raises ConnectionError."""
        if not self._ready.done():
            endings: list[asyncio.Future[Any]] = [self._ready, self.task]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            raise ConnectionError("the connection closed")
        return self._ready.result()

    def close(self) -> None:
        """`task` ends once a local server's processes are gone."""
        self._scope.cancel()

    def explain(self, error: BaseException) -> str:
        """The most telling cause that is known, as one line with no secret in it."""
        cause = self._error or error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, OAuthError):
            text = explain_login(cause, self._name)
        elif self._refused_with:
            text = f"it answered HTTP {self._refused_with}, so check `token` and `headers`"
        elif isinstance(cause, EthosError | OSError):
            text = str(cause)
        else:
            text = f"{type(cause).__name__}: {cause}".removesuffix(": ")
        text = self.without_tokens(self._settings.mask(text))[:_STDERR_SHOWN_CHARS].rstrip(".")
        if said := self._settings.mask(self._stderr.decode(errors="replace")).strip():
            text += f" (its stderr ends: {said[-_STDERR_SHOWN_CHARS:]!r})"
        return " ".join(text.split())

    def without_tokens(self, text: str) -> str:
        for token in self.access_tokens:
            text = text.replace(token, "[masked]")
        return text

    async def _hold(self) -> None:
        us = Implementation(name="ethos", version=version("ethos-runtime"))
        try:
            with self._scope:
                # Results are not validated: reporting a call that ran as failed would invite a second run.
                async with Client(self._transport(), client_info=us, cache=None, validate_tool_results=False) as client:
                    self._ready.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = error

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        settings = self._settings
        async with AsyncExitStack() as stack:
            if settings.url:
                opening = await self._over_http(stack)
            else:
                program = StdioServerParameters(
                    command=os.path.expanduser(expand(settings.command or "", "command")),
                    args=[expand(arg, "args") for arg in settings.args],
                    env={name: await fetch(value, f"env.{name}") for name, value in settings.env.items()},
                    cwd=expand(str(settings.cwd), "cwd") if settings.cwd else None,
                )
                opening = stdio_client(program, stack.enter_context(self._stderr_pipe()))
            incoming, outgoing = await stack.enter_async_context(opening)
            yield _Incoming(incoming, on_end=self.close), outgoing

    async def _over_http(self, stack: AsyncExitStack) -> Any:
        settings, url = self._settings, self._settings.full_url()
        secrets = SecretHeaders(settings)
        http = httpx2.AsyncClient(
            headers=await secrets.present(),
            auth=user_auth(self._name, url, settings.oauth, self._home) if settings.may_log_in else secrets.auth,
            timeout=httpx2.Timeout(None, connect=settings.connect_timeout_s),  # calls have their own deadline
            event_hooks={"request": [self._note_token] if settings.may_log_in else [], "response": [self._see]},
        )
        if settings.transport == "sse":
            return sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=_MAX_EVENT_BYTES)
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES)

    async def _note_token(self, request: httpx2.Request) -> None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if len(token) >= 8 and token not in self.access_tokens:
            self.access_tokens.append(token)

    async def _see(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method == "POST":
            self._refused_with = response.status_code if response.status_code in (401, 403) else None

    @contextmanager
    def _stderr_pipe(self) -> Iterator[TextIO]:
        """Keeps the end of the server's stderr, which says why it died, and keeps the rest off the terminal."""

        def drain() -> None:
            with suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(reader, 1 << 16))[-_STDERR_KEPT_BYTES:]

        loop = asyncio.get_running_loop()
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        loop.add_reader(reader, drain)
        try:
            with open(writer, "w") as file:
                yield file
        finally:
            loop.remove_reader(reader)
            drain()
            os.close(reader)


class _Incoming:
    """The server's messages. The SDK does not say when they end, and a call must not be spent on finding out."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end
        self.receive, self.aclose = stream.receive, stream.aclose

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> "_Incoming":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
        self._on_end()
