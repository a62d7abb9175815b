"""A page of the stored sessions, as a program or the server asks for it."""

from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypedDict, Unpack

from ..checks import check_limit, check_name, check_session_id, check_since, wrong_type
from ..errors import ConfigError
from ..store import SessionInfo, Store


class SessionFilters(TypedDict, total=False):
    """A `sender` has started or steered one of the session's turns. `since` is compared with its latest event."""

    tenant: str | None
    personality: str | None
    sender: str | None
    parent: str | None
    since: datetime | None


async def list_sessions(
    store: Store, after: str | None, limit: int | None, **filters: Unpack[SessionFilters]
) -> list[SessionInfo]:
    for name in ("tenant", "personality", "sender", "parent"):
        check_name(name, filters.get(name))
    check_since(filters.get("since"))
    check_limit(limit)
    return await store.sessions(after=None if after is None else _place_of(after), limit=limit, **filters)


def _place_of(cursor: object) -> tuple[datetime, str]:
    """The reverse of `SessionInfo.cursor`."""
    if not isinstance(cursor, str):
        raise wrong_type("after", "the `cursor` of a session, which is a string", cursor)
    with suppress(ValueError, OverflowError, ConfigError):
        time, _, id = b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True).decode().partition(" ")
        check_session_id(id)
        if (updated := datetime.fromisoformat(time)).tzinfo:
            return updated.astimezone(UTC), id
    raise ConfigError(f"{cursor!r:.80} is not a session's cursor. Use the one that came with the previous page.")
