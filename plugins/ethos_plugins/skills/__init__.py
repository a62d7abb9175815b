"""Skills in the Agent Skills format: instructions and scripts that the model loads when a task calls for them.

The rest of the package is imported when a personality first uses a skill tool.
"""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve, field, frozen
from attrs.validators import ge

from ethos_runtime import Runtime, Tool, ToolContext, hookimpl
from ethos_runtime.tools import Policy

if TYPE_CHECKING:
    from .library import Library


@frozen(kw_only=True)
class Settings:
    """The `[plugins.skills]` table."""

    max_listing_bytes: int = field(default=20_000, validator=ge(1_000))
    # For each tenant and personality.
    max_saved: int = field(default=200, validator=ge(0))


class Skills:
    """The source of the two tools, and the skills' part of the prompt."""

    name = "ethos-skills"
    prefix = "skill_"
    is_fixed = True

    def __init__(self, settings: Settings, home: Path, shipped: Sequence[Path]) -> None:
        self._settings, self._home, self._shipped = settings, home, shipped

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    def applies_under(self, policy: Policy) -> bool:
        return "skill_view" in policy.builtin_tools

    async def stable_context(self, ctx: ToolContext[Any]) -> str | None:
        from .catalog import list_for_prompt

        return await list_for_prompt(ctx, self._library, self._settings.max_listing_bytes)

    @cached_property
    def _library(self) -> "Library":
        from .library import Library

        return Library(self._home, self._shipped)

    @cached_property
    def _tools(self) -> list[Tool]:
        from .save_tool import Saver
        from .view_tool import Viewer

        tools = [Viewer(self._library).skill_view, Saver(self._library, self._settings.max_saved).skill_save]
        return [evolve(tool, skills=self._library) for tool in tools]


class Plugin:
    def __init__(self) -> None:
        self._shipped: list[Path] = []

    @hookimpl
    def ethos_tools(self, settings: Settings, home: Path) -> list[Skills]:
        return [Skills(settings, home, self._shipped)]

    @hookimpl
    def ethos_context(self, settings: Settings, home: Path) -> list[Skills]:
        return [Skills(settings, home, self._shipped)]

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        """Other plugins may load after this one, so their folders are collected only now."""
        for plugin in runtime.plugins.values():
            self._shipped += [Path(os.path.abspath(folder)) for folder in plugin.provides.get("ethos_skills", ())]
        yield
