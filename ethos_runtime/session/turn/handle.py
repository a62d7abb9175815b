"""A turn, as the host sees it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Generic, cast

from ...checks import check_loop
from ...concurrency import settle
from ...errors import Cause, EthosError
from ...events import AnyEvent, Audience, audiences_within
from ...tools.turn_result import Output, TurnResult
from .end import Cancelled
from .state import RunningTurn


class Turn(Generic[Output]):
    """Enter it to start the turn, and iterate it for events. Leaving the block early cancels the turn."""

    def __init__(self, start: Callable[[], RunningTurn]) -> None:
        self._start = start
        self._started: RunningTurn | None = None

    async def __aenter__(self) -> Turn[Output]:
        if self._started:
            raise EthosError("A turn runs once. Call session.turn(...) again for another.")
        self._started = self._start()
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        if kind is asyncio.CancelledError and not self._running.parent:
            interrupt(self, "abandoned")
        self.cancel()
        await settle([self._running.task])

    def __aiter__(self) -> AsyncIterator[AnyEvent]:
        return self.events()

    @property
    def id(self) -> str:
        return self._running.id

    @property
    def result(self) -> TurnResult[Output]:
        if (result := self._running.result) is None:
            raise EthosError("The turn is still running. Read its events to the end, or `await turn.wait()`.")
        return result

    def events(self, audience: Audience = "internal") -> AsyncIterator[AnyEvent]:
        """The turn's events from its start, for this audience and the narrower ones."""
        audiences_within(audience)
        return cast(AsyncIterator[AnyEvent], self._running.journal.feed.read(audience))

    async def wait(self) -> TurnResult[Output]:
        check_loop(self._running.task.get_loop())
        await asyncio.wait([self._running.task])
        return self.result

    def cancel(self) -> None:
        self._running.inbox.interrupt(Cancelled())

    @property
    def _running(self) -> RunningTurn:
        if self._started is None:
            raise EthosError("The turn has not started. Use `async with session.turn(...) as turn`.")
        return self._started


def interrupt(turn: Turn[Any], cause: Cause) -> None:
    """Stop a turn that no person has cancelled, so that its key can carry it on. It is not part of the public API."""
    turn._running.inbox.interrupt(Cancelled("The turn was stopped before it had finished.", cause))


def released_results(turn: Turn[Any]) -> Mapping[str, str]:
    """For the server, which shows results whole. It is not part of the public API."""
    return turn._running.released
