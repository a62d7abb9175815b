"""The turns that this process runs. They belong to the server, so no client's connection can end one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from ..concurrency import settle
from ..session.turn.handle import Turn, interrupt
from ..tools.turn_result import TurnResult
from .refusal import Refusal


class Turns:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: dict[asyncio.Task[TurnResult], Turn] = {}
        self._draining = False

    def __len__(self) -> int:
        return len(self._open)

    def check_open(self) -> None:
        if self._draining:
            raise Refusal(503, "This server is shutting down. Try again, or try another.")

    def check_room(self) -> None:
        self.check_open()
        if len(self) >= self._limit:
            raise Refusal(429, f"{self._limit} turns are open. Try again later, or raise max_turns under [server].")

    async def start(self, turn: Turn, *, then: Callable[[TurnResult], Awaitable[None]]) -> asyncio.Task[TurnResult]:
        """Start the turn. The task that is returned ends after it and `then`, and is not the caller's to cancel."""
        self.check_room()
        entered = AsyncExitStack()
        await entered.enter_async_context(turn)

        async def see_through() -> TurnResult:
            async with entered:
                result = await turn.wait()
            await then(result)
            return result

        task = asyncio.create_task(see_through())
        self._open[task] = turn
        task.add_done_callback(self._open.pop)
        return task

    async def drain(self, grace: float) -> None:
        """Refuse new turns, let the others run for `grace` seconds, then cancel them."""
        self._draining = True
        try:
            if self._open:
                await asyncio.wait(self._open, timeout=grace)
        finally:
            self.cancel_all()
            await settle(self._open)

    def cancel_all(self) -> None:
        for turn in self._open.values():
            interrupt(turn, "shutdown")
