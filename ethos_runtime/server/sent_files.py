"""Keeps the files that a turn's tools sent, so that a client can fetch them later and from any server."""

import logging

from ..errors import describe
from ..store import RecordKind, Store, StoredRecord, StoreError
from ..store.contract import all_records
from ..store.erasure import what_was_said
from ..tools.turn_result import TurnResult

log = logging.getLogger("ethos_runtime")


def key_of(turn: str, index: int) -> str:
    return f"{turn}/{index}"


async def keep_files(store: Store, session: str, tenant: str | None, result: TurnResult) -> None:
    """Each belongs to its turn, and is erased with it. One that cannot be kept still goes to the client that waits."""
    turn = result.turn
    try:
        try:
            for index, file in enumerate(result.attachments):
                data = {"index": index, "name": file.name, "media_type": file.media_type}
                record = StoredRecord(
                    session=session,
                    kind=RecordKind.SENT_FILE,
                    key=key_of(turn, index),
                    tenant=tenant,
                    turn=turn,
                    data=data,
                    blob=file.data,
                )
                await store.put_record(record)
        finally:
            # The turn holds no lease by now, so an erasure may have come and gone before these were put.
            if not what_was_said(await store.events(session=session, turn=turn, types=("turn_start",))):
                for record in await all_records(store, RecordKind.SENT_FILE, session=session, turn=turn):
                    await store.delete_record(record)
    except (StoreError, ValueError) as error:
        log.error("The files of %s in the session %r could not all be kept: %s", turn, session, describe(error))
