"""Records as the rows that the database's functions take, and back. `session` is a session's row number."""

import base64
import hashlib
import json
import secrets
import uuid
from collections.abc import Mapping

import attrs

from ethos_runtime.events import Annotation, Event, TurnEnd, TurnStart, event_from_dict, event_to_dict
from ethos_runtime.providers import Message, message_from_dict, message_to_dict
from ethos_runtime.store import Batch, NoteKey, NotePiece, StoredRecord, StoreError, metadata_entries, search_words

from .database import Row, to_json


class Conditions:
    """A WHERE clause that is built filter by filter, so that each combination gets a plan of its own."""

    def __init__(self) -> None:
        self.values: list[object] = []
        self._tests: list[str] = []

    def add(self, test: str, *values: object) -> None:
        """Each pair of braces stands for a value. A test whose first value is None is left out."""
        if values[0] is not None:
            first = len(self.values) + 1
            self._tests.append(test.format(*(f"${number}" for number in range(first, first + len(values)))))
            self.values += values

    def __str__(self) -> str:
        return " AND ".join(self._tests)


def digest(*values: str | None) -> str:
    """A short stand-in for text of any length, which an index could not hold."""
    return str(uuid.UUID(bytes=hashlib.sha256(json.dumps(values).encode()).digest()[:16]))


def note_digest(key: NoteKey) -> str:
    """A note with no place has the digest that it had before notes had places."""
    return digest(key.personality, key.tenant, key.sender, *filter(None, [key.place]))


def index_words(text: str, tenant: str | None) -> list[str] | None:
    """The tenant counts as one more word, so that a search never has to look at another tenant's rows."""
    words = search_words(text)
    return [f" {digest(tenant)[:8]}", *words] if words else None


def batch_row(batch: Batch, name: str, session: int, tenant: str | None) -> Row:
    return {
        "session": session,
        "events": [event_row(event, session) for event in batch.events],
        "messages": [message_row(message, session, tenant) for message in batch.messages],
        "keys": key_rows(batch.keys, session),
        "records": [record_row(record, name, tenant) | {"session": session} for record in batch.records],
        "deleted_records": [{"kind": kind, "key": key} for kind, key in batch.deleted_records],
        "state": None if batch.state is None else to_json(dict(batch.state)),
        "created": next((event.time.isoformat() for event in batch.events if event.type == "turn_start"), None),
        "updated": batch.events[-1].time.isoformat() if batch.events else None,
    }


def event_row(event: Event, session: int) -> Row:
    row = {name: getattr(event, name, None) for name in ("seq", "turn", "type", "audience", "sender")}
    if isinstance(event, TurnStart | Annotation | TurnEnd):  # for the index of turns
        facts = {name: getattr(event, name, None) for name in ("personality", "status", "cause")}
        entries = [entry._asdict() for entry in metadata_entries(event)]
        row["facts"] = facts | {"time": event.time.isoformat(), "metadata": entries}
    return row | {"session": session, "body": event_body(event)}


def event_body(event: Event) -> str:
    record = event_to_dict(event)
    record.pop("cursor", None)
    return to_json(record)


def message_row(message: Message, session: int, tenant: str | None) -> Row:
    words = None if message.role == "tool" else index_words(message.text, tenant)
    return {"session": session, "turn": message.turn, "words": words, "body": to_json(message_to_dict(message))}


def key_rows(keys: Mapping[str, str], session: int) -> list[Row]:
    return [{"session": session, "digest": digest(key), "key": key, "turn": turn} for key, turn in keys.items()]


def record_row(record: StoredRecord, session_id: str, tenant: str | None) -> Row:
    """With a new version, and without the session's number."""
    if record.session != session_id:
        raise StoreError(f"A batch of {session_id!r} cannot hold a record of {record.session!r}. Use `put_record`.")
    try:
        data = json.dumps(dict(record.data), separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(f"The data of the {record.kind} record {record.key!r} is not JSON: {error}.") from None
    row = {name: getattr(record, name) for name in ("kind", "key", "turn", "sender", "quotes_others")}
    return row | {
        "tenant": tenant,
        "due": record.due.isoformat() if record.due else None,
        "version": secrets.randbits(52) + 1,
        "data": data,
        "blob": None if record.blob is None else base64.b64encode(record.blob).decode(),
    }


def note_row(piece: NotePiece) -> Row:
    return attrs.asdict(piece.key) | {
        "digest": note_digest(piece.key),
        "session": piece.session,
        "turn": piece.turn,
        "text": piece.text,
    }


def read_event(row: Row) -> Event:
    return event_from_dict(json.loads(row["body"]) | {"cursor": str(row["position"])})


def read_record(row: Row) -> StoredRecord:
    return StoredRecord(session=row.pop("session_id"), data=json.loads(row.pop("data")), **row)


def read_message(row: Row) -> Message:
    return message_from_dict(json.loads(row["body"]))
