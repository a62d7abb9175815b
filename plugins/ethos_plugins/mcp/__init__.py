"""MCP both ways: the operator's servers as sources of tools, and `ethos mcp serve`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from ethos_runtime import hookimpl

from .settings import Settings

if TYPE_CHECKING:
    from .client.source import ServerTools


class Plugin:
    def __init__(self) -> None:
        self._sources: list[ServerTools] = []

    @hookimpl
    def ethos_tools(self, settings: Settings) -> "list[ServerTools]":
        if settings.servers:
            from .client.source import ServerTools

            self._sources += [ServerTools(name, server) for name, server in settings.servers.items()]
        return self._sources

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await asyncio.gather(*(source.aclose() for source in self._sources))
