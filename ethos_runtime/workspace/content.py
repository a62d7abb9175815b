"""Loads text files."""

import codecs
import os
import stat

from attrs import frozen

from ..tools.result import ToolError
from .files import os_errors

_SNIFFED_BYTES = 8000


@frozen(kw_only=True)
class TextFile:
    """`text` is the file as it is, byte-order mark and line endings included. `lossy` means it was not UTF-8."""

    text: str
    encoding: str
    lossy: bool

    @property
    def normalised(self) -> str:
        return self.text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(absolute: str, path: str, limit: int) -> bytes:
    with os_errors(path):
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        descriptor = os.open(absolute, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise ToolError("not_a_file", f"{path} is not a regular file.", path=path)
            if status.st_size > limit:
                message = f"{path} has {status.st_size} bytes, over the limit of {limit}."
                raise ToolError("too_large", message, path=path, size=status.st_size, limit=limit)
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return file.readall()
        finally:
            os.close(descriptor)


def decode(raw: bytes, path: str) -> TextFile:
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(raw[:2], "utf-8")
    if encoding == "utf-8" and (b"\0" in raw[:_SNIFFED_BYTES] or b"\0" in raw[-_SNIFFED_BYTES:]):
        raise ToolError("is_binary", f"{path} is a binary file.", path=path)
    try:
        return TextFile(text=raw.decode(encoding), encoding=encoding, lossy=False)
    except UnicodeDecodeError:
        return TextFile(text=raw.decode(encoding, "replace"), encoding=encoding, lossy=True)


def split_lines(normalised: str) -> list[str]:
    """Only LF breaks a line, and a final one starts no new line."""
    return normalised.removesuffix("\n").split("\n") if normalised else []
