"""One turn at a time per session, in the order of arrival. The store's lease does the same between processes."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from attrs import define, field

from ..concurrency import settle
from ..errors import SessionBusy
from ..providers import Message
from .settings import SessionSettings

if TYPE_CHECKING:
    from .running import RunningTurn

# The turns that the current task is working for, outermost first.
enclosing_turns: ContextVar[tuple[RunningTurn, ...]] = ContextVar("enclosing_turns", default=())


@define
class Memory:
    """What is kept of a session between turns. `transcript` is current if nobody has held a lease since `token`."""

    token: int = -1
    transcript: list[Message] | None = None
    watcher_state: dict[Any, Any] = field(factory=dict)


@define
class Lane:
    lock: asyncio.Lock = field(factory=asyncio.Lock)
    turns: list[RunningTurn] = field(factory=list)


class Lanes:
    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._busy: dict[str, Lane] = {}
        self._recent: OrderedDict[str, Memory] = OrderedDict()
        self._closed = False

    def turns(self, session: str) -> list[RunningTurn]:
        """The running turn first, then those that wait."""
        return self._busy[session].turns if session in self._busy else []

    def join(self, session: str, turn: RunningTurn) -> asyncio.Lock:
        ahead, enclosing = self.turns(session), enclosing_turns.get()
        if self._closed and not any(outer.result is None for outer in enclosing):
            raise SessionBusy("The runtime is closed, and takes no new turns.")
        if any(outer in ahead for outer in enclosing):
            raise SessionBusy(f"A turn of {session!r} cannot wait for its own session. Use another session.")
        if len(ahead) > self._settings.max_queued_turns:
            raise SessionBusy(
                f"{len(ahead) - 1} turns already wait for the session {session!r}. "
                "Try again later, or raise max_queued_turns under [sessions]."
            )
        lane = self._busy.setdefault(session, Lane())
        lane.turns.append(turn)
        return lane.lock

    def leave(self, session: str, turn: RunningTurn) -> None:
        self._busy[session].turns.remove(turn)
        if not self._busy[session].turns:
            del self._busy[session]

    def memory(self, session: str) -> Memory:
        memory = self._recent[session] = self._recent.pop(session, Memory())
        if len(self._recent) > self._settings.max_cached:
            self._recent.popitem(last=False)
        return memory

    async def aclose(self, grace: float) -> None:
        """Refuse new turns, let the others run for `grace` seconds, then cancel them."""
        self._closed = True
        try:
            if tasks := [turn.task for lane in self._busy.values() for turn in lane.turns]:
                await asyncio.wait(tasks, timeout=grace)
        finally:
            turns = [turn for lane in self._busy.values() for turn in lane.turns]
            for turn in turns:
                turn.cancel("The runtime was closed.")
            await settle(turn.task for turn in turns)
