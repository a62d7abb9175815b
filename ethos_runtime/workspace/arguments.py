"""What the workspace tools share in checking their arguments, and in fitting a result to the caller."""

import os
from typing import TYPE_CHECKING, Annotated, Any, cast

from msgspec import Meta

from ..tools import ToolContext, ToolError
from .lookalikes import lookalike_path, spelled_out

if TYPE_CHECKING:
    from .changes.draft import Draft

Context = ToolContext[Any]
Count = Annotated[int, Meta(ge=0)]

_MAX_CHANGE_CHARS = 10_000_000


def readable(ctx: Context, path: str) -> str:
    """The absolute path, if this caller may read there."""
    return ctx.files.confine(path, from_script=ctx.parent_id is not None, tenant=ctx.tenant)


def may_read(ctx: Context, real: str) -> bool:
    """The same rule as `readable`, for a path whose links are resolved."""
    return not ctx.files.refusal(real, from_script=ctx.parent_id is not None, tenant=ctx.tenant)


def existing(ctx: Context, path: str) -> str:
    """As `readable`, for a path that should exist."""
    absolute = readable(ctx, path)
    refuse_lookalike(ctx, absolute, path)
    return absolute


def refuse_lookalike(ctx: Context, absolute: str, path: str) -> None:
    """Fail with the real spelling if the path is missing and another only looks like it."""
    if real := lookalike(ctx, absolute):
        message = f"{path} does not exist, but a name that looks the same does: {spelled_out(real, path)}."
        raise ToolError("not_found", message, path=path, similar_path=real)


def lookalike(ctx: Context, absolute: str) -> str | None:
    """The path, as results show it, that looks like this one if this one is missing."""
    if os.path.lexists(ctx.files.on_disk(absolute, follow=False)):
        return None
    found = lookalike_path(absolute, lambda path: may_read(ctx, ctx.files.real(path)))
    return found and ctx.files.display(found)


def draft_of(ctx: Context) -> "Draft | None":
    """The changes so far of the script that is making this call."""
    return cast("Draft | None", ctx.files.overlay)


def require_size(what: str, characters: int, limit: int = _MAX_CHANGE_CHARS) -> None:
    if characters > limit:
        message = f"{what} has {characters} characters, over the limit of {limit}. Split it over several calls."
        raise ToolError("too_large", message, size=characters, limit=limit)


def noted(ctx: Context, text: str, notes: str) -> str:
    """The text and then the notes. They come first if the text is so long that its end will be cut off."""
    if notes and len((text + notes).encode(errors="replace")) > ctx.files.options.max_output_bytes:
        return f"{notes.lstrip()}\n{text}"
    return text + notes
