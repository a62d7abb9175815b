"""Process 1 of a sandbox. It forks a fresh process for each script and relays frames.

A script's output travels inside frames and its requests come over a socket of its own, so nothing that it
prints can pass for a frame. The supervisor never blocks on a write, and always watches its input: when that
closes or the lease runs out it exits, which ends the sandbox. So it does when it cannot clean up after a script.
"""

from __future__ import annotations

import contextlib
import gc
import json
import math
import os
import re
import select
import signal
import site
import sys
import time
from typing import Any

from .. import framing
from . import python_runner
from .child import PR_SET_DUMPABLE, Child, execute, prctl, run_bash
from .cleanup import Cleaner
from .file_hooks import ROOT
from .limits import Limits
from .mirror import Mirror, Steps
from .piece_store import PieceStore
from .view_link import ViewLink, listen

HOST_IN, HOST_OUT = 0, 1
# Past this much unsent output, a script's writes block until the host catches up.
BACKLOG = 1 << 20
# Scripts that follow each other more closely than this come from a program's loop, and not from a model.
_HURRIED_SECONDS = 0.008
# About what the host takes to store a script's result and pass it on.
_HEAD_START_SECONDS = 0.003
# The sign that a js script may open files.
_USES_FILES = re.compile(r"\b(fs|child_process|require|import|process\.(binding|getBuiltinModule))\b")
_REHEARSAL = {"runtime": "python", "code": "", "view": {"files": []}}


def _fill_in(mirror: Mirror, order: dict[str, Any], script: Child | None) -> Steps:
    """What must be there before the script starts. Where there are no traps, only Python can ask for more."""
    if script and script.is_trapped:
        mirror.tree.show_true_modes()
    yield from mirror.copy_in(order["view"]["files"])
    uses_files = order["runtime"] == "bash" or (order["runtime"] == "js" and _USES_FILES.search(order["code"]))
    if uses_files and not (script and script.is_trapped):
        yield from mirror.show_tree()


