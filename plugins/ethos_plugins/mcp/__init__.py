"""MCP both ways: the operator's servers as sources of tools, and `ethos mcp serve`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ethos_runtime import Runtime, hookimpl

from .settings import Settings

if TYPE_CHECKING:
    from .client.source import ServerTools
    from .client.unlisted import UnlistedServers


class Plugin:
    def __init__(self) -> None:
        self._sources: list[ServerTools] = []
        self._unlisted: UnlistedServers | None = None

    @hookimpl
    def ethos_tools(self, settings: Settings, home: Path) -> "list[ServerTools]":
        waiting: list[str] = []
        if settings.import_:
            from .imports.acceptance import Acceptance

            waiting = Acceptance(home, settings.import_, settings.imported).waiting()
        if servers := settings.all_servers():
            from .client.source import ServerTools

            self._sources += [
                ServerTools(name, one, home, accepted=name not in waiting) for name, one in servers.items()
            ]
        return self._sources

    @hookimpl
    def ethos_context(self, settings: Settings) -> "UnlistedServers | None":
        if settings.all_servers():
            from .client.unlisted import UnlistedServers

            self._unlisted = UnlistedServers(self._sources)
        return self._unlisted

    @hookimpl(specname="ethos_lifespan")
    def ethos_meet_runtime(self, runtime: Runtime) -> None:
        """Apart from the lifespan below, which must outlast every lifespan that asks for the runtime."""
        if self._unlisted:
            self._unlisted.runtime = runtime

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await asyncio.gather(*(source.aclose() for source in self._sources))
