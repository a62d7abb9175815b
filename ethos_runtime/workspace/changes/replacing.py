"""replace."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from ...tools import ToolError, ToolResult, tool
from ..arguments import Context, counted, editable, readable, require_size
from ..content import TextFile, load_text, with_lf
from ..diffs import unified_diff
from ..files import os_errors, refuse_link
from ..syntax.parsing import syntax_warnings
from .approval import touches_git
from .atomic import Change, commit, locked
from .rewriting import MAX_EDITED_CHARS, Endings, Splice, encode_edited
from .writing import changed

if TYPE_CHECKING:
    from ..search.regexes import Regex

_LISTED_WARNINGS = 20


class ReplacedFile(TypedDict):
    path: str
    replacements: int


class Replaced(TypedDict):
    files: list[ReplacedFile]
    replacements: int
    scanned: int
    applied: bool
    warnings: list[str]


class _Outcome(NamedTuple):
    absolute: str
    shown: str
    file: TextFile
    text: str
    endings: Endings
    replacements: int


@tool(toolset="file", needs_approval=touches_git, data=Replaced)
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
    top = readable(ctx, path or ".")
    require_size("The replacement", len(replacement))
    regex = Regex(ctx, pattern, ignore_case=ignore_case, dot_all=multiline, line_anchors=multiline)
    if regex.search(""):
        raise ToolError("invalid_input", "The pattern matches the empty string. Make it match at least one character.")
    if not dry_run and ctx.files.display(top) != ".":
        refuse_link(top, path or ".")
    paths, replacement = _candidates(ctx, top, path or ".", glob), with_lf(replacement)
    with locked(ctx, *([] if dry_run else paths)):
        outcomes, scanned, warnings = _scan(ctx, paths, regex, replacement)
        changes = [
            Change(one.absolute, encode_edited(ctx, one.file, one.text, one.shown, one.endings)) for one in outcomes
        ]
        diff = "".join(
            unified_diff(one.file.normalised, one.text, one.shown, one.shown, ctx.check_cancelled) for one in outcomes
        )
        if not dry_run:
            for one in outcomes:
                editable(ctx, one.absolute)
            commit(ctx, changes)
    if not dry_run:
        warnings += syntax_warnings([(one.shown, one.text) for one in outcomes])

    total = sum(one.replacements for one in outcomes)
    files = [ReplacedFile(path=one.shown, replacements=one.replacements) for one in outcomes]
    data = Replaced(
        files=files, replacements=total, scanned=scanned, applied=bool(files) and not dry_run, warnings=warnings
    )
    totals = f"{counted(total, 'replacement')} in {counted(len(files), 'file')} ({scanned} scanned)"
    if not files:
        return ToolResult(text=changed(["(no matches)"], data, warnings).text, value="", data=data)
    if dry_run:
        text = changed([f"Preview of {totals}. Set dry_run to false to apply.", "", diff], data, warnings).text
        return ToolResult(text=text, value=diff, data=data)
    rows = [f"  M {one.shown} ({counted(one.replacements, 'replacement')})" for one in outcomes]
    return changed([f"Made {totals}:", *rows], data, warnings, diff)


def _candidates(ctx: Context, top: str, path: str, glob: str | None) -> list[str]:
    from ..search.globs import file_filter
    from ..search.walk import walk_files

    with os_errors(path):
        os.stat(top)
    if not os.path.isdir(top):
        return [top]
    folders = walk_files(ctx, top, file_filter(glob))
    # A link is left alone: replacing it would turn it into a copy.
    return sorted(entry.path for _, entries in folders for entry in entries if not entry.is_symlink())


def _scan(ctx: Context, paths: list[str], regex: "Regex", replacement: str) -> tuple[list[_Outcome], int, list[str]]:
    """The files that would change, how many were looked at, and warnings about those that must be left alone."""
    outcomes, warnings, scanned, held = [], [], 0, 0
    for absolute, shown, file in _load(ctx, paths):
        scanned += 1
        splices = list(regex.substitutions(before := file.normalised, replacement, MAX_EDITED_CHARS - held))
        if (text := _spliced(before, splices)) == before:
            continue
        if file.encoding == "utf-8":
            endings = Endings(file)
            endings.follow(before, splices)
            outcomes.append(_Outcome(absolute, shown, file, text, endings, len(splices)))
            held += len(text)
        else:
            warnings.append(f"{shown} matches, but was skipped because it is UTF-16. Convert it to UTF-8 first.")
    return outcomes, scanned, warnings[:_LISTED_WARNINGS]


def _spliced(text: str, splices: list[Splice]) -> str:
    pieces, done = list[str](), 0
    for start, end, new in splices:
        pieces += (text[done:start], new)
        done = end
    return "".join([*pieces, text[done:]])


def _load(ctx: Context, paths: list[str]) -> Iterator[tuple[str, str, TextFile]]:
    for absolute in paths:
        ctx.check_cancelled()
        shown = ctx.files.display(absolute)
        try:
            yield absolute, shown, load_text(absolute, shown, ctx.files.options.max_file_bytes, "surrogateescape")
        except ToolError as error:
            if len(paths) == 1 and error.code not in ("is_binary", "too_large"):
                raise
