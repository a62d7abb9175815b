"""Serving one client on stdin and stdout."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from mcp import stdio_server

from ethos_runtime.commands import on_stop

from .tools import ToolServer

MAX_MESSAGE_BYTES = 32 << 20

log = logging.getLogger("ethos_runtime.mcp")


async def serve_stdio(tools: ToolServer) -> None:
    """Returns when the client closes stdin, or at a signal. Calls in flight are cancelled."""
    try:
        async with stdio_server(_read_lines()) as (incoming, outgoing):  # type: ignore[arg-type]
            await tools.server.run(incoming, outgoing, tools.server.create_initialization_options())
    finally:
        await tools.aclose()


async def _read_lines() -> AsyncIterator[str]:
    """Ends with stdin, at SIGINT or SIGTERM, or at an oversized line, so that each ends in the same clean-up.

    The SDK's own reader has no size limit, and no signal can stop it while stdin is open.
    """
    loop = asyncio.get_running_loop()
    lines = asyncio.Queue[bytes]()
    # A command that a tool starts must not be able to read the protocol.
    private, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)

    def pump() -> None:
        with suppress(RuntimeError), open(private, "rb") as stdin:  # RuntimeError: the loop has closed
            try:
                while line := stdin.readline(MAX_MESSAGE_BYTES + 1):
                    if len(line) > MAX_MESSAGE_BYTES:
                        return log.error("Stopping: the client sent a message of over %d MB.", MAX_MESSAGE_BYTES >> 20)
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    on_stop(lambda: lines.put_nowait(b""))
    threading.Thread(target=pump, name="ethos-stdin", daemon=True).start()
    while line := await lines.get():
        yield line.decode(errors="replace")
