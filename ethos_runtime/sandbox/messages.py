"""Decodes what a script sends, after making sure that it is small enough to walk on the event loop.

Long strings cost little, so the limit that matters is the one on how many values a message holds.
"""

import asyncio
import re
from typing import Any

import msgspec

from ..text import from_json, to_json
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


async def copy_request(request: dict[str, Any]) -> Any:
    """The same rules, for a request that arrives as Python objects."""
    try:
        _count_objects(request)
        payload = to_json(request).encode(errors="backslashreplace")
        if len(payload) > MAX_PAYLOAD:
            raise ValueError(_TOO_LONG)
    except (TypeError, ValueError, RecursionError) as error:
        name = request.get("name")
        return {"op": "call", "name": name if isinstance(name, str) else None, "problem": str(error)}
    try:
        return await decode(payload)
    except ValueError as error:
        return failed_request(payload, error)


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


def _count_objects(request: object) -> None:
    """An object that is held in many places counts each time, as it would in JSON."""
    values = size = 0
    pending = [request]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            size += len(value)
        elif isinstance(value, int):
            size += (value.bit_length() // 64) ** 2 * 64  # spelling a number out takes the square of its length
        elif isinstance(value, dict | list | tuple):
            values += len(value) * (2 if isinstance(value, dict) else 1)
            if values > MAX_VALUES:
                raise ValueError(_TOO_MANY)
            pending += [*value, *value.values()] if isinstance(value, dict) else value
    if size > MAX_PAYLOAD:
        raise ValueError(_TOO_LONG)