class Supervisor:
    def __init__(self, node_runner: str, lease: float, limits: Limits | None) -> None:
        self.node_runner, self.lease, self.limits = node_runner, lease, limits
        self.expires = time.monotonic() + lease
        self.reader = framing.FrameReader()
        self.unsent = bytearray()
        self.cleaner = Cleaner(ROOT)
        self.listener = listen()
        self.pieces = PieceStore()
        # The current script as the host sent it, its process while that runs, and its view of the workspace.
        self.order: dict[str, Any] = {}
        self.script: Child | None = None
        self.view: ViewLink | None = None
        # The process of a kept namespace. It is stopped between scripts.
        self.kept: Child | None = None
        # By runtime: a process that was started ahead of need, and waits for its script.
        self.waiting: dict[str, Child] = {}
        self.used: set[str] = set()
        self.last_end, self.is_hurried = -math.inf, False

    def serve(self) -> None:
        woken, wake = os.pipe()
        for fd in (HOST_OUT, woken, wake):
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.waiting["python"] = self.prepare("python")
        self.send(framing.READY)

        while time.monotonic() < self.expires:
            script, reading = self.script, [HOST_IN, woken]
            writing = []
            news_due = self.view.tell_news_when_due() if script and self.view else math.inf
            # The script first, so that it is at work while the host is told of its start.
            if script and script.channel in script.sources and _flush(script.channel, script.unsent):
                writing.append(script.channel)
            if _flush(HOST_OUT, self.unsent):
                writing.append(HOST_OUT)
            if script and len(self.unsent) < BACKLOG:
                reading += script.sources
            if script and self.view and self.view.is_idle:
                reading.append(self.listener.fileno())
            trapped = {
                child.traps.descriptor: child for child in (script, *self.waiting.values()) if child and child.traps
            }
            reading += trapped
            limits = self.limits if script else None
            until = min(self.expires, news_due, limits.next_check if limits else math.inf)
            ready, _, _ = select.select(reading, writing, [], max(0, until - time.monotonic()))

            if limits and limits.is_over_memory():
                self.cleaner.signal_all(signal.SIGKILL)
            for fd in ready:
                if script and script is self.script and fd in script.sources:
                    self.relay(script, fd)
                elif fd in trapped:
                    self.attend(trapped[fd])
            if self.script and self.view and self.listener.fileno() in ready:
                self.view.take_need(self.script)
            if woken in ready:
                os.read(woken, 4096)
                self.reap()
            if HOST_IN in ready:
                data = os.read(HOST_IN, 1 << 16)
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
            self.begin(json.loads(payload.decode()), payload)
        elif kind == framing.KILL:
            self.cleaner.kill_all()
            self.send(framing.KILL)
            self.leave()
        elif kind == framing.REPLY and self.script:
            self.script.unsent += framing.encode(kind, request_id, payload)
        elif kind == framing.FORGET:
            self.pieces.forget()
        elif kind in (framing.KEEP, framing.AGAIN):  # even if its script has ended, the host counts on a KEEP
            self.obey(framing.DATA, 0, self.pieces.take(kind, request_id, payload))
        elif kind in (framing.DATA, framing.ANSWER, framing.QUERY) and self.view:
            self.view.take_frame(kind, request_id, payload)

    def begin(self, order: dict[str, Any], payload: bytes) -> None:
        """The script's process waits for its order until the view is ready."""

        def launch(failure: OSError | None) -> None:
            if failure:
                self.end({"status": 1, "problem": failure.strerror})
            else:
                self.script = self.start(order, payload)

        self.order, runtime = order, order["runtime"]
        self.is_hurried = time.monotonic() - self.last_end < _HURRIED_SECONDS
        if self.limits:
            self.limits.postpone()
        if not self.kept and runtime not in self.waiting:
            self.waiting[runtime] = self.prepare(runtime)
        if order["view"] is None:
            launch(None)
        else:
            mirror = Mirror(ROOT, **{key: order["view"][key] for key in ("write", "blind", "looks_ahead")})
            self.view = ViewLink(mirror, self.listener, self.send)
            self.view.start(_fill_in(mirror, order, self.kept or self.waiting[runtime]), launch)

    def start(self, order: dict[str, Any], payload: bytes) -> Child:
        runtime = order["runtime"]
        order["resumed"] = self.kept is not None
        if self.kept:
            child, self.kept = self.kept, None
            os.kill(child.pid, signal.SIGCONT)
        else:
            child = self.waiting.pop(runtime) if runtime in self.waiting else self.prepare(runtime)
        if not order["keep"] and runtime != "bash":
            self.used.add(runtime)
        child.unsent += framing.encode(framing.RUN, 0, payload)
        return child

    def prepare(self, runtime: str) -> Child:
        if runtime == "python":
            return Child(python_runner.main)
        return Child(
            run_bash if runtime == "bash" else lambda: execute("node", "-e", self.node_runner), is_program=True
        )

    def attend(self, child: Child) -> None:
        """Take a call that the child's traps hold. One that waits for its script has no view yet."""
        try:
            call = child.traps and child.traps.take()
        except EOFError:
            child.drop_traps()
            return
        if child.traps and call and child is self.script and self.view:
            self.view.take_call(child.traps, call)
        elif child.traps and call:
            child.traps.answer(call.id)

    def relay(self, script: Child, fd: int) -> bool:
        """Pass on one read. False when there was nothing to read."""
        try:
            data = os.read(fd, 1 << 16)
            if not data:
                raise EOFError
            if fd != script.channel:
                self.send(script.sources[fd], 0, data)
            else:
                for kind, request_id, payload in script.reader.feed(data):
                    if script is not self.script:
                        break
                    if kind == framing.EXIT:
                        self.take_exit(script, payload)
                    else:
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
                pid, status = os.waitpid(-1, os.WNOHANG | os.WCONTINUED)
                if pid == 0:
                    return None
                if self.kept and pid == self.kept.pid:  # it has died, or has had itself woken by a timer
                    self.cleaner.kill_all()
                    self.forget_waiting()
                    self.kept.close()
                    self.kept = None
                elif os.WIFCONTINUED(status):
                    continue
                elif self.script and pid == self.script.pid:
                    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                    self.cleaner.kill_all()
                    return self.finish(self.script, {"status": code})
                for runtime, child in list(self.waiting.items()):
                    if pid == child.pid:
                        self.waiting.pop(runtime).close()

    def take_exit(self, script: Child, report: bytes) -> None:
        """A Python script says that it has ended, which is sooner than its process could."""
        try:
            said = json.loads(report.decode())
            outcome = {"status": int(said["status"]), "left_open": [str(name)[:200] for name in said["left_open"][:5]]}
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return
        if self.order["keep"]:
            self.cleaner.freeze(script.pid)
            self.kept = script
        else:
            self.cleaner.signal_all(signal.SIGKILL)
        self.finish(script, outcome)

    def finish(self, script: Child, outcome: dict[str, Any]) -> None:
        """Every process has been stopped or killed. Pass on the last of the output, and then the changes to files."""
        for fd in list(script.sources):
            while fd != script.channel and self.relay(script, fd):
                pass
        if script is not self.kept:
            script.close()
        self.script = None
        self.forget_waiting()
        if self.view:
            self.view.drop_needs()
        if self.view is None or (self.view.is_idle and self.view.mirror.changes.is_unused()):
            self.end(outcome)
            return
        if script is not self.kept:
            self.cleaner.kill_all()  # a write that is under way must end before the files are read
        report = self.view.mirror.report(self.order["code"], succeeded=outcome["status"] == 0)
        self.view.start(report, lambda failure: self.end({**outcome, "problem": failure and failure.strerror}))

    def end(self, outcome: dict[str, Any]) -> None:
        """The host hears of the exit before the teardown, unless it must be told whether the variables last."""
        outcome["resumed"] = self.order.get("resumed", False)
        if self.view:
            self.view.mirror.tree.close()
        self.view, self.order = None, {}
        is_keeping = self.kept is not None
        outcome["kept"] = is_keeping and self.cleaner.wipe()
        self.send(framing.EXIT, 0, json.dumps(outcome).encode())
        _flush(HOST_OUT, self.unsent)
        self.last_end = time.monotonic()
        if not is_keeping:
            self.cleaner.kill_all()
            self.forget_waiting()
        if not self.is_hurried:  # what follows takes two cores, which a small machine would take from the host
            select.select([HOST_IN], [], [], _HEAD_START_SECONDS)
        # Before the wipe, so that the new processes get ready on another core meanwhile.
        for runtime in self.used.difference(self.waiting):
            self.waiting[runtime] = self.prepare(runtime)
        if not (outcome["kept"] if is_keeping else self.cleaner.wipe()):
            self.leave()
        if not self.is_hurried:  # otherwise there is no idle time to do it in
            self.rehearse()

    def rehearse(self) -> None:
        """The fork has made our pages cost a fault each to write to. Pay for those of the next start while idle."""
        ((_, _, payload),) = framing.FrameReader().feed(framing.encode(framing.RUN, 0, json.dumps(_REHEARSAL).encode()))
        mirror = Mirror(ROOT, write=False, blind=False)
        ViewLink(mirror, self.listener, self.send).start(
            _fill_in(mirror, json.loads(payload.decode()), None), lambda _: None
        )
        mirror.changes.is_unused()
        self.cleaner.reopen_view()

    def forget_waiting(self) -> None:
        """They have been killed with all the rest."""
        while self.waiting:
            self.waiting.popitem()[1].close()

    def leave(self) -> None:
        """End the sandbox, once the host has all that it is owed."""
        while _flush(HOST_OUT, self.unsent) and time.monotonic() < self.expires:
            select.select([], [HOST_OUT], [], 1)
        os._exit(0)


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


def main(node_runner: str, lease: float, limits: dict[str, int] | None = None, packages: str | None = None) -> None:
    """`limits` is for a sandbox that has no control group. `packages` is a folder of them."""
    if os.getpid() != 1:
        raise SystemExit("The supervisor must be process 1. Turn off the engine's default init.")
    # Scripts run as the same user. Not being dumpable keeps them out of our memory and descriptors, and
    # the kernel drops any signal that process 1 has no handler for.
    if prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise SystemExit("The supervisor cannot protect itself: prctl failed.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not os.access("/tmp", os.W_OK):
        raise SystemExit("its /tmp is not writable")
    if packages:
        site.addsitedir(packages)
        sys.path.sort(key=lambda folder: folder.endswith("-packages"))  # an image's own versions come last
    gc.freeze()  # a child's collector then leaves the shared pages alone
    Supervisor(node_runner, lease, Limits(**limits) if limits else None).serve()
