"""send_file."""

import os
from typing import TypedDict

from ..text import valid_unicode
from ..tools import ToolError, ToolResult, tool
from ..tools.context import scope_of
from ..tools.effects import effect_of
from .arguments import Context, existing
from .content import read_bytes
from .phrases import counted

_COMPRESSED = {"gzip": "application/gzip", "bzip2": "application/x-bzip2", "xz": "application/x-xz"}


class Sent(TypedDict):
    path: str
    name: str
    media_type: str
    size: int


@tool(toolset="file", effect=effect_of("file", sends_file=True), read_only=True, data=Sent)
def send_file(ctx: Context, path: str) -> ToolResult:
    """Give the user any file, such as a chart, as an attachment."""
    absolute = ctx.files.absolute(path)
    try:
        raw = _content(ctx, absolute, path)
    except ToolError as error:
        if error.code != "too_large":
            raise
        advice = "Compress or split it, or tell the user where it is. The limit is [workspace] max_attachment_bytes."
        raise ToolError(error.code, f"{error.message} {advice}", **error.details) from None
    name = valid_unicode(os.path.basename(absolute))
    sent = Sent(path=ctx.files.display(absolute), name=name, media_type=_media_type(absolute), size=len(raw))
    ctx.check_cancelled()
    ctx.attach(raw, sent["media_type"], name)
    return ToolResult(text=f"Sent {name} to the user ({sent['media_type']}, {counted(len(raw), 'byte')}).", data=sent)


def _content(ctx: Context, absolute: str, path: str) -> bytes:
    scratch, real = scope_of(ctx).shared.scratch_files, ctx.files.real(absolute)
    if real not in scratch:
        return read_bytes(ctx.files.on_disk(existing(ctx, path)), path, ctx.files.options.max_attachment_bytes)
    if (raw := scratch[real]) is None:
        raise ToolError("too_large", f"The script's scratch file {path} was too large to keep.", path=path)
    return raw


def _media_type(absolute: str) -> str:
    import mimetypes

    media_type, compression = mimetypes.guess_type(absolute)
    # For report.csv.gz the guess is text/csv, which the bytes are not.
    return (_COMPRESSED.get(compression) if compression else media_type) or "application/octet-stream"
