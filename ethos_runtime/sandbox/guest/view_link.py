"""The supervisor's side of one script's view: it drives the mirror, one job at a time, and never blocks."""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import socket
import time
from collections import deque
from functools import partial
from typing import Any, Callable, Generator

from .. import framing
from . import traps
from .child import Child
from .file_hooks import ADDRESS, MAX_MESSAGE, ROOT
from .listing_hooks import NAMES_FILE
from .local_tree import MAX_CHANGED_FILES, OPENS_PER_TALLY
from .mirror import Mirror, Steps

# Called with a job's result, or with the OSError that ended it.
Done = Callable[[Any], None]

_NEWS_SECONDS = 0.5


def listen() -> socket.socket:
    """Where scripts ask for their files."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(ADDRESS)
    listener.setblocking(False)
    return listener


class ViewLink:
    def __init__(self, mirror: Mirror, listener: socket.socket, send: Callable[[int, int, bytes], None]) -> None:
        self.mirror, self._listener, self._send = mirror, listener, send
        self._jobs: deque[tuple[Generator[Any, Any, Any], Done]] = deque()
        self._waits_for_host = False
        self._news_due = math.inf
        self._opened_for_writing = 0

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def start(self, job: Generator[Any, Any, Any], done: Done) -> None:
        self._jobs.append((job, done))
        if not self._waits_for_host:
            self._advance(None)

    def tell_news_when_due(self) -> float:
        """The host's log must not lack many of the script's files if it is killed. Gives when to call this again."""
        if not (self.mirror.host.has_news and self.is_idle):
            self._news_due = math.inf
        elif time.monotonic() >= self._news_due:
            self._news_due = math.inf
            self.start(self.mirror.host.tell_news(), lambda _: None)
        else:
            self._news_due = min(self._news_due, time.monotonic() + _NEWS_SECONDS)
        return self._news_due

    def take_need(self, script: Child) -> None:
        try:
            message, descriptor, asker = traps.receive(self._listener, MAX_MESSAGE)
        except OSError:
            return
        need, _, path = message.decode("utf-8", "surrogateescape").partition(" ")
        script.take_traps(descriptor)
        if need != "traps":
            job = self._write_names(path) if need == "names" else self.mirror.prepare(need, path)
            self.start(job, partial(self._tell_script, asker))
        elif script.is_trapped:
            self.mirror.tree.show_true_modes()
            self._tell_script(asker, None)
        else:
            self._tell_script(asker, OSError(errno.ENOSYS, "There are no traps here"))

    def take_call(self, held_by: traps.Traps, call: traps.TrappedCall) -> None:
        def answer(failure: OSError | None) -> None:
            held_by.answer(call.id, (failure.errno or errno.EIO) if failure else 0)

        is_ready = self.mirror.tree.is_ready
        if needs := [(need, path) for need, path in call.needs if _may_lead_in(path) and not is_ready(need, path)]:
            self.start(self._prepare_call(needs), answer)
        else:
            answer(None)

    def drop_needs(self) -> None:
        """Drop the questions of a script that has ended. Whoever asked is told so, in case it is a kept thread."""
        with contextlib.suppress(OSError):
            while True:
                self._tell_script(self._listener.recvfrom(1)[1], OSError(errno.EIO, "The script has ended"))

    def take_frame(self, kind: int, query_id: int, payload: bytes) -> None:
        if kind == framing.DATA:
            self.mirror.host.receive(payload)
        elif kind == framing.ANSWER:
            self._advance(json.loads(payload.decode()))
        else:
            self._answer_query(query_id, json.loads(payload))

    def _prepare_call(self, needs: list[tuple[str, str]]) -> Steps:
        for need, path in needs:
            if need in ("create", "truncate", "append"):
                self._opened_for_writing += 1
                if self._opened_for_writing > MAX_CHANGED_FILES and self._opened_for_writing % OPENS_PER_TALLY == 0:
                    yield from self.mirror.prepare_for_program("tally", path)
            yield from self.mirror.prepare_for_program(need, path)

    def _write_names(self, path: str) -> Steps:
        """They go to the script in a file, since they may be more than a message holds."""
        folder, names = yield from self.mirror.names(path)
        with open(f"{NAMES_FILE}.new", "wb") as file:
            file.write(b"[%s,%s]" % (json.dumps(folder).encode(), names or b"{}"))
        os.replace(file.name, NAMES_FILE)

    def _answer_query(self, query_id: int, query: dict[str, Any]) -> None:
        def answer(result: Any) -> None:
            reply = {"error": str(result)} if isinstance(result, OSError) else {"result": result}
            self._send(framing.ANSWER, query_id, json.dumps(reply).encode())

        try:
            if query["op"] == "forget":
                self.start(self.mirror.forget(query["stale"], query["relist"]), answer)
            elif query["op"] == "first_change":
                self.start(self.mirror.first_change(query["paths"]), answer)
            elif query["op"] == "forget_ahead":
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(NAMES_FILE)
                self.start(self.mirror.forget_ahead(), answer)
            else:
                self._send(framing.DATA, query_id, self.mirror.changes.read_spans(query["spans"]))
        except OSError as error:
            answer(error)

    def _advance(self, answer: Any) -> None:
        # Set throughout, so that a job which `done` starts only joins the queue.
        self._waits_for_host = True
        while self._jobs:
            job, done = self._jobs[0]
            try:
                self._send(framing.ASK, 0, json.dumps(job.send(answer)).encode())
                return
            except StopIteration as end:
                result = end.value
            except OSError as error:
                result = error
            except Exception as error:  # a script can send anything
                result = OSError(errno.EINVAL, repr(error))
            self._jobs.popleft()
            answer = None
            done(result)
        self._waits_for_host = False

    def _tell_script(self, asker: Any, failure: OSError | None) -> None:
        answer = f"{failure.errno or errno.EIO} {failure.strerror}" if failure else ""
        with contextlib.suppress(OSError, TypeError):
            self._listener.sendto(answer.encode(errors="backslashreplace"), asker)


def _may_lead_in(path: str) -> bool:
    """Most of a program's calls are about the system's own files, among which no link leads to the view."""
    return path.startswith((ROOT, "/tmp/", "/proc/", "/dev/shm/", "/sandbox/")) or "/." in path or "//" in path
