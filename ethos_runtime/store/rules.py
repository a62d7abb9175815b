"""Small things on which the stores must agree."""

import json
import re
from datetime import UTC, datetime

from .contract import LeaseLost, StoreError, WrongTenant
from .records import StoredRecord

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_RECORD_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def search_words(text: str) -> set[str]:
    """The words by which a text is found, and those that a query asks for."""
    return {word[:100] for word in re.findall(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+", text.casefold())}


def position_of(cursor: str | None) -> int:
    """For stores that number their events: the number in a cursor, or 0 for None. Raises StoreError on other text."""
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise StoreError(f"{cursor[:100]!r} is not a cursor. Use the `cursor` of an event from this store.")
    return int(cursor or 0)


def in_utc(time: datetime | None) -> datetime | None:
    """A time in the one zone that a store compares in. Raises StoreError if it has none."""
    if time is not None and time.tzinfo is None:
        raise StoreError(f"The time {time} has no time zone. Give it one, such as datetime.UTC.")
    return time.astimezone(UTC) if time else None


def record_json(record: StoredRecord, session: str) -> str:
    """The `data` of a record that is to be stored in that session."""
    if record.session != session:
        raise StoreError(f"A batch of {session!r} cannot hold a record of {record.session!r}. Use `put_record`.")
    try:
        return _RECORD_ENCODER.encode(dict(record.data))
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(f"The data of the {record.kind} record {record.key!r} is not JSON: {error}.") from None


def lease_lost(session: str) -> LeaseLost:
    return LeaseLost(f"This process no longer holds the session {session!r}: it was erased, or another took over.")


def wrong_tenant(session: str) -> StoreError:
    """The error for a store to raise when one tenant asks for another's session."""
    return WrongTenant(f"The session {session!r} belongs to another tenant. Use a different session id.")


def not_empty() -> StoreError:
    return StoreError("The store is not empty, so nothing was imported. Import into a new store.")
