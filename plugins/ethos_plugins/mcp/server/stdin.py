"""The client's messages. The SDK's own reader has no size limit, and no signal can stop it while stdin is open."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

_MAX_LINE_BYTES = 32 << 20

log = logging.getLogger("ethos_runtime.mcp")


async def read_lines() -> AsyncIterator[str]:
    """Ends with stdin, at SIGINT or SIGTERM, or at an oversized line, so that each ends in the same clean-up."""
    loop = asyncio.get_running_loop()
    lines = asyncio.Queue[bytes]()
    # A command that a tool starts must not be able to read the protocol.
    private, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)

    def pump() -> None:
        with suppress(RuntimeError), open(private, "rb") as stdin:  # RuntimeError: the loop has closed
            try:
                while line := stdin.readline(_MAX_LINE_BYTES + 1):
                    if len(line) > _MAX_LINE_BYTES:
                        return log.error("Stopping: the client sent a message of over %d MB.", _MAX_LINE_BYTES >> 20)
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lines.put_nowait, b"")
    threading.Thread(target=pump, name="ethos-stdin", daemon=True).start()
    while line := await lines.get():
        yield line.decode(errors="replace")
