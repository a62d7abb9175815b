"""A script's changes to files, held as one call until a resume applies all of them or none.

A file's times mean nothing to another machine, or after a deploy has copied the workspace. So a held change expects the
content of the file that it replaces, whatever its size.
"""

import json
import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from attrs import evolve

from ...text import to_json
from ...threads import in_thread
from ...tools import ToolContext, ToolError, ToolResult
from ...tools.approval import joined_reasons
from ...tools.context import scope_of
from ...tools.dispatch.guards import FromScript, Guards
from ...tools.files.confinement import os_errors
from ...tools.held_calls import CANNOT_HOLD, HeldCall, pending_result, require_store
from ...tools.scope import Scope
from ..arguments import Context
from ..changes.change import FOLDER, Action, Change, Conflict, Version, hashed_version_at, holds, version_at
from ..changes.draft import Draft
from ..changes.plan import relative
from ..changes.turn_commit import commit_in_turn, reasons_to_confirm, uninterrupted
from ..content import read_bytes
from ..diffs import unified_diff
from .change_lists import log_steps
from .guard import FileGuard, mode_and_time
from .translation import mode_to_set

TOOL = "apply_changes"
_MAX_BYTES = 50_000_000
# How much of the files' text a person is shown, of all together and at least of each.
_SHOWN_CHARS = 1_000_000
_LEAST_SHOWN_CHARS = 100
_DIFF_BYTES = 1_000_000


class _HeldChange(msgspec.Struct, omit_defaults=True):
    """A Change as it is stored, with relative paths. The next `size` of the held bytes are its content."""

    path: str
    action: Action
    expect: Version | None
    size: int = 0
    source: str | None = None
    origin: str | None = None
    mode: int | None = None
    tool: str = ""
    mtime_ns: int | None = None


async def hold_changes(ctx: Context, draft: Draft, reasons: Sequence[str]) -> None:
    """Add the draft's changes to the turn's plan. Raises ToolError."""
    scope, parent_id = scope_of(ctx), ctx.call_id
    require_store(scope)
    with os_errors("The workspace"):
        held, shown, content = await in_thread(partial(_collect, ctx, draft))
    call = HeldCall(
        call_id=f"{parent_id}#files",
        tool=TOOL,
        args_json=json.dumps({"changes": shown}),
        reason=scope.masker.mask(joined_reasons(reasons)),
        parent_id=parent_id,
        number=1 + max((call.number or 0 for call in scope.held.made_by(parent_id)), default=0),
        in_line=True,
        files=msgspec.to_builtins(held),
    )
    scope.held.add(call)
    scope.held.contents[call.call_id] = content


async def apply_held(scope: Scope, guards: Guards, origin: FromScript, call: HeldCall, content: bytes) -> ToolResult:
    """Each file meets the guards again, under today's rules. Raises ToolError, with nothing changed."""
    ctx: Context = ToolContext(scope, tool="run_code", call_id=origin.parent_id, parent_id=origin.parent_id)
    guard, draft = FileGuard(scope, guards, origin), Draft(scope.policy.files)
    try:
        with os_errors("The workspace"):
            await uninterrupted(ctx, partial(_restore, ctx, draft, call.files or (), content))
            if unseen := await in_thread(partial(_unseen_reasons, ctx, draft, call.reason)):
                return _hold_again(scope, call, content, unseen)
            admitted = await guard.admit_changes(list(draft.changes.values()))
            committed = await uninterrupted(ctx, partial(commit_in_turn, ctx, admitted.changes, draft.stage))
        lists = await log_steps(guard, ctx.files, committed.steps)
    except Conflict as conflict:
        raise ToolError("conflict", f"{conflict.names} changed on the host while the changes were held.") from None
    finally:
        guard.flush_log()
        await uninterrupted(ctx, draft.close)
    done: dict[str, object] = {action: len(paths) for action, paths in lists.items()}
    if admitted.folders_left:
        done["folders_left_as_they_were"] = admitted.folders_left[:20]
    if committed.remarks:
        done["notes"] = committed.remarks
    return ToolResult(text=scope.masker.mask(to_json(done)))


def _unseen_reasons(ctx: Context, draft: Draft, shown: str) -> list[str]:
    """Why the changes need an approval that they did not need when they were held."""
    reasons = reasons_to_confirm(ctx, list(draft.changes.values())) if ctx.policy.rules.approvals else []
    return [masked for masked in map(ctx.mask, reasons) if masked not in shown]


def _hold_again(scope: Scope, call: HeldCall, content: bytes, unseen: Sequence[str]) -> ToolResult:
    """Under a new id, so that an answer which is sent twice cannot approve them."""
    again = evolve(
        call, call_id=f"{call.call_id.removesuffix('#files')}+#files", reason="; ".join([call.reason, *unseen])
    )
    scope.held.add(again)
    scope.held.contents[again.call_id] = content
    return pending_result(again.reason, "approval")


