"""Frames over one connection, with as few passes of the event loop as can be, and never much work in one pass."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from ..concurrency import stop
from . import framing
from .pacing import SLICE_SECONDS

# What is left to do about a frame that is too much work for one step. The next frame waits for it.
Rest = Callable[[], Awaitable[object]]

_WINDOW_FRAMES = 4
_WRITE_BYTES = 1 << 18


class FrameStream(asyncio.Protocol):
    """It hands each frame to `take` in order, and at last calls `end`, with the fault if the sender made one.

    It is a protocol, and not a pair of tasks, because a script's calls wait for every pass that the loop makes.
    """

    def __init__(
        self, take: Callable[[int, int, bytes], Rest | None], end: Callable[[framing.FrameError | None], None]
    ) -> None:
        self._take, self._end = take, end
        self._transport: asyncio.Transport
        self._reader = framing.FrameReader()
        self._catching_up: asyncio.Task[None] | None = None
        self._is_open = False
        # Frames, or functions that make them: a reply is encoded only when its turn comes.
        self._unsent: deque[bytes | Callable[[], bytes]] = deque()
        self._next_write: asyncio.Handle | None = None
        self._is_congested = False
        self._written = asyncio.Event()

    def send(self, frame: bytes | Callable[[], bytes], *, more: bool = False) -> None:
        """With `more`, the frame waits one pass for others to share its write."""
        self._unsent.append(frame)
        if more:
            self._write_soon()
        else:
            self._write()

    async def send_paced(self, frame: bytes | Callable[[], bytes]) -> None:
        """For a file's bytes, which must not pile up here faster than the sandbox takes them.

        They come as a function, and an answer follows them.
        """
        while len(self._unsent) >= _WINDOW_FRAMES:
            self._written.clear()
            await self._written.wait()
        self.send(frame, more=callable(frame))

    def drop_unsent(self) -> None:
        self._unsent.clear()

    async def aclose(self) -> None:
        """Take no more frames. The connection is its maker's to close."""
        self._is_open = False
        if self._catching_up:
            await stop([self._catching_up])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._is_open = cast(asyncio.Transport, transport), True

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_open = False
        if not self._catching_up:
            self._end(None)

    def data_received(self, data: bytes) -> None:
        if not self._is_open:
            return
        self._reader.add(data)
        if not self._catching_up:
            try:
                if rest := self._take_for_a_slice():
                    self._transport.pause_reading()
                    self._catching_up = asyncio.create_task(self._catch_up(rest))
            except framing.FrameError as fault:
                self._give_up(fault)

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        self._write_soon()

    def _take_for_a_slice(self) -> Rest | None:
        """Gives what to wait for before going on, or None once every whole frame has been taken."""
        until = time.perf_counter() + SLICE_SECONDS
        while frame := self._reader.pop():
            if rest := self._take(*frame):
                return rest
            if time.perf_counter() > until:
                return partial(asyncio.sleep, 0)
        return None

    async def _catch_up(self, rest: Rest | None) -> None:
        try:
            while rest:
                await rest()
                rest = self._take_for_a_slice()
        except framing.FrameError as fault:
            self._give_up(fault)
        self._catching_up = None
        if self._is_open:
            self._transport.resume_reading()
        else:
            self._end(None)

    def _give_up(self, fault: framing.FrameError) -> None:
        self._is_open = False
        self._transport.pause_reading()
        self._end(fault)

    def _write_soon(self) -> None:
        self._next_write = self._next_write or asyncio.get_running_loop().call_soon(self._write)

    def _write(self) -> None:
        """Join the frames that have piled up into one write."""
        if self._next_write:
            self._next_write.cancel()
            self._next_write = None
        if self._is_congested:
            return
        frames, size = [], 0
        while self._unsent and size < _WRITE_BYTES:
            frame = self._unsent.popleft()
            frames.append(frame() if callable(frame) else frame)
            size += len(frames[-1])
        if self._is_open and not self._transport.is_closing():
            self._transport.write(b"".join(frames))
        self._written.set()
        if self._unsent:
            self._write_soon()
