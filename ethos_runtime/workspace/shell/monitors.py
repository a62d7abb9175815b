"""monitor_start, monitor_poll, monitor_stop and monitor_list."""

from __future__ import annotations

import codecs
import math
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ...tools import ToolError, effect_of, tool
from ...tools.files.confinement import os_errors
from ..arguments import Context, Count
from ..content import split_lines, with_lf
from ..editing.targets import locked
from .launch import SHELL, escaped_size, host_launch, is_confined, naming_the_shell, working_folder

if TYPE_CHECKING:
    from ..search.regexes import Regex
    from .background import Monitor

_POLL_SECONDS = 0.075

_ONLY_WATCHES = effect_of("terminal", harmless=True)


@naming_the_shell
@tool(toolset="terminal", needs_approval=True, timeout=math.inf, bounds_itself=True)
def monitor_start(
    ctx: Context, command: str, cwd: str = ".", ready_when: str | None = None, ready_timeout_ms: Count = 0
) -> Any:
    """Start a command in {shell} in the background, such as a server.

    Args:
        ready_when: A regex to wait for in the output.
        ready_timeout_ms: 30 seconds by default.
    """
    from .background import Monitor

    files, folder, regex = ctx.files, working_folder(ctx, command, cwd), _regex(ctx, ready_when)
    with locked(ctx, files.state_directory), os_errors(SHELL):
        if sum(monitor.running for monitor in Monitor.all(files, ctx.tenant)) >= (limit := files.options.max_monitors):
            raise ToolError("too_many_monitors", f"{limit} monitors are running. Stop one first.", limit=limit)
        ctx.check_cancelled()
        monitor = _start(ctx, command, folder)
    if regex is None:
        return {"id": monitor.id, "running": True, "ready": None, "output": "", "next_offset": 0}
    try:
        with os_errors(monitor.id):
            ready = _wait(ctx, monitor, regex, (ready_timeout_ms or files.options.monitor_ready_timeout_ms) / 1000)
            running = monitor.running
            output, end, note = _read(ctx, monitor, 0, running, whole_lines=False)
    except ToolError:
        monitor.stop()  # the caller never learns its id
        raise
    return {"id": monitor.id, "running": running, "ready": ready, "output": output + note, "next_offset": end}


@tool(toolset="terminal", effect=_ONLY_WATCHES, bounds_itself=True)
def monitor_poll(ctx: Context, id: str, offset: Count = 0, match: str | None = None) -> Any:
    """Read a background command's output, and see whether it has ended.

    Args:
        offset: The last next_offset, for only what is new.
        match: A regex to filter lines.
    """
    from .background import Monitor

    monitor, regex = Monitor.find(ctx.files, ctx.tenant, id), _regex(ctx, match)
    running = monitor.running  # before the log is read, so that "ended" means nothing more can come
    with os_errors(id):
        output, end, note = _read(ctx, monitor, offset, running, whole_lines=running)
    if regex:
        output = "\n".join(line for line in split_lines(output) if regex.search(line.removesuffix("\r")))
    return {
        "running": running,
        "output": output + note,
        "next_offset": end,
        "exit_code": None if running else monitor.exit_code,
    }


@tool(toolset="terminal", effect=_ONLY_WATCHES)
def monitor_stop(ctx: Context, id: str) -> Any:
    """Stop a background command, and delete its output."""
    from .background import Monitor

    with os_errors(id):
        Monitor.find(ctx.files, ctx.tenant, id).stop()
    return {"stopped": True, "id": id}


@tool(toolset="terminal", effect=_ONLY_WATCHES)
def monitor_list(ctx: Context) -> Any:
    """List the background commands."""
    from .background import Monitor

    monitors = [
        {
            "id": one.id,
            "command": one.record["command"],
            "running": one.running,
            "started_at": one.record["started_ns"] // 1_000_000,
            "cwd": one.record["cwd"],
        }
        for one in Monitor.all(ctx.files, ctx.tenant)
    ]
    return {"monitors": monitors}


def _start(ctx: Context, command: str, folder: str) -> Monitor:
    from .background import Monitor

    if not is_confined(ctx):
        return Monitor.start(ctx.files, ctx.tenant, command, folder, host_launch(ctx, command, folder, {}))

    from .confined.launch import Confinement

    with ExitStack() as stack:
        confinement = Confinement(ctx, command, folder, {}, stack)
        confinement.require_lasting_guards()
        ctx.check_cancelled()
        monitor = Monitor.start(ctx.files, ctx.tenant, command, folder, confinement.launch)
        if not confinement.has_started():
            output = monitor.read(0, ctx.files.options.max_output_bytes)
            monitor.stop()
            raise confinement.failure(output)
    return monitor


def _regex(ctx: Context, pattern: str | None) -> Regex | None:
    from ..search.regexes import Regex

    return Regex(ctx, pattern) if pattern else None


def _wait(ctx: Context, monitor: Monitor, regex: Regex, seconds: float) -> bool:
    """Whether the output matches in time. Long output is searched in windows that end with a line."""
    deadline, start, size = time.monotonic() + seconds, 0, ctx.files.options.max_output_bytes
    while True:
        has_ended, is_late = not monitor.running, time.monotonic() >= deadline
        window = monitor.read(start, size)
        if is_full := len(window) == size:
            window = window[: window.rfind(b"\n") + 1] or window
            start += len(window)
        if regex.search(with_lf(window.decode(errors="replace"))):
            return True
        if is_late or (has_ended and not is_full):
            return False
        if not is_full:
            time.sleep(_POLL_SECONDS)


def _read(ctx: Context, monitor: Monitor, offset: int, running: bool, *, whole_lines: bool) -> tuple[str, int, str]:
    """Output from `offset` that fits the limit, where it ends, and a note if more is waiting."""
    budget = ctx.files.options.max_output_bytes
    waiting = monitor.read(offset, budget + 1)
    raw = waiting[:budget]
    while (size := escaped_size(raw.decode(errors="replace"))) > budget:
        raw = raw[: len(raw) * budget // size]
    more = len(raw) < len(waiting)
    if (more or whole_lines) and b"\n" in raw:
        raw = raw[: raw.rindex(b"\n") + 1]
    elif whole_lines and not more and offset and monitor.read(offset - 1, 1) == b"\n":
        raw = b""
    # Unless it is told that the input is final, the decoder leaves a split character unread.
    text, used = codecs.utf_8_decode(raw, "replace", not (more or running))
    end = offset + used
    return ctx.mask(text), end, f"\n[more output is waiting; continue with offset={end}]" if more else ""
