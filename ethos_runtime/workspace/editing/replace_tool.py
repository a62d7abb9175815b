"""replace."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict

from ...tools import ToolError, ToolResult, tool
from ...tools.files.confinement import os_errors, refuse_link
from ..arguments import Context, existing, noted, require_size
from ..changes.change import Change
from ..content import TextFile, with_lf
from ..diffs import unified_diff
from ..phrases import counted
from ..search.findings import Skipped, SkippedPath, without_guarded
from ..syntax.parser import syntax_warnings
from .edited_text import MAX_EDITED_CHARS, Endings, Splice, encode_edited
from .targets import apply, as_loaded, editable, locked, names_for

if TYPE_CHECKING:
    from ..search.regexes import Regex


class ReplacedFile(TypedDict):
    path: str
    replacements: int


class Replaced(TypedDict):
    files: list[ReplacedFile]
    replacements: int
    scanned: int
    applied: bool
    warnings: list[str]
    skipped_paths: NotRequired[list[SkippedPath]]


class _EditedFile(NamedTuple):
    absolute: str
    shown: str
    file: TextFile
    text: str
    endings: Endings
    replacements: int


@tool(toolset="file", data=Replaced, paths={"path": "read"})
def replace(
    ctx: Context,
    pattern: str,
    replacement: str,
    path: str | None = None,
    glob: str | None = None,
    ignore_case: bool = False,
    multiline: bool = False,
    dry_run: bool = True,
) -> ToolResult:
    """Replace every match of a regex in a file or across a folder. It only previews until dry_run is false.

    Args:
        replacement: $1 to $9 are groups, $& is the match and $$ a dollar sign. A backslash is ordinary.
        path: A file or folder. Give this, `glob` or both.
        glob: Only files like this, such as `*.py`.
        multiline: `.` matches newlines, and `^` and `$` match at each line instead of the file's ends.
    """
    from ..search.regexes import Regex

    if not path and not glob:
        raise ToolError("invalid_input", 'Give `path`, `glob` or both. For the whole workspace, set path to ".".')
    top = existing(ctx, path or ".")
    require_size("The replacement", len(replacement))
    regex = Regex(ctx, pattern, ignore_case=ignore_case, dot_all=multiline, line_anchors=multiline)
    if regex.search(""):
        raise ToolError("invalid_input", "The pattern matches the empty string. Make it match at least one character.")
    if not dry_run and ctx.files.display(top) != ".":
        refuse_link(top, path or ".")
    skipped = Skipped(ctx)
    paths, replacement = _candidates(ctx, top, path or ".", glob, skipped), with_lf(replacement)
    if paths != [top]:
        paths = without_guarded(ctx, paths, skipped)
    names, remarks = names_for(ctx), []
    with locked(ctx, *map(names.of, [] if dry_run else paths)):
        edited, scanned = _scan(ctx, _load(ctx, top, paths, regex, skipped), regex, replacement, skipped)
        contents = [encode_edited(ctx, one.file, one.text, one.shown, one.endings) for one in edited]
        diff = "".join(
            unified_diff(one.file.normalised, one.text, one.shown, one.shown, ctx.check_cancelled) for one in edited
        )
        if edited and not dry_run:
            changes = [
                Change(editable(ctx, one.absolute, names), "write", as_loaded(one.file), content=content)
                for one, content in zip(edited, contents, strict=True)
            ]
            remarks = apply(ctx, changes)
    warnings = skipped.notes
    if not dry_run:
        warnings += remarks + syntax_warnings([(one.shown, one.text) for one in edited])

    total = sum(one.replacements for one in edited)
    files = [ReplacedFile(path=one.shown, replacements=one.replacements) for one in edited]
    data = Replaced(
        files=files, replacements=total, scanned=scanned, applied=bool(files) and not dry_run, warnings=warnings
    )
    if left_out := skipped.paths:
        data["skipped_paths"] = left_out
    notes = "".join(f"\nwarning: {warning}" for warning in warnings)
    totals = f"{counted(total, 'replacement')} in {counted(len(files), 'file')} ({scanned} scanned)"
    if not files:
        from ..search.sources import Sources

        if hint := Sources(ctx, top, path or ".", glob, regex).lookalike_hint():
            notes += f"\n[{hint}]"
        return ToolResult(text=f"(no matches){notes}", value="", data=data)
    if dry_run:
        text = noted(ctx, f"Preview of {totals}. Set dry_run to false to apply.\n\n{diff}", notes)
        return ToolResult(text=text, value=diff, data=data)
    rows = [f"  M {one.shown} ({counted(one.replacements, 'replacement')})" for one in edited]
    return ToolResult(text=noted(ctx, "\n".join([f"Made {totals}:", *rows]), notes), data=data, meta={"diff": diff})


def _candidates(ctx: Context, top: str, path: str, glob: str | None, skipped: Skipped) -> list[str]:
    from ..search.globs import file_filter
    from ..search.walk import walk_files

    with os_errors(path):
        os.stat(ctx.files.on_disk(top))
    if not os.path.isdir(ctx.files.on_disk(top)):
        return [top]
    entries = [entry for _, found in walk_files(ctx, top, file_filter(glob), skipped=skipped) for entry in found]
    paths = sorted(entry.path for entry in entries if not entry.is_symlink())
    # A link is left alone: replacing it would turn it into a copy. Nothing is lost if its target is searched anyway.
    if links := [entry.path for entry in entries if entry.is_symlink()]:
        searched = set(map(ctx.files.real, paths))
        for link in links:
            if ctx.files.real(link) not in searched:
                skipped.add(link, "link")
    return paths


def _scan(
    ctx: Context, files: Iterator[tuple[str, TextFile]], regex: "Regex", replacement: str, skipped: Skipped
) -> tuple[list[_EditedFile], int]:
    """The files that would change, and how many were looked at."""
    edited, scanned, held = [], 0, 0
    for absolute, file in files:
        scanned += 1
        splices = list(regex.substitutions(before := file.normalised, replacement, MAX_EDITED_CHARS - held))
        if (text := _spliced(before, splices)) == before:
            continue
        if file.encoding == "utf-8":
            endings = Endings(file)
            endings.follow(before, splices)
            edited.append(_EditedFile(absolute, ctx.files.display(absolute), file, text, endings, len(splices)))
            held += len(text)
        else:
            skipped.add(absolute, "encoding")
    return edited, scanned


def _spliced(text: str, splices: list[Splice]) -> str:
    pieces, done = list[str](), 0
    for start, end, new in splices:
        pieces += (text[done:start], new)
        done = end
    return "".join([*pieces, text[done:]])


def _load(ctx: Context, top: str, paths: list[str], regex: "Regex", skipped: Skipped) -> Iterator[tuple[str, TextFile]]:
    from ..search.sources import load_for_search

    for absolute in paths:
        ctx.check_cancelled()
        try:
            yield (
                absolute,
                load_for_search(ctx, absolute, ctx.files.display(absolute), regex, skipped, "surrogateescape"),
            )
        except ToolError as error:
            is_named = absolute == top
            if error.code in ("timeout", "aborted") or (is_named and error.code not in ("is_binary", "too_large")):
                raise
            if is_named and error.code == "is_binary":
                skipped.add(absolute, "encoding")
