"""Makes a turn's changes: it refuses those that would destroy something unseen, asks about risky ones, and commits."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...concurrency import settle
from ...masking import MASK
from ...threads import in_thread
from ...tools import ToolError
from ...tools.context import check_changes, confirm, held_reason_of, scope_of, wait_on_loop
from ...tools.dispatch.file_calls import FileUse
from ...tools.files.confinement import os_errors
from ...tools.held_calls import MustWait
from ..arguments import Context, draft_of
from ..content import read_bytes
from ..phrases import first_few
from .change import FOLDER, HASHED_BYTES, Change, digest_of, version_with
from .commit import Committed, commit
from .seen_files import has_seen, refuse_unseen, remember
from .stage import Stage
from .vault import Vault

T = TypeVar("T")

# Besides its blocks, each file that is kept takes a place in its commit's plan.
_BYTES_PER_STEP = 500


def apply(ctx: Context, changes: Sequence[Change]) -> list[str]:
    """For a tool: make its changes, or add them to those of the script that called it. Gives remarks. It blocks."""
    changes = [change._replace(tool=ctx.tool) for change in changes]
    with os_errors("The workspace"):
        refuse_harm(ctx, changes)
        check_changes(ctx, partial(_file_uses, ctx, changes))
        if (draft := draft_of(ctx)) is None:
            return commit_in_turn(ctx, changes).remarks
        ctx.check_cancelled()
        draft.add(changes)
        return []


def refuse_harm(ctx: Context, changes: Sequence[Change]) -> None:
    """Raises ToolError for a change that would lose an edit or a secret that its author has not seen."""
    refuse_unseen(ctx, changes)
    for change in changes:
        if _writes_mask_over_secret(ctx, change):
            raise ToolError(
                "invalid_input",
                f"{ctx.files.display(change.path)} holds a secret that you were shown as {MASK}, and this change "
                "would put that word in its place. Change only the other lines, with edit_file.",
            )


def commit_in_turn(ctx: Context, changes: Sequence[Change], stage: Stage | None = None) -> Committed:
    """Commit, and keep the old contents for an undo of the turn. It blocks. Raises ToolError or MustWait."""
    vault = stage.vault if stage else Vault(ctx.files)
    if (log := scope_of(ctx).shared.changes) is None:  # tools that work alone keep nothing, and ask only their guard
        return commit(vault, changes, ctx.check_cancelled, stage=stage)

    unkept = _too_large_to_keep(changes, vault.room_for(log.turn))
    if reasons := list(_reasons_to_ask(ctx, changes, unkept)):
        _hold_again_if_unseen(ctx, reasons)
        confirm(ctx, "; ".join(reasons))
    if log.record is None:
        wait_on_loop(ctx, log.announce(vault.folder))
    # A session knows what it has written itself. After an edit, it knows the file only if it did before.
    known = {
        change.path
        for change in changes
        if (change.is_blind and log.has_model and change.action == "write") or has_seen(ctx, change.path)
    }
    with log.lock:
        committed = commit(vault, changes, ctx.check_cancelled, stage=stage, turn=log.turn, unkept=unkept)
    steps = {os.path.join(ctx.files.real_root, step.path): step for step in committed.steps}
    if known := known.intersection(steps):
        remember(ctx, {path: steps[path].after for path in sorted(known)})
    return committed


def _hold_again_if_unseen(ctx: Context, reasons: Sequence[str]) -> None:
    """A call that was held before it got this far has been approved without them. A script's changes hold them all."""
    tool, shown = ctx.policy.tools.get(ctx.tool), held_reason_of(ctx)
    if shown is None or not (tool and tool.effect.on == "files" and ctx.policy.rules.approvals):
        return
    if unseen := [reason for reason in reasons if ctx.mask(reason) not in shown]:
        raise MustWait("; ".join(unseen))


