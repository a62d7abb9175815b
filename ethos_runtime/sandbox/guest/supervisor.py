"""Process 1 of a sandbox container. It forks a fresh process for each script and relays frames.

A script's output travels inside frames and its requests come over a socket of its own, so nothing that it
prints can pass for a frame. The supervisor never blocks on a write, and always watches its input: when that
closes or the lease runs out it exits, which ends the container.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import json
import os
import select
import signal
import socket
import time
import traceback
from typing import Any, Callable

from .. import framing
from . import api, python_runner
from .cleanup import Cleaner

HOST_IN, HOST_OUT = 0, 1
# Past this much unsent output, a script's writes block until the host catches up.
BACKLOG = 1 << 20
PR_SET_DUMPABLE = 4

prctl = ctypes.CDLL(None).prctl


class Child:
    """A script's process, and our ends of its stdout, stderr and request channel."""

    def __init__(self, body: Callable[[], int]) -> None:
        out, err = os.pipe(), os.pipe()
        channel = [end.detach() for end in socket.socketpair()]
        theirs = out[1], err[1], channel[1]
        self.pid = os.fork()
        if self.pid == 0:
            _become_script(theirs, body)
        for fd in theirs:
            os.close(fd)
        self.channel = channel[0]
        self.sources = {out[0]: framing.STDOUT, err[0]: framing.STDERR, self.channel: framing.REQUEST}
        for fd in self.sources:
            os.set_blocking(fd, False)
        self.reader = framing.Reader()
        self.unsent = bytearray()

    def drop(self, fd: int) -> None:
        del self.sources[fd]
        os.close(fd)

    def close(self) -> None:
        for fd in list(self.sources):
            self.drop(fd)


def _become_script(descriptors: tuple[int, ...], body: Callable[[], int]) -> None:
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Moved clear of 0 to 3 first, so that no dup2 overwrites one that is still needed.
        spare = [fcntl.fcntl(fd, fcntl.F_DUPFD, 10) for fd in (os.open(os.devnull, os.O_RDONLY), *descriptors)]
        for target, fd in enumerate(spare):
            os.dup2(fd, target)
        os.closerange(len(spare), max(spare) + 64)
        prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        # When memory runs out, the kernel should pick the script and not the supervisor.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:
            score.write(b"1000")
        status = body()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _execute(*command: str) -> int:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(2, f"Cannot start {command[0]}: {error.strerror}. Use an image that has it.\n".encode())
        return 127


def _run_bash(code: str) -> int:
    os.close(api.CHANNEL)
    with open("script.sh", "w", encoding="utf-8") as file:
        file.write(code)
    return _execute("bash", "script.sh")


class Supervisor:
    def __init__(self, node_runner: str, lease: float) -> None:
        self.node_runner, self.lease = node_runner, lease
        self.expires = time.monotonic() + lease
        self.reader = framing.Reader()
        self.unsent = bytearray()
        self.cleaner = Cleaner()
        self.script: Child | None = None
        # By runtime: a process that was started ahead of need, and waits for its script.
        self.waiting: dict[str, Child] = {}
        self.used: set[str] = set()

    def serve(self) -> None:
        woken, wake = os.pipe()
        for fd in (HOST_OUT, woken, wake):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.send(framing.READY)

        while time.monotonic() < self.expires:
            script, reading = self.script, [HOST_IN, woken]
            writing = [HOST_OUT] if _flush(HOST_OUT, self.unsent) else []
            if script and len(self.unsent) < BACKLOG:
                reading += script.sources
            if script and script.channel in script.sources and _flush(script.channel, script.unsent):
                writing.append(script.channel)
            ready, _, _ = select.select(reading, writing, [], max(0, self.expires - time.monotonic()))

            for fd in ready:
                if script and fd in script.sources:
                    self.relay(script, fd)
            if woken in ready:
                os.read(woken, 4096)
                self.reap()
            if HOST_IN in ready:
                data = os.read(HOST_IN, 1 << 18)
                if not data:
                    return
                self.expires = time.monotonic() + self.lease
                for frame in self.reader.feed(data):
                    self.obey(*frame)

    def send(self, kind: int, request_id: int = 0, payload: bytes = b"") -> None:
        self.unsent += framing.encode(kind, request_id, payload)

    def obey(self, kind: int, request_id: int, payload: bytes) -> None:
        if kind == framing.RUN:
            self.send(framing.STARTED)
            _flush(HOST_OUT, self.unsent)
            self.script = self.start(json.loads(payload), payload)
        elif kind == framing.REPLY and self.script:
            self.script.unsent += framing.encode(kind, request_id, payload)

    def start(self, script: dict[str, Any], payload: bytes) -> Child:
        runtime = script["runtime"]
        if runtime == "bash":
            return Child(lambda: _run_bash(script["code"]))
        self.used.add(runtime)
        child = self.waiting.pop(runtime, None) or self.prepare(runtime)
        child.unsent += framing.encode(framing.RUN, 0, payload)
        return child

    def prepare(self, runtime: str) -> Child:
        return Child(python_runner.main if runtime == "python" else lambda: _execute("node", "-e", self.node_runner))

    def relay(self, script: Child, fd: int) -> bool:
        """Pass on one read. False when there was nothing to read."""
        try:
            data = os.read(fd, 1 << 16)
            if not data:
                raise EOFError
            if fd != script.channel:
                self.send(script.sources[fd], 0, data)
            else:
                for _, request_id, payload in script.reader.feed(data):
                    self.send(framing.REQUEST, request_id, payload)
            return True
        except BlockingIOError:
            return False
        except (OSError, EOFError, framing.FrameError):
            script.drop(fd)
            return False

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return None
                if self.script and pid == self.script.pid:
                    return self.finish(self.script, status)
                for runtime, child in list(self.waiting.items()):
                    if pid == child.pid:
                        self.waiting.pop(runtime).close()

    def finish(self, script: Child, status: int) -> None:
        self.cleaner.kill_all()
        for fd in list(script.sources):
            while fd != script.channel and self.relay(script, fd):
                pass
        for child in (script, *self.waiting.values()):
            child.close()
        self.script, self.waiting = None, {}
        clean = self.cleaner.wipe()
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        self.send(framing.EXIT, 0, json.dumps({"status": code, "clean": clean}).encode())
        _flush(HOST_OUT, self.unsent)
        if clean:
            self.waiting = {runtime: self.prepare(runtime) for runtime in self.used}


def _flush(fd: int, unsent: bytearray) -> bool:
    """Write what fits now. True while some is left."""
    try:
        if unsent:
            del unsent[: os.write(fd, unsent)]
    except BlockingIOError:
        pass
    except OSError:
        unsent.clear()
    return bool(unsent)


def main(node_runner: str, lease: float) -> None:
    if os.getpid() != 1:
        raise SystemExit("The supervisor must be process 1. Turn off the engine's default init.")
    # Scripts run as the same user. Not being dumpable keeps them out of our memory and descriptors, and
    # the kernel drops any signal that process 1 has no handler for.
    if prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise SystemExit("The supervisor cannot protect itself: prctl failed.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.freeze()  # a child's collector then leaves the shared pages alone
    Supervisor(node_runner, lease).serve()
