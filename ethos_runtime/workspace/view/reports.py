"""What a sandbox reports of a script's changes to its view, and the transfer of their contents."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from ...threads import in_thread
from ...tools import ToolError
from ..changes.draft import Draft
from . import limits

Query = Callable[[dict[str, Any]], Awaitable[Any]]

ORDINARY_MODE = 0o644
_BYTES_PER_QUERY = 1 << 19


class Reported(msgspec.Struct):
    """One change as the sandbox reports it.

    "moved" is a link or a file that was never copied in, under a new name. "unfetched" is such a file that a program
    has unlocked, or a folder that it has moved unlisted. "exposed" is a folder that has taken the name of a less
    private one. `origin` is the former name of whatever has a new one.
    """

    path: str
    kind: Literal[
        "file", "folder", "moved", "removed", "removed_folder", "folder_mode", "other", "unfetched", "exposed"
    ]
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    mode: int = ORDINARY_MODE
    origin: str | None = None
    # Only if it is not simply the time at which the script wrote the file.
    mtime_ns: Annotated[int, msgspec.Meta(ge=-(2**63) + 1, le=2**63 - 1)] | None = None


class _Span(NamedTuple):
    """Part of a changed file, as the sandbox is asked for it."""

    path: str
    offset: int
    size: int


class Reports:
    """Collects one script's reported changes, within the limits on what it may change."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.reported: list[Reported] = []
        # Where the new content of each file waits, in the draft's stage.
        self.staged: dict[str, str] = {}
        self._files = limits.Allowance(limits.MAX_FILES, "change {} files")
        self._bytes = limits.Allowance(limits.MAX_BYTES, "write {} bytes of files")

    def note(self, changes: Sequence[Reported]) -> None:
        self._files.spend(len(changes))
        self.reported += changes

    async def stage(self, files: Sequence[Reported], query: Query) -> None:
        """Fetch these files' contents to the disk."""
        async for spans, data in self._fetch(files, query):
            await in_thread(partial(self._stage_spans, spans, data))

    async def load(self, file: Reported, query: Query) -> bytes:
        """Fetch one file's content into memory."""
        return b"".join([data async for _, data in self._fetch([file], query)])

    async def _fetch(self, files: Sequence[Reported], query: Query) -> AsyncIterator[tuple[list[_Span], bytes]]:
        self._bytes.spend(sum(file.size for file in files))
        for spans in _in_batches(files):
            data = await query({"op": "read", "spans": spans})
            if not isinstance(data, bytes) or len(data) != sum(span.size for span in spans):
                raise ToolError("io_error", "The sandbox did not send the changed files whole.")
            yield spans, data

    def _stage_spans(self, spans: Iterable[_Span], data: bytes) -> None:
        start = 0
        for span in spans:
            if span.offset == 0:
                self.staged[span.path] = self._draft.new_file()
            with open(self.staged[span.path], "ab") as file:
                file.write(data[start : start + span.size])
            start += span.size


def _in_batches(files: Iterable[Reported]) -> Iterator[list[_Span]]:
    """Many small files share a round trip, and a large one takes several."""
    batch: list[_Span] = []
    room = _BYTES_PER_QUERY
    for file in files:
        for offset in range(0, file.size or 1, _BYTES_PER_QUERY):
            span = _Span(file.path, offset, min(_BYTES_PER_QUERY, file.size - offset))
            cost = span.size + len(span.path)
            if batch and cost > room:
                yield batch
                batch, room = [], _BYTES_PER_QUERY
            batch.append(span)
            room -= cost
    if batch:
        yield batch
