"""What goes on the wire. A history is sent again at every step, so each message is encoded only once."""

import json
import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from ..text import valid_unicode
from .messages import Image, Text

K = TypeVar("K")
V = TypeVar("V")

_IMAGE_STARTS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}


def sendable_image(image: Image, max_bytes: int) -> Image | Text:
    """The image under its true type, or a note in place of one that would get every later request refused."""
    media_type = next((kind for kind, start in _IMAGE_STARTS.items() if re.match(start, image.data)), image.media_type)
    if media_type not in _IMAGE_STARTS or not image.data:
        return Text(text="[An image was left out: it is not a PNG, JPEG, GIF or WebP file.]")
    if len(image.data) > max_bytes:
        return Text(text=f"[An image was left out: it is over {max_bytes:,} bytes.]")
    return Image(data=image.data, media_type=media_type)


def encode_json(value: object, **arrays: Iterable[bytes]) -> bytes:
    """UTF-8 JSON. `arrays` adds keys to a non-empty object, each an array of items that are encoded already."""
    try:
        encoded = _encode(value)
    except UnicodeEncodeError:
        encoded = valid_unicode(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)).encode()
    if not arrays:
        return encoded
    pieces = [encoded[:-1]]
    for key, items in arrays.items():
        # One join for the whole body, as each copy of a history with photos takes tens of megabytes.
        if listed := list(items):
            separated = [b","] * (2 * len(listed) - 1)
            separated[::2] = listed
            pieces += b',"', key.encode(), b'":[', *separated, b"]"
    return b"".join([*pieces, b"}"])


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


class _Encoded(weakref.ref[Any], Generic[V]):
    """A weak reference that carries its own entry. Every cached message has one, so it is a single small object."""

    __slots__ = ("key", "value")
    key: int
    value: V


class EncodingCache(Generic[K, V]):
    """Remembers what `encode` made of each frozen record, by identity, for as long as the record lives."""

    def __init__(self, encode: Callable[[K], V]) -> None:
        self._encode = encode
        known: dict[int, _Encoded[V]] = {}
        self._known = known
        # All entries share this one callback, which runs when a record is freed.
        self._forget: Callable[[Any], object] = lambda entry: known.pop(entry.key, None)

    def __call__(self, records: Iterable[K]) -> list[V]:
        known = self._known
        return [(known.get(id(record)) or self._add(record)).value for record in records]

    def _add(self, record: K) -> _Encoded[V]:
        entry: _Encoded[V] = _Encoded(record, self._forget)
        entry.key, entry.value = id(record), self._encode(record)
        self._known[entry.key] = entry
        return entry
