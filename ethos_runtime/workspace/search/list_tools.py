"""list_dir, tree and glob."""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from ...text import valid_unicode
from ...tools import ToolError, ToolResult, tool
from ...tools.files.attachments import ATTACHMENTS_DIRECTORY
from ...tools.files.confinement import require_directory, with_home
from ..arguments import Context, Count, existing, noted
from ..lookalikes import folded, may_have_lookalikes, spelled_out
from .findings import Skipped, SkippedPath

if TYPE_CHECKING:
    from .globs import Rule
    from .walk import Folder

_DEFAULT_DEPTH = 4
_MAX_DEPTH = 20
# The attachments are in no folder of the workspace, so a pattern that names them starts from their own.
_IN_ATTACHMENTS = re.compile(rf"(?:\./)?({re.escape(ATTACHMENTS_DIRECTORY)}(?:/\w+)?)/(.+)")


class Listed(TypedDict):
    name: str
    path: str
    type: Literal["file", "directory", "symlink"]
    size: int


class Listing(TypedDict):
    entries: list[Listed]
    skipped_paths: NotRequired[list[SkippedPath]]


class Paths(TypedDict):
    paths: list[str]
    skipped_paths: NotRequired[list[SkippedPath]]


@tool(toolset="file", read_only=True, paths={"path": "list"}, data=Listing)
def list_dir(ctx: Context, path: str = ".") -> ToolResult:
    """List one folder: its folders, then its files with their sizes in bytes. Nothing is ignored."""
    from .walk import Folder, Walker

    top = _folder(ctx, path)
    folders, others = Walker(ctx).read(Folder(top, ctx.files.real(top)))
    entries = _sorted([_listed(ctx, one.path, follow_links=True) for one in (*folders, *others)])  # type: ignore[attr-defined]
    text = "\n".join(map(_label, entries)) or "(empty directory)"
    return ToolResult(text=text, value="\n".join(entry["name"] for entry in entries), data=Listing(entries=entries))


@tool(toolset="file", read_only=True, paths={"path": "list"}, data=Listing)
def tree(ctx: Context, path: str = ".", depth: Count = _DEFAULT_DEPTH, respect_gitignore: bool = True) -> ToolResult:
    """Draw a folder as a tree, with file sizes in bytes.

    Args:
        depth: How many levels, at most 20. 1 shows only the folder's own entries.
    """
    from .walk import Walker

    top, walker = _folder(ctx, path), Walker(ctx)
    rows: list[str] = []
    entries: list[Listed] = []

    def draw(folder: Folder, indent: str, levels: int) -> None:
        folders, others = walker.read(folder)
        children: list[tuple[str, Folder | None]] = [
            (inner.path, inner) for inner in sorted(folders, key=lambda one: one.path)
        ]
        children += ((name, None) for name in sorted(entry.path for entry in others))
        for number, (absolute, inner) in enumerate(children, 1):
            entries.append(_listed(ctx, absolute, follow_links=False))
            branch, below = ("└── ", "    ") if number == len(children) else ("├── ", "│   ")
            rows.append(indent + branch + _label(entries[-1]))
            if inner and levels > 1:
                draw(inner, indent + below, levels - 1)

    if start := walker.start(top, respect_gitignore):
        draw(start, "", min(depth or _DEFAULT_DEPTH, _MAX_DEPTH))
    text = "\n".join([ctx.files.display(top), *(rows or ["(no entries)"])])
    return _result(ctx, text, [entry["path"] for entry in entries], Listing(entries=entries), walker.skipped)


