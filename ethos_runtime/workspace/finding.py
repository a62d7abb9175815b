"""glob."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypedDict

from ..tools import ToolContext, ToolError, ToolResult, tool
from .files import real_path, require_directory


class Paths(TypedDict):
    paths: list[str]


@tool(toolset="file", read_only=True, data=Paths)
def glob(ctx: ToolContext[Any], pattern: str, path: str = ".", respect_gitignore: bool = True) -> ToolResult:
    """List the files that match a pattern, newest first.

    Args:
        pattern: Such as `src/**/*.{py,md}`. `*` stays within one folder; `**/` spans any number.
        path: The folder to search.
    """
    from wcmatch import glob as wildcards

    folder = ctx.files.resolve(path, from_script=ctx.parent_id is not None)
    require_directory(folder, path)
    if not pattern:
        raise ToolError("invalid_input", "The pattern is empty. Use **/* for every file.")
    full = os.path.normpath(os.path.join(folder, pattern))
    relative = os.path.relpath(full, folder)
    if relative.split("/")[0] == "..":
        raise ToolError("path_escape", "The pattern leaves the searched folder. Set `path` instead.", path=pattern)
    if os.path.isdir(full):
        relative = "**" if relative == "." else f"{wildcards.escape(relative)}/**"
    try:
        flags = wildcards.GLOBSTAR | wildcards.DOTGLOB | wildcards.BRACE | wildcards.CASE
        matcher = wildcards.compile(relative, flags=flags)
    except Exception as error:
        raise ToolError("invalid_input", f"The pattern is not valid: {error}") from None

    found, skip = [], len(os.path.join(folder, ""))
    for entry in _walk(ctx, folder, respect_gitignore):
        if matcher.match(entry.path[skip:]):
            with suppress(OSError):
                found.append((-entry.stat().st_mtime_ns, ctx.files.display(entry.path)))
    paths = [name for _, name in sorted(found)]
    return ToolResult(text="\n".join(paths) or "(no matches)", value="\n".join(paths), data=Paths(paths=paths))


def _walk(ctx: ToolContext[Any], top: str, use_rules: bool) -> Iterator[os.DirEntry[str]]:
    """Every file below `top` that the caller may read. Linked folders are not entered."""
    from . import ignore

    pending = [(top, real_path(top), ignore.rules_above(top, str(ctx.workspace)) if use_rules else ())]
    while pending:
        ctx.check_cancelled()
        folder, real_folder, rules = pending.pop()
        rules = ignore.entering(rules, folder) if use_rules else ()
        with suppress(OSError):
            for entry in list(os.scandir(folder)):
                real = real_path(entry.path) if entry.is_symlink() else os.path.join(real_folder, entry.name)
                is_directory = entry.is_dir(follow_symlinks=False)
                if use_rules and ignore.ignored(rules, entry.path, is_directory):
                    continue
                if ctx.files.refusal(real, from_script=ctx.parent_id is not None):
                    continue
                if is_directory:
                    pending.append((entry.path, real, rules))
                elif os.path.isfile(entry.path):
                    yield entry