def _collect(ctx: Context, draft: Draft) -> tuple[list[_HeldChange], list[dict[str, Any]], bytes]:
    """The changes as they are stored, as a person is shown them, and their bytes one after another."""
    changes = sorted(draft.changes.values())
    if sum(os.path.getsize(change.source or "") for change in changes if change.action == "write") > _MAX_BYTES:
        raise ToolError(CANNOT_HOLD, f"One script may hold {_MAX_BYTES:,} bytes of files. Split the work.")
    held, shown, contents = [], [], []
    room = max(_LEAST_SHOWN_CHARS, _SHOWN_CHARS // len(changes))
    moved_away = {change.former for change in changes}
    filled = {os.path.dirname(change.path) for change in changes}
    for change in changes:
        ctx.check_cancelled()
        path = relative(ctx.files, change.path)
        data = read_bytes(change.source or "", path, _MAX_BYTES) if change.action == "write" else b""
        for text in (path, data.decode(errors="replace")):
            if ctx.mask(text) != text:
                why = "it has a known secret or an invalid name"
                raise ToolError(CANNOT_HOLD, f"{ctx.mask(path)} cannot be held: {why}.")
        source = relative(ctx.files, change.source or "") if change.action == "move" else None
        origin = change.origin and relative(ctx.files, change.origin)
        expect = change.expect and _by_content(hashed_version_at(change.path, math.inf))
        wishes = change.mode, change.tool, change.mtime_ns
        held.append(_HeldChange(path, change.action, expect, len(data), source, origin, *wishes))
        contents.append(data)
        if not (change.path in moved_away if change.action == "remove" else change.path in filled):
            shown.append(_shown(ctx, change, held[-1], data, room))
    # Last, so that each digest is of the file that the script saw.
    if changed := [change.path for change in changes if change.expect and not holds(change.path, change.expect)]:
        raise Conflict(changed, ctx.files.display)
    return held, shown, b"".join(contents)


def _by_content(version: Version | None) -> Version | None:
    return version and (Version(version.kind, digest=version.digest) if version.digest else version.portable)


def _shown(ctx: Context, change: Change, held: _HeldChange, data: bytes, room: int) -> dict[str, Any]:
    actions = {"write": "change" if held.expect or held.origin else "create", "folder": "make_folder"}
    entry: dict[str, Any] = {"path": held.path, "action": actions.get(held.action, held.action)}
    if former := held.source or held.origin:
        entry["from"] = former
    entry |= mode_and_time(change)
    if held.action != "write":
        return entry
    try:
        name, text = "content", data.decode()
    except UnicodeDecodeError:
        return entry | {"bytes": len(data), "binary": True}
    # Only what the script was allowed to read may show in a diff.
    old = version_at(change.path) if change.expect and not change.is_blind else None
    if old and old.kind == "file" and max(len(data), old.size or 0) <= _DIFF_BYTES:
        old_text = read_bytes(change.path, held.path, _DIFF_BYTES).decode(errors="replace")
        name, text = "diff", ctx.mask(unified_diff(old_text, text, "", "", ctx.check_cancelled).split("\n", 2)[-1])
    return entry | {"bytes": len(data), name: text[:room]} | ({"truncated": True} if len(text) > room else {})


def _restore(ctx: Context, draft: Draft, stored: Sequence[dict[str, Any]], content: bytes) -> None:
    """Fill the draft as it was when the script ended."""
    root = ctx.files.real_root
    is_old = any("kind" in item for item in stored)
    held = _from_format_2(root, stored) if is_old else msgspec.convert(stored, list[_HeldChange])
    if len(content) != sum(one.size for one in held):
        raise ToolError("not_found", "The bytes of the held files have been erased.")
    changes, offset = [], 0
    for one in held:
        path, source, origin = (
            name and os.path.normpath(os.path.join(root, name)) for name in (one.path, one.source, one.origin)
        )
        if refusal := ctx.files.refusal(path or "", write=True):
            raise ToolError("path_escape", f"{one.path} {refusal}.")
        data = content[offset : offset + one.size] if one.action == "write" else None
        change = Change(path or "", one.action, one.expect, data, source, origin, one.mode, one.mtime_ns)
        changes.append(change._replace(tool=one.tool))
        offset += one.size
    draft.add(changes)


def _from_format_2(root: str, stored: Sequence[dict[str, Any]]) -> list[_HeldChange]:
    """Stores of format 2 hold what the sandbox reported, with `before` as a digest, "folder" or None."""
    held: dict[str, _HeldChange] = {}
    actions: dict[str, Action] = {"file": "write", "folder": "folder"}
    for item in stored:
        before, action = item["before"], actions.get(item["kind"], "remove")
        expect = before and (FOLDER if before == "folder" else Version("file", digest=before))
        change = _HeldChange(item["path"], action, expect)
        if action == "write":
            current = version_at(os.path.join(root, item["path"]))
            mode = current.mode if current and current.mode is not None else 0o644
            change.size, change.mode = item["size"], mode_to_set(item["mode"], mode, was_shown=item["was_read"])
        # A file that became a folder, or a folder a file, has two items.
        if action != "remove" or item["path"] not in held:
            held.pop(item["path"], None)
            held[item["path"]] = change
    return list(held.values())
