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


def problems(
    language: str, text: str, most: int, seconds: float, check: Callable[[], None]
) -> tuple[list[Problem], int]:
    """The first few errors, and how many there are."""
    if language == "ini":  # it has no grammar among the wheels, and is simple enough to need none
        bad = [(at, line) for at, line in enumerate(text.split("\n"), 1) if not re.fullmatch(_INI_LINE, line[:1000])]
        return [
            Problem(kind="error", line=at, column=1, near=line.strip()[:_NEAR_CHARS]) for at, line in bad[:most]
        ], len(bad)
    source = text.encode()
    faults = list(_faults(parse(language, source, seconds, check)))
    lines = source.split(b"\n") if faults else []
    return [_problem(node, lines) for node in faults[:most]], len(faults)


def _faults(root: Node) -> Iterator[Node]:
    pending = [root] if root.has_error else []
    while pending:
        node = pending.pop()
        inner = [] if node.is_error else [child for child in node.children if child.has_error or child.is_missing]
        if not inner:  # also when the node at fault is a hidden one, which no child shows
            yield node
        pending += reversed(inner)


def _problem(node: Node, lines: list[bytes]) -> Problem:
    row, offset = node.start_point
    return Problem(
        kind="missing" if node.is_missing else "error",
        line=row + 1,
        column=len(lines[row][:offset].decode(errors="replace")) + 1,
        near=node.type if node.is_missing else lines[row].decode().strip()[:_NEAR_CHARS],
    )


def syntax_warnings(files: Sequence[tuple[str, str]]) -> list[str]:
    """A sentence for each new text, given with its path, that fails to parse."""
    warnings = []
    known = [(language, path, text) for path, text in files if (language := language_of(path))]
    for language, path, text in known[:_WARNING_FILES]:
        if len(text) > _WARNING_BYTES or len((text := valid_unicode(text)).encode()) > _WARNING_BYTES:
            continue
        try:
            found, _ = problems(language, text, 1, _WARNING_SECONDS, lambda: None)
        except ToolError:
            continue
        for first in found:
            warnings.append(f"{language} syntax error in {path} at line {first['line']}, column {first['column']}.")
    return warnings
