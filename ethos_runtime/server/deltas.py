"""Mends a turn's deltas for protocols in which text can only be appended."""

from collections.abc import AsyncIterable, AsyncIterator

from attrs import frozen

from ..events import Event, MessageEvent, Notice, TextDelta


@frozen
class Restart:
    """The deltas since the last `message` are void, and the reply begins again."""


async def with_whole_deltas(events: AsyncIterable[Event]) -> AsyncIterator[Event | Restart]:
    """The same events, where the deltas before each `message` add up to its text even if a slow reader lost some."""
    sent = ""
    async for event in events:
        match event:
            case TextDelta():
                sent += event.text
            case Notice(kind="retry" | "fallback") if sent:
                sent = ""
                yield Restart()
            case MessageEvent():
                whole, begun, sent = event.text.strip(), sent.lstrip(), ""
                if begun.rstrip() == whole:
                    begun = whole
                elif not whole.startswith(begun):
                    begun = ""
                    yield Restart()
                if missing := whole.removeprefix(begun):
                    yield TextDelta(session=event.session, turn=event.turn, text=missing)
        yield event
