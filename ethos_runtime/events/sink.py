"""The contract of whatever consumes the event log."""

from collections.abc import Sequence
from typing import Protocol

from .types import Event


class Sink(Protocol):
    """A consumer of stored events. An optional `audience` attribute narrows what it gets.

    A sink with a `name` attribute is durable: it starts at the log's first event, resumes where it left off, and
    is run by one process at a time. One without runs in every process, and gets what is stored while that is open.
    One that writes files lists them in `files`, so that an erasure can name what it has not reached.
    """

    async def write(self, events: Sequence[Event]) -> None:
        """Take a batch, in commit order. If this raises, takes a minute or is cut off, the batch comes again."""
