"""A script's changes to files, held as one call until a resume applies all of them or none.

A file's fingerprint means nothing to another machine, or after a deploy has copied the workspace. So a held change
remembers a digest of the file that it replaces, and that is what a resume checks for conflicts.
"""

import difflib
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ...script.view import ViewOrder
from ...text import to_json
from ...threads import in_thread
from ...tools import ToolContext, ToolError, ToolResult
from ...tools.confinement import os_errors
from ...tools.dispatcher import Dispatcher
from ...tools.guards import FromScript
from ...tools.holding import CANNOT_HOLD, HeldCall, require_records
from ...tools.scope import Scope
from ..arguments import first_few
from . import entries
from .applying import ChangeSet, Reported, Waiting
from .guard import FileGuard
from .reading import Reader

TOOL = "apply_changes"
_MAX_BYTES = 50_000_000
# How much of the files' text a person is shown, of all together and at least of each.
_SHOWN_CHARS = 1_000_000
_LEAST_SHOWN_CHARS = 100
# A diff of longer files can take minutes.
_DIFF_LINES = 3_000
_DIFF_BYTES = 1_000_000


class HeldFile(Reported, kw_only=True):
    """A change, with what the host had under that name. The fields are stored as JSON, so none can be renamed."""

    before: str | None
    was_read: bool


async def hold_changes(order: ViewOrder, changes: ChangeSet, reader: Reader, waiting: Waiting) -> None:
    """Add the changes to the turn's plan. Raises ToolError."""
    scope, parent_id = order.scope, order.origin.parent_id
    require_records(scope)
    if sum(change.size for change in waiting.changes if change.kind == "file") > _MAX_BYTES:
        raise ToolError(CANNOT_HOLD, f"One script may hold {_MAX_BYTES:,} bytes of files. Split the work.")
    files, shown, content = await in_thread(partial(_collect, scope, changes, reader, waiting.changes))
    call = HeldCall(
        call_id=f"{parent_id}#files",
        tool=TOOL,
        args_json=json.dumps({"changes": shown}),
        reason=scope.masker.mask("; ".join(waiting.reasons[:5])),
        parent_id=parent_id,
        number=1 + max((call.number or 0 for call in scope.plan.made_by(parent_id)), default=0),
        in_line=True,
        files=msgspec.to_builtins(files),
    )
    scope.plan.add(call)
    scope.plan.contents[call.call_id] = content


async def apply_held(
    scope: Scope, dispatcher: Dispatcher, origin: FromScript, call: HeldCall, content: bytes
) -> ToolResult:
    """Each file meets the guards again, under today's rules. Raises ToolError, with nothing changed."""
    files = msgspec.convert(call.files, list[HeldFile])
    if len(content) != sum(file.size for file in files if file.kind == "file"):
        raise ToolError("not_found", "The bytes of the held files have been erased.")
    order = ViewOrder(scope=scope, dispatcher=dispatcher, origin=origin, write=True, on_read=_pass, on_end=_pass)
    ctx: ToolContext[Any] = ToolContext(scope, tool="run_code", call_id=origin.parent_id, parent_id=origin.parent_id)
    guard = FileGuard(order)
    reader = Reader(ctx, guard)
    async with aclosing(ChangeSet(ctx, guard, reader)) as changes:
        try:
            with os_errors("The workspace"):
                await in_thread(partial(_restore, scope, changes, reader, files, content))
                applied = await changes.apply(damaged=())
        finally:
            guard.flush_log()
    assert not isinstance(applied, Waiting), "approved changes wait for nothing"
    done: dict[str, object] = {action: len(paths) for action, paths in applied.paths.items()}
    if applied.folders_left:
        done["folders_left_as_they_were"] = applied.folders_left[:20]
    return ToolResult(text=scope.masker.mask(to_json(done)))


def _collect(
    scope: Scope, changes: ChangeSet, reader: Reader, waiting: Sequence[Reported]
) -> tuple[list[HeldFile], list[dict[str, Any]], bytes]:
    """The changes as they are stored, as a person is shown them, and their bytes one after another."""
    files, shown, contents = [], [], []
    room = max(_LEAST_SHOWN_CHARS, _SHOWN_CHARS // len(waiting))
    for change in waiting:
        absolute, was_read = _absolute(scope, change), change.path in reader.fetched
        with os_errors(change.path):
            before = digest(absolute)
            data = changes.content_of(change) if change.kind == "file" else b""
        for text in (change.path, data.decode(errors="replace")):
            if scope.masker.mask(text) != text:
                name = scope.masker.mask(change.path)
                raise ToolError(CANNOT_HOLD, f"{name} cannot be held: it has a known secret or an invalid name.")
        files.append(HeldFile(**msgspec.structs.asdict(change), before=before, was_read=was_read))
        contents.append(data)
        entry: dict[str, Any] = {"path": change.path, "action": _action(change, before)}
        if change.kind == "file":
            # Only what the script was allowed to read may show in a diff.
            entry |= {"bytes": len(data), **_show(scope, data, absolute if was_read else None, room)}
        shown.append(entry)
    changes.refuse_conflicts(waiting)  # last, so that each digest is of the file that the script saw
    return files, shown, b"".join(contents)


def _restore(scope: Scope, changes: ChangeSet, reader: Reader, files: Sequence[HeldFile], content: bytes) -> None:
    """Set things up as they were when the script ended."""
    conflicts, offset = [], 0
    for file in files:
        absolute = scope.policy.files.resolve(entries.as_path(file.path), write=True)
        reader.shown[file.path] = entries.fingerprint(absolute)  # first, so that a change from here on is noticed too
        if file.kind in ("file", "removed") and digest(absolute) != file.before:
            conflicts.append(file.path)
        if file.was_read:
            reader.fetched.add(file.path)
        if file.kind == "file":
            changes.stage(file, content[offset : offset + file.size])
            offset += file.size
    if conflicts:
        raise ToolError("conflict", f"{first_few(conflicts)} changed on the host while the script's changes were held.")
    changes.note(files)


def _show(scope: Scope, data: bytes, replaces: str | None, room: int) -> dict[str, Any]:
    try:
        name, text = "content", data.decode()
    except UnicodeDecodeError:
        return {"binary": True}
    if replaces and max(len(data), os.path.getsize(replaces)) <= _DIFF_BYTES:
        old = Path(replaces).read_bytes().decode(errors="replace").splitlines(keepends=True)
        new = text.splitlines(keepends=True)
        if max(len(old), len(new)) <= _DIFF_LINES:
            lines = list(difflib.unified_diff(old, new))[2:]
            name, text = "diff", scope.masker.mask("".join(line.removesuffix("\n") + "\n" for line in lines))
    return {name: text} if len(text) <= room else {name: text[:room], "truncated": True}


def _action(change: Reported, before: str | None) -> str:
    if change.kind in ("removed", "removed_folder"):
        return "remove"
    return "make_folder" if change.kind == "folder" else "change" if before else "create"


def digest(absolute: str) -> str | None:
    """Stands for what is at that path, on any machine. None stands for nothing. It blocks."""
    found = entries.fingerprint(absolute)
    if not isinstance(found, entries.FileState):
        return found
    if not os.path.isfile(absolute):  # opening a pipe would block
        return "special file"
    with open(absolute, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _absolute(scope: Scope, change: Reported) -> str:
    return os.path.join(scope.policy.files.real_root, change.path)


def _pass() -> None:
    """No script is running, so there is no clock to adjust."""
