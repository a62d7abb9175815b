"""Text that is safe to store, send and show, whatever it was made from."""

import json
import re
from collections.abc import Callable
from typing import Any

TRUNCATED = "[truncated]"

_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_NOT_PLAIN = "[\x85\u2028\u2029\ud800-\udfff]"
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def to_json(value: object) -> str:
    """Compact JSON with non-ASCII left as it is."""
    return _ENCODER.encode(value)


def as_one_line(encoded: str) -> str:
    """The same JSON, also for readers that take NEL or a Unicode separator for a line's end."""
    return encoded if encoded.isascii() else re.sub(_NOT_PLAIN, lambda match: f"\\u{ord(match[0]):04x}", encoded)


def from_json(text: str | bytes) -> Any:
    """Strict JSON: NaN, Infinity and nesting too deep to walk are each a ValueError."""
    try:
        value = json.loads(text)
        _ENCODER.encode(value)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    return value


def valid_unicode(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which no encoder or database accepts."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def printable(text: str) -> str:
    """The text with control codes spelled out, so that it cannot drive a terminal."""
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], valid_unicode(text).replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, the marker included."""
    if len(text) <= limit:
        return text
    return (text[: max(0, limit - len(TRUNCATED))] + TRUNCATED)[:limit]


def head_bytes(text: str, limit: int) -> str:
    """The longest prefix that takes at most `limit` bytes of UTF-8."""
    return text[:limit].encode()[:limit].decode(errors="ignore")


def bound_bytes(text: str, limit: int) -> str:
    """The head of a text that is over `limit` bytes, with a note of how much is shown."""
    if len(text) * 4 <= limit or (total := len(text.encode())) <= limit:
        return text
    head = head_bytes(text, limit)
    return f"{head}\n[... output truncated: {len(head.encode())} of {total} bytes shown ...]"


def map_strings(value: Any, change: Callable[[str], str], depth: int = 64) -> Any:
    """A copy of a JSON value with `change` applied to every string, keys included."""
    if isinstance(value, str):
        return change(value)
    if not isinstance(value, (dict, list, tuple)):
        return value
    if depth == 0:
        return TRUNCATED
    if isinstance(value, dict):
        return {change(str(key)): map_strings(item, change, depth - 1) for key, item in value.items()}
    return [map_strings(item, change, depth - 1) for item in value]
