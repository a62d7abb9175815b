"""Lets an agent schedule jobs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

from ethos_runtime import Runtime, Tool, ToolContext, hookimpl
from ethos_runtime.tools import LazyTools


class Plugin:
    _runtime: Runtime | None = None

    @hookimpl
    def ethos_tools(self) -> LazyTools:
        def make() -> list[Tool]:
            from .tool import Cron

            return [Cron(lambda: self._runtime).cron]

        return LazyTools(["cron"], make)

    @hookimpl
    def ethos_context(self) -> list[Any]:
        return [self]

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        self._runtime = runtime
        try:
            yield
        finally:
            self._runtime = None

    async def context(self, ctx: ToolContext[Any]) -> str | None:
        """It has no time of day, which would change every request. The tool's results have that."""
        if self._runtime is None or "cron" not in ctx.policy.builtin_tools:
            return None
        zone = self._runtime.config.schedules.zone()
        return f"The cron tool's default time zone is {zone}, where it is {datetime.now(zone):%A %Y-%m-%d}."