def reasons_to_confirm(ctx: Context, changes: Sequence[Change]) -> list[str]:
    """What `commit_in_turn` would ask about, for changes that are held before they get that far. It blocks."""
    if (log := scope_of(ctx).shared.changes) is None:
        return []
    return list(_reasons_to_ask(ctx, changes, _too_large_to_keep(changes, Vault(ctx.files).room_for(log.turn))))


async def uninterrupted(ctx: Context, work: Callable[[], T]) -> T:
    """Run it in a thread. A cancel tells it to give up, and then waits, so that no commit is left half done."""
    running = in_thread(work)
    try:
        return await asyncio.shield(running)
    finally:
        ctx.cancelled |= not running.done()
        await settle([running])


def _file_uses(ctx: Context, changes: Sequence[Change], with_content: bool) -> list[FileUse]:
    """The changes as the guards are shown them. Of a copied or moved file, they get as much as a tool can load."""
    uses = []
    for change in changes:
        if change.brings_file:
            raw = change.content if with_content else b""
            if raw is None:
                source = ctx.files.on_disk(change.source or "") if change.action == "move" else change.source or ""
                raw = read_bytes(source, "", ctx.files.options.max_file_bytes, head_only=True)
            uses.append(FileUse("write", change.path, change.path, raw.decode(errors="replace")))
        elif change.action == "remove":
            uses.append(FileUse("remove", change.path, change.path))
    return uses


def _reasons_to_ask(ctx: Context, changes: Sequence[Change], unkept: set[str]) -> Iterator[str]:
    if unkept:
        names = first_few(sorted(map(ctx.files.display, unkept)))
        yield f"the change to {names} cannot be undone, since that is too large to keep within max_undo_mb"
    moved_away = {change.source for change in changes if change.action == "move"}
    if protected := [
        ctx.files.display(change.path)
        for change in changes
        if change.brings_file and change.path not in moved_away and _is_read_only(change)
    ]:
        yield f"{first_few(protected)} would be overwritten, although it is marked as read-only"


def _is_read_only(change: Change) -> bool:
    """Whether the change would give a read-only file another content."""
    with suppress(OSError):
        if change.expect not in (None, FOLDER) and not os.lstat(change.path).st_mode & 0o222:
            new = digest_of(change.source or "") if change.content is None else version_with(change.content).digest
            return not os.access(change.path, os.R_OK) or new != digest_of(change.path)
    return False


def _too_large_to_keep(changes: Sequence[Change], room: int) -> set[str]:
    """The fewest files whose old contents must go for the rest to fit."""
    moved_away = {change.source for change in changes if change.action == "move"}
    sizes = []
    for change in changes:
        if change.expect not in (None, FOLDER) and change.path not in moved_away:
            with suppress(OSError):  # the commit will report it
                sizes.append((os.lstat(change.path).st_blocks * 512, change.path))
    room -= _BYTES_PER_STEP * len(changes)
    return {path for size, path in sorted(sizes) if (room := room - size) < 0}


def _writes_mask_over_secret(ctx: Context, change: Change) -> bool:
    former = change.origin or (change.expect and change.expect.kind == "file" and change.path)
    if not former or not change.brings_file:
        return False
    with suppress(ToolError):  # what is too large or cannot be read has not been shown either
        source = change.source or ""
        source = ctx.files.on_disk(source) if change.action == "move" else source
        new = read_bytes(source, "", HASHED_BYTES) if change.content is None else change.content
        if MASK.encode() in new:
            old = read_bytes(ctx.files.on_disk(former), "", HASHED_BYTES)
            has_more_masks = new.count(MASK.encode()) > old.count(MASK.encode())
            return has_more_masks and _secrets_in(ctx, new) < _secrets_in(ctx, old)
    return False


def _secrets_in(ctx: Context, content: bytes) -> int:
    text = content.decode(errors="replace")
    return ctx.mask(text).count(MASK) - text.count(MASK)
