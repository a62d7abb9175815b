"""read_file and read_files."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from ..text import bound_bytes, head_bytes
from ..tools import ToolError, ToolResult, tool
from .arguments import Context, Count, counted, readable
from .content import TextFile, count_lines, lines_with_endings, load_text, split_lines

_DEFAULT_LINES = 2000
_LINE_CHARS = 2000
_LINE_CUT = " [... line truncated ...]"
_SMALLEST_ROW_BYTES = 40


class FileInfo(TypedDict):
    path: str
    total_lines: int
    lossy: bool


class FileContent(TypedDict):
    path: str
    content: NotRequired[str]
    lossy: NotRequired[bool]
    code: NotRequired[str]
    error: NotRequired[str]


class FileContents(TypedDict):
    files: list[FileContent]


@tool(toolset="file", read_only=True, bounds_itself=True, data=FileInfo)
def read_file(ctx: Context, path: str, offset: int | None = None, limit: Count = 0) -> ToolResult:
    """Read a text file as numbered lines. A script gets the exact text in `value`: all of it, unless it asks for less.

    Args:
        path: Relative to the workspace root.
        offset: The first line, counted from 1. -N starts N lines from the end.
        limit: How many lines. 0 means 2000.
    """
    files = ctx.files
    absolute = readable(ctx, path)
    file = load_text(absolute, path, files.options.max_file_bytes)
    normalised = file.normalised
    total = count_lines(normalised)
    if offset == 0 or (offset or 1) > max(total, 1):
        message = f"offset {offset} is not a line of {path}, which has {total}. Lines count from 1."
        raise ToolError("invalid_input", message, path=path)
    start = max(0, total + offset) if offset and offset < 0 else (offset or 1) - 1
    end = start + (limit or _DEFAULT_LINES)
    value = file.text if offset is None and not limit else "".join(lines_with_endings(file.text)[start:end])
    data = FileInfo(path=files.display(absolute), total_lines=total, lossy=file.lossy)
    if ctx.parent_id is not None:
        return ToolResult(text=value, data=data)

    rows = _number(ctx, split_lines(normalised)[start:end], start + 1, files.options.max_output_bytes)
    text = _joined(rows, file)
    if start + len(rows) < total:
        text += f"\n[{len(rows)} of {total} lines shown; continue with offset={start + len(rows) + 1}]"
    return ToolResult(text=text, value=value, data=data)


@tool(toolset="file", read_only=True, bounds_itself=True, data=FileContents)
def read_files(ctx: Context, paths: Annotated[list[str], Meta(min_length=1, max_length=64)]) -> ToolResult:
    """Read up to 64 text files at once. One that fails does not fail the others."""
    loaded: list[tuple[str, TextFile | ToolError]] = []
    limit, held = ctx.files.options.max_file_bytes, 0
    for path in paths:
        ctx.check_cancelled()
        try:
            if held > limit:
                raise ToolError("too_large", f"The files before it hold over {limit} bytes. Ask for it again.")
            file = load_text(readable(ctx, path), path, limit)
            loaded.append((path, file))
            held += len(file.text)
        except ToolError as error:
            loaded.append((path, error))
    entries = [
        FileContent(path=path, code=found.code, error=found.message)
        if isinstance(found, ToolError)
        else FileContent(path=path, content=found.text, lossy=found.lossy)
        for path, found in loaded
    ]
    value = "".join(entry.get("content", "") for entry in entries)
    text = _sections(ctx, loaded) if ctx.parent_id is None else value
    return ToolResult(text=text, value=value, data=FileContents(files=entries))


def _sections(ctx: Context, loaded: list[tuple[str, TextFile | ToolError]]) -> str:
    sections: list[str] = []
    room = ctx.files.options.max_output_bytes
    for path, found in loaded:
        failed = f" — {found.code}: {found.message}" if isinstance(found, ToolError) else ""
        section, cut = f"==> {path}{failed} <==", False
        left = room - len(section.encode()) - 1
        if left < (0 if failed else _SMALLEST_ROW_BYTES):
            sections = sections or [bound_bytes(section, room)]
            break
        if isinstance(found, TextFile):
            lines = split_lines(found.normalised)
            rows = _number(ctx, lines, 1, left)
            section += f"\n{_joined(rows, found)}"
            if cut := len(rows) < len(lines):
                section += f"\n[{len(rows)} of {len(lines)} lines shown; use read_file with offset={len(rows) + 1}]"
        sections.append(section)
        room -= len(section.encode()) + 2
        if cut:
            break
    if left_out := len(loaded) - len(sections):
        sections.append(f"[{counted(left_out, 'more file')} not shown: the output limit is reached]")
    return "\n\n".join(sections)


def _number(ctx: Context, lines: list[str], first: int, budget: int) -> list[str]:
    rows: list[str] = []
    for number, line in enumerate(map(ctx.mask, lines), first):
        row = f"{number:>6}\t{line[:_LINE_CHARS]}{_LINE_CUT if len(line) > _LINE_CHARS else ''}"
        if (size := len(row.encode()) + 1) > budget:
            return rows or [head_bytes(row, budget - len(_LINE_CUT) - 1) + _LINE_CUT]
        rows.append(row)
        budget -= size
    return rows


def _joined(rows: list[str], file: TextFile) -> str:
    text = "\n".join(rows) or "(empty file)"
    if file.lossy:
        text += f"\n[not valid {file.encoding.upper()}: \ufffd stands for bytes in another encoding]"
    return text
