"""The files that a turn's tools sent, as records of that turn, for whoever hands them on later."""

from contextlib import suppress
from typing import Any

from ..events import AttachmentEvent
from ..store import RecordKind, StoredRecord
from ..tools import Attachment
from .turn.handle import Turn


def key_of(turn: str, index: int) -> str:
    return f"{turn}/{index}"


def record_of(file: Attachment, index: int, *, session: str, tenant: str | None, turn: str) -> StoredRecord:
    """Raises ValueError for a file that is too large for a record."""
    return StoredRecord(
        session=session,
        kind=RecordKind.SENT_FILE,
        key=key_of(turn, index),
        tenant=tenant,
        turn=turn,
        data={"index": index, "name": file.name, "media_type": file.media_type},
        blob=bytes(file.data),
    )


async def keep_sent_files(turn: Turn[Any]) -> None:
    """Until the turn ends, store each file as it is sent, with the turn's next write."""
    running, index = turn._running, 0
    async for event in turn.events("user"):
        if isinstance(event, AttachmentEvent):
            assert running.inbox.shared
            file = running.inbox.shared.attachments[index]
            with suppress(ValueError):  # whoever looks for it has its event, and so can say that it is missing
                record = record_of(file, index, session=event.session, tenant=event.tenant, turn=turn.id)
                running.journal.put_record(record)
            index += 1
