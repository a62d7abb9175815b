"""write_file."""

import difflib
import os
from typing import Any, TypedDict

from ..tools import ToolCall, ToolContext, ToolError, ToolResult, tool
from .atomic import locked, write_atomically
from .content import decode, read_bytes
from .files import os_errors, real_path

_MAX_DIFF_BYTES = 200_000


class Written(TypedDict):
    path: str
    bytes: int
    created: bool


def _touches_git(call: ToolCall) -> str | None:
    """Hooks and settings under .git run as commands on the host."""
    absolute = call.files.absolute(call.args["path"])
    if any(".git" in call.files.display(path).casefold().split("/") for path in (absolute, real_path(absolute))):
        return f"{call.tool} would change a file under .git"
    return None


@tool(toolset="file", needs_approval=_touches_git, data=Written)
def write_file(ctx: ToolContext[Any], path: str, content: str) -> ToolResult:
    """Create or replace a file with exactly this text, as UTF-8. Missing folders are made."""
    absolute = ctx.files.resolve(path, write=True)
    shown, raw = ctx.files.display(absolute), content.encode()
    with locked(real_path(absolute)), os_errors(path):
        created = not os.path.exists(absolute)
        if not created and not os.path.isfile(absolute):
            raise ToolError("not_a_file", f"{path} is not a regular file.", path=path)
        diff = "" if created else _diff(absolute, shown, content)
        write_atomically(absolute, raw, ctx.check_cancelled)
    return ToolResult(
        text=f"Wrote {len(raw)} bytes to {shown} ({'created' if created else 'overwritten'}).",
        data=Written(path=shown, bytes=len(raw), created=created),
        meta={"diff": diff} if diff else {},
    )


def _diff(absolute: str, shown: str, new: str) -> str:
    try:
        old = decode(read_bytes(absolute, shown, _MAX_DIFF_BYTES), shown)
    except ToolError:
        return ""
    if old.lossy or old.encoding != "utf-8":
        return ""
    return "".join(difflib.unified_diff(old.text.splitlines(True), new.splitlines(True), shown, shown))
