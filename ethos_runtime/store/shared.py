"""Small things on which the stores must agree."""

import re

from .contract import LeaseLost, StoreError

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"


def search_words(text: str) -> set[str]:
    """The words by which a text is found, and those that a query asks for."""
    return {word[:100] for word in re.findall(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+", text.casefold())}


def position_of(cursor: str | None) -> int:
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise StoreError(f"{cursor[:100]!r} is not a cursor. Use the `cursor` of an event from this store.")
    return int(cursor or 0)


def lease_lost(session: str) -> LeaseLost:
    return LeaseLost(f"This process no longer holds the session {session!r}: it was erased, or another took over.")


def wrong_tenant(session: str) -> StoreError:
    return StoreError(f"The session {session!r} belongs to another tenant. Use a different session id.")


def not_empty() -> StoreError:
    return StoreError("The store is not empty, so nothing was imported. Import into a new store.")
