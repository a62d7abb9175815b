"""The `clarify` tool: a question to the user in the middle of a turn."""

import math
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from ethos_runtime import ToolContext, ToolResult, tool

Choice = Annotated[str, Meta(min_length=1, max_length=200)]


class Clarification(TypedDict):
    answer: str | None
    answered: bool


class Questions:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s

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
        answer = await ctx.clarify(question, options or (), timeout=self._timeout_s)
        if answer and answer.strip():
            return ToolResult(text=answer, data=Clarification(answer=answer, answered=True))
        advice = f"Go on with the default: {default}" if default else "Use your judgement, and say what you assumed."
        return ToolResult(
            text=f"No answer came. {advice}", value=default or "", data=Clarification(answer=default, answered=False)
        )
