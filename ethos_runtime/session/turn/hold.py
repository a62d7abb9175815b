"""Holding a session: its lock in this process, its lease in the store, and what is cached of it."""

import asyncio
from contextlib import suppress
from typing import Self

from ...agent.history import History
from ...agent.model_view import Compacted, ModelView, without_turns
from ...agent.requests import AlreadyStored
from ...eventlog.journal import Journal
from ...providers import Message
from ...store import Lease, StoreError
from ...store.contract import WrongTenant, rewound_turns
from ..binding import SessionBinding
from .cache import CachedSession
from .queue import Place
from .recovery import close_abandoned_turns, close_open_turn
from .services import Services


class SessionHold:
    """One turn's claim on its session. Leaving the block gives back whatever was taken inside it.

    Taking is apart from entering because a cancel may interrupt the wait, and must never interrupt the giving back.
    """

    def __init__(self, services: Services, binding: SessionBinding, place: Place, parent: str | None) -> None:
        self._services, self._binding, self.place, self._parent = services, binding, place, parent
        self._earlier_cancels = services.queue.cancels_under_way(binding.session)
        # Once it is held, the session's own, which the handle may have left out.
        self.tenant = binding.tenant
        self._lease: Lease | None = None
        self.cached = CachedSession()
        self.history: History | None = None
        # Set once the store has all that the turn recorded. Without that, what we remember is not to be trusted.
        self.all_stored = False

    async def __aenter__(self) -> Self:
        return self

    async def take_lock(self) -> None:
        """Wait for the session's earlier turns in this process."""
        if self._earlier_cancels:
            await asyncio.wait(self._earlier_cancels)
        self.place.has_lock = await self.place.lock.acquire()

    async def take_lease(self) -> None:
        """Wait for other processes. If one has had the session since we did, end any turn that it left open."""
        store, session = self._services.store, self._binding.session
        try:
            lease = await store.acquire(session, tenant=self.tenant, parent=self._parent)
        except WrongTenant:
            if self.tenant is not None or not (found := await store.sessions(id=session)):
                raise
            self.tenant = found[0].tenant
            lease = await store.acquire(session, tenant=self.tenant, parent=self._parent)
        self._lease = lease
        self.place.leased.set_result(None)
        self.cached = self._services.cache.take(session)
        if self.cached.token != lease.token - 1:
            self.cached.drop_view()
            if (lease := await close_open_turn(store, lease)) is not self._lease:
                self._lease = lease
                await close_abandoned_turns(store)  # its children were cut off with it
        self.cached.token = lease.token

    @property
    def lease(self) -> Lease:
        """Where the session stood when the turn began."""
        assert self._lease, "The turn does not hold its session yet."
        return self._lease

    def add_message(self, journal: Journal, message: Message) -> None:
        """For a turn that asks no model, and so has no need to read the history."""
        journal.add(message)
        if self.cached.view:
            self.cached.stored.note(self.cached.view.end, message)
            self.cached.view.add(message)

    async def open_history(self, journal: Journal, turn: str) -> History:
        """The conversation so far, from the cache or else from the store."""
        if (view := self.cached.view) is None:
            store, session = self._services.store, self._binding.session
            compacted, stored = Compacted.of(journal.state), []
            if self.lease.message_count:
                stored = await store.messages(session, compacted.start)
                stored = without_turns(stored, await rewound_turns(store, session))
            self.cached.stored = AlreadyStored(stored, compacted.start)
            view = ModelView(stored, compacted)
        self.history = History(view, journal, turn, self.cached.stored)
        return self.history

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._lease:
                self._keep_cached()
                with suppress(StoreError):  # the lease then runs out by itself
                    await self._services.store.release(self._lease)
        finally:
            if self.place.has_lock:
                self.place.lock.release()

    def _keep_cached(self) -> None:
        if not self.all_stored:
            self.cached.token = self.cached.view = None
        elif self.history:
            self.cached.view = self.history.view
        if not self._parent:  # a child's session has only the one turn
            self._services.cache.keep(self._binding.session, self.cached)