@tool(toolset="file", read_only=True, paths={"path": "list"}, data=Paths)
def glob(ctx: Context, pattern: str, path: str = ".", respect_gitignore: bool = True) -> ToolResult:
    """List the files that match a pattern, newest first.

    Args:
        pattern: Such as `src/**/*.{py,md}`. `*` stays within one folder.
    """
    from .globs import Matcher
    from .walk import shown_names, walk_files

    if path == "." and (attachments := _IN_ATTACHMENTS.fullmatch(pattern)):
        path, pattern = attachments.groups()
    times: dict[str, int] = {}
    skipped, on_disk = Skipped(ctx), ctx.files.on_disk
    for top, rules in _rules_by_folder(ctx, _folder(ctx, path), pattern).items():
        for folder, entries in walk_files(ctx, top, Matcher(rules), respect_gitignore, skipped):
            for name, entry in zip(shown_names(ctx, folder, entries), entries, strict=True):
                try:
                    times[name] = os.stat(on_disk(entry.path)).st_mtime_ns
                except FileNotFoundError:
                    continue  # it has just gone
                except OSError:
                    skipped.add(entry.path, "unreadable")
    paths = sorted(sorted(times), key=times.__getitem__, reverse=True)
    text = "\n".join(paths) or f"(no matches){_lookalike_note(ctx, path, pattern, respect_gitignore)}"
    return _result(ctx, text, paths, Paths(paths=paths), skipped)


def _lookalike_note(ctx: Context, path: str, pattern: str, respect_gitignore: bool) -> str:
    """Names a file that the pattern misses only by characters that look the same."""
    from .globs import Matcher, Rule, alternatives
    from .walk import walk_files

    if not may_have_lookalikes(pattern):
        return ""
    top = _folder(ctx, path)
    matcher = Matcher([Rule.of(os.path.normpath(folded(one))) for one in alternatives(pattern) if one])
    for folder, entries in walk_files(ctx, top, None, respect_gitignore):
        inner = matcher
        for name in filter(None, folder[len(top) :].split("/")):
            inner = inner.enter(folded(name))
        if alike := [entry.path for entry in entries if inner.selects_file(folded(entry.name))]:
            return f"\n[a name that only looks the same exists: {spelled_out(ctx.files.display(min(alike)), pattern)}]"
    return ""


def _result(ctx: Context, text: str, paths: list[str], data: Listing | Paths, skipped: Skipped) -> ToolResult:
    if left_out := skipped.paths:
        data["skipped_paths"] = left_out
    return ToolResult(text=noted(ctx, text, skipped.footer), value="\n".join(paths), data=data)


def _rules_by_folder(ctx: Context, folder: str, pattern: str) -> dict[str, list[Rule]]:
    """A pattern that climbs out of the searched folder starts from another, which is confined like any path."""
    from .globs import Rule, alternatives, escape, is_literal

    if not pattern:
        raise ToolError("invalid_input", "The pattern is empty. Use **/* for every file.")
    rules = defaultdict(list)
    for one in filter(None, alternatives(pattern)):
        full = os.path.normpath(os.path.join(folder, with_home(one)))
        top, parts = folder, os.path.relpath(full, folder).split("/")
        if parts[0] == "..":
            while parts and is_literal(parts[0]) and (parts[0] == ".." or len(parts) > 1):
                top = os.path.normpath(os.path.join(top, parts.pop(0)))
            top = existing(ctx, top)
        rest = "/".join(parts)
        rules[top].append(Rule.of(f"{escape(rest)}/**" if os.path.isdir(ctx.files.on_disk(full)) else rest))
        if not is_literal(rest) and os.path.isfile(ctx.files.on_disk(full)):
            rules[top].append(Rule.of(escape(rest)))  # a name such as [id].tsx
    return rules


def _folder(ctx: Context, path: str) -> str:
    absolute = existing(ctx, path)
    require_directory(ctx.files.on_disk(absolute), path)
    return absolute


def _listed(ctx: Context, absolute: str, *, follow_links: bool) -> Listed:
    entry = Listed(
        name=valid_unicode(os.path.basename(absolute)), path=ctx.files.display(absolute), type="file", size=0
    )
    try:
        status = os.stat(ctx.files.on_disk(absolute, follow=follow_links), follow_symlinks=follow_links)
    except OSError:
        return entry
    if stat.S_ISDIR(status.st_mode):
        entry["type"] = "directory"
    elif stat.S_ISLNK(status.st_mode):
        entry["type"] = "symlink"
    else:
        entry["size"] = status.st_size
    return entry


def _sorted(entries: list[Listed]) -> list[Listed]:
    return sorted(entries, key=lambda entry: (entry["type"] != "directory", entry["name"]))


def _label(entry: Listed) -> str:
    return entry["name"] + {"directory": "/", "symlink": "@"}.get(entry["type"], f"\t{entry['size']}")
