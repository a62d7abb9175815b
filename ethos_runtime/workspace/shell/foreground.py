"""Runs a command to its end, in a process group of its own."""

import asyncio
import signal
import subprocess
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext
from typing import Any

from ...concurrency import settle
from ...threads import in_thread
from ...tools.context import scope_of
from ..arguments import Context
from .launch import Launch, host_launch, is_confined, signal_group

_DRAIN_SECONDS = 0.1


class Capture(asyncio.SubprocessProtocol):
    """A command's two streams. The command is killed when one passes the limit."""

    def __init__(self, limit: float) -> None:
        loop = asyncio.get_running_loop()
        self.limit = limit
        self.streams = {1: bytearray(), 2: bytearray()}
        # What the runtime has to say about the command.
        self.notes = ""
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


async def run_to_end(
    ctx: Context, command: str, folder: str, capture: Capture, seconds: float, *, for_plugin: bool = False
) -> int | None:
    """The shell's return code, or None if it had to be killed.

    A plugin's command has its errors in its output and no colours, and leaves none of its group running.
    """
    following: AbstractAsyncContextManager[None] = nullcontext()
    if (changes := scope_of(ctx).shared.changes) and changes.record:
        from ..changes.commands import following_command

        following = following_command(ctx, changes)
    async with following:
        return await _launch_and_run(ctx, command, folder, capture, seconds, for_plugin)


async def _launch_and_run(
    ctx: Context, command: str, folder: str, capture: Capture, seconds: float, for_plugin: bool
) -> int | None:
    variables = {"NO_COLOR": "1"} if for_plugin else {}
    stderr = subprocess.STDOUT if for_plugin else subprocess.PIPE
    if not is_confined(ctx):
        return await _run(host_launch(ctx, command, folder, variables), capture, seconds, stderr, ends_group=for_plugin)

    from .confined.launch import Confinement

    with ExitStack() as stack:
        await settle([preparing := in_thread(lambda: Confinement(ctx, command, folder, variables, stack))])
        confinement = preparing.result()
        try:
            status = await _run(confinement.launch, capture, seconds, stderr, ends_group=True)
        finally:
            await settle([looking := in_thread(confinement.set_aside)])
            capture.notes = looking.result()
        if status is not None and not confinement.has_started():
            raise confinement.failure(b"".join(capture.streams.values()))
        return status


async def _run(launch: Launch, capture: Capture, seconds: float, stderr: int, *, ends_group: bool) -> int | None:
    options: dict[str, Any] = launch.options | {"stderr": stderr, "start_new_session": True}
    # Started from the loop: bubblewrap dies with the thread that started it.
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(lambda: capture, *launch.arguments, **options)
    )
    try:
        await settle([starting])  # cancelled halfway, asyncio would kill the shell and leave its children
        starting.result()
        await asyncio.wait([capture.exited, capture.flooded], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        process, _ = starting.result()
        killed = not capture.exited.done() or capture.flooded.done()
        if killed or ends_group:
            signal_group(process.get_pid(), signal.SIGKILL)
        try:
            await settle([capture.exited], 5)
            # A process that is still running may hold the pipes for ever.
            await settle([capture.drained], 1 if ends_group else _DRAIN_SECONDS)
        finally:
            if capture.flooded.done() and not killed:
                signal_group(process.get_pid(), signal.SIGKILL)
            process.close()
    return None if killed else process.get_returncode()
