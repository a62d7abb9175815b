"""One turn at a time per session, in the order of arrival. The store's lease does the same between processes."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from attrs import define, field

from ...concurrency import settle
from ...config.sessions import SessionSettings
from ...errors import SessionBusy

if TYPE_CHECKING:
    from .state import RunningTurn

# The turns that the current task is working for, outermost first. Ids, because every timer and connection made in a
# turn keeps a copy of its context, which must not keep the turn alive.
enclosing_turns: ContextVar[tuple[str, ...]] = ContextVar("enclosing_turns", default=())


@define
class _Line:
    """One session's turns. The first has the lock, or is about to."""

    lock: asyncio.Lock = field(factory=asyncio.Lock)
    turns: list[RunningTurn] = field(factory=list)


class TurnQueue:
    """Every turn of this process that runs or waits, by session."""

    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._busy: dict[str, _Line] = {}
        self._errands: set[asyncio.Task[bool]] = set()
        self._cancels: dict[asyncio.Task[bool], str] = {}
        self.closed = False

    def turns(self, session: str) -> list[RunningTurn]:
        """The running turn first, then those that wait."""
        return self._busy[session].turns if session in self._busy else []

    def all_turns(self) -> list[RunningTurn]:
        return [turn for line in self._busy.values() for turn in line.turns]

    def join(self, session: str, turn: RunningTurn) -> asyncio.Lock:
        ahead, enclosing = self.turns(session), enclosing_turns.get()
        if self.closed and not any(outer.id in enclosing for outer in self.all_turns()):
            raise SessionBusy("The runtime is closed, and takes no new turns.")
        if any(outer.id in enclosing for outer in ahead):
            raise SessionBusy(f"A turn of {session!r} cannot wait for its own session. Use another session.")
        if len(ahead) > self._settings.max_queued_turns:
            raise SessionBusy(
                f"{len(ahead) - 1} turns already wait for the session {session!r}. "
                "Try again later, or raise max_queued_turns under [sessions]."
            )
        line = self._busy.setdefault(session, _Line())
        line.turns.append(turn)
        return line.lock

    def leave(self, session: str, turn: RunningTurn) -> None:
        self._busy[session].turns.remove(turn)
        if not self._busy[session].turns:
            del self._busy[session]

    def start(self, errand: Coroutine[Any, Any, bool]) -> asyncio.Task[bool]:
        """Run something short that uses the store. Closing waits for it."""
        self._errands.add(task := asyncio.create_task(errand))
        task.add_done_callback(self._errands.discard)
        return task

    def keep_behind(self, session: str, cancel: asyncio.Task[bool]) -> None:
        """Make the session's later turns wait for a cancel that is on its way, or it would reach one of them."""
        self._cancels[cancel] = session
        cancel.add_done_callback(self._cancels.pop)

    def cancels_under_way(self, session: str) -> list[asyncio.Task[bool]]:
        return [cancel for cancel, whose in self._cancels.items() if whose == session]

    async def aclose(self, grace: float) -> None:
        """Refuse new turns, let the others run for `grace` seconds, then cancel them."""
        self.closed = True
        try:
            if tasks := [turn.task for turn in self.all_turns()]:
                await asyncio.wait(tasks, timeout=grace)
        finally:
            turns = self.all_turns()
            for turn in turns:
                turn.cancel("The runtime was closed.")
            await settle([*(turn.task for turn in turns), *self._errands])
