"""Tells the model where it works, what the project asks of agents, and the date."""

import os
from datetime import datetime
from typing import Any

from attrs import field, frozen
from attrs.validators import ge

from ethos_runtime import ToolContext, ToolError, hookimpl
from ethos_runtime.tools import Policy
from ethos_runtime.workspace import read_text

_FILES = ("AGENTS.md", "CLAUDE.md")
# Read past the limit and masked before the cut, so that the cut leaves no half of a key.
_SPARE_BYTES = 8_000


@frozen(kw_only=True)
class Settings:
    """The `[plugins.project]` table."""

    max_bytes: int = field(default=32_768, validator=ge(1))


class ProjectContext:
    def __init__(self, settings: Settings) -> None:
        self._limit = settings.max_bytes

    def applies_under(self, policy: Policy) -> bool:
        has_tool = not policy.builtin_tools.isdisjoint(("read_file", "read_files"))
        return policy.project_context and has_tool and policy.files.read_roots != ()

    async def stable_context(self, ctx: ToolContext[Any]) -> str:
        parts = [f"# Project\nYour working folder is {ctx.workspace}. Relative paths start there."]
        for name in _FILES:
            if section := self._section(ctx, name):
                parts.append(section)
                break
        return "\n\n".join(parts)

    def _section(self, ctx: ToolContext[Any], name: str) -> str | None:
        """What the model is told of one file. None if it is missing, empty or forbidden."""
        if not os.path.lexists(ctx.workspace / name):
            return None
        try:
            path = ctx.policy.readable(name)
        except ToolError as error:
            ctx.warn(f"{name} was not given to the model: {error.message}", audience="dashboard")
            return None
        try:
            file = read_text(path, name, self._limit + _SPARE_BYTES)
        except ToolError as error:
            ctx.warn(f"{name} was not given to the model: {error.message}")
            return f"The project's {name} could not be read: {error.message}"
        if not (text := ctx.mask(file.text).strip()):
            return None
        if file.lossy:
            ctx.warn(f"{name} is not UTF-8, so the model got some characters as U+FFFD. Save it as UTF-8.")
        if file.cut or len(text.encode()) > self._limit:
            ctx.warn(
                f"The model got only the first {self._limit:,} bytes of {name}. "
                "Shorten it, or raise max_bytes under [plugins.project]."
            )
            text = text.encode()[: self._limit].decode(errors="ignore")
            text += f"\n[{name} is cut here, at {self._limit:,} bytes. Read the file for the rest.]"
        introduction = "These are the project's instructions for agents. Follow them, unless the user says otherwise."
        return f"## {name}\n{introduction}\n\n{text}"


class Date:
    """It stays out of the cached part, and has no time of day, which would change every request."""

    def applies_under(self, policy: Policy) -> bool:
        return policy.tells_date

    async def context(self, ctx: ToolContext[Any]) -> str:
        return f"Today is {datetime.now().astimezone():%A, %Y-%m-%d (%Z)}."


class Plugin:
    @hookimpl
    def ethos_context(self, settings: Settings) -> list[ProjectContext | Date]:
        return [ProjectContext(settings), Date()]
