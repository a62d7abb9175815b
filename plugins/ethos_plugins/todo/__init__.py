"""A checklist that the model keeps for itself. The tools are imported when a personality first uses them."""

from collections.abc import Sequence
from typing import Any

from ethos_runtime import Tool, ToolContext, hookimpl
from ethos_runtime.tools import Policy


class Todos:
    """The source of the tools, and their part of the prompt."""

    name = "ethos-todo"
    prefix = "todo_"
    is_fixed = True

    async def tools(self) -> Sequence[Tool]:
        from .tools import TOOLS

        return TOOLS

    def applies_under(self, policy: Policy) -> bool:
        return any(name.startswith(self.prefix) for name in policy.builtin_tools)

    async def context(self, ctx: ToolContext[Any]) -> str | None:
        """Until a compaction the history shows the list, and a copy in the prompt would only spoil the cache."""
        from .tools import reminder

        return reminder(ctx) if ctx.is_compacted else None


class Plugin:
    @hookimpl
    def ethos_tools(self) -> list[Todos]:
        return [Todos()]

    @hookimpl
    def ethos_context(self) -> list[Todos]:
        return [Todos()]
