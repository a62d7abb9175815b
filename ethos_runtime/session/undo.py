"""Shows and takes back what the latest turn did to files. Each such turn has one record in the store."""

import logging
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from attrs import evolve

from ..concurrency import settle
from ..errors import EthosError
from ..events import Notice
from ..masking import Masker
from ..personality.model import Personality
from ..store import KeepsRecords, Store, StoredRecord, StoreError
from ..store.abilities import all_records, require
from ..store.shared import wrong_tenant
from ..threads import in_thread
from ..tools import Policy, ToolContext
from ..tools.change_log import FOLDER, ChangeLog, FileChange, Version, same, version_at
from ..tools.scope import Scope
from ..workspace.arguments import counted, first_few
from ..workspace.content import is_binary
from ..workspace.diffs import unified_diff
from ..workspace.editing.atomic import Change, commit, locked
from .binding import SessionBinding
from .running import RunningTurn
from .services import Services
from .work import Work

Changes = Mapping[str, FileChange]

_KIND = "file_changes"
_TURNS_KEPT = 10
_BYTES_KEPT = 100_000_000
_NOT_COVERED = "Changes made by shell commands are not covered."


async def save_changes(turn: RunningTurn, log: ChangeLog) -> None:
    """Add the turn's changes to its last batch, and let the oldest go."""
    if not (changes := {path: change for path, change in dict(log.changes).items() if change.is_real}):
        return
    session, store = turn.binding.session, require(turn.services.store, KeepsRecords, "undo changes")
    blob = await in_thread(partial(_pack, changes, turn.masker))
    try:
        earlier = await all_records(store, _KIND, session=session)
    except StoreError as error:
        # A notice may be shown in a public chat, and the cause may name the store's host.
        logging.getLogger("ethos_runtime").warning("The changes of the turn %s were not kept: %s", turn.id, error)
        turn.journal.emit(Notice, kind="undo", message="This turn's changes cannot be undone, as the store failed.")
        return
    key = f"{int(earlier[-1].key) + 1 if earlier else 1:012}"
    # Old contents may hold anybody's words, as a summary may.
    turn.journal.put_record(
        StoredRecord(session=session, kind=_KIND, key=key, turn=turn.id, quotes_others=True, blob=blob)
    )
    size = len(blob)
    for age, record in enumerate(reversed(earlier), 2):
        if (size := size + record.size) > _BYTES_KEPT or age > _TURNS_KEPT:
            turn.journal.delete_record(_KIND, record.key)


async def latest_diff(services: Services, binding: SessionBinding) -> str:
    if (record := await _latest(services.store, binding)) is None:
        return ""
    root = os.path.realpath(binding.workspace)
    return services.masker.mask(await in_thread(lambda: _diff(_unpack(record), root)))


class Undo(Work):
    """Puts back every file of the latest turn that changed some, or else none."""

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        if (record := await _latest(turn.services.store, turn.binding)) is None:
            raise EthosError(f"There is nothing to undo. {_NOT_COVERED}")
        if not _may_change_files(scope.policy):
            raise EthosError(
                f"Nothing was undone, since the personality {personality.id} may not change files. "
                "Ask for the undo under one that may."
            )
        history = await turn.hold.open_history(turn.journal, turn.id)
        # Without a log of its own, so that the next undo goes further back.
        ctx: ToolContext[Any] = ToolContext(evolve(scope, shared=evolve(scope.shared, changes=None)))
        restoring = in_thread(lambda: _restore(ctx, _unpack(record)))
        try:
            await settle([restoring])
        finally:  # files that were put back must be recorded so, even if a cancel came meanwhile
            if not restoring.exception():
                names = restoring.result()
                self.text = f"Undid the changes to {counted(len(names), 'path')}: {first_few(names)}. {_NOT_COVERED}"
                turn.journal.delete_record(_KIND, record.key)
                history.tell_model(scope.masker.mask(f"[The user took back an earlier turn's work. {self.text}]"))
        restoring.result()


