"""Tells of the servers that are configured in vain, because no personality lists them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from ethos_runtime import EthosError, Runtime, ToolContext

from .source import ServerTools


class UnlistedServers:
    """It adds nothing to the prompt. As a contributor, it can give each session a notice."""

    def __init__(self, servers: Sequence[ServerTools]) -> None:
        self._servers = servers
        self.runtime: Runtime | None = None

    async def context(self, ctx: ToolContext[Any]) -> None:
        # A personality that was made in code is known only once a turn has used it.
        if names := [server.name for server in self._unlisted if not server.was_asked]:
            ctx.warn(
                f"No personality lists these MCP servers, so no model gets their tools: {', '.join(names)}. "
                f"Put `mcp_servers: {' '.join(names)}` in a personality's config.yaml.",
                audience="dashboard",
            )

    @cached_property
    def _unlisted(self) -> list[ServerTools]:
        if (runtime := self.runtime) is None:
            return []
        unlisted = list(self._servers)
        for choice in (None, *runtime.personalities(), *runtime.config.server.personalities):
            with suppress(EthosError):  # a broken personality uses no server
                personality = runtime.personality(choice)
                unlisted = [server for server in unlisted if not server.is_listed_by(personality)]
        return unlisted
