"""Requests to one server, over as many connections as it takes.

Every request has a deadline. A connection that fails is replaced at the next use, and no call is ever sent twice.
"""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.client.oauth import OAuthError

from ethos_runtime import ToolError

from ..server_settings import ServerSettings
from .connection import Connection

_MAX_PAGES = 1_000
_MAX_TOOLS = 10_000
_CHECK_SECONDS = 5
# Remote servers forget idle sessions without a word.
_REMOTE_IDLE_SECONDS = 30

Progress = Callable[[float, float | None, str | None], Awaitable[None]]


class ServerLink:
    def __init__(self, name: str, settings: ServerSettings, home: Path) -> None:
        self.name, self.settings, self._home = name, settings, home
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
        async def report(done: float, total: float | None, message: str | None) -> None:
            await progress(done, total, message and connection.without_tokens(message))

        connection, client = await self._connect()
        server, unknown = f"The MCP server {self.name}", "The call's outcome is unknown, and it was not repeated."
        seconds = self.settings.call_seconds
        self._calls_in_flight += 1
        try:
            async with asyncio.timeout(seconds):
                result = await client.call_tool(tool, args, progress_callback=report)  # type: ignore[arg-type]
            return _without_tokens(result, connection)
        except asyncio.CancelledError:
            self._abandoned_a_call = True
            raise
        except TimeoutError:
            self._abandoned_a_call = True
            raise ToolError("timeout", f"{server} gave no answer in {seconds:g} s. {unknown}") from None
        except SessionNotFoundError:
            connection.close()
            raise ToolError("unavailable", f"{server} had ended its session. Call again to reconnect.") from None
        except OAuthError as error:
            raise ToolError("unavailable", f"{server} did not run the call: {connection.explain(error)}.") from None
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
                self._current = opened = Connection(self.name, self.settings, self._home)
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


def _without_tokens(result: types.CallToolResult, connection: Connection) -> types.CallToolResult:
    """A server may repeat the token that it was sent. Not even a script gets it, since a script can print it."""
    if not connection.access_tokens:
        return result
    whole = result.model_dump_json(by_alias=True)
    masked = connection.without_tokens(whole)
    return result if masked == whole else types.CallToolResult.model_validate_json(masked)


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
