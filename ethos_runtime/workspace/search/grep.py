"""grep."""

from ...tools import ToolResult, tool
from ..arguments import Context, Count, existing
from .findings import GrepResult, Mode


@tool(toolset="file", read_only=True, bounds_itself=True, data=GrepResult)
def grep(
    ctx: Context,
    pattern: str,
    path: str = ".",
    glob: str | None = None,
    output_mode: Mode = "files_with_matches",
    ignore_case: bool = False,
    multiline: bool = False,
    context: Count = 0,
    before_context: Count | None = None,
    after_context: Count | None = None,
    head_limit: Count = 0,
    offset: Count = 0,
) -> ToolResult:
    """Search files for a regex, line by line. Ignored and binary files are skipped.

    Args:
        glob: Such as `*.py` or `src/**/*.ts`.
        multiline: A match, and `.`, may span lines.
        context: Lines around a match, in content mode.
        head_limit: At most this many results.
        offset: Results to skip.
    """
    from .lines import line_finder
    from .page import Page
    from .regexes import Regex
    from .sources import Sources

    top = existing(ctx, path)
    regex = Regex(ctx, pattern, ignore_case=ignore_case, dot_all=multiline)
    before, after = (context if side is None else side for side in (before_context, after_context))
    page = Page(ctx, regex, output_mode, offset, head_limit, before, after)
    find, sources = line_finder(regex, multiline), Sources(ctx, top, path, glob, regex)
    for shown, file in sources.files(not multiline, output_mode == "files_with_matches"):
        if file is None:
            page.add_name(shown)
            continue
        text = file.normalised
        page.add(shown, text, find(text))
        # In a file that the caller named, the invalid bytes may be why nothing matched.
        if file.lossy and (sources.is_one_file or page.shows_replacements(shown)):
            page.lossy.append(shown)
        if page.stopped:
            break
    if page.is_empty:
        page.hint = sources.lookalike_hint()
    return page.result(sources.why_not_searched, sources.skipped)
