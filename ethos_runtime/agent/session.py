"""A conversation's handle. It holds no state of its own, so making one costs nothing."""

import asyncio
from typing import Any, Unpack

import attrs

from ..errors import did_you_mean
from ..store import Signal
from ..tools import Approval
from .running import RunningTurn, Work
from .services import Place, Services
from .turn import Turn, TurnOptions, TurnResult
from .work import Conversation, SingleCall


class Session:
    def __init__(self, services: Services, place: Place) -> None:
        self._services, self._place = services, place

    @property
    def id(self) -> str:
        return self._place.session

    def turn(self, text: str, **options: Unpack[TurnOptions]) -> Turn:
        """A turn to enter with `async with`. It starts once the session's earlier turns have ended."""
        if not isinstance(text, str):
            raise TypeError(f"A message must be a string, not {type(text).__name__}.")
        return self._turn(Conversation(text), options)

    async def ask(self, text: str, **options: Unpack[TurnOptions]) -> TurnResult:
        """Run a turn to its end. A failed turn is a result, not an exception."""
        async with self.turn(text, **options) as turn:
            return await turn.wait()

    def call(self, tool: str, args: object, **options: Unpack[TurnOptions]) -> Turn:
        """A turn that makes one call with no model. The call's result is in `turn.result.output`."""
        return self._turn(SingleCall(tool, args), options)

    # These three act at once, in whichever process runs the turn. Await one to learn whether a turn took it.

    def cancel(self) -> asyncio.Future[bool]:
        """Cancel the running turn. Those that wait behind it still run."""
        return self._signal("cancel")

    def steer(self, text: str, *, sender: str | None = None) -> asyncio.Future[bool]:
        """Add a message to the running turn, which the model sees at its next step."""
        return self._signal("steer", text=text, sender=sender)

    def answer(self, call_id: str, answer: bool | Approval | str) -> asyncio.Future[bool]:
        """Answer an `approval_request` or a `question`."""
        plain = attrs.asdict(answer) if isinstance(answer, Approval) else answer
        return self._signal("answer", call_id=call_id, answer=plain)

    def _turn(self, work: Work, options: TurnOptions) -> Turn:
        known = TurnOptions.__annotations__
        for name in options.keys() - known.keys():
            raise TypeError(f"A turn has no option {name!r}.{did_you_mean(name, known)}")
        return Turn(lambda: RunningTurn(self._services, self._place, work, options))

    def _signal(self, kind: str, **payload: Any) -> asyncio.Future[bool]:
        signal = Signal(kind=kind, payload=payload)
        turns = self._services.lanes.turns(self.id)
        if not turns or turns[0].waits_for_another_process:
            return asyncio.ensure_future(self._services.store.post(self.id, signal))
        taken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        taken.set_result(turns[0].signal(signal))
        return taken
