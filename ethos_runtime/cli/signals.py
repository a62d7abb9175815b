"""The signals that ask a command to stop. Each is to end it as cleanly as Ctrl-C does."""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

_PATIENCE_SECONDS = 2


def stop_as_at_ctrl_c() -> None:
    """For a command that has no event loop, or has not yet started it."""
    with suppress(ValueError):  # only the main thread gets signals
        for number in _other_signals():
            signal.signal(number, signal.default_int_handler)


def on_stop(callback: Callable[[], object], *, and_ctrl_c: bool = True) -> None:
    """Call it on SIGTERM, on the SIGHUP of a closed terminal, and on Ctrl-C. It replaces any earlier callback."""
    import asyncio

    loop = asyncio.get_running_loop()
    with suppress(RuntimeError, ValueError):  # only the main thread gets signals
        for number in (*_other_signals(), signal.SIGINT):
            if and_ctrl_c or number != signal.SIGINT:
                loop.add_signal_handler(number, callback)
            _interrupt_if_blocked(loop, number)


def _other_signals() -> list[int]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGTERM] if is_under_nohup else [signal.SIGTERM, signal.SIGHUP]


def _interrupt_if_blocked(loop: asyncio.AbstractEventLoop, number: int) -> None:
    """A command that waits for its input or for a pager holds the loop, which then never hears of the signal."""
    tell_loop = signal.getsignal(number)

    def handle(number: int, frame: FrameType | None) -> None:
        if loop.is_running():
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(_PATIENCE_SECONDS)
            loop.call_soon_threadsafe(signal.alarm, 0)
        if callable(tell_loop):
            tell_loop(number, frame)

    if callable(tell_loop):
        signal.signal(number, handle)
