"""Keeps the files that a turn's tools sent, so that a client can fetch them later and from any server."""

import logging

from ..errors import describe
from ..session.sent_files import record_of
from ..store import RecordKind, Store, StoreError
from ..store.contract import all_records
from ..store.erasure import what_was_said
from ..tools.turn_result import TurnResult

log = logging.getLogger("ethos_runtime")


async def keep_files(store: Store, session: str, tenant: str | None, result: TurnResult) -> None:
    """Each belongs to its turn, and is erased with it. One that cannot be kept still goes to the client that waits."""
    turn = result.turn
    try:
        try:
            for index, file in enumerate(result.attachments):
                await store.put_record(record_of(file, index, session=session, tenant=tenant, turn=turn))
        finally:
            # The turn holds no lease by now, so an erasure may have come and gone before these were put.
            if not what_was_said(await store.events(session=session, turn=turn, types=("turn_start",))):
                for record in await all_records(store, RecordKind.SENT_FILE, session=session, turn=turn):
                    await store.delete_record(record)
    except (StoreError, ValueError) as error:
        log.error("The files of %s in the session %r could not all be kept: %s", turn, session, describe(error))
