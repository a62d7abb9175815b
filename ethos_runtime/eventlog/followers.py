"""Wakes only the followers that a commit concerns.

A store can only say that its log has grown. If every follower then looked for itself, each commit would cost a query
for each follower. So while anyone waits, one task for each store reads what is new, and wakes those whose filter fits.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ..concurrency import stop

if TYPE_CHECKING:
    from ..store import Store

_PAGE_EVENTS = 500
# After commits that concerned nobody, the next ones are left to gather for this long, and are read together.
_GATHER_SECONDS = 0.025

# An event's cursor, session, type and audience.
Header = tuple[str, str, str, str]


class Interest(NamedTuple):
    """The events that a follower waits for. None means any."""

    session: str | None = None
    audiences: frozenset[str] | None = None
    types: frozenset[str] | None = None

    def covers(self, type: str, audience: str) -> bool:
        return (self.types is None or type in self.types) and (self.audiences is None or audience in self.audiences)


class Alert:
    """Goes off once, at the first commit of an event of interest, or when the store fails."""

    def __init__(self) -> None:
        self._outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def fire(self, failure: Exception | None = None) -> None:
        if not self._outcome.done():
            self._outcome.set_result(failure)

    async def wait(self, *, unless: asyncio.Future[Any] | None = None) -> None:
        await asyncio.wait(filter(None, [self._outcome, unless]), return_when=asyncio.FIRST_COMPLETED)
        if self._outcome.done() and (failure := self._outcome.result()):
            raise failure


class _Tail:
    """Reads the end of one store's log, for as long as any alert is set."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # By session first, so that a commit never looks at the followers of other sessions.
        self.alerts: dict[str | None, dict[Interest, set[Alert]]] = {}
        self.started = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def add(self, interest: Interest, alert: Alert) -> None:
        self.alerts.setdefault(interest.session, {}).setdefault(interest, set()).add(alert)

    def remove(self, interest: Interest, alert: Alert) -> None:
        of_session = self.alerts[interest.session]
        of_session[interest].remove(alert)
        if not of_session[interest]:
            del of_session[interest]
        if not of_session:
            del self.alerts[interest.session]

    async def _run(self) -> None:
        try:
            cursor = await self._store.head()
            self.started.set()
            in_a_hurry = True
            while True:
                await self._store.wait_for_events(cursor)
                if not in_a_hurry:
                    await asyncio.sleep(_GATHER_SECONDS)
                if headers := await self._store.event_headers(cursor, _PAGE_EVENTS):
                    cursor = headers[-1][0]
                in_a_hurry = self._fire(headers) or len(headers) == _PAGE_EVENTS
        except Exception as failure:
            self.started.set()
            for of_session in self.alerts.values():
                for alert in set[Alert]().union(*of_session.values()):
                    alert.fire(failure)

    def _fire(self, headers: Sequence[Header]) -> bool:
        """True if the events concerned anyone."""
        kinds = {(whose, type, audience) for _, session, type, audience in headers for whose in (session, None)}
        concerned: set[Alert] = set()
        for session, type, audience in kinds:
            for interest, alerts in self.alerts.get(session, {}).items():
                if interest.covers(type, audience):
                    concerned |= alerts
        for alert in concerned:
            alert.fire()
        return bool(concerned)


# By the store's id, since a store need not be hashable. A tail keeps its store alive, so no id is reused meanwhile.
_tails: dict[int, _Tail] = {}


@asynccontextmanager
async def alert_for(store: Store, interest: Interest) -> AsyncIterator[Alert]:
    """An alert for what is committed from now on. Inside the block, look in the store first, and then wait."""
    tail = _tails.get(id(store))
    if tail is None or tail.task.done():
        tail = _tails[id(store)] = _Tail(store)
    tail.add(interest, alert := Alert())
    try:
        await tail.started.wait()
        yield alert
    finally:
        tail.remove(interest, alert)
        if not tail.alerts:
            if _tails.get(id(store)) is tail:
                del _tails[id(store)]
            await stop([tail.task])
