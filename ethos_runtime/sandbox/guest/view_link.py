"""The supervisor's side of one script's view: it drives the mirror, one job at a time, and never blocks."""

from __future__ import annotations

import contextlib
import errno
import json
import socket
from collections import deque
from functools import partial
from typing import Any, Callable, Generator

from .. import framing
from .file_hooks import ADDRESS, MAX_MESSAGE
from .mirror import Mirror

# Called with a job's result, or with the OSError that ended it.
Done = Callable[[Any], None]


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

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def start(self, job: Generator[Any, Any, Any], done: Done) -> None:
        self._jobs.append((job, done))
        if not self._waits_for_host:
            self._advance(None)

    def take_need(self) -> None:
        try:
            message, asker = self._listener.recvfrom(MAX_MESSAGE)
        except OSError:
            return
        need, _, path = message.decode("utf-8", "surrogateescape").partition(" ")
        self.start(self.mirror.prepare(need, path), partial(self._tell_script, asker))

    def drop_needs(self) -> None:
        """Those of a script that has ended. Whoever asked is told so, in case it is a kept thread."""
        with contextlib.suppress(OSError):
            while True:
                self._tell_script(self._listener.recvfrom(1)[1], OSError(errno.EIO, "The script has ended"))

    def take_frame(self, kind: int, query_id: int, payload: bytes) -> None:
        if kind == framing.DATA:
            self.mirror.receive(payload)
        elif kind == framing.ANSWER:
            self._advance(json.loads(payload.decode()))
        else:
            self._answer_query(query_id, json.loads(payload))

    def _answer_query(self, query_id: int, query: dict[str, Any]) -> None:
        def answer(result: Any) -> None:
            reply = {"error": str(result)} if isinstance(result, OSError) else {"result": result}
            self._send(framing.ANSWER, query_id, json.dumps(reply).encode())

        try:
            if query["op"] == "forget":
                self.start(self.mirror.forget(query["stale"], query["relist"]), answer)
            elif query["op"] == "first_change":
                answer(self.mirror.tree.first_change(query["paths"]))
            else:
                self._send(framing.DATA, query_id, self.mirror.tree.read_spans(query["spans"]))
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
