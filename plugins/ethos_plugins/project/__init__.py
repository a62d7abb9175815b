"""Tells the model where it works, what the project asks of agents, and the date."""

from datetime import datetime
from typing import Any

from attrs import field, frozen
from attrs.validators import ge

from ethos_runtime import ToolContext, hookimpl
from ethos_runtime.tools import Policy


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
        from .rules import ProjectRules

        opening = f"# Project\nYour working folder is {ctx.workspace}. Relative paths start there."
        return "\n\n".join([opening, *await ProjectRules(ctx, self._limit).sections()])


class Date:
    """It stays out of the cached part, and has no time of day, which would change every request."""

    def applies_under(self, policy: Policy) -> bool:
        return policy.tells_date

    async def context(self, ctx: ToolContext[Any]) -> str:
        zone = None
        if ctx.policy.timezone:
            from zoneinfo import ZoneInfo

            zone = ZoneInfo(ctx.policy.timezone)
        return f"Today is {datetime.now().astimezone(zone):%A, %Y-%m-%d (%Z)}."


class Plugin:
    @hookimpl
    def ethos_context(self, settings: Settings) -> list[ProjectContext | Date]:
        return [ProjectContext(settings), Date()]
