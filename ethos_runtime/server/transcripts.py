"""Reads a session's transcript a page at a time, so that the cost follows what is read and not the session's length."""

from collections.abc import AsyncGenerator

from attrs import evolve

from ..providers import Message
from ..providers.messages import Thinking, ToolUse
from ..store import Store

_PAGE_BYTES = 256 * 1024


async def read_transcript(
    store: Store, session: str, start: int = 0, *, whole: bool
) -> AsyncGenerator[tuple[int, Message]]:
    """Each message with its index.

    Unless it is `whole`, only what people and the agent said to each other: no reasoning, no calls, and nothing that
    the runtime told the model.
    """
    while page := await store.messages(session, start, page_bytes=_PAGE_BYTES):
        for index, message in enumerate(page, start):
            if said := message if whole else _said(message):
                yield index, said
        start += len(page)


def _said(message: Message) -> Message | None:
    parts = tuple(part for part in message.parts if not isinstance(part, Thinking | ToolUse))
    return (
        evolve(message, parts=parts) if (parts or message.files) and message.origin not in ("runtime", "tool") else None
    )
