"""Length-prefixed frames, as pure functions of bytes.

A frame is a kind (1 byte), a request id (4) and a payload length (4), big-endian, then the payload. A reader
never holds more than one frame plus one read. The host sends this module into the sandbox as well.
"""

from __future__ import annotations

import struct

HEADER = struct.Struct(">BII")
MAX_PAYLOAD = 8 * 1024 * 1024

# From the host.
RUN, REPLY, RENEW = 1, 2, 3
# From the sandbox.
READY, STARTED, REQUEST, STDOUT, STDERR, EXIT = 4, 5, 6, 7, 8, 9
# About files. The sandbox ASKs and the host QUERYs; either side replies with raw DATA or an ANSWER in JSON.
ASK, QUERY, DATA, ANSWER = 10, 11, 12, 13
# From the host: end the script and the sandbox. The supervisor sends it back once no script runs.
KILL = 14
# From the host, in place of DATA. The id is an offset among the bytes that the supervisor keeps between scripts: KEEP
# puts its data there, and AGAIN has only the size of what is there already. FORGET drops them all.
KEEP, AGAIN, FORGET = 15, 16, 17
KEPT_BYTES = 32 << 20


class FrameError(Exception):
    """The sender broke the protocol, and nothing more from it can be trusted."""


def encode(kind: int, request_id: int = 0, payload: bytes = b"") -> bytes:
    if len(payload) > MAX_PAYLOAD:
        raise FrameError(f"a message of {len(payload):,} bytes is over the limit of {MAX_PAYLOAD:,}")
    return HEADER.pack(kind, request_id, len(payload)) + payload


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def add(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> tuple[int, int, bytes] | None:
        """The kind, request id and payload of the next frame, once all of it has been added."""
        buffer = self._buffer
        if len(buffer) < HEADER.size:
            return None
        kind, request_id, length = HEADER.unpack_from(buffer)
        if not RUN <= kind <= FORGET or length > MAX_PAYLOAD:
            raise FrameError(f"a frame of kind {kind} and {length:,} bytes is not valid")
        end = HEADER.size + length
        if len(buffer) < end:
            return None
        payload = bytes(memoryview(buffer)[HEADER.size : end])
        del buffer[:end]
        return kind, request_id, payload

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Each frame that `data` completes."""
        self.add(data)
        return list(iter(self.pop, None))
