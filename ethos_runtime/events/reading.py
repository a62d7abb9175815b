"""Reads events back: from a store in commit order, or from JSON Lines."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Collection, Iterator
from json import JSONDecodeError
from typing import IO, TYPE_CHECKING

from ..errors import EthosError
from ..text import from_json
from .codec import EVENT_TYPES, event_from_dict
from .types import Audience, Event, audiences_within

if TYPE_CHECKING:
    from ..store import Store

_MAX_LINE_BYTES = 32 << 20


async def read_events(
    store: Store,
    *,
    after: str | None = None,
    session: str | None = None,
    audience: Audience = "internal",
    types: Collection[str] | None = None,
    follow: bool = False,
) -> AsyncIterator[Event]:
    audiences = audiences_within(audience)
    wanted = [types] if isinstance(types, str) else types
    while True:
        # Taken first, so that an event committed during the read below still ends the wait.
        head = await store.head() if follow else None
        start = after
        while page := await store.events(after=after, session=session, audiences=audiences, types=wanted):
            for event in page:
                yield event
            after = page[-1].cursor
        if not follow:
            return
        if after == start and head:
            after = head  # nothing up to here matches, so a narrow filter need not search it again
        await store.wait_for_events(head)


def read_jsonl(source: str | os.PathLike[str] | IO[bytes] | IO[str]) -> Iterator[Event]:
    """The events in JSON Lines, from a path or an open file.

    A last line that was cut short is left out, as its writer may still be at work. Any other line that is not
    an event raises EthosError.
    """
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield from read_jsonl(file)
        return
    number = 0
    while line := source.readline(_MAX_LINE_BYTES):
        number += 1
        whole = line[-1:] in ("\n", b"\n")
        place = f"Line {number} of {getattr(source, 'name', 'the input')}"
        if not whole and len(line) == _MAX_LINE_BYTES:
            raise EthosError(f"{place} is over {_MAX_LINE_BYTES:,} bytes. Give one event a line.")
        if not line.strip():
            continue
        try:
            event = _checked_event(from_json(line))
        except ValueError as error:
            if not whole and line[:1] in ("{", b"{") and isinstance(error, JSONDecodeError | UnicodeDecodeError):
                return
            raise EthosError(f"{place} is not an event: {error}. Correct or remove the line.") from None
        yield event


def _checked_event(record: object) -> Event:
    import msgspec

    if not isinstance(record, dict) or "time" not in record:
        raise ValueError("it is not an object with a `time`")
    try:
        checked = msgspec.convert(record, EVENT_TYPES.get(str(record.get("type")), Event))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    if checked.time.tzinfo is None:
        raise ValueError("its `time` has no time zone")
    return event_from_dict(record)
