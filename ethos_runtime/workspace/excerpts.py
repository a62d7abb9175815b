"""Takes a range of lines from a text file. A large one is read a block at a time."""

import codecs
import io
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from ..text import TRUNCATED
from ..tools import ToolError
from ..tools.files.confinement import os_errors
from .content import BOM, SNIFFED_BYTES, TextFile, count_lines, lines_with_endings, text_encoding, with_lf
from .descriptors import opened_stream

_BLOCK_BYTES = 256 * 1024
# This many characters of a range are kept exactly. After them only the head of each line is kept, so that one huge
# line does not hide those below it, until as many characters again are held.
EXACT_CHARS = 500_000
_LINE_HEAD_CHARS = 10_000


class Excerpt(NamedTuple):
    """Some lines as they are in a file. `start` counts from 0, and `total` and `file.lossy` are about the whole."""

    file: TextFile
    start: int
    total: int
    truncated: bool = False


def excerpt_of_text(file: TextFile, path: str, offset: int, count: int) -> Excerpt:
    total = count_lines(file.normalised)
    start = _start(offset, total, path)
    return Excerpt(file._replace(text="".join(lines_with_endings(file.text)[start : start + count])), start, total)


def excerpt_of_large_file(absolute: str, path: str, offset: int, count: int, check: Callable[[], None]) -> Excerpt:
    """The file is read twice: to count its lines, and then as far as the last one wanted."""
    with os_errors(path), opened_stream(absolute) as stream:
        head = stream.read(SNIFFED_BYTES)
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - SNIFFED_BYTES))
        encoding = text_encoding(head + stream.read(SNIFFED_BYTES), path)
        try:
            total, lossy = _count_lines(_blocks(stream, encoding, "strict", check)), False
        except UnicodeDecodeError:
            total, lossy = _count_lines(_blocks(stream, encoding, "replace", check)), True
        start = _start(offset, total, path)
        pieces = _pieces_from(_blocks(stream, encoding, "replace", check), start)
        text, truncated = _take(pieces, min(count, total - start))
    return Excerpt(TextFile(text, encoding, lossy), start, total, truncated)


def _start(offset: int, total: int, path: str) -> int:
    if offset == 0 or offset > max(total, 1):
        message = f"offset {offset} is not a line of {path}, which has {total}. Lines count from 1."
        raise ToolError("invalid_input", message, path=path)
    return max(0, total + offset) if offset < 0 else offset - 1


def _blocks(stream: BinaryIO, encoding: str, errors: str, check: Callable[[], None]) -> Iterator[str]:
    """The text from its start, in blocks that split neither a character nor a CRLF."""
    stream.seek(0)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=False)
    while raw := stream.read(_BLOCK_BYTES):
        check()
        yield decoder.decode(raw)
    yield decoder.decode(b"", final=True)


def _count_lines(blocks: Iterator[str]) -> int:
    endings, last = 0, ""
    for block in map(with_lf, blocks):
        endings += block.count("\n")
        last = block or last
    return endings + (last not in ("", BOM) and not last.endswith("\n"))


def _pieces_from(blocks: Iterator[str], start: int) -> Iterator[str]:
    """The lines from `start` on, with their endings. A line that spans blocks comes in several pieces."""
    for block in blocks:
        if start > (endings := with_lf(block).count("\n")):
            start -= endings
        else:
            yield from lines_with_endings(block)[start:]
            start = 0


def _take(pieces: Iterator[str], count: int) -> tuple[str, bool]:
    """That many lines, as far as they fit in memory, and whether anything was left out."""
    kept, truncated = io.StringIO(newline=""), False
    for _ in range(count):
        if kept.tell() > 2 * EXACT_CHARS:
            return kept.getvalue(), True
        room = max(EXACT_CHARS - kept.tell(), _LINE_HEAD_CHARS)
        ending = ""
        while not ending and (piece := next(pieces, "")):
            body = piece.rstrip("\r\n")
            ending = piece[len(body) :]
            kept.write(body[: max(0, room)])
            room -= len(body)
        if room < 0:
            truncated = True
            kept.write(TRUNCATED)
        kept.write(ending)
    return kept.getvalue(), truncated
