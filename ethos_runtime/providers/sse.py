"""Server-sent events as a pure function of bytes. However the bytes are split, the events are the same."""

from .contract import ProviderError

MAX_EVENT_BYTES = 16 * 1024 * 1024
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class SseParser:
    """Reads one stream. An event is a block of lines, and a blank line ends it."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name, which may be empty, and the data of each event that this chunk completes."""
        if not chunk:
            return []
        events = []
        for block in self._finished_blocks(self._with_line_feeds(chunk)):
            if block[:6] == b"data: " and block.find(b"\n") < 0:  # nearly every event is one such line
                events.append((b"", block[6:]))
            elif event := _event_in(block):
                events.append(event)
        return events

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        """A line may also end in CR, or in CR and LF, and a chunk may end between those two."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if chunk.find(b"\r") >= 0 else chunk

    def _finished_blocks(self, chunk: bytes) -> list[bytes]:
        if self._unfinished.endswith(b"\n"):  # it may be the first half of a block's end
            del self._unfinished[-1]
            chunk = b"\n" + chunk
        *blocks, rest = chunk.split(b"\n\n")
        if blocks and self._unfinished:
            blocks[0] = bytes(self._unfinished) + blocks[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_EVENT_BYTES:
            raise ProviderError("protocol", message=f"The server sent an event of over {MAX_EVENT_BYTES:,} bytes.")
        return blocks


def _event_in(block: bytes) -> tuple[bytes, bytes] | None:
    """None for a block with no data, such as a comment that keeps the connection alive."""
    name, data = b"", []
    for line in block.split(b"\n"):
        field, colon, value = line.removeprefix(_BYTE_ORDER_MARK).partition(b":")
        if colon and field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
    return (name, b"\n".join(data)) if data else None
