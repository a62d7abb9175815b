"""One bubblewrap process, and the stream to the supervisor inside it."""

import asyncio
import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ...threads import in_thread
from ..contract import SandboxError
from ..seccomp import seccomp_filter

# Settings of the kernel that forbid user namespaces: the value that does so, and one that allows them.
_SWITCHES = {"kernel.unprivileged_userns_clone": ("0", "1"), "user.max_user_namespaces": ("0", "15000")}
_APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"


class Process:
    """A `link.Box`, where each method is described."""

    lost = "The sandbox's process went away: it was killed, or ran out of memory."

    def __init__(self, bwrap: Sequence[str], arguments: Sequence[str], guest_options: dict[str, Any]) -> None:
        self._bwrap, self._arguments, self.guest_options = bwrap, arguments, guest_options
        self._process: subprocess.Popen[bytes] | None = None
        self._transport: asyncio.Transport | None = None

    async def start(self, stream: asyncio.Protocol) -> None:
        try:
            with ExitStack() as theirs:
                ours, other_end = socket.socketpair()
                theirs.enter_context(other_end)
                self._transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: stream, sock=ours)
                program, feed = os.pipe()
                theirs.callback(os.close, program)
                with open(feed, "wb") as pipe:  # noqa: ASYNC230 - the program fits in the pipe's buffer
                    pipe.write(seccomp_filter(refuse_memory_files=True))
                self._process = self._spawn(other_end, program)
        except OSError as error:
            raise SandboxError(f"Bubblewrap cannot start: {error}.") from None

    def has_started(self) -> None:
        self._close_stderr()  # a descriptor more for each sandbox may be too many

    async def why_not_started(self) -> str:
        said = ""
        if self._process and self._process.stderr and not self._process.stderr.closed:
            self._process.kill()
            said = (await in_thread(self._process.stderr.read)).decode(errors="replace").strip().rpartition("\n")[2]
        return f"Bubblewrap cannot start: {said[:300].rstrip('.') or 'it exited at once'}. {_remedy(said)}"

    async def destroy(self) -> None:
        if self._transport:
            self._transport.abort()
        if self._process:
            # The supervisor dies with its parent, and the kernel then kills all that is in its namespace.
            self._process.kill()
            self._close_stderr()
            await in_thread(self._process.wait)

    def _spawn(self, stream: socket.socket, seccomp_program: int) -> subprocess.Popen[bytes]:
        """On the loop's own thread, since --die-with-parent follows the thread that started the process."""
        return subprocess.Popen(
            [*self._bwrap, "--seccomp", str(seccomp_program), *self._arguments],
            stdin=stream.fileno(),
            stdout=stream.fileno(),
            stderr=subprocess.PIPE,
            pass_fds=[seccomp_program],
            cwd="/",
            env={},
            start_new_session=True,  # Ctrl-C is for the host, which decides what it ends
        )

    def _close_stderr(self) -> None:
        if self._process and self._process.stderr:
            self._process.stderr.close()


def _remedy(said: str) -> str:
    if "Unknown option" in said:
        return "It must be version 0.8 or later, so upgrade it."
    for name, (forbidding, allowing) in _SWITCHES.items():
        if _kernel_setting(name) == forbidding:
            return f"User namespaces are turned off. Run `sudo sysctl {name}={allowing}`."
    if _kernel_setting(_APPARMOR_SWITCH) == "1":
        return (
            "AppArmor restricts user namespaces. Give bwrap a profile that grants `userns`, "
            f"or lift the restriction for all programs with `sudo sysctl {_APPARMOR_SWITCH}=0`."
        )
    return (
        "It needs user namespaces and a /proc of its own, which a default container does not allow. "
        "Try it with `bwrap --unshare-all --ro-bind / / --proc /proc true`, or use Docker."
    )


def _kernel_setting(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text(encoding="ascii").strip()
    return None
