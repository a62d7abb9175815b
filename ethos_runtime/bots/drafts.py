"""A reply as it grows: the few drafts that a flood of deltas becomes, and the messages that show them."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from attrs import frozen

from ..concurrency import stop
from ..events import Event, MessageEvent, Notice, TextDelta, TurnEnd
from .splitter import Unit, split_text

log = logging.getLogger("ethos_runtime")

Sent = TypeVar("Sent")

# After one of these, the model's reply starts again from nothing.
_RESTARTS = ("retry", "fallback")


@frozen(kw_only=True)
class Draft:
    """The whole of a reply so far. It replaces the draft before it, unless that one was `done`."""

    text: str
    done: bool = False


async def throttle(events: AsyncIterable[Event], interval: float = 1.0) -> AsyncGenerator[Draft | Event]:
    """A turn's events, with `text_delta` and `message` replaced by drafts.

    An unfinished draft comes at least `interval` seconds after the last one was dealt with, so a slow platform
    gets fewer edits and never falls behind. A finished one comes at once.
    """
    source, clock = aiter(events), asyncio.get_running_loop().time
    arriving: asyncio.Future[Event | None] | None = None
    text = shown = ""
    due, answered = 0.0, False
    try:
        while True:
            if text != shown and clock() >= due:
                yield Draft(text=(shown := text))
                due = clock() + interval
            arriving = arriving or asyncio.ensure_future(anext(source, None))
            # A wait rather than a timeout, which would cancel the source and so end it.
            await asyncio.wait([arriving], timeout=due - clock() if text != shown else None)
            if not arriving.done():
                continue
            event, arriving = arriving.result(), None
            if event is None:
                return
            if isinstance(event, TextDelta):
                text += event.text
            elif isinstance(event, MessageEvent):
                yield Draft(text=event.text, done=True)
                text, shown, due, answered = "", "", clock() + interval, True
            else:
                if isinstance(event, Notice) and event.kind in _RESTARTS:
                    text = ""
                elif isinstance(event, TurnEnd):
                    # A turn that was cut short has no last `message`, and a redelivered one has only its end.
                    text = text if text or shown or answered else event.text
                    if text or shown:
                        yield Draft(text=text, done=True)
                    text = shown = ""
                yield event
    finally:
        if arriving:
            await stop([arriving])


class ChatWriter(Generic[Sent]):
    """Shows drafts through a platform's own calls. Whatever `send` returns is what `edit` and `delete` are given.

    The first reply takes the place of the messages in `replacing`, such as the draft of a turn that was cut off.
    """

    def __init__(
        self,
        *,
        send: Callable[[str], Awaitable[Sent]],
        edit: Callable[[Sent, str], Awaitable[object]],
        delete: Callable[[Sent], Awaitable[object]],
        limit: int,
        unit: Unit = "utf-16",
        replacing: Iterable[Sent] = (),
    ) -> None:
        self._send, self._edit, self._delete = send, edit, delete
        self._limit, self._unit = limit, unit
        self._shown: list[tuple[Sent, str]] = [(message, "") for message in replacing]

    async def show(self, draft: Draft) -> None:
        """Raises only when a finished reply cannot be sent. Showing it again then carries on from there."""
        parts = split_text(draft.text, self._limit, unit=self._unit)
        try:
            await self._update(parts, replace=draft.done)
        except Exception as error:
            if draft.done:
                raise
            _note("show a draft", error)  # the next one makes up for it
        if draft.done:
            self._shown = []

    async def _update(self, parts: list[str], *, replace: bool) -> None:
        """Touch only the messages that differ."""
        for index, part in enumerate(parts):
            # Platforms trim a message, and some refuse an edit that then changes nothing.
            if index < len(self._shown) and self._shown[index][1].strip() != part.strip():
                message, _ = self._shown[index]
                try:
                    await self._edit(message, part)
                    self._shown[index] = message, part
                except Exception as error:
                    if not replace:
                        raise
                    # Someone may have deleted the message. Those after it go too, to keep the reply in order.
                    _note("edit a message", error)
                    await self._delete_from(index)
            if index == len(self._shown):
                self._shown.append((await self._send(part), part))
        await self._delete_from(len(parts))

    async def _delete_from(self, index: int) -> None:
        while len(self._shown) > index:
            try:
                await self._delete(self._shown.pop()[0])
            except Exception as error:
                _note("delete a message", error)


def _note(what: str, error: Exception) -> None:
    # Only the kind: a platform's error may quote an address that holds the bot's token.
    log.warning("Could not %s: %s", what, type(error).__name__)
