"""read_file."""

import re
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from ..text import head_bytes
from ..tools import ToolContext, ToolError, ToolResult, tool
from .content import decode, read_bytes, split_lines

_DEFAULT_LINES = 2000
_LINE_CHARS = 2000
_LINE_CUT = " [... line truncated ...]"
_LINE_WITH_ENDING = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class FileInfo(TypedDict):
    path: str
    total_lines: int
    lossy: bool


@tool(toolset="file", read_only=True, bounds_itself=True, data=FileInfo)
def read_file(
    ctx: ToolContext[Any], path: str, offset: int | None = None, limit: Annotated[int, Meta(ge=0)] = 0
) -> ToolResult:
    """Read a text file as numbered lines. A script gets the exact text in `value`: all of it, unless it asks for less.

    Args:
        path: Relative to the workspace root.
        offset: The first line, counted from 1. -N starts N lines from the end.
        limit: How many lines. 0 means 2000.
    """
    files = ctx.files
    absolute = files.resolve(path, from_script=ctx.parent_id is not None)
    file = decode(read_bytes(absolute, path, files.options.max_file_bytes), path)
    lines = split_lines(file.normalised)
    if offset == 0 or (offset or 1) > max(len(lines), 1):
        raise ToolError("invalid_input", f"offset {offset} is not a line of {path}, which has {len(lines)}.", path=path)
    start = max(0, len(lines) + offset) if offset and offset < 0 else (offset or 1) - 1
    end = start + (limit or _DEFAULT_LINES)

    rows = _number(lines[start:end], start + 1, files.options.max_output_bytes)
    text = "\n".join(rows) or "(empty file)"
    if file.lossy:
        text += f"\n[{path} is not valid {file.encoding}: \ufffd stands for the bytes that could not be read]"
    if start + len(rows) < len(lines):
        text += f"\n[{len(rows)} of {len(lines)} lines shown; continue with offset={start + len(rows) + 1}]"
    whole = offset is None and not limit
    value = file.text if whole else "".join(_LINE_WITH_ENDING.findall(file.text)[start:end])
    data = FileInfo(path=files.display(absolute), total_lines=len(lines), lossy=file.lossy)
    return ToolResult(text=text, value=value, data=data)


def _number(lines: list[str], first: int, budget: int) -> list[str]:
    rows: list[str] = []
    for number, line in enumerate(lines, first):
        row = f"{number:>6}\t{line[:_LINE_CHARS]}{_LINE_CUT if len(line) > _LINE_CHARS else ''}"
        if (size := len(row.encode()) + 1) > budget:
            return rows or [head_bytes(row, budget - len(_LINE_CUT) - 1) + _LINE_CUT]
        rows.append(row)
        budget -= size
    return rows
