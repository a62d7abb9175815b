"""move, copy, mkdir and remove."""

import os
from typing import TypedDict

from ...tools import ToolError, ToolResult, tool
from ...tools.files.confinement import refuse_link
from ..arguments import Context, readable
from ..changes.change import Change, Version
from .targets import apply, editable, file_at, found_at, locked, names_for, require_file, writable
from .write_tools import changed

_TRANSFER_SECONDS = 3600


class Transferred(TypedDict):
    source: str
    destination: str
    overwritten: bool


class Made(TypedDict):
    path: str
    created: bool


class Removed(TypedDict):
    path: str


@tool(
    toolset="file",
    timeout=_TRANSFER_SECONDS,
    data=Transferred,
    paths={"source": ("read", "remove"), "destination": "write"},
)
def move(ctx: Context, source: str, destination: str, overwrite: bool = False) -> ToolResult:
    """Move or rename one file. `destination` is its new path, not a folder to put it in."""
    old, new = editable(ctx, source), writable(ctx, destination)
    with locked(ctx, old, new):
        found = require_file(ctx, old, source)
        if old == new:  # on a disk that ignores case, the destination may be another spelling
            new = os.path.join(os.path.dirname(old), os.path.basename(ctx.files.absolute(destination)))
            replaced = None
        else:
            replaced = _replaced(ctx, new, destination, overwrite)
        _refuse_same(old, new, source, destination)
        remarks = apply(ctx, [Change(new, "move", replaced, source=old, is_blind=True), Change(old, "remove", found)])
    return _transferred(ctx, "Moved", old, new, replaced, remarks)


@tool(
    toolset="file",
    timeout=_TRANSFER_SECONDS,
    data=Transferred,
    paths={"source": "read", "destination": "write"},
)
def copy(ctx: Context, source: str, destination: str, overwrite: bool = False) -> ToolResult:
    """Copy one file of any kind or size. `destination` is the copy's path, not a folder to put it in."""
    old, new = names_for(ctx).of(readable(ctx, source)), writable(ctx, destination)
    refuse_link(content := ctx.files.on_disk(old, follow=False), source)
    _refuse_same(old, new, source, destination)
    with locked(ctx, old, new):
        mode = require_file(ctx, old, source).mode
        replaced = _replaced(ctx, new, destination, overwrite)
        remarks = apply(ctx, [Change(new, "write", replaced, source=content, mode=mode, is_blind=True)])
    return _transferred(ctx, "Copied", old, new, replaced, remarks)


@tool(toolset="file", data=Made)
def mkdir(ctx: Context, path: str) -> ToolResult:
    """Create a folder and its parents. One that exists already is fine."""
    absolute = ctx.files.confine(path, write=True)
    shown = ctx.files.display(absolute)
    if created := not os.path.isdir(ctx.files.on_disk(absolute)):
        if found_at(ctx, real := writable(ctx, path, may_be_link=True), path):
            raise ToolError("not_a_file", f"{path} is in the way, and is not a directory.", path=path)
        apply(ctx, [Change(real, "folder", None)])
    text = f"Created the directory {shown}." if created else f"The directory {shown} already exists."
    return ToolResult(text=text, data=Made(path=shown, created=created))


@tool(toolset="file", data=Removed, paths={"path": "remove"})
def remove(ctx: Context, path: str) -> ToolResult:
    """Delete one file, or a link but not its target. Folders are refused."""
    real = writable(ctx, path, may_be_link=True)
    with locked(ctx, real):
        found = found_at(ctx, real, path)
        apply(ctx, [Change(real, "remove", found if found and found.kind == "link" else require_file(ctx, real, path))])
    shown = ctx.files.display(ctx.files.absolute(path))
    return ToolResult(text=f"Removed {shown}.", data=Removed(path=shown))


def _replaced(ctx: Context, real: str, path: str, overwrite: bool) -> Version | None:
    if (found := file_at(ctx, real, path)) and not overwrite:
        raise ToolError("invalid_input", f"{path} exists. Set overwrite to replace it.", path=path)
    return found


def _refuse_same(old: str, new: str, source: str, destination: str) -> None:
    if old == new:
        raise ToolError("invalid_input", f"{source} and {destination} are the same file.", path=source)


def _transferred(
    ctx: Context, verb: str, old: str, new: str, replaced: Version | None, remarks: list[str]
) -> ToolResult:
    data = Transferred(source=ctx.files.display(old), destination=ctx.files.display(new), overwritten=bool(replaced))
    summary = f"{verb} {data['source']} to {data['destination']}{' (overwritten)' if replaced else ''}."
    return changed([summary], data, remarks)
