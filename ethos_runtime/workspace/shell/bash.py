"""bash."""

import asyncio
import math
import signal
from contextvars import ContextVar
from typing import TypedDict

from ...threads import in_thread
from ...tools import ToolError, tool
from ...tools.files.confinement import os_errors
from ..arguments import Context, Count
from .foreground import Capture, run_to_end
from .launch import SHELL, escaped_size, naming_the_shell, working_folder
from .state import spill

_MIN_CAPTURE_BYTES = 8 * 1024 * 1024
_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}

# A cancelled call has no result. A caller that wants the output so far sets a dict here, and finds it filled.
output_on_cancel: ContextVar[dict[str, str]] = ContextVar("output_on_cancel")


class Finished(TypedDict):
    exit_code: int
    stdout: str
    stderr: str
    signal: str | None
    timed_out: bool


@naming_the_shell
@tool(toolset="terminal", needs_approval=True, timeout=math.inf, bounds_itself=True)
async def bash(ctx: Context, command: str, cwd: str = ".", timeout_ms: Count = 0) -> Finished:
    """Run a command in {shell}, with no input. A non-zero exit_code is no error.

    Args:
        timeout_ms: Two minutes by default.
    """
    options, folder = ctx.files.options, working_folder(ctx, command, cwd)
    timeout_ms = min(timeout_ms or options.bash_timeout_ms, options.bash_timeout_max_ms)
    capture = Capture(max(_MIN_CAPTURE_BYTES, options.max_output_bytes))
    try:
        with os_errors(SHELL):
            status = await run_to_end(ctx, command, folder, capture, timeout_ms / 1000)
    except asyncio.CancelledError:
        if (wanted := output_on_cancel.get(None)) is not None:
            wanted.update(await in_thread(lambda: _bounded(ctx, capture)))
        raise

    output = await in_thread(lambda: _bounded(ctx, capture))
    if capture.flooded.done():
        message = f"The command was killed for printing over {capture.limit} bytes."
        raise ToolError("output_limit", message, max_capture_bytes=capture.limit, **output)
    if status is None:
        raise ToolError("timeout", f"The command was killed after {timeout_ms} ms.", timeout_ms=timeout_ms, **output)
    name = _SIGNAL_NAMES.get(-status, f"SIG{-status}") if status < 0 else None
    exit_code = 128 - status if name else status
    return Finished(exit_code=exit_code, stdout=output["stdout"], stderr=output["stderr"], signal=name, timed_out=False)


def _bounded(ctx: Context, capture: Capture) -> dict[str, str]:
    """The streams share one budget, measured as they will be after JSON escaping."""
    stdout, stderr = (ctx.mask(stream.decode(errors="replace")) for stream in capture.streams.values())
    stderr += capture.notes
    budget = ctx.files.options.max_bash_output_bytes
    return {
        "stdout": _tail(ctx, stdout, max(budget // 2, budget - escaped_size(stderr[:budget]))),
        "stderr": _tail(ctx, stderr, max(budget // 2, budget - escaped_size(stdout[:budget]))),
    }


def _tail(ctx: Context, text: str, share: int) -> str:
    if len(text) <= share and escaped_size(text) <= share:
        return text
    raw, tail = text.encode(), text[-share:]
    while (excess := escaped_size(tail) - share) > 0:
        tail = tail[max(1, excess // 6) :]
    saved = spill(ctx.files, ctx.tenant, raw)
    return f"[last {len(tail.encode())} of {len(raw)} bytes; {f'all in {saved}' if saved else 'not saved'}]\n{tail}"
