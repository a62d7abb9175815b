"""Runs one tool under its deadline. Whatever the tool does, the caller gets a result or a cancel."""

import asyncio
import inspect
import logging
import math
import traceback
from collections.abc import Callable
from typing import Any

from attrs import evolve

from ..concurrency import in_thread, resolved, settle
from ..errors import describe
from .context import ToolContext
from .definition import Tool
from .result import ToolError, ToolResult, as_result

# How long a tool gets to end once it has been told to. A thread may not be listening, so it gets less.
_TASK_GRACE_SECONDS = 10
_THREAD_GRACE_SECONDS = 1

log = logging.getLogger("ethos_runtime")


async def execute(tool: Tool, context: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
    thread: list[asyncio.Future[Any]] = []
    work = asyncio.create_task(_run(tool, context, args, thread.append))
    try:
        await asyncio.wait([work], timeout=None if math.isinf(tool.timeout) else tool.timeout)
    finally:
        if late := not work.done():
            context.cancelled = True
            if stoppable := not thread or thread[0].done():
                work.cancel()
            try:
                await settle([work], _TASK_GRACE_SECONDS if stoppable else _THREAD_GRACE_SECONDS)
            finally:
                work.cancel()
    if not late:
        return (
            ToolResult.failure("execution_failed", "The tool cancelled itself.") if work.cancelled() else work.result()
        )
    if work.done() and not work.cancelled() and not work.result().is_error:
        return work.result()  # it finished after all, and saying otherwise would invite a second run
    outcome = "was stopped" if work.done() else "could not be stopped, so its outcome is unknown"
    return ToolResult.failure("timeout", f"{tool.name} ran past its {tool.timeout:g} s limit and {outcome}.")


async def _run(
    tool: Tool, context: ToolContext[Any], args: dict[str, Any], threaded: Callable[[asyncio.Future[Any]], None]
) -> ToolResult:
    try:
        try:
            call: Callable[[], Any] = tool.bind(context, args)
            if tool.is_async:
                return as_result(await call())
            threaded(thread := in_thread(call))
            returned = await thread
            # An async function behind a plain decorator: its real work has not begun yet.
            if inspect.iscoroutine(returned) and context.cancelled:
                returned.close()
                context.check_cancelled()
            return as_result(await resolved(returned))
        except ToolError as error:
            return ToolResult.failure(error.code, error.message, **error.details)
    except (Exception, SystemExit) as error:
        trace = context.mask(traceback.format_exc())
        log.debug("The tool %s raised:\n%s", tool.name, trace)
        failure = ToolResult.failure("execution_failed", describe(error))
        return evolve(failure, meta={"traceback": trace})
