"""Requests to one server, over as many connections as it takes.

Every request has a deadline. A connection that fails is replaced at the next use, and no call is ever sent twice.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types

from ethos_runtime import ToolError

from ..settings import ServerSettings
from .connection import Connection

_MAX_PAGES = 1_000
_MAX_TOOLS = 10_000
_CHECK_SECONDS = 5
# Remote servers forget idle sessions without a word.
_REMOTE_IDLE_SECONDS = 30

Progress = Callable[[float, float | None, str | None], Awaitable[None]]


class Link:
    def __init__(self, name: str, settings: ServerSettings) -> None:
        self.name, self.settings = name, settings
        self._loop = asyncio.get_running_loop()
        self._current: Connection | None = None
        self._open: set[Connection] = set()
        self._checking = asyncio.Lock()
        self._abandoned_a_call = False
        self._calls_in_flight = 0
        self._last_used = self._loop.time()

    async def list_tools(self) -> list[types.Tool]:
        connection, client = await self._connect()
        try:
            async with asyncio.timeout(self.settings.connect_timeout_s):
                return await _all_pages(client)
        except Exception as error:
            raise self._unusable(connection, "list its tools", error) from None

    async def call(self, tool: str, args: dict[str, Any], progress: Progress) -> types.CallToolResult:
        connection, client = await self._connect()
        server, unknown = f"The MCP server {self.name}", "The call's outcome is unknown, and it was not repeated."
        self._calls_in_flight += 1
        try:
            async with asyncio.timeout(self.settings.timeout_s):
                return await client.call_tool(tool, args, progress_callback=progress)  # type: ignore[arg-type]
        except asyncio.CancelledError:
            self._abandoned_a_call = True
            raise
        except TimeoutError:
            self._abandoned_a_call = True
            raise ToolError("timeout", f"{server} gave no answer in {self.settings.timeout_s:g} s. {unknown}") from None
        except SessionNotFoundError:
            connection.close()
            raise ToolError("unavailable", f"{server} had ended its session. Call again to reconnect.") from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or connection.closed:
                connection.close()
                lost = f"{server} was lost during the call: {connection.explain(error)}."
                raise ToolError("interrupted", f"{lost} {unknown} The next call reconnects.") from None
            if isinstance(error, MCPError):
                return types.CallToolResult(content=[types.TextContent(text=connection.explain(error))], is_error=True)
            unusable = f"{server} gave an answer that cannot be used: {connection.explain(error)}."
            raise ToolError("execution_failed", f"{unusable} {unknown}") from None
        finally:
            self._calls_in_flight -= 1
            self._last_used = self._loop.time()

    async def aclose(self) -> None:
        for connection in self._open:
            connection.close()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])

    async def _connect(self) -> tuple[Connection, Client]:
        async with self._checking:
            if self._current and not self._current.closed and self._in_doubt():
                await _close_unless_answering(self._current, min(_CHECK_SECONDS, self.settings.connect_timeout_s))
            if self._current is None or self._current.closed:
                self._current = opened = Connection(self.settings)
                self._open.add(opened)
                opened.task.add_done_callback(lambda _: self._open.discard(opened))
            self._abandoned_a_call, self._last_used = False, self._loop.time()
            connection = self._current
        try:
            async with asyncio.timeout(self.settings.connect_timeout_s):
                return connection, await connection.client()
        except (ConnectionError, TimeoutError) as error:
            raise self._unusable(connection, "connect", error) from None

    def _in_doubt(self) -> bool:
        idle = not self._calls_in_flight and self._loop.time() - self._last_used > _REMOTE_IDLE_SECONDS
        return self._abandoned_a_call or (idle and self.settings.url is not None)

    def _unusable(self, connection: Connection, action: str, error: Exception) -> ToolError:
        connection.close()
        code, advice = "unavailable", f"Check [plugins.mcp.servers.{self.name}]"
        if isinstance(error, TimeoutError):
            error = TimeoutError(f"it gave no answer in {self.settings.connect_timeout_s:g} s")
            code, advice = "timeout", f"{advice}, or raise connect_timeout_s there"
        return ToolError(code, f"The MCP server {self.name} did not {action}: {connection.explain(error)}. {advice}.")


async def _close_unless_answering(connection: Connection, seconds: float) -> None:
    """A server that still answers keeps its state, and one that is stuck is replaced."""
    try:
        async with asyncio.timeout(seconds):
            await (await connection.client()).list_tools()  # newer protocol versions have no ping
    except Exception:
        connection.close()


async def _all_pages(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    seen = set[str | None]()
    while cursor not in seen:
        if len(seen) == _MAX_PAGES or len(tools) > _MAX_TOOLS:
            raise ValueError(f"the list goes on past {_MAX_PAGES:,} pages or {_MAX_TOOLS:,} tools")
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools = {tool.name: tool for tool in page.tools} | tools
        cursor = page.next_cursor
    return list(tools.values())
