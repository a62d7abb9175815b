"""What this process remembers of recent sessions, so that a turn need not read its history from the store."""

from typing import Any

from cachetools import LRUCache
from msgspec import Struct, field

from ...agent.model_view import ModelView
from ...agent.requests import AlreadyStored
from ...config.sessions import SessionSettings

# What the objects of a message take, besides its content, with those that a provider and the request log keep for it.
_BYTES_PER_MESSAGE = 1000


class CachedSession(Struct):
    """What is kept of a session between turns. `view` is current if nobody has held a lease since `token`."""

    token: int | None = None
    view: ModelView | None = None
    # It is made afresh with the view.
    stored: AlreadyStored = field(default_factory=AlreadyStored)
    watcher_state: dict[Any, Any] = {}

    def drop_view(self) -> None:
        self.view, self.stored = None, AlreadyStored()

    @property
    def weight(self) -> int:
        """In bytes. A provider keeps each message encoded too, and base64 adds a third to an image."""
        if (view := self.view) is None:
            return 0
        return 2 * view.weight + view.image_bytes // 3 + len(view.messages) * _BYTES_PER_MESSAGE


class SessionCache:
    """The idle sessions that were used last, bounded by count and by size. A running turn has taken its own out."""

    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._recent: LRUCache[str, CachedSession] = LRUCache(settings.max_cached_mb * 2**20, lambda one: one.weight)

    def take(self, session: str) -> CachedSession:
        return self._recent.pop(session, None) or CachedSession()

    def keep(self, session: str, cached: CachedSession) -> None:
        if cached.weight > self._recent.maxsize:
            cached.drop_view()
        self._recent[session] = cached
        while len(self._recent) > self._settings.max_cached:
            self._recent.popitem()

    def drop_views(self) -> None:
        """After an erasure, which may have reached any session."""
        for session, cached in list(self._recent.items()):
            cached.drop_view()
            self._recent[session] = cached  # which weighs it again
