"""Reads the small text files that people write by hand, however their editor saved them."""

import codecs
import stat
from pathlib import Path

from ..errors import ConfigError

MAX_BYTES = 1_000_000
_LOOKALIKES = {
    "\xa0": "a no-break space (U+00A0)",
    "\u201c": "a curly quote (U+201C)",
    "\u2018": "a curly quote (U+2018)",
}


def read_text(path: Path) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigError(f"{path} is not a regular file. Name a text file.")
        with path.open("rb") as file:
            return decode_text(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def lookalike_in(text: str) -> str | None:
    """Names a character that a web page or a word processor puts in the place of a plain one."""
    return next((name for character, name in _LOOKALIKES.items() if character in text), None)


def lookalike_hint(text: str) -> str:
    """For a syntax error's message, since the line will look right to whoever wrote it."""
    for number, line in enumerate(text.split("\n"), 1):
        if not line.lstrip(" \t").startswith("#") and (name := lookalike_in(line)):
            return f" Line {number} has {name}."
    return ""


def decode_text(raw: bytes, name: str) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, with every line ending made LF."""
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{name} is over {MAX_BYTES:,} bytes. Shorten it.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name} is not UTF-8 (see line {line}). Save it as UTF-8.") from None
    if "\0" in text:
        raise ConfigError(f"{name} holds NUL bytes, as UTF-16 with no byte-order mark does. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
