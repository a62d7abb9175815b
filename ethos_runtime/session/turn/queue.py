"""One turn at a time per session, in the order of arrival. The store's lease does the same between processes."""

import asyncio
from collections.abc import Coroutine, Iterable
from contextvars import ContextVar
from typing import Any

from attrs import define, field

from ...concurrency import settle
from ...config.sessions import SessionSettings
from ...errors import SessionBusy
from .end import Cancelled
from .inbox import Inbox

# The turns that the current task is working for, outermost first. Ids, because every timer and connection made in a
# turn keeps a copy of its context, which must not keep the turn alive.
enclosing_turns: ContextVar[tuple[str, ...]] = ContextVar("enclosing_turns", default=())


@define(eq=False, repr=False)
class Place:
    """A turn's place in its session's line, and all that anyone outside the turn may do with it."""

    inbox: Inbox
    # The whole line shares it.
    lock: asyncio.Lock
    has_lock: bool = False
    leased: asyncio.Future[None] = field(factory=lambda: asyncio.get_running_loop().create_future())
    # It is done once the turn has ended.
    task: asyncio.Task[None] = field(init=False)

    @property
    def is_enclosing(self) -> bool:
        """Whether the current task works for this turn."""
        return self.inbox.context.turn in enclosing_turns.get()


async def stop_turns(places: Iterable[Place], why: Cancelled) -> None:
    """Cancel these turns, and wait for their ends."""
    places = list(places)
    for place in places:
        place.inbox.interrupt(why)
    await settle(place.task for place in places)


class TurnQueue:
    """Every turn of this process that runs or waits, by session."""

    def __init__(self, settings: SessionSettings) -> None:
        self._settings = settings
        self._lines: dict[str, list[Place]] = {}
        self._errands: set[asyncio.Task[bool]] = set()
        self._cancels: dict[asyncio.Task[bool], str] = {}
        self.closed = False

    def turns(self, session: str) -> list[Place]:
        """The running turn first, then those that wait."""
        return self._lines.get(session, [])

    def all_turns(self) -> list[Place]:
        return [place for line in self._lines.values() for place in line]

    def join(self, inbox: Inbox) -> Place:
        ahead = self.turns(session := inbox.context.session)
        if self.closed and not any(place.is_enclosing for place in self.all_turns()):
            raise SessionBusy("The runtime is closed, and takes no new turns.")
        if any(place.is_enclosing for place in ahead):
            raise SessionBusy(f"A turn of {session!r} cannot wait for its own session. Use another session.")
        if len(ahead) > self._settings.max_queued_turns:
            raise SessionBusy(
                f"{len(ahead) - 1} turns already wait for the session {session!r}. "
                "Try again later, or raise max_queued_turns under [sessions]."
            )
        place = Place(inbox, ahead[0].lock if ahead else asyncio.Lock())
        self._lines.setdefault(session, []).append(place)
        return place

    def leave(self, place: Place) -> None:
        session = place.inbox.context.session
        self._lines[session].remove(place)
        if not self._lines[session]:
            del self._lines[session]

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
            if tasks := [place.task for place in self.all_turns()]:
                await asyncio.wait(tasks, timeout=grace)
        finally:
            try:
                await stop_turns(self.all_turns(), Cancelled("The runtime was closed.", "shutdown"))
            finally:
                await settle(list(self._errands))
