"""The signals that ask a command to stop. Each is to end it as cleanly as Ctrl-C does."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress


def on_stop(callback: Callable[[], object], *, and_ctrl_c: bool = True) -> None:
    """Call it on SIGTERM, on the SIGHUP of a closed terminal, and on Ctrl-C. It replaces any earlier callback."""
    numbers = [signal.SIGTERM, signal.SIGINT] if and_ctrl_c else [signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        with suppress(RuntimeError):  # only the main thread gets signals
            asyncio.get_running_loop().add_signal_handler(number, callback)
