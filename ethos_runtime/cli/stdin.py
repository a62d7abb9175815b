"""Lines from standard input. Unlike `input()` in a thread, a wait for one can be cancelled."""

import asyncio
import os
import sys

from ..config.files import MAX_BYTES
from ..errors import ConfigError


class Lines:
    def __init__(self) -> None:
        self._buffer = bytearray()

    async def read(self) -> str | None:
        """The next line without its ending, or None at the end of the input."""
        while b"\n" not in self._buffer and len(self._buffer) <= MAX_BYTES:
            await _readable()
            if not (data := os.read(sys.stdin.fileno(), 1 << 16)):
                if not self._buffer:
                    return None
                break
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        if len(line) > MAX_BYTES:
            raise ConfigError(f"A line of input is over {MAX_BYTES:,} bytes. Put long text in a file in the workspace.")
        return line.decode("utf-8-sig", "replace").removesuffix("\r")


async def _readable() -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(sys.stdin, ready.set)
    except OSError:  # a regular file cannot be watched, and never blocks
        return
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
