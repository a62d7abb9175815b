"""`delegate_task` and `dispatch_team`, which hand work to child turns."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from attrs import evolve, frozen
from msgspec import Meta

from ethos_runtime import EthosError, Tool, ToolContext, ToolError, ToolResult, tool
from ethos_runtime.tools import effect_of

from .settings import Settings

Brief = Annotated[str, Meta(min_length=1, max_length=50_000)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
_PAUSED = "The agent has stopped there. A later message will give the outcomes; then see to the rest of its task."
_MAX_TEAM = 8

# The delegated turn has this session's labels, so its own calls are asked about.
_HANDS_OVER = effect_of("delegation", harmless=True)


@frozen(kw_only=True)
class Assignment:
    task: Brief
    personality: Name | None = None


@frozen(kw_only=True)
class Report:
    personality: str
    status: str
    text: str = ""
    reason: str | None = None
    session: str | None = None


class Children:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def tools(self, personalities: Sequence[str]) -> list[Tool]:
        choices = f" Personalities include: {', '.join(personalities)}." if personalities else ""
        # A member that runs late is reported with the others, so the call's own limit is only a backstop.
        return [
            evolve(one, description=one.description + choices, timeout=self._settings.timeout_s + 60)
            for one in (self.delegate_task, self.dispatch_team)
        ]

    @tool(toolset="delegation", effect=_HANDS_OVER, data=Report)
    async def delegate_task(self, ctx: ToolContext[Any], task: Brief, personality: Name | None = None) -> ToolResult:
        """Hand a task to another agent, on your budget, and get its answer.

        Args:
            task: All that it must know: it cannot see this conversation.
            personality: By default, your own.
        """
        report = await self._run(ctx, Assignment(task=task, personality=personality))
        if report.status == "paused":
            raise ToolError("pending", report.reason or "", session=report.session, partial_text=report.text[:4000])
        if report.status != "completed":
            message = f"The delegated turn did not complete ({report.status}): {report.reason}"
            raise ToolError("delegation_failed", message, session=report.session, partial_text=report.text[:4000])
        return ToolResult(text=report.text or "(no answer)", data=report)

    @tool(toolset="delegation", effect=_HANDS_OVER, data=list[Report])
    async def dispatch_team(
        self, ctx: ToolContext[Any], tasks: Annotated[list[Assignment], Meta(min_length=1, max_length=_MAX_TEAM)]
    ) -> ToolResult:
        """Run several agents side by side, one per task, and get every answer. None can see this conversation."""

        async def member(assignment: Assignment) -> Report:
            try:
                return await self._run(ctx, assignment)
            except EthosError as error:
                name = assignment.personality or ctx.policy.personality
                return Report(personality=name, status="failed", reason=str(error))

        async with asyncio.TaskGroup() as team:
            running = [team.create_task(member(assignment)) for assignment in tasks]
        reports = [task.result() for task in running]
        # Equal shares, so that one long answer cannot push the others out of the result.
        share = ctx.files.options.max_output_bytes // len(reports) - 100
        text = "\n\n".join(_section(ctx, number, report, share) for number, report in enumerate(reports, 1))
        if not any(report.status in ("completed", "paused") for report in reports):
            raise ToolError("delegation_failed", f"No task was completed.\n{text}")
        return ToolResult(text=text, data=reports)

    async def _run(self, ctx: ToolContext[Any], assignment: Assignment) -> Report:
        settings, name = self._settings, assignment.personality or ctx.policy.personality
        if settings.personalities is not None and name not in (ctx.policy.personality, *settings.personalities):
            allowed = ", ".join(dict.fromkeys((*settings.personalities, ctx.policy.personality)))
            raise ToolError("not_available", f"Tasks cannot be delegated to {name!r}. Choose from: {allowed}.")
        try:
            async with asyncio.timeout(settings.timeout_s):
                session, end = await ctx.delegate(
                    assignment.task, personality=name, extra_tools=settings.extra_tools, max_depth=settings.max_depth
                )
        except TimeoutError:
            message = f"The task for {name} was cancelled after {settings.timeout_s:g} s. It may be partly done."
            raise ToolError("timeout", message) from None
        reason = f"{end.reason} {_PAUSED}" if end.status == "paused" else end.reason
        return Report(personality=name, status=end.status, text=end.text, reason=reason, session=session)


def _section(ctx: ToolContext[Any], number: int, report: Report, share: int) -> str:
    lines = (f"## {number}. {report.personality} ({report.status})", report.reason, report.text)
    whole = ctx.mask("\n".join(filter(None, lines))).encode()
    return whole[: max(share, 0)].decode(errors="ignore") + ("[truncated]" if len(whole) > share else "")
