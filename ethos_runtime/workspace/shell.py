"""bash."""

import asyncio
import math
import os
import secrets
import signal
import subprocess
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta

from ..concurrency import in_thread, settle
from ..text import to_json
from ..tools import ToolContext, ToolError, tool
from .files import Workspace, require_directory

_DRAIN_SECONDS = 0.1
_MIN_CAPTURE_BYTES = 8 * 1024 * 1024


class _Capture(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        loop = asyncio.get_running_loop()
        self.limit = limit
        self.streams = {1: bytearray(), 2: bytearray()}
        self.exited, self.drained, self.flooded = (loop.create_future() for _ in range(3))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.flooded.done():
            self.streams[fd] += data
            if len(self.streams[fd]) > self.limit:
                self.flooded.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


@tool(toolset="terminal", needs_approval=True, timeout=math.inf, bounds_itself=True)
async def bash(
    ctx: ToolContext[Any], command: str, cwd: str = ".", timeout_ms: Annotated[int, Meta(ge=0)] = 0
) -> dict[str, Any]:
    """Run a shell command on the host, with no input. A non-zero exit_code is a result, not an error.

    Args:
        cwd: Relative to the workspace root.
        timeout_ms: 0 means the default, two minutes.
    """
    options, folder = ctx.files.options, ctx.files.resolve(cwd)
    require_directory(folder, cwd)
    if "\0" in command:
        raise ToolError("invalid_input", "A command cannot hold a NUL character.")
    timeout_ms = min(timeout_ms or options.bash_timeout_ms, options.bash_timeout_max_ms)
    capture = _Capture(max(_MIN_CAPTURE_BYTES, options.max_output_bytes))
    process, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: capture,
        *("sh", "-c", command),
        stdin=subprocess.DEVNULL,
        cwd=folder,
        env=ctx.environment(),
        start_new_session=True,
    )
    try:
        await asyncio.wait([capture.exited, capture.flooded], timeout=timeout_ms / 1000, return_when="FIRST_COMPLETED")
    finally:
        if killed := not capture.exited.done() or capture.flooded.done():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
        try:
            await settle([capture.exited], 5)
            await settle([capture.drained], _DRAIN_SECONDS)
        finally:
            process.close()

    output = await in_thread(lambda: _bounded(ctx, *capture.streams.values()))
    if capture.flooded.done():
        message = f"The command was killed for printing over {capture.limit} bytes."
        raise ToolError("output_limit", message, max_capture_bytes=capture.limit, **output)
    if killed:
        raise ToolError("timeout", f"The command was killed after {timeout_ms} ms.", timeout_ms=timeout_ms, **output)
    status = process.get_returncode() or 0
    name = (
        {member.value: member.name for member in signal.Signals}.get(-status, f"SIG{-status}") if status < 0 else None
    )
    return {"exit_code": 128 - status if name else status, **output, "signal": name, "timed_out": False}


def _bounded(ctx: ToolContext[Any], *streams: bytearray) -> dict[str, str]:
    """The streams share one budget, measured as they will be after JSON escaping."""
    stdout, stderr = (ctx.mask(stream.decode(errors="replace")) for stream in streams)
    budget = ctx.files.options.max_bash_output_bytes
    return {
        "stdout": _tail(ctx.files, stdout, max(budget // 2, budget - _escaped_size(stderr))),
        "stderr": _tail(ctx.files, stderr, max(budget // 2, budget - _escaped_size(stdout))),
    }


def _escaped_size(text: str) -> int:
    return len(to_json(text).encode()) - 2


def _tail(files: Workspace, text: str, share: int) -> str:
    if _escaped_size(text) <= share:
        return text
    raw, tail = text.encode(), text[-share:]
    while (excess := _escaped_size(tail) - share) > 0:
        tail = tail[max(1, excess // 6) :]
    return f"[last {len(tail.encode())} of {len(raw)} bytes; {_spill(files, raw)}]\n{tail}"


def _spill(files: Workspace, raw: bytes) -> str:
    folder = files.state_directory
    path = os.path.join(folder, f"spill-{secrets.token_hex(4)}.log")
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.path.islink(folder):
            return "the rest was not saved"
        with suppress(FileExistsError), open(os.path.join(folder, ".gitignore"), "x") as rules:
            rules.write("*\n")
        with open(path, "xb") as file:
            file.write(raw)
    except OSError:
        return "the rest could not be saved"
    return f"all in {files.display(path)}"
