"""write_file, edit_file and multi_edit."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from ...tools import ToolError, ToolResult, tool
from ...tools.effects import effect_of
from ..arguments import Context, lookalike, readable, refuse_lookalike, require_size
from ..changes.change import Change
from ..content import BOM, with_lf
from ..diffs import unified_diff
from ..lookalikes import spelled_out
from ..phrases import counted
from ..syntax.parser import syntax_warnings
from .edited_text import MAX_EDITED_CHARS, Endings, encode_edited, load_for_editing
from .targets import apply, as_loaded, editable, file_at, locked, writable


class Written(TypedDict):
    path: str
    bytes: int
    created: bool
    warnings: list[str]


class Edit(TypedDict):
    old_string: str
    new_string: str
    replace_all: NotRequired[Annotated[bool, Meta(extra_json_schema={"default": False})]]


class Edits(TypedDict):
    path: str
    replacements: int
    tolerant: int
    warnings: list[str]


@tool(toolset="file", data=Written, effect=effect_of("file", file_text="takes"))
def write_file(ctx: Context, path: str, content: str) -> ToolResult:
    """Create or replace a file with exactly this text, as UTF-8. Missing folders are made."""
    absolute = writable(ctx, path)
    require_size("The content", len(content), MAX_EDITED_CHARS)
    shown, raw, diff = ctx.files.display(ctx.files.absolute(path)), content.encode(), ""
    normalised = with_lf(content.removeprefix(BOM))
    warnings = syntax_warnings([(shown, normalised)])
    with locked(ctx, absolute):
        if exists := file_at(ctx, absolute, path):
            with suppress(ToolError):  # what cannot be read can still be replaced
                if not (old := load_for_editing(ctx, readable(ctx, path), path)).lossy:
                    diff = unified_diff(old.normalised, normalised, shown, shown, ctx.check_cancelled)
        # Not for a script, which may fill a folder that would then be listed once for each file.
        elif ctx.parent_id is None and (twin := lookalike(ctx, absolute)):
            warnings.append(f"this is a new file, beside one whose name looks the same: {spelled_out(twin, shown)}.")
        warnings += apply(ctx, [Change(absolute, "write", exists, content=raw, is_blind=True)])
    summary = f"Wrote {counted(len(raw), 'byte')} to {shown} ({'overwritten' if exists else 'created'})."
    return changed(
        [summary], Written(path=shown, bytes=len(raw), created=not exists, warnings=warnings), warnings, diff
    )


@tool(toolset="file", data=Edits, paths={"path": ("read", "write")})
def edit_file(
    ctx: Context, path: str, old_string: Annotated[str, Meta(min_length=1)], new_string: str, replace_all: bool = False
) -> ToolResult:
    """Replace literal text in a file. Line endings are kept.

    Args:
        old_string: As in the file, without line numbers. It must occur once, unless replace_all.
    """
    data, diff = _edit(ctx, path, [Edit(old_string=old_string, new_string=new_string, replace_all=replace_all)], False)
    summary = f"Replaced {counted(data['replacements'], 'occurrence')} in {data['path']}."
    return changed([summary], data, data["warnings"], diff)


@tool(toolset="file", data=Edits, paths={"path": ("read", "write")})
def multi_edit(
    ctx: Context, path: str, edits: Annotated[list[Edit], Meta(min_length=1, max_length=10_000)]
) -> ToolResult:
    """Make several edits to one file, each as edit_file would on the result of the last. All apply, or none."""
    data, diff = _edit(ctx, path, edits, True)
    tolerant = f" ({data['tolerant']} tolerant)" if data["tolerant"] else ""
    return changed(
        [f"Applied {counted(len(edits), 'edit')} to {data['path']}{tolerant}."], data, data["warnings"], diff
    )


def changed(summary: Sequence[str], data: object, warnings: Sequence[str], diff: str = "") -> ToolResult:
    text = "\n".join([*summary, *(f"warning: {warning}" for warning in warnings)])
    return ToolResult(text=text, data=data, meta={"diff": diff} if diff else {})


def _edit(ctx: Context, path: str, edits: Sequence[Edit], numbered: bool) -> tuple[Edits, str]:
    from .matches import apply_edit

    absolute = editable(ctx, path)
    refuse_lookalike(ctx, absolute, path)
    require_size("The change", sum(len(edit["old_string"]) + len(edit["new_string"]) for edit in edits))
    shown, replacements, warnings = ctx.files.display(ctx.files.absolute(path)), 0, []
    with locked(ctx, absolute):
        file = load_for_editing(ctx, absolute, path)
        text = before = file.normalised
        endings = Endings(file)
        for index, edit in enumerate(edits):
            ctx.check_cancelled()
            try:
                edited, count, splices, warning = apply_edit(
                    text,
                    edit["old_string"],
                    edit["new_string"],
                    edit.get("replace_all", False),
                    path,
                    ctx.check_cancelled,
                )
            except ToolError as error:
                if not numbered:
                    raise
                raise ToolError(error.code, f"edits[{index}]: {error.message}", **error.details, index=index) from None
            endings.follow(text, splices)
            text = edited
            replacements += count
            if warning:
                warnings.append(f"edits[{index}]: {warning}" if numbered else warning)
        diff = unified_diff(before, text, shown, shown, ctx.check_cancelled)
        content = encode_edited(ctx, file, text, path, endings)
        remarks = apply(ctx, [Change(absolute, "write", as_loaded(file), content=content)])
    every_warning = warnings + remarks + syntax_warnings([(shown, text)])
    return Edits(path=shown, replacements=replacements, tolerant=len(warnings), warnings=every_warning), diff
