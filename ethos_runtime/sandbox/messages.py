"""Decodes what a script sends, after making sure that it is small enough to walk on the event loop.

Long strings cost little, so the limit that matters is the one on how many values a message holds.
"""

import asyncio
import math
import re
from typing import Any

import msgspec

from ..text import from_json
from .framing import MAX_PAYLOAD

MAX_VALUES = 20_000

# A message this short cannot hold too many values.
SHORT_BYTES = MAX_VALUES
# Outside its strings. Only a flood of enormous numbers needs more, and those are slow to decode.
_MAX_STRUCTURE_BYTES = 32 * MAX_VALUES
_SCAN_BYTES = 1 << 17
_LENIENT_BYTES = 1 << 20
_TOOL_NAME = re.compile(rb'\{"op": ?"call", ?"name": ?"([\w.-]{1,100})"')
_TOO_MANY = f"they hold over {MAX_VALUES:,} keys and values. Send them in several calls, or as a string or a file"
_TOO_LONG = f"they are over the limit of {MAX_PAYLOAD:,} bytes"


async def decode(payload: bytes) -> Any:
    """Strict JSON within the limits. Raises ValueError."""
    if len(payload) > SHORT_BYTES:
        await _count_encoded(payload)
    return parse(payload)


def parse(payload: bytes) -> Any:
    """`decode` without the count, which a payload of up to SHORT_BYTES does not need."""
    try:
        return msgspec.json.decode(payload)
    except (ValueError, RecursionError) as error:
        if len(payload) > _LENIENT_BYTES:
            raise ValueError(str(error)) from None
    return from_json(payload)  # slower, but it takes the lone surrogates that stand for bytes in a file's name


def failed_request(payload: bytes, error: ValueError) -> dict[str, Any]:
    """A request that cannot be decoded becomes a call with a `problem`, since every attempt counts."""
    named = _TOOL_NAME.match(payload)
    return {"op": "call", "name": named and named[1].decode(), "problem": str(error)}


def copy_request(request: dict[str, Any]) -> Any:
    """The same rules, for a request that arrives as Python objects."""
    try:
        return _JsonCopier().copy(request)
    except (TypeError, ValueError, RecursionError) as error:
        name = request.get("name")
        return {"op": "call", "name": name if isinstance(name, str) else None, "problem": str(error)}


async def _count_encoded(payload: bytes) -> None:
    """Each key or value follows one of four marks. Those inside strings do not count."""
    values = structure_bytes = 0
    in_string, open_escape = False, b""
    for start in range(0, len(payload), _SCAN_BYTES):
        piece = (open_escape + payload[start : start + _SCAN_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        structure = b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        values += sum(map(structure.count, b"[{,:"))
        structure_bytes += len(structure)
        if values > MAX_VALUES or structure_bytes > _MAX_STRUCTURE_BYTES:
            raise ValueError(_TOO_MANY)
        await asyncio.sleep(0)


class _JsonCopier:
    """Gives what encoding and decoding would, without their cost for long strings.

    An object that is held in many places counts each time, as it would in JSON.
    """

    def __init__(self) -> None:
        self._values = self._bytes = 0

    def copy(self, value: object) -> object:
        if isinstance(value, str):
            self._count_bytes(len(value))
            if not value.isascii():
                self._count_bytes(len(value.encode(errors="surrogatepass")) - len(value))
        elif isinstance(value, int):
            self._count_bytes((value.bit_length() // 64) ** 2 * 64)  # spelling it out takes the square of its length
        elif isinstance(value, dict):
            self._count_values(2 * len(value))
            return {self._key(key): self.copy(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            self._count_values(len(value))
            return [self.copy(item) for item in value]
        elif value is not None and not (isinstance(value, float) and math.isfinite(value)):
            raise TypeError(f"JSON has no {value if isinstance(value, float) else type(value).__name__}")
        return value

    def _key(self, key: object) -> str:
        if isinstance(copied := self.copy(key), list):
            raise TypeError("a tuple cannot be a key in JSON")
        return copied if isinstance(copied, str) else msgspec.json.encode(copied).decode()

    def _count_values(self, count: int) -> None:
        self._values += count
        if self._values > MAX_VALUES:
            raise ValueError(_TOO_MANY)

    def _count_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > MAX_PAYLOAD:
            raise ValueError(_TOO_LONG)