async def _latest(store: Store, binding: SessionBinding) -> StoredRecord | None:
    records = require(store, KeepsRecords, "keep the old contents of files")
    if not (found := await all_records(records, _KIND, session=binding.session)):
        return None
    if binding.tenant not in (None, found[-1].tenant):
        raise wrong_tenant(binding.session)
    return await records.record(binding.session, _KIND, found[-1].key)


def _may_change_files(policy: Policy) -> bool:
    """By itself, or through a delegated turn."""
    tools = (policy.tools[name] for name in policy.builtin_tools & policy.tools.keys())
    return any(tool.toolset in ("file", "delegation") and not tool.read_only for tool in tools)


def _restore(ctx: ToolContext[Any], changes: Changes) -> list[str]:
    """Gives the names of what was put back."""
    files = ctx.files
    folders = {path: change for path, change in changes.items() if _is_folder(change)}
    edits = {path: change for path, change in changes.items() if path not in folders}
    with locked(ctx, *edits):
        obstacles = {
            "were too large to keep": [
                path for path, change in edits.items() if change.before and change.before.content is None
            ],
            "went from a file to a folder, or back": [
                path for path, change in folders.items() if change.before and change.after
            ],
            "have changed since": [
                path for path, change in edits.items() if change.disturbed or not same(version_at(path), change.after)
            ],
            "are out of this personality's reach": [
                path for path in changes if files.real(path) != path or files.refusal(path, write=True)
            ],
        }
        for why, paths in obstacles.items():
            if paths:
                raise EthosError(
                    f"Nothing was undone, since these {why}: {first_few(list(map(files.display, paths)))}."
                )
        commit(ctx, [_putting_back(path, change.before) for path, change in edits.items()])
    for path in sorted(folders, reverse=True):
        with suppress(OSError):  # a new folder that something else has been put in stays
            os.makedirs(path) if folders[path].before else os.rmdir(path)
    return sorted(map(files.display, edits or folders))


def _putting_back(path: str, old: Version | None) -> Change:
    return Change(path, old.content, mode=old.mode) if old else Change(path)


def _is_folder(change: FileChange) -> bool:
    return any(version and version.identity == FOLDER for version in (change.before, change.after))


def _diff(changes: Changes, root: str) -> str:
    parts = []
    for path, change in sorted(changes.items()):
        name, before, after = path.removeprefix(f"{root}/"), change.before, change.after
        verb = "created" if before is None else "removed" if after is None else "changed"
        old, new = (version.content if version else b"" for version in (before, after))
        if _is_folder(change):
            if not any(other.startswith(f"{path}/") for other in changes):
                parts.append(f"The folder {name} was {verb}.\n")
        elif old is None or new is None:
            parts.append(f"{name} was {verb}, and is too large to show.\n")
        elif is_binary(old) or is_binary(new):
            parts.append(f"The binary file {name} was {verb}.\n")
        else:
            names = f"a/{name}" if before else "/dev/null", f"b/{name}" if after else "/dev/null"
            diff = unified_diff(
                old.decode(errors="backslashreplace"), new.decode(errors="backslashreplace"), *names, _go_on
            )
            if before and after and before.mode != after.mode:
                diff = f"The mode of {name} went from {before.mode:o} to {after.mode:o}.\n{diff}"
            parts.append(diff or f"The empty file {name} was {verb}.\n")
    return "".join(parts)


def _go_on() -> None:
    """A diff is never cancelled, since the size of what it compares is bounded."""


def _pack(changes: Changes, masker: Masker) -> bytes:
    """Old contents must stay exact. New ones are only ever shown, so known secrets are taken out of them."""

    def without_secrets(change: FileChange) -> FileChange:
        if change.after is None or not change.after.content:
            return change
        text = change.after.content.decode(errors="replace")
        masked = masker.mask(text)
        return change if masked == text else evolve(change, after=evolve(change.after, content=masked.encode()))

    pairs = [(os.fsencode(path), without_secrets(change)) for path, change in changes.items()]
    return zlib.compress(msgspec.msgpack.encode(pairs), level=1)


def _unpack(record: StoredRecord) -> Changes:
    pairs = msgspec.msgpack.decode(zlib.decompress(record.blob or b""), type=list[tuple[bytes, FileChange]])
    return {os.fsdecode(path): change for path, change in pairs}
