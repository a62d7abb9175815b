"""Loads text files."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ..tools.files.confinement import tool_error
from ..tools.result import ToolError
from .descriptors import opened

BOM = "\ufeff"
SNIFFED_BYTES = 8000
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class TextFile(NamedTuple):
    """`text` is the file as it is, byte-order mark and line endings included. `lossy` means it had invalid bytes."""

    text: str
    encoding: str
    lossy: bool

    @property
    def normalised(self) -> str:
        return with_lf(self.text.removeprefix(BOM))


class Head(NamedTuple):
    """The start of a text file, with LF line endings and no byte-order mark. `cut` means that the file goes on."""

    text: str
    cut: bool
    lossy: bool


def read_text(absolute: str | os.PathLike[str], name: str, limit: int) -> Head:
    """Up to `limit` bytes of a file, decoded as read_file does it. Errors are ToolErrors that call the file `name`."""
    raw = read_bytes(os.fspath(absolute), name, limit + 1, head_only=True)
    text, cut = (file := decode(raw[:limit], name)).normalised, len(raw) > limit
    if cut:
        text = text.removesuffix("\ufffd")  # the cut may have split a character
    return Head(text, cut, lossy=file.lossy and "\ufffd" in text)


def read_bytes(absolute: str, path: str, limit: int, *, head_only: bool = False) -> bytes:
    """A regular file's bytes. Past `limit` it is `too_large`, or with `head_only` just cut."""
    try:
        with opened(absolute) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise not_a_file(path, status.st_mode)
            if head_only:
                return os.read(descriptor, limit)
            if (size := status.st_size) <= limit:
                raw = os.read(descriptor, size + 1)
                # A file that grows, or one under /proc, is not the size that it claimed.
                while len(raw) != size and len(raw) <= limit and (more := os.read(descriptor, 1 << 20)):
                    raw += more
                if (size := len(raw)) <= limit:
                    return raw
    except OSError as error:
        raise tool_error(error, path) from None
    raise ToolError(
        "too_large", f"{path} has {size} bytes, over the limit of {limit}.", path=path, size=size, limit=limit
    )


def not_a_file(path: str, mode: int) -> ToolError:
    return ToolError(
        "not_a_file", f"{path} is {'a directory' if stat.S_ISDIR(mode) else 'not a regular file'}.", path=path
    )


def is_binary(raw: bytes) -> bool:
    return (raw.find(0, 0, SNIFFED_BYTES) >= 0 or raw.find(0, -SNIFFED_BYTES) >= 0) and raw[:2] not in _UTF16


def load_text(absolute: str, path: str, limit: int, errors: str = "replace") -> TextFile:
    return decode(read_bytes(absolute, path, limit), path, errors)


def text_encoding(raw: bytes, path: str) -> str:
    """The encoding of a text file, from its bytes or from just both ends of them."""
    if is_binary(raw):
        raise ToolError("is_binary", f"{path} is a binary file, or UTF-16 with no byte-order mark.", path=path)
    return _UTF16.get(raw[:2], "utf-8")


def decode(raw: bytes, path: str, errors: str = "replace") -> TextFile:
    """`errors` says what stands for bytes that are not UTF-8."""
    encoding = text_encoding(raw, path)
    try:
        return TextFile(raw.decode(encoding), encoding, False)
    except UnicodeDecodeError:
        return TextFile(raw.decode(encoding, errors if encoding == "utf-8" else "replace"), encoding, True)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(normalised: str) -> list[str]:
    """Only LF breaks a line, and a final one starts no new line."""
    return normalised.removesuffix("\n").split("\n") if normalised else []


def each_line(normalised: str) -> Iterator[str]:
    """The lines of `split_lines`, for a reader that may stop early. A list of short lines is many times their text."""
    start = 0
    while start < len(normalised):
        end = normalised.find("\n", start)
        end = len(normalised) if end < 0 else end
        yield normalised[start:end]
        start = end + 1


def count_lines(normalised: str) -> int:
    return normalised.count("\n") + (normalised[-1:] not in ("\n", ""))


def lines_with_endings(text: str) -> list[str]:
    return _LINE.findall(text)
