"""One configured server as a source of tools.

The tools are listed once and kept, in name order. So a reconnect, or a server that changes its mind, never
changes the prompt's cached prefix, and never adds a tool that the operator has not seen.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ethos_runtime import ConfigError, Personality, Tool, ToolError

from ..sdk import load_sdk
from ..server_settings import ServerSettings

if TYPE_CHECKING:
    from .link import ServerLink

# A server that hangs at start would otherwise hold up every turn for its whole deadline.
_REST_AFTER_HANG_SECONDS = 60

log = logging.getLogger("ethos_runtime.mcp")


class ServerTools:
    def __init__(self, name: str, settings: ServerSettings, home: Path, *, accepted: bool) -> None:
        self.name, self.prefix = name, f"mcp__{name}__"
        self.settings, self._home, self._accepted = settings, home, accepted
        self.notes: list[str] = []
        self._link: ServerLink | None = None
        self._listing: asyncio.Task[Sequence[Tool]] | None = None
        self._retry_at = 0.0

    async def tools(self) -> Sequence[Tool]:
        """Turns that ask together share one attempt, which the cancel of any one of them leaves running."""
        if self._listing is None or (self._failed(self._listing) and self._now() >= self._retry_at):
            self._listing = asyncio.create_task(self._list())
            self._listing.add_done_callback(self._report)
        if not self._listing.done():
            await asyncio.wait([self._listing])
        if error := self._listing.exception():
            raise error.with_traceback(None)
        return self._listing.result()

    @property
    def was_asked(self) -> bool:
        return self._listing is not None

    def is_listed_by(self, personality: Personality) -> bool:
        by_tool = any(tool.startswith(self.prefix) for tool in personality.toolset)
        return by_tool or self.name in personality.mcp_servers or "mcp" in personality.plugins

    async def aclose(self) -> None:
        if self._listing and self._listing.cancel():
            await asyncio.wait([self._listing])
        if self._link:
            await self._link.aclose()

    def check_accepted(self) -> None:
        if not self._accepted:
            raise ConfigError(
                f"The MCP server {self.name} is new or has changed in the imported file, so it is not used. "
                "Review it with `ethos mcp accept`."
            )

    async def _list(self) -> Sequence[Tool]:
        self.check_accepted()
        await load_sdk()
        from .link import ServerLink
        from .tools import wrap_tools

        self._link = self._link or ServerLink(self.name, self.settings, self._home)
        try:
            tools, self.notes = wrap_tools(self.prefix, await self._link.list_tools(), self._link)
        except ToolError as error:
            if error.code == "timeout":
                self._retry_at = self._now() + _REST_AFTER_HANG_SECONDS
            raise
        for note in self.notes:
            log.warning("MCP server %s: %s", self.name, note)
        return tools

    def _report(self, listing: asyncio.Task[Sequence[Tool]]) -> None:
        if not listing.cancelled() and (error := listing.exception()):
            log.warning("%s", error)

    @staticmethod
    def _failed(listing: asyncio.Task[Sequence[Tool]]) -> bool:
        return listing.done() and (listing.cancelled() or listing.exception() is not None)

    @staticmethod
    def _now() -> float:
        return asyncio.get_running_loop().time()
