"""outline and check_syntax."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, TypedDict

from ...tools import ToolError, ToolResult, tool
from ..arguments import Context, existing
from ..content import count_lines, load_text
from ..phrases import counted
from .languages import BY_EXTENSION, DECLARATIONS
from .parser import Problem, language_of, parse, problems

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_BYTES = 2_000_000
_SECONDS = 2
_MAX_SYMBOLS = 2000
_MAX_ERRORS = 50
_LINE_CHARS = 150
_BINDINGS = ("variable_declarator", "field_definition", "public_field_definition")
_FUNCTION_VALUES = ("arrow_function", "function_expression", "generator_function", "class")


class Symbol(TypedDict):
    name: str | None
    signature: str
    start: int
    end: int
    depth: int


class Outline(TypedDict):
    path: str
    language: str
    symbols: list[Symbol]
    total: int
    has_errors: bool


class SyntaxReport(TypedDict):
    path: str
    language: str
    ok: bool
    errors: list[Problem]
    error_count: int
    truncated: bool


@tool(toolset="file", read_only=True, data=Outline)
def outline(ctx: Context, path: str) -> ToolResult:
    """List a source file's types, functions and methods with their lines. For TS, JS, Python, Go, Rust, Java and C#."""
    shown, language, text = _load(ctx, path, DECLARATIONS)
    source, lines = text.encode(), text.split("\n")
    root = parse(language, source, _SECONDS, ctx.check_cancelled)
    found = list(_declarations(root, set(DECLARATIONS[language].split())))
    symbols = [_symbol(node, depth, source, lines) for node, depth in found[:_MAX_SYMBOLS]]
    rows = [f"{'  ' * (one['depth'] + 1)}{one['signature']} ({one['start']}-{one['end']})" for one in symbols]
    rows = [f"{shown} — {language}, {count_lines(text)} lines", *(rows or ["  (no symbols found)"])]
    if len(found) > len(symbols):
        rows.append(f"[{counted(len(found) - len(symbols), 'more symbol')} not shown]")
    if root.has_error:
        rows.append("note: the file has syntax errors, so the outline may be incomplete. See check_syntax.")
    data = Outline(path=shown, language=language, symbols=symbols, total=len(found), has_errors=root.has_error)
    return ToolResult(text="\n".join(rows), value="\n".join(one["signature"] for one in symbols), data=data)


@tool(toolset="file", read_only=True)
def check_syntax(ctx: Context, path: str) -> SyntaxReport:
    """Check that a source file parses. For outline's languages, Ruby, PHP, shell, CSS, INI, PowerShell, C, C++."""
    shown, language, text = _load(ctx, path, BY_EXTENSION.values())
    errors, count = problems(language, text, _MAX_ERRORS, _SECONDS, ctx.check_cancelled)
    return SyntaxReport(
        path=shown, language=language, ok=not count, errors=errors, error_count=count, truncated=count > len(errors)
    )


def _load(ctx: Context, path: str, languages: Collection[str]) -> tuple[str, str, str]:
    absolute = existing(ctx, path)
    if not (language := language_of(absolute)) or language not in languages:
        known = " ".join(extension for extension, name in BY_EXTENSION.items() if name in languages)
        raise ToolError("invalid_input", f"{ctx.tool} does not support {path}. It takes {known}.", path=path)
    file = load_text(ctx.files.on_disk(absolute), path, min(_MAX_BYTES, ctx.files.options.max_file_bytes))
    return ctx.files.display(absolute), language, file.normalised


def _declarations(root: Node, kinds: set[str]) -> Iterator[tuple[Node, int]]:
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        value = node.child_by_field_name("value") if node.type in _BINDINGS else None
        if declares := node.type in kinds or bool(value and value.type in _FUNCTION_VALUES):
            yield node, depth
        pending += ((child, depth + declares) for child in reversed(node.named_children))


def _symbol(node: Node, depth: int, source: bytes, lines: list[str]) -> Symbol:
    (first, _), (last, column) = node.start_point, node.end_point
    line = lines[first].strip()
    name = node.child_by_field_name("name")
    return Symbol(
        name=source[name.start_byte : name.end_byte].decode(errors="replace") if name else None,
        signature=(line[:-1].rstrip() if line.endswith(("{", ":")) else line)[:_LINE_CHARS],
        start=first + 1,
        end=max(first + 1, last + bool(column)),
        depth=depth,
    )
