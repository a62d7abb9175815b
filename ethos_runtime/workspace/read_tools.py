"""read_file and read_files."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from ..text import bound_bytes, head_bytes
from ..tools import ToolError, ToolResult, tool
from ..tools.effects import effect_of
from .arguments import Context, Count, existing, readable, refuse_lookalike
from .changes.seen_files import Reading
from .content import BOM, TextFile, count_lines, each_line, load_text, with_lf
from .excerpts import EXACT_CHARS, Excerpt, excerpt_of_large_file, excerpt_of_text
from .phrases import counted

_DEFAULT_LINES = 2000
_LINE_CHARS = 2000
_LINE_CUT = " [... line truncated ...]"
_SMALLEST_ROW_BYTES = 40


class FileInfo(TypedDict):
    path: str
    total_lines: int
    lossy: bool
    # Present when `value` holds less than the lines that were asked for.
    truncated: NotRequired[bool]


class FileContent(TypedDict):
    path: str
    content: NotRequired[str]
    lossy: NotRequired[bool]
    code: NotRequired[str]
    error: NotRequired[str]


class FileContents(TypedDict):
    files: list[FileContent]


@tool(
    toolset="file",
    read_only=True,
    bounds_itself=True,
    data=FileInfo,
    effect=effect_of("file", file_text="gives"),
    value_key="content",
)
def read_file(ctx: Context, path: str, offset: int | None = None, limit: Count = 0) -> ToolResult:
    """Read a text file as numbered lines. With offset or limit, the file may have any size.

    Args:
        offset: The first line, from 1. -N counts from the end.
        limit: How many lines. 2000 by default.
    """
    reading = Reading(ctx, absolute := readable(ctx, path))
    try:
        file, start, total, truncated = _excerpt(ctx, absolute, path, offset, limit)
    except ToolError as error:
        if error.code == "is_binary":  # no read can show more, and it must still be possible to replace the file
            reading.note(to_the_end=True)
        raise
    data = FileInfo(path=ctx.files.display(absolute), total_lines=total, lossy=file.lossy)
    if truncated:
        data["truncated"] = True
    if ctx.parent_id is not None:
        reading.note(to_the_end=start + count_lines(file.normalised) >= total)
        return ToolResult(text=file.text, data=data)

    lines = each_line(with_lf(file.text if start else file.text.removeprefix(BOM)))
    wanted = islice(lines, min(limit or _DEFAULT_LINES, total))
    rows = _number(ctx, wanted, start + 1, ctx.files.options.max_output_bytes)
    text = _joined(rows, file)
    reading.note(to_the_end=start + len(rows) >= total)
    if start + len(rows) < total:
        text += f"\n[{len(rows)} of {total} lines shown; continue with offset={start + len(rows) + 1}]"
    return ToolResult(text=text, value=file.text, data=data)


def _excerpt(ctx: Context, absolute: str, path: str, offset: int | None, limit: int) -> Excerpt:
    is_whole = offset is None and not limit
    first, count = 1 if offset is None else offset, limit or _DEFAULT_LINES
    largest = ctx.files.options.max_file_bytes
    try:
        file = load_text(ctx.files.on_disk(absolute), path, largest if is_whole else min(largest, EXACT_CHARS))
    except ToolError as error:
        refuse_lookalike(ctx, absolute, path)  # only now, which saves a system call when the file is there
        if error.code != "too_large" or is_whole:
            raise _with_advice(error) from None
        return excerpt_of_large_file(ctx.files.on_disk(absolute), path, first, count, ctx.check_cancelled)
    return Excerpt(file, 0, count_lines(file.normalised)) if is_whole else excerpt_of_text(file, path, first, count)


def _with_advice(error: ToolError) -> ToolError:
    if error.code != "too_large":
        return error
    return ToolError(
        error.code, f"{error.message} Read it in parts, with read_file's offset and limit.", **error.details
    )


@tool(
    toolset="file",
    read_only=True,
    bounds_itself=True,
    data=FileContents,
    effect=effect_of("file", file_text="gives_several"),
)
def read_files(ctx: Context, paths: Annotated[list[str], Meta(min_length=1, max_length=64)]) -> ToolResult:
    """Read up to 64 text files at once. One that fails does not fail the others."""
    loaded: list[tuple[str, TextFile | ToolError]] = []
    readings: dict[str, Reading] = {}
    limit, held = ctx.files.options.max_file_bytes, 0
    for path in paths:
        ctx.check_cancelled()
        try:
            if held > limit:
                raise ToolError("too_large", f"The files before it hold over {limit} bytes. Ask for it again.")
            reading = Reading(ctx, absolute := existing(ctx, path))
            file = load_text(ctx.files.on_disk(absolute), path, limit)
            loaded.append((path, file))
            readings.setdefault(path, reading)
            held += len(file.text)
        except ToolError as error:
            loaded.append((path, error if held > limit else _with_advice(error)))
    entries = [
        FileContent(path=path, code=found.code, error=found.message)
        if isinstance(found, ToolError)
        else FileContent(path=path, content=found.text, lossy=found.lossy)
        for path, found in loaded
    ]
    value = "".join(entry.get("content", "") for entry in entries)
    if ctx.parent_id is None:
        text = _sections(ctx, loaded, readings)
    else:
        text = value
        for reading in readings.values():
            reading.note(to_the_end=True)
    return ToolResult(text=text, value=value, data=FileContents(files=entries))


def _sections(ctx: Context, loaded: list[tuple[str, TextFile | ToolError]], readings: dict[str, Reading]) -> str:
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
            text = found.normalised
            rows = _number(ctx, each_line(text), 1, left)
            section += f"\n{_joined(rows, found)}"
            if cut := len(rows) < (total := count_lines(text)):
                section += f"\n[{len(rows)} of {total} lines shown; use read_file with offset={len(rows) + 1}]"
            readings[path].note(to_the_end=not cut)
        sections.append(section)
        room -= len(section.encode()) + 2
        if cut:
            break
    if left_out := len(loaded) - len(sections):
        sections.append(f"[{counted(left_out, 'more file')} not shown: the output limit is reached]")
    return "\n\n".join(sections)


def _number(ctx: Context, lines: Iterable[str], first: int, budget: int) -> list[str]:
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
