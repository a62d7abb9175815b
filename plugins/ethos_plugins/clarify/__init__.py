"""The `clarify` tool: a question to the user in the middle of a turn."""

import math
from typing import Annotated, Any, TypedDict

from attrs import field, frozen
from attrs.validators import gt
from msgspec import Meta

from ethos_runtime import Tool, ToolContext, ToolResult, hookimpl, tool

Choice = Annotated[str, Meta(min_length=1, max_length=200)]


@frozen(kw_only=True)
class Settings:
    timeout_s: float = field(default=300, validator=gt(0))


class Clarification(TypedDict):
    answer: str | None
    answered: bool


class Plugin:
    @hookimpl
    def ethos_tools(self, settings: Settings) -> list[Tool]:
        self._settings = settings
        return [self.clarify]

    @tool(toolset="clarify", read_only=True, timeout=math.inf, data=Clarification)
    async def clarify(
        self,
        ctx: ToolContext[Any],
        question: Annotated[str, Meta(min_length=1, max_length=2000)],
        options: Annotated[list[Choice], Meta(max_length=10)] | None = None,
        default: Choice | None = None,
    ) -> ToolResult:
        """Ask the user one question, only when a wrong guess would be costly.

        Args:
            default: If no answer comes.
        """
        answer = await ctx.clarify(question, options or (), timeout=self._settings.timeout_s)
        if answer and answer.strip():
            return ToolResult(text=answer, data=Clarification(answer=answer, answered=True))
        advice = f"Go on with the default: {default}" if default else "Use your judgement, and say what you assumed."
        return ToolResult(
            text=f"No answer came. {advice}", value=default or "", data=Clarification(answer=default, answered=False)
        )
