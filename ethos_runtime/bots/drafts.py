"""Turns a flood of deltas into a few drafts."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable

from attrs import frozen

from ..concurrency import stop
from ..events import Event, MessageEvent, Notice, TextDelta, TurnEnd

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
