"""Joins what a person sent in one go and a service delivered in pieces: an album, forwards, a long paste."""

import asyncio
from collections.abc import Callable

from attrs import define, evolve

from .messages import Chat, ChatMessage
from .service import Service

# No service says which piece is the last, so only silence tells.
_QUIET_SECONDS = 1.5
# A chat's later messages wait behind the pieces, so one person must not keep them coming for ever.
_LONGEST_WAIT_SECONDS = 15


@define
class _Bundle:
    """One person's pieces, which are complete at the time `due`."""

    pieces: list[ChatMessage]
    due: float
    deadline: float


class PieceJoiner:
    """Holds a message back while more of it may come, and delivers each chat's messages in the order they began."""

    def __init__(self, service: Service, deliver: Callable[[ChatMessage], None]) -> None:
        self._service, self._deliver = service, deliver
        self._bundles: dict[Chat, list[_Bundle]] = {}
        self._timers: dict[Chat, asyncio.TimerHandle] = {}

    def add(self, message: ChatMessage) -> None:
        now = asyncio.get_running_loop().time()
        due = now + (_QUIET_SECONDS if self._may_go_on(message) else self._service.comment_wait)
        bundles = self._bundles.setdefault(message.chat, [])
        theirs = next((one for one in reversed(bundles) if one.pieces[0].sender.id == message.sender.id), None)
        if theirs and now < theirs.due and (message.in_series or self._may_go_on(theirs.pieces[-1])):
            theirs.pieces.append(message)
            theirs.due = min(due, theirs.deadline)
        else:
            bundles.append(_Bundle([message], due, deadline=now + _LONGEST_WAIT_SECONDS))
        self._deliver_due(message.chat, now)

    def flush(self, only: Chat | None = None) -> None:
        """Wait no longer for more pieces, in one chat or in all."""
        for chat in [chat for chat in self._bundles if only in (None, chat)]:
            self._deliver_due(chat, float("inf"))

    def _may_go_on(self, message: ChatMessage) -> bool:
        # Telegram Desktop cuts a paste anywhere past half the limit, and a piece may have lost a mention since.
        return message.in_series or len(message.text) > self._service.limit // 3

    def _deliver_due(self, chat: Chat, now: float) -> None:
        if timer := self._timers.pop(chat, None):
            timer.cancel()
        bundles = self._bundles[chat]
        while bundles and bundles[0].due <= now:
            self._deliver(self._joined(bundles.pop(0).pieces))
        if bundles:
            due = bundles[0].due
            self._timers[chat] = asyncio.get_running_loop().call_at(due, self._deliver_due, chat, due)
        else:
            del self._bundles[chat]

    def _joined(self, pieces: list[ChatMessage]) -> ChatMessage:
        # A piece that fills a message was cut wherever the limit fell, perhaps inside a word.
        texts = [one.text + ("" if len(one.text) == self._service.limit else "\n") for one in pieces if one.text]
        # It has the last piece's id. Under the first's, new words that follow a redelivery would pass for a repeat.
        return evolve(
            pieces[-1],
            text="".join(texts).removesuffix("\n"),
            addressed=any(one.addressed for one in pieces),
            files=[file for one in pieces for file in one.files],
            untrusted=[quote for one in pieces for quote in one.untrusted],
            replies_to=next((one.replies_to for one in pieces if one.replies_to), None),
        )
