"""The records of a whole-store dump: their JSON form, and the order that they must come in."""

import base64
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from datetime import datetime
from typing import Any

import attrs
import msgspec

from ..errors import describe
from ..events import Event, UnknownEvent, event_from_dict, event_to_dict
from ..providers import message_from_dict, message_to_dict
from .contract import DumpHeader, MessageRecord, NotePiece, Record, SessionRecord, StoreError
from .records import StoredRecord
from .rules import position_of

_PLAIN_KINDS: dict[str, type[Record]] = {
    "session": SessionRecord,
    "note": NotePiece,
    "record": StoredRecord,
    "header": DumpHeader,
}
_TAGS = {kind: tag for tag, kind in _PLAIN_KINDS.items()}


def record_to_dict(record: Record) -> dict[str, Any]:
    """An object with one key, which names the kind of record."""
    if isinstance(record, Event):
        return {"event": event_to_dict(record)}
    if isinstance(record, MessageRecord):
        return {"message": {"session": record.session, **message_to_dict(record.message)}}
    fields = attrs.asdict(record, value_serializer=lambda _, __, value: _as_json(value))
    return {_TAGS[type(record)]: fields}


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else value


def record_from_dict(tagged: Mapping[str, Any]) -> Record:
    """Raises StoreError for anything that `record_to_dict` could not have made."""
    try:
        ((kind, fields),) = tagged.items()
        if kind == "event":
            event = event_from_dict(fields)
            msgspec.convert(fields, Event if isinstance(event, UnknownEvent) else type(event))
            return event
        if kind == "message":
            rest = dict(fields)
            session, message = msgspec.convert(rest.pop("session"), str), message_from_dict(rest)
            if message.role not in ("user", "assistant", "tool") or not (message.parts or message.role == "assistant"):
                raise ValueError("a message needs a role and parts")
            _ = message.text  # raises unless each text is a string
            return MessageRecord(session=session, message=message)
        if kind in _PLAIN_KINDS:
            return msgspec.convert(fields, _PLAIN_KINDS[kind])
        raise ValueError(f"{kind!r} is no kind of record")
    except (AttributeError, LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise StoreError(f"This is not a record of a dump ({describe(error)[:200]}).") from None


async def checked_dump(records: AsyncIterable[Record]) -> AsyncIterator[Record]:
    """The same records. Raises StoreError at a session that is repeated or missing, or an event out of place."""
    last_seq: dict[str, int] = {}
    position = 0
    async for record in records:
        if isinstance(record, SessionRecord):
            if record.id in last_seq:
                raise _damaged(record.id, "appears twice")
            last_seq[record.id] = record.pruned
        elif not isinstance(record, NotePiece | DumpHeader) and record.session not in last_seq:
            raise _damaged(record.session, "has no record of its own")
        elif isinstance(record, Event):
            last_seq[record.session] += 1
            if record.seq != last_seq[record.session]:
                raise _damaged(record.session, f"lacks event {last_seq[record.session]}")
            if position >= (position := position_of(record.cursor)):
                raise _damaged(record.session, f"has event {record.seq} out of order")
        yield record


def _damaged(session: str, problem: str) -> StoreError:
    return StoreError(f"The dump is damaged: the session {session!r} {problem}. Nothing was imported; export again.")
