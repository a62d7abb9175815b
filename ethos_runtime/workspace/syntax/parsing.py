"""Parses source code under a time limit, and finds its errors. tree-sitter is imported on first use."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypedDict

from ...text import valid_unicode
from ...tools import ToolError
from .languages import BY_EXTENSION

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_CHUNK_BYTES = 4096
_NEAR_CHARS = 80
_WARNING_BYTES = 1_000_000
_WARNING_SECONDS = 1
_WARNING_FILES = 5
# The module and function that hold a grammar, where they are not the usual ones.
_GRAMMARS = {
    "typescript": ("typescript", "language_typescript"),
    "tsx": ("typescript", "language_tsx"),
    "php": ("php", "language_php"),
}
_INI_LINE = r"\s*(?:[;#].*|\[[^\]]+\]\s*(?:[;#].*)?|[^\s\[=:][^=:]*[=:].*|[\w.-]+\s*)?|\s+[^\s\[].*"


class Problem(TypedDict):
    kind: Literal["error", "missing"]
    line: int
    column: int
    near: str


def is_installed() -> bool:
    return find_spec("tree_sitter") is not None


def language_of(path: str) -> str | None:
    return BY_EXTENSION.get(os.path.splitext(path)[1].lower())


@cache
def _grammar(language: str) -> Language | None:
    module, function = _GRAMMARS.get(language, (language.replace("-", "_"), "language"))
    try:
        from tree_sitter import Language

        return Language(getattr(import_module(f"tree_sitter_{module}"), function)())
    except ImportError:
        return None


def parse(language: str, source: bytes, seconds: float, check: Callable[[], None]) -> Node:
    if (grammar := _grammar(language)) is None:
        raise ToolError("invalid_input", f"The {language} grammar is missing. Run: pip install 'ethos-runtime[syntax]'")
    from tree_sitter import Parser

    deadline = time.monotonic() + seconds

    # Feeding the parser in pieces lets other threads run, and an early end of input is what stops it.
    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + _CHUNK_BYTES] if time.monotonic() < deadline else b""

    root = Parser(grammar).parse(read).root_node
    check()
    if time.monotonic() >= deadline:
        raise ToolError("timeout", f"Parsing took over {seconds:g} s. Use read_file or grep on this file.")
    return root


def problems(language: str, text: str, seconds: float, check: Callable[[], None]) -> Iterator[Problem]:
    if language == "ini":  # it has no grammar among the wheels, and is simple enough to need none
        for number, line in enumerate(text.split("\n"), 1):
            if not re.fullmatch(_INI_LINE, line[: _NEAR_CHARS * 10]):
                yield Problem(kind="error", line=number, column=1, near=line.strip()[:_NEAR_CHARS])
        return
    source = text.encode()
    pending = [parse(language, source, seconds, check)]
    lines = source.split(b"\n") if pending[0].has_error else []
    while pending:
        check()
        node = pending.pop()
        inner = [] if node.is_error else [child for child in node.children if child.has_error or child.is_missing]
        # The node that is at fault may be a hidden one, so that no child shows it.
        if node.is_missing or (node.has_error and not inner):
            row, offset = node.start_point
            column = len(lines[row][:offset].decode(errors="replace")) + 1
            near = node.type if node.is_missing else lines[row].strip()[: 4 * _NEAR_CHARS].decode(errors="ignore")
            yield Problem(
                kind="missing" if node.is_missing else "error", line=row + 1, column=column, near=near[:_NEAR_CHARS]
            )
        pending += reversed(inner)


def syntax_warnings(files: Sequence[tuple[str, str]]) -> list[str]:
    """A sentence for each new text, given with its path, that fails to parse."""
    warnings = []
    known = [(language, path, text) for path, text in files if (language := language_of(path))]
    for language, path, text in known[:_WARNING_FILES]:
        if len(text) > _WARNING_BYTES or len((text := valid_unicode(text)).encode()) > _WARNING_BYTES:
            continue
        try:
            first = next(problems(language, text, _WARNING_SECONDS, lambda: None), None)
        except ToolError:
            continue
        if first:
            warnings.append(f"{language} syntax error in {path} at line {first['line']}, column {first['column']}.")
    return warnings
