"""The mirror's questions to the host, and the answers that the host has sent ahead of them.

The methods that need the host are generators. They yield a question and are sent its answer; any bytes that come with
the answer go to `receive` first. This lets the supervisor and the embedded sandbox drive the same code.
"""

from __future__ import annotations

import errno
import json
from typing import Any, Callable, Dict, Generator, TypeVar

T = TypeVar("T")
Asking = Generator[Dict[str, Any], Dict[str, Any], T]

# Most scripts read a file or two by name, and nothing follows from those.
_READS_BEFORE_A_SWEEP = 2
_USED_PER_MESSAGE = 5_000


class Questions:
    def __init__(self, *, looks_ahead: bool) -> None:
        self.looks_ahead = looks_ahead
        self.receive: Callable[[bytes], object] = len
        # The last parts, in lower case, of the names that the host has left out of its listings.
        self.not_listed: set[str] = set()
        self._listings: dict[str, list[list[Any]]] = {}
        self._files: dict[str, tuple[list[list[Any]], bytes]] = {}
        self._held_back: set[str] = set()
        self._reads = 0
        # What has been taken of those since the last question, which is to tell the host of it.
        self._used: dict[str, list[str]] = {"listed": [], "read": []}

    @property
    def has_news(self) -> bool:
        return any(self._used.values())

    def ask(self, op: str, receive: Callable[[bytes], object] = len, **fields: Any) -> Asking[dict[str, Any]]:
        """Raises OSError if the host refuses."""
        used, self._used = self._used, {"listed": [], "read": []}
        self.receive = receive
        try:
            answer = checked((yield {"op": op, **fields, **used}))
        finally:
            self.receive = len
        self.not_listed.update(answer.get("not_listed", ()))
        return answer

    def tell_news(self) -> Asking[None]:
        if self.has_news:
            yield from self.ask("used")

    def names(self, folder: str) -> Asking[bytes]:
        """The names in a folder and in those that a walk comes to next, as JSON. It is empty if they may not go."""
        received = bytearray()
        if self.looks_ahead:
            yield from self._ask_ahead("names", folder, received)
        return bytes(received)

    def has_listing(self, folder: str) -> Asking[bool]:
        """Whether the host has sent, or now sends, the folder's listing ahead."""
        if self.looks_ahead and folder not in self._listings and folder not in self._held_back:
            received = bytearray()
            yield from self._ask_ahead("list", folder, received)
            self._listings.update(json.loads(received or b"{}"))
            if folder not in self._listings:
                self._held_back.add(folder)
        return folder in self._listings

    def listing(self, folder: str, *, quiet: bool) -> Asking[list[list[Any]]]:
        if (yield from self.has_listing(folder)):
            yield from self._use("listed", folder)
            return self._listings.pop(folder)
        received = bytearray()
        yield from self.ask("list", received.extend, path=folder, quiet=quiet)
        return [entry for line in received.splitlines() for entry in json.loads(line)]

    def file(self, name: str, receive: Callable[[bytes], object], *, is_large: bool) -> Asking[dict[str, Any]]:
        """The answer to a read."""
        self._reads += 1
        if self.looks_ahead and name not in self._files and not is_large and self._reads > _READS_BEFORE_A_SWEEP:
            received, start = bytearray(), 0
            answer = yield from self._ask_ahead("read", name, received)
            for trail in answer.get("trails", ()):
                sent, _, size = trail[-1][:3]
                self._files[sent], start = (trail, bytes(received[start : start + size])), start + size
        if name not in self._files:
            return (yield from self.ask("read", receive, path=name))
        yield from self._use("read", name)
        trail, data = self._files.pop(name)
        receive(data)
        return {"trail": trail, "fetched": True}

    def forget(self) -> None:
        """Drop all that was sent ahead."""
        self._listings.clear()
        self._files.clear()

    def _ask_ahead(self, kind: str, name: str, received: bytearray) -> Asking[dict[str, Any]]:
        answer = yield from self.ask("ahead", received.extend, kind=kind, path=name, quiet=True)
        self.looks_ahead = not answer.get("no_more")
        return answer

    def _use(self, how: str, name: str) -> Asking[None]:
        if len(self._used[how]) >= _USED_PER_MESSAGE:
            yield from self.tell_news()
        self._used[how].append(name)


def checked(answer: dict[str, Any]) -> dict[str, Any]:
    if "error" in answer:
        raise OSError(getattr(errno, answer["errno"]), answer["error"])
    return answer
