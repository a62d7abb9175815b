"""Spares the copying of bytes that a sandbox has been sent before.

The view guards, reads and logs each file as if nothing were kept, and only then is a piece of it looked up here, by
its content. So what is kept cannot be stale, and reaches only a script that would have been sent those very bytes.
`guest/piece_store.py` is the other side.
"""

import hashlib
from collections.abc import Iterable

from . import framing

# Sending a smaller piece again costs no more than looking it up.
_LEAST_BYTES = 1 << 10


class KeptPieces:
    """What one supervisor keeps. Each frame that this gives must be sent, and in the order in which it was given.

    Nothing is pushed out during a script, or a sweep over more than fits would never find a piece.
    """

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._end = 0
        # Of the latest script: the bytes that it found or left here, and those with no room.
        self._used = self._left_out = 0

    def __bool__(self) -> bool:
        return bool(self._offsets)

    def frames(self, pieces: Iterable[bytes]) -> bytes:
        return b"".join(map(self._frame, pieces))

    def start_script(self) -> bytes:
        """Starts afresh if the room has gone to what scripts no longer read."""
        is_clogged = self._left_out and self._used < framing.KEPT_BYTES // 2
        self._used = self._left_out = 0
        return self.forget() if is_clogged else b""

    def forget(self) -> bytes:
        self._offsets, self._end = {}, 0
        return framing.encode(framing.FORGET)

    def _frame(self, piece: bytes) -> bytes:
        size = len(piece)
        if size >= _LEAST_BYTES and self._left_out < framing.KEPT_BYTES:
            if (digest := hashlib.sha256(piece).digest()) in self._offsets:
                self._used += size
                return framing.encode(framing.AGAIN, self._offsets[digest], size.to_bytes(4, "big"))
            if self._end + size <= framing.KEPT_BYTES:
                self._offsets[digest], self._end, self._used = self._end, self._end + size, self._used + size
                return framing.encode(framing.KEEP, self._offsets[digest], piece)
            self._left_out += size
        return framing.encode(framing.DATA, 0, piece)
