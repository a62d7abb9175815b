"""The pieces of files that the supervisor keeps between scripts. Only the host knows what each one is."""

from __future__ import annotations

import mmap

from .. import framing


class PieceStore:
    """Memory that no script can read or change: it is in no file, and no fork inherits it."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, framing.KEPT_BYTES, mmap.MAP_PRIVATE)
        self._memory.madvise(mmap.MADV_DONTFORK)

    def take(self, kind: int, offset: int, payload: bytes) -> bytes:
        """The data that a KEEP or an AGAIN frame stands for."""
        if kind == framing.AGAIN:
            return self._memory[offset : offset + int.from_bytes(payload, "big")]
        self._memory[offset : offset + len(payload)] = payload
        return payload

    def forget(self) -> None:
        self._memory.madvise(mmap.MADV_DONTNEED)
