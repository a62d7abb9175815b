"""read_image, file_stat and diff."""

import os
import re
import stat
from datetime import UTC, datetime
from typing import Literal, NotRequired, TypedDict

from ..image import Image
from ..text import valid_unicode
from ..tools import ToolError, ToolResult, tool
from ..tools.files.confinement import os_errors
from .arguments import Context, existing
from .content import is_binary, load_text, read_bytes
from .diffs import unified_diff

_SNIFFED_BYTES = 8192
_MAGIC = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}

Kind = Literal["file", "directory", "symlink", "other"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


class ImageInfo(TypedDict):
    path: str
    mime: str
    size: int


class FileStatus(TypedDict):
    path: str
    type: Kind
    size: int
    mtime: str
    mode: str
    symlink_target: NotRequired[str]
    binary: NotRequired[bool]
    mime: NotRequired[str | None]


class Comparison(TypedDict):
    equal: bool


@tool(toolset="file", read_only=True, data=ImageInfo)
def read_image(ctx: Context, path: str) -> ToolResult:
    """Look at a PNG, JPEG, GIF or WebP image."""
    absolute = existing(ctx, path)
    raw = read_bytes(ctx.files.on_disk(absolute), path, ctx.files.options.max_image_bytes)
    if (mime := _image_type(raw)) is None:
        raise ToolError("not_an_image", f"{path} is not a PNG, JPEG, GIF or WebP image.", path=path)
    info = ImageInfo(path=ctx.files.display(absolute), mime=mime, size=len(raw))
    return ToolResult(images=(Image(data=raw, media_type=mime),), data=info)


@tool(toolset="file", read_only=True, paths={"path": "list"})
def file_stat(ctx: Context, path: str) -> FileStatus:
    """The type, size, time and mode of a path, and whether it is binary. A link is not followed."""
    absolute = existing(ctx, path)
    shown, absolute = ctx.files.display(absolute), ctx.files.on_disk(absolute, follow=False)
    with os_errors(path):
        status = os.stat(absolute, follow_symlinks=shown == ".")
        info = FileStatus(
            path=shown,
            type=_KINDS.get(stat.S_IFMT(status.st_mode), "other"),
            size=status.st_size,
            mtime=datetime.fromtimestamp(status.st_mtime, UTC)
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z"),
            mode=f"{stat.S_IMODE(status.st_mode):04o}",
        )
        if info["type"] == "symlink":
            info["symlink_target"] = valid_unicode(os.readlink(absolute))
    if info["type"] == "file":
        head = read_bytes(absolute, path, _SNIFFED_BYTES, head_only=True)
        info["binary"], info["mime"] = is_binary(head), _image_type(head)
    return info


@tool(toolset="file", read_only=True, data=Comparison, value_key="diff")
def diff(ctx: Context, from_: str, to: str) -> ToolResult:
    """A unified diff of two text files. Line endings and byte-order marks are ignored."""
    paths = [(existing(ctx, path), path) for path in (from_, to)]
    # Invalid bytes are kept apart, or two different ones would compare as equal.
    limit = ctx.files.options.max_file_bytes
    old, new = (load_text(ctx.files.on_disk(absolute), path, limit, "surrogateescape") for absolute, path in paths)
    old_name, new_name = (ctx.files.display(absolute) for absolute, _ in paths)
    value = unified_diff(old.normalised, new.normalised, old_name, new_name, ctx.check_cancelled)
    note = "[\ufffd stands for bytes that are not valid UTF-8]" if old.lossy or new.lossy else ""
    return ToolResult(text=value + note if value else "(no differences)", value=value, data=Comparison(equal=not value))


def _image_type(raw: bytes) -> str | None:
    return next((mime for mime, magic in _MAGIC.items() if re.match(magic, raw, re.DOTALL)), None)
