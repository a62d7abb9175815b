"""apply_patch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ...tools import ToolError, ToolResult, tool
from ...tools.effects import NamedPath
from ..arguments import Context, readable
from ..changes.change import Change, Version
from ..content import count_lines
from ..phrases import counted
from ..syntax.parser import syntax_warnings
from .edited_text import encode_edited, load_for_editing
from .targets import apply, as_loaded, editable, found_at, locked, names_for, require_file
from .write_tools import changed

if TYPE_CHECKING:
    from .patch_format import Block


class PatchedFile(TypedDict):
    status: Literal["M", "A", "D", "R"]
    path: str
    old_path: str | None
    added: int
    removed: int


class Patched(TypedDict):
    files: list[PatchedFile]
    warnings: list[str]


def _paths_in_patch(args: Mapping[str, Any]) -> list[NamedPath]:
    from .patch_format import parse_patch

    try:
        blocks = parse_patch(str(args.get("patch")))
    except ToolError:
        return []  # the tool fails in the same way before it touches anything
    named = []
    for block in blocks:
        if block.old:
            named.append(NamedPath(block.old, "read"))
        if block.old and block.old != block.new and not block.copies:
            named.append(NamedPath(block.old, "remove"))
        if block.new:
            named.append(NamedPath(block.new, "write"))
    return list(dict.fromkeys(named))


@tool(toolset="file", data=Patched, paths=_paths_in_patch)
def apply_patch(ctx: Context, patch: str) -> ToolResult:
    """Apply a patch to any number of files: all of it, or none.

    Args:
        patch: As `git diff` prints it. /dev/null as the old name creates a file, as the new name deletes it;
            two different names rename it. A `*** Begin Patch` envelope works too. Context must match exactly.
            A hunk with a bare `@@` or wrong counts must fit in just one place.
    """
    from .patch_format import parse_patch

    blocks = parse_patch(patch)
    paths = _resolve(ctx, blocks)
    changes: list[Change] = []
    files, texts = [], []
    with locked(ctx, *paths.values()):
        for block in blocks:
            planned, text = _plan(ctx, block, paths)
            changes += planned
            files.append(_describe(ctx, block, paths))
            if text:
                texts.append((files[-1]["path"], text))
        remarks = apply(ctx, changes)
    warnings = [warning for block in blocks for warning in block.warnings] + remarks + syntax_warnings(texts)
    summary = [f"Applied the patch to {counted(len(files), 'file')}:", *map(_row, files)]
    return changed(summary, Patched(files=files, warnings=warnings), warnings)


def _resolve(ctx: Context, blocks: list[Block]) -> dict[str, str]:
    """The real path of each name in the patch."""
    paths, taken, names = {}, set[str](), names_for(ctx)
    for block in blocks:
        if block.copies and block.old:
            paths[block.old] = names.of(readable(ctx, block.old))
        written = {
            name: editable(ctx, name, names) for name in (None if block.copies else block.old, block.new) if name
        }
        reals = {real: name for name, real in written.items()}
        for real in taken.intersection(reals):
            message = f"{reals[real]} is in two blocks of the patch. Put all its hunks under one header."
            raise ToolError("invalid_input", message, path=reals[real])
        taken.update(reals)
        paths.update(written)
        if len(reals) < len(written):
            block.old = block.new  # two spellings of one path are no rename
    return paths


def _plan(ctx: Context, block: Block, paths: dict[str, str]) -> tuple[list[Change], str | None]:
    """One block's changes, and the file's new text if that changes."""
    from .hunks import apply_hunks

    old, new, content, text = block.old, block.new, None, None
    found = expected = require_file(ctx, paths[old], old) if old else None
    if new and new != old and found_at(ctx, paths[new], new):
        raise ToolError("invalid_input", f"{new} exists already, so the patch cannot create it.", path=new)
    if old is None:
        text = apply_hunks("", block, ctx.check_cancelled)
        content = text.encode()
    elif block.deletes_unlisted and not block.hunks:
        with suppress(ToolError):  # a file of any kind can be deleted, and only text has lines to count
            block.removed = count_lines(load_for_editing(ctx, paths[old], old).normalised)
    elif block.hunks or new is None:
        file = load_for_editing(ctx, paths[old], old)
        text, expected = apply_hunks(file.normalised, block, ctx.check_cancelled), as_loaded(file)
        if new is None and text:
            message = f"The patch deletes {old} without removing all its lines. List them all, or use remove."
            raise ToolError("invalid_input", message, path=old)
        content = encode_edited(ctx, file, text, old)

    mode, source = _mode(block, found), old and paths[old]
    leaves = source if old != new and not block.copies else None
    changes = [Change(leaves, "remove", expected)] if leaves else []
    if new and leaves and content is None and mode == (found and found.mode):
        changes.append(Change(paths[new], "move", None, source=leaves))
    elif new:
        replaced = expected if new == old else None
        copied = ctx.files.on_disk(source) if source and content is None else None
        changes.append(Change(paths[new], "write", replaced, content, copied, origin=leaves, mode=mode))
    return changes, text


def _mode(block: Block, found: Version | None) -> int | None:
    if found is None or found.mode is None:
        return 0o755 if block.executable else None
    if block.executable is None:
        return found.mode
    return found.mode | (found.mode & 0o444) >> 2 if block.executable else found.mode & ~0o111


def _describe(ctx: Context, block: Block, paths: dict[str, str]) -> PatchedFile:
    old, new = (name and ctx.files.display(paths[name]) for name in (block.old, block.new))
    return PatchedFile(
        status="A" if not old or block.copies else "D" if not new else "M" if old == new else "R",
        path=new or old or "",
        old_path=old if new and old != new else None,
        added=block.added,
        removed=block.removed,
    )


def _row(file: PatchedFile) -> str:
    counts = f" (+{file['added']} -{file['removed']})"
    if file["status"] == "R":
        return f"  R {file['old_path']} -> {file['path']}{counts if file['added'] or file['removed'] else ''}"
    return f"  {file['status']} {file['path']}{counts}"
