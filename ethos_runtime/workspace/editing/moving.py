"""move, copy, mkdir and remove."""

import os
from collections.abc import Callable
from typing import TypedDict

from ...tools import ToolError, ToolResult, tool
from ...tools.confinement import os_errors, refuse_link
from ..arguments import Context, readable, refuse_lookalike
from .approval import touches_git
from .atomic import Change, commit, file_exists, locked, made_folder, recorded, rename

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


@tool(toolset="file", needs_approval=touches_git, timeout=_TRANSFER_SECONDS, data=Transferred)
def move(ctx: Context, source: str, destination: str, overwrite: bool = False) -> ToolResult:
    """Move or rename one file. `destination` is its new path, not a folder to put it in."""
    ctx.files.confine(source, write=True)
    return _transfer(ctx, source, destination, overwrite, "Moved", lambda old, new: rename(ctx, old, new))


@tool(toolset="file", needs_approval=touches_git, timeout=_TRANSFER_SECONDS, data=Transferred)
def copy(ctx: Context, source: str, destination: str, overwrite: bool = False) -> ToolResult:
    """Copy one file of any kind or size. `destination` is the copy's path, not a folder to put it in."""
    return _transfer(
        ctx, source, destination, overwrite, "Copied", lambda old, new: commit(ctx, [Change(new, source=old)])
    )


@tool(toolset="file", needs_approval=touches_git, data=Made)
def mkdir(ctx: Context, path: str) -> ToolResult:
    """Create a folder and its parents. One that exists already is fine."""
    absolute = ctx.files.confine(path, write=True)
    shown, created = ctx.files.display(absolute), not os.path.isdir(absolute)
    ctx.check_cancelled()
    with os_errors(path), recorded(ctx, absolute), made_folder(absolute):
        text = f"Created the directory {shown}." if created else f"The directory {shown} already exists."
        return ToolResult(text=text, data=Made(path=shown, created=created))


@tool(toolset="file", needs_approval=touches_git, data=Removed)
def remove(ctx: Context, path: str) -> ToolResult:
    """Delete one file. Folders are refused."""
    absolute = ctx.files.resolve(path, write=True)
    with locked(ctx, absolute):
        require_file(ctx, absolute, path)
        commit(ctx, [Change(absolute)])
    shown = ctx.files.display(absolute)
    return ToolResult(text=f"Removed {shown}.", data=Removed(path=shown))


def require_file(ctx: Context, absolute: str, path: str) -> None:
    if not file_exists(absolute, path):
        refuse_lookalike(ctx, absolute, path)
        raise ToolError("not_found", f"{path} does not exist.", path=path)


def _transfer(
    ctx: Context, source: str, destination: str, overwrite: bool, verb: str, act: Callable[[str, str], None]
) -> ToolResult:
    files = ctx.files
    old, new = readable(ctx, source), files.resolve(destination, write=True)
    refuse_link(old, source)
    if files.real(old) == files.real(new):
        raise ToolError("invalid_input", f"{source} and {destination} are the same file.", path=source)
    with locked(ctx, old, new):
        require_file(ctx, old, source)
        if (exists := file_exists(new, destination)) and not overwrite:
            raise ToolError("invalid_input", f"{destination} exists. Set overwrite to replace it.", path=destination)
        act(old, new)
    data = Transferred(source=files.display(old), destination=files.display(new), overwritten=exists)
    text = f"{verb} {data['source']} to {data['destination']}{' (overwritten)' if exists else ''}."
    return ToolResult(text=text, data=data)
