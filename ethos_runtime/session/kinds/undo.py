"""Shows and takes back what a session's latest turn did to files."""

import os
from functools import partial
from typing import Any

from attrs import evolve

from ...errors import EthosError
from ...store import RecordKind, Store, StoredRecord
from ...store.rules import wrong_tenant
from ...threads import in_thread
from ...tools import Policy, ToolContext
from ...tools.files.confinement import Workspace
from ...tools.scope import Scope
from ...workspace.changes.change import hashed_version_at
from ...workspace.changes.history import History, read_history, undo
from ...workspace.changes.names import Names
from ...workspace.changes.review import review
from ...workspace.changes.seen_files import BY_MODEL, BY_PROGRAM, has_seen, remember
from ...workspace.changes.stage import recover
from ...workspace.changes.turn_commit import uninterrupted
from ...workspace.changes.vault import MAX_DAYS, Vault
from ...workspace.phrases import counted, first_few
from ..binding import SessionBinding
from ..kept_changes import discard_all, history_in_format_2, records_of, vault_of
from ..turn.services import Services
from ..turn.state import RunningTurn
from .steps import take_session, working

_NOT_COVERED = "What shell commands did to other files is not covered."


async def latest_diff(services: Services, binding: SessionBinding, path: str | None) -> str:
    if (record := await _latest(services.store, binding)) is None:
        return ""
    files = Workspace(root=binding.workspace, spare_state=services.policies.spare_state)

    def diff() -> str:
        vault, history = _history(record, files)
        under = None if path is None else Names().of(vault.files.absolute(path))
        return services.masker.mask(review(vault.files, history or {}, under))

    return await in_thread(diff)


async def undo_changes(turn: RunningTurn) -> None:
    """Put back every file of the latest turn that changed some, or else none."""
    await take_session(turn)
    # A review whose files are put back under a personality that may write them is still a review.
    turn.go_on_with(turn.options, evolve(turn.binding, is_kept=False))
    turn.open_log()
    async with working(turn) as scope:
        await _put_back(turn, scope)


async def _put_back(turn: RunningTurn, scope: Scope) -> None:
    if (record := await _latest(turn.services.store, turn.binding)) is None:
        raise EthosError("There is nothing to undo. Changes made only by shell commands are not covered.")
    if not _may_change_files(scope.policy):
        raise EthosError(
            f"Nothing was undone, since the personality {scope.policy.personality} may not change files. "
            "Ask for the undo under one that may."
        )
    conversation = await turn.hold.open_history(turn.journal, turn.id)
    vault, history = await in_thread(partial(_history, record, scope.policy.files))
    if history is None:
        await discard_all([record])
        turn.journal.delete_record(RecordKind.FILE_CHANGES, record.key)
        turn.give("That turn's changes had been taken back already. Undo again to go one turn further back.")
        return
    if vault.files is not scope.policy.files:
        where = vault.files.root
        raise EthosError(f"Nothing was undone, since that turn worked in {where}. Ask for the undo in that workspace.")

    # If this process dies once the files are back, the next undo must not take the missing contents for a loss.
    turn.journal.put_record(evolve(record, data={**record.data, "settled": False}, blob=None))
    await turn.journal.commit()
    ctx: ToolContext[Any] = ToolContext(scope)

    told = ""

    def put_back() -> None:
        nonlocal told
        known = {by: [path for path in history if has_seen(ctx, path, by)] for by in (BY_MODEL, BY_PROGRAM)}
        paths, remarks = undo(vault, record.turn or "", history, ctx.check_cancelled)
        for by, seen in known.items():  # the model is told of the undo
            remember(ctx, {path: hashed_version_at(path) for path in seen}, by)
        done = f"Undid the changes to {counted(len(paths), 'path')}: {first_few(list(map(ctx.files.display, paths)))}."
        told = " ".join([done if paths else "The files were back as they had been.", *remarks, _NOT_COVERED])

    try:
        await uninterrupted(ctx, put_back)
    finally:  # files that were put back must be recorded so, even if a cancel came meanwhile
        if told:
            turn.give(told)
            turn.journal.delete_record(RecordKind.FILE_CHANGES, record.key)
            conversation.tell_model(scope.masker.mask(f"[The user took back an earlier turn's work. {told}]"))
        else:
            turn.journal.put_record(evolve(record, blob=None))
    await discard_all([record])


async def _latest(store: Store, binding: SessionBinding) -> StoredRecord | None:
    if not (found := await records_of(store, binding.session)):
        return None
    if binding.tenant not in (None, found[-1].tenant):
        raise wrong_tenant(binding.session)
    return await store.record(binding.session, RecordKind.FILE_CHANGES, found[-1].key)


def _history(record: StoredRecord, files: Workspace) -> tuple[Vault, History | None]:
    """The history is None if the turn, or an undo of it, was cut off and has left nothing. It blocks."""
    vault = vault_of(record, files)
    if record.blob:
        return vault, history_in_format_2(record.blob)
    recover(vault)
    history = read_history(vault, record.turn or "")
    if history is None and not os.path.isdir(vault.files.root):
        raise EthosError(f"That turn worked in {vault.files.root}, which is not here. Ask a worker that has it.")
    if history is None and record.data["settled"]:
        raise EthosError(
            f"The old contents of that turn's files are no longer in {vault.files.display(vault.folder)}. They are "
            f"kept for {MAX_DAYS} days within max_undo_mb under [workspace], unless that folder is deleted."
        )
    return vault, history


def _may_change_files(policy: Policy) -> bool:
    """By itself, or through a delegated turn."""
    tools = (policy.tools[name] for name in policy.builtin_tools & policy.tools.keys())
    return any(tool.effect.on in ("files", "agents") and not tool.read_only for tool in tools)
