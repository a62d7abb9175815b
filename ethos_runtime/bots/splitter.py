"""Splits text into messages that fit a platform's limit."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import Literal

import regex
from attrs import frozen

from ..text import valid_unicode

Unit = Literal["utf-16", "utf-8", "characters"]

_SIZES: dict[str, Callable[[str], int]] = {
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-8": lambda text: len(text.encode()),
    "characters": len,
}
_SMALLEST_LIMIT = 16
_FENCE = re.compile(r"^([ \t]*(`{3,}|~{3,}))([^`\n]*)$", re.MULTILINE)
_BLANK_LINES = re.compile(r"(?:[^\S\n]*\n)*")
_GRAPHEME = regex.compile(r"\X")


@frozen
class _CodeBlock:
    """A fenced block. A cut between `start` and `end` needs `closer` before it and `opener` after it."""

    start: int
    end: int
    opener: str
    closer: str


def split_text(text: str, limit: int, *, unit: Unit = "utf-16") -> list[str]:
    """Parts of at most `limit` units, none of them blank.

    A cut falls between paragraphs if it can, then between lines, words and whole characters as a reader sees
    them. White space at a cut is dropped. A code block that is cut is closed, and opened again in the next part.
    """
    if unit not in _SIZES:
        raise ValueError(f"Unknown unit {unit!r}. Use {', '.join(_SIZES)}.")
    if limit < _SMALLEST_LIMIT:
        raise ValueError(f"A limit of {limit} is too small to split by. Use {_SMALLEST_LIMIT} or more.")
    size, text = _SIZES[unit], valid_unicode(text).rstrip()
    # A block whose fences would crowd out its code is split as plain text.
    blocks = [block for block in _blocks(text) if size(block.opener + block.closer) <= limit // 2]

    def block_around(position: int) -> _CodeBlock | None:
        index = bisect_left(blocks, position, key=lambda block: block.start) - 1
        return blocks[index] if index >= 0 and position < blocks[index].end else None

    parts, start = [], 0
    while (start := _after_blank_lines(text, start)) < len(text):
        block = block_around(start)
        if block and block.end - start <= limit and text[start : block.end].strip() == block.closer.strip():
            start = block.end  # the last part closed this block, and nothing is left of it
            continue
        opener = block.opener if block else ""
        room = limit - size(opener)
        cut = _cut(text, start, room, size)
        closer = ""
        while cut < len(text) and (block := block_around(cut)):
            if start < block.start and not text[block.start + len(block.opener) : cut].strip():
                cut = block.start  # none of its code would fit
            elif size(text[start:cut].rstrip() + block.closer) > room:
                cut = _cut(text, start, room - size(block.closer), size)
            else:
                closer = block.closer
                break
        if body := text[start:cut].rstrip():
            parts.append(opener + body + closer)
        start = cut
    return parts


def _blocks(text: str) -> Iterator[_CodeBlock]:
    fences = _FENCE.finditer(text)
    for opening in fences:
        closing = next((one for one in fences if one[2].startswith(opening[2]) and not one[3].strip()), None)
        yield _CodeBlock(opening.start(), closing.end() if closing else len(text), f"{opening[0]}\n", f"\n{opening[1]}")


def _after_blank_lines(text: str, position: int) -> int:
    blank = _BLANK_LINES.match(text, position)
    return blank.end() if blank else position


def _cut(text: str, start: int, room: int, size: Callable[[str], int]) -> int:
    """Where the part that begins at `start` best ends."""
    window = text[start : start + room]
    fits = bisect_right(range(len(window) + 1), room, key=lambda length: size(window[:length])) - 1
    if (end := start + fits) == len(text):
        return end
    # A better boundary is not worth a part that is less than half full.
    for separator in ("\n\n", "\n", " "):
        if (found := text.rfind(separator, start + fits // 2, end + 1)) != -1:
            return min(found + 1, end) if separator == " " else found
    *_, last = _GRAPHEME.finditer(text, start, end + 1)
    return last.start() if last.start() > start else end
