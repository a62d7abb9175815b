"""Ties a session to the old contents that its turns have left in a workspace's vault.

Each turn that changes files has one record in the store, which names the vault. The old contents last no longer than
that record does.
"""

import logging
import os
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from attrs import evolve

from ..concurrency import settle
from ..errors import describe
from ..eventlog.journal import Journal
from ..events import Notice
from ..store import RecordKind, Store, StoredRecord, StoreError
from ..store.contract import all_records
from ..threads import in_thread
from ..tools.files.change_log import ChangeLog
from ..tools.files.confinement import Workspace
from ..workspace.changes.vault import MAX_DAYS, Vault
from ..workspace.phrases import counted

if TYPE_CHECKING:
    from ..workspace.changes.history import History

TURNS_KEPT = 10
# Holds the records of erased sessions whose vaults were not within reach. No session can have this id.
_ELSEWHERE = "\x1ferased"

log = logging.getLogger("ethos_runtime")


def change_log(
    store: Store, journal: Journal, files: Workspace, *, session: str, turn: str, has_model: bool
) -> ChangeLog:
    async def announce(vault: str) -> None:
        earlier = [record for record in await records_of(store, session) if record.turn != turn]
        key = f"{int(earlier[-1].key) + 1 if earlier else 1:012}"
        # Until it is `settled`, nobody knows whether the turn got to change anything.
        data = {"root": files.real_root, "vault": vault, "settled": False}
        record = StoredRecord(session=session, kind=RecordKind.FILE_CHANGES, key=key, turn=turn, data=data)
        journal.put_record(record)
        await journal.commit()
        changes.record = record

    changes = ChangeLog(turn=turn, has_model=has_model, announce=announce)
    return changes


async def recover_workspace(files: Workspace, journal: Journal) -> None:
    """Finish or roll back what a process that died has left half done."""
    if (vault := Vault(files)).may_need_recovery:
        from ..workspace.changes.stage import recover

        await settle([recovering := in_thread(partial(recover, vault))])
        for sentence in recovering.result():
            journal.emit(Notice, kind="files_recovered", message=sentence, audience="dashboard")


async def settle_changes(store: Store, journal: Journal, changes: ChangeLog, *, was_stopped: bool) -> None:
    """As a turn ends: keep its record if it changed anything, and let the oldest go."""
    if (own := changes.record) is None:
        return
    try:
        records = await records_of(store, own.session)
        # It has gone if the session was erased while the turn ran.
        is_stored = any(record.turn == own.turn for record in records)
        count = await in_thread(partial(_count_changes, own, changes))
    except (StoreError, OSError) as error:  # its record stays unsettled, which an undo can use all the same
        log.warning("The record of the turn %s could not be settled: %s", own.turn, error)
        return
    if is_kept := is_stored and count > 0:
        journal.put_record(evolve(own, data={**own.data, "settled": True}))
    for record in records[:-TURNS_KEPT] if is_kept else [own]:
        await _discard(record)
        journal.delete_record(RecordKind.FILE_CHANGES, record.key)
    if count and was_stopped:
        message = f"The turn had changed {counted(count, 'path')} when it was stopped. An undo takes that back."
        journal.emit(Notice, kind="undo", message=message)


def _count_changes(record: StoredRecord, changes: ChangeLog) -> int:
    from ..workspace.changes.history import read_history, real_changes

    with changes.lock:  # a cancelled commit may still be rolling back
        history = read_history(vault_of(record), changes.turn)
    return sum(1 for _ in real_changes(history or {}))


async def records_of(store: Store, session: str | None, tenant: str | None = None) -> list[StoredRecord]:
    """Oldest first."""
    return await all_records(store, RecordKind.FILE_CHANGES, session=session, tenant=tenant)


def vault_of(record: StoredRecord, files: Workspace | None = None) -> Vault:
    """The vault that a record names. With `files`, that workspace's own if it has the turn, as a copy of it does."""
    if files and ((own := Vault(files)).commits(record.turn) or "root" not in record.data):
        return own
    root = record.data["root"]
    return Vault(files if files and files.real_root == root else Workspace(root=Path(root)), record.data["vault"])


@asynccontextmanager
async def erasing_old_contents(
    store: Store, *, session: str | None = None, tenant: str | None = None
) -> AsyncIterator[None]:
    """Around whatever erases records from the store: the old contents of those that went are erased too."""
    before = await records_of(store, session, tenant)
    try:
        yield
    finally:
        left = {record.turn for record in await records_of(store, session, tenant)} if before else set()
        for record in before:
            if record.turn not in left and not await _discard(record):
                due = datetime.now(UTC) + timedelta(days=MAX_DAYS)
                data = {**record.data, "turn": record.turn}
                await store.put_record(
                    StoredRecord(
                        session=_ELSEWHERE,
                        kind=RecordKind.FILE_CHANGES_TO_ERASE,
                        key=record.turn or "",
                        due=due,
                        data=data,
                    )
                )


async def erase_for_others(store: Store) -> None:
    """Erase the old contents that were out of reach where their sessions were erased, if they are within reach here."""
    for record in await all_records(store, RecordKind.FILE_CHANGES_TO_ERASE, session=_ELSEWHERE):
        # Once it is due, the vault lets them go by itself.
        if await _discard(evolve(record, turn=record.key)) or (record.due and record.due < datetime.now(UTC)):
            await store.delete_record(record)


async def discard_all(records: Iterable[StoredRecord]) -> None:
    for record in records:
        await _discard(record)


async def _discard(record: StoredRecord) -> bool:
    """False if the record's vault is on another machine, or cannot be written."""
    if "root" not in record.data:
        return True
    vault = vault_of(record)

    def discard() -> bool:
        from ..workspace.changes.stage import recovered

        if os.path.isdir(vault.folder):
            with recovered(vault):
                vault.discard(record.turn or "")
        return os.path.isdir(vault.files.root)

    await settle([discarding := in_thread(discard)])
    if isinstance(error := discarding.exception(), OSError):
        log.warning("The old contents of files in %s could not be erased: %s", vault.folder, describe(error))
        return False
    return discarding.result()


class _OldVersion(msgspec.Struct):
    """`identity` is "folder", a digest, or else an inode, a size and a time."""

    identity: str
    mode: int = 0
    content: bytes | None = None


class _OldChange(msgspec.Struct):
    """What one turn did to one path."""

    before: _OldVersion | None
    after: _OldVersion | None
    disturbed: bool = False


def history_in_format_2(blob: bytes) -> "History":
    """Stores of format 2 hold the old contents themselves, by absolute path."""
    from ..workspace.changes.change import FOLDER, Version
    from ..workspace.changes.history import PathHistory

    def version(old: _OldVersion | None) -> Version | None:
        if old is None or old.identity == "folder":
            return FOLDER if old else None
        if ":" not in old.identity:
            return Version("file", mode=old.mode, digest=old.identity)
        _, size, mtime_ns = map(int, old.identity.split(":"))
        return Version("file", size, mtime_ns, old.mode)

    return {
        os.fsdecode(path): PathHistory(
            before=version(change.before),
            after=version(change.after),
            old_content=change.before.content if change.before else None,
            is_disturbed=change.disturbed,
        )
        for path, change in msgspec.msgpack.decode(zlib.decompress(blob), type=list[tuple[bytes, _OldChange]])
    }
