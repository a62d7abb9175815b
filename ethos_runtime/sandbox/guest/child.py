"""A script's process: how the supervisor forks it, and what it does before the script's own code runs.

After a fork, either process pays for each page of memory that it first writes to, and merely using an object writes to
it. So this code runs as little Python as it can: it takes `_signal` and `_socket` without their wrappers.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import json
import os
import time
import traceback
from typing import Callable

from .. import framing
from . import api, traps
from .file_hooks import ROOT

PR_SET_DUMPABLE = 4

prctl = ctypes.CDLL(None).prctl


class Child:
    """A script's process, and our ends of its stdout, stderr and request channel."""

    def __init__(self, body: Callable[[], int], *, is_program: bool = False) -> None:
        """A program has no hooks, so it is under traps from its start. Python sets its own when it needs them."""
        out, err = os.pipe(), os.pipe()
        channel = [end.detach() for end in _socket.socketpair()]
        theirs = out[1], err[1], channel[1]
        self.pid = os.fork()
        if self.pid == 0:
            _become_script(theirs, body, is_program)
        for fd in theirs:
            os.close(fd)
        self.channel = channel[0]
        self.traps: traps.Traps | None = None
        if is_program:
            link = _socket.socket(fileno=self.channel)
            self.take_traps(traps.receive(link, 1)[1])
            link.detach()
        self.sources = {out[0]: framing.STDOUT, err[0]: framing.STDERR, self.channel: framing.REQUEST}
        for fd in self.sources:
            os.set_blocking(fd, False)
        self.reader = framing.FrameReader()
        self.unsent = bytearray()

    @property
    def is_trapped(self) -> bool:
        return self.traps is not None and self.traps.work

    def take_traps(self, descriptor: int | None) -> None:
        if descriptor is not None:
            self.drop_traps()
            self.traps = traps.Traps(descriptor, self.pid)

    def drop_traps(self) -> None:
        if self.traps:
            self.traps.close()
            self.traps = None

    def drop(self, fd: int) -> None:
        del self.sources[fd]
        os.close(fd)

    def close(self) -> None:
        self.drop_traps()
        for fd in list(self.sources):
            self.drop(fd)


def _become_script(descriptors: tuple[int, ...], body: Callable[[], int], is_program: bool) -> None:
    status = 1
    try:
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        _signal.signal(_signal.SIGINT, _signal.default_int_handler)
        # The supervisor has 0 to 3 in use, so no dup2 overwrites one that is still needed.
        wanted = os.open("/dev/null", os.O_RDONLY), *descriptors
        for target, fd in enumerate(wanted):
            os.dup2(fd, target)
        os.closerange(len(wanted), max(wanted) + 64)
        prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        _volunteer_for_oom_kill()
        if is_program:
            os.chdir("/tmp")  # until it has its script
            link = _socket.socket(fileno=api.CHANNEL)
            traps.set_and_hand_over(link, b"!")
            link.detach()
        status = body()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _volunteer_for_oom_kill() -> None:
    """When memory runs out, the kernel should pick the script and not the supervisor."""
    try:
        score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        try:
            os.write(score, b"1000")
        finally:
            os.close(score)
    except OSError:
        pass


def execute(*command: str) -> int:
    for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        _signal.signal(ignored, _signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(2, f"Cannot start {command[0]}: {error.strerror}. Use an image that has it.\n".encode())
        return 127


def set_time_zone(zone: list[str] | None) -> None:
    """`zone` has a name, and the offset that stands in for it where there is no such data."""
    if zone:
        os.environ["TZ"] = zone[0] if os.path.isfile(f"/usr/share/zoneinfo/{zone[0]}") else zone[1]
        time.tzset()


def run_bash() -> int:
    script = json.loads(api._reply(0).decode())
    os.close(api.CHANNEL)
    set_time_zone(script["zone"])
    with open("/tmp/script.sh", "w", encoding="utf-8") as file:
        file.write(script["code"])
    os.chdir(ROOT)
    return execute("bash", "/tmp/script.sh", *script["args"])
