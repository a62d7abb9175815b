"""Bounded, masked views of arguments and results, for events."""

from collections.abc import Mapping
from typing import Any

from ..masking import Masker
from ..text import TRUNCATED, clip, map_strings, to_json

# Room for a whole script of ordinary length.
_STRING_CHARS = 8_000
_ARGS_CHARS = 16_000
_RESULT_CHARS = 1_000
# Masked before the cut, with this much to spare, so that no cut leaves half a key.
_SECRET_MARGIN, _SHAPE_MARGIN = 8_000, 100


def preview_args(args: object, masker: Masker) -> dict[str, Any]:
    if not isinstance(args, Mapping):
        return {}
    shown: dict[str, Any] = map_strings(dict(args), lambda text: _cut(text, _STRING_CHARS, masker), depth=16)
    try:
        text = to_json(shown)
    except (TypeError, ValueError):
        return {}
    return shown if len(text) <= _ARGS_CHARS else {"truncated": clip(text, _STRING_CHARS)}


def preview_result(text: str, masker: Masker) -> str:
    return _cut(text, _RESULT_CHARS, masker)


def _cut(text: str, limit: int, masker: Masker) -> str:
    if len(text) <= limit:
        return masker.mask_event(text)
    head = masker.mask_event(masker.mask(text[: limit + _SECRET_MARGIN])[: limit + _SHAPE_MARGIN])
    return head[: limit - len(TRUNCATED)] + TRUNCATED
