"""Takes what people write through middleware and masking as it arrives, since it is stored before its turn runs."""

import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from attrs import evolve
from cachetools import TTLCache

from ..errors import Halt, public_reason
from ..session.attachments import Screen
from ..session.kinds.child import run_child
from ..session.kinds.steps import screened
from ..session.options import checked
from ..session.session import Session
from ..session.turn.handle import Turn
from ..session.turn.state import Kind, RunningTurn
from .messages import ChatFile, ChatMessage, ChatUser, KeptFile, KeptMessage, Refusal
from .room import Room

# A turn that has waited for longer asks the factory again, since a person's rights may have changed.
_DEPS_LAST_SECONDS = 10
_MOST_WAITING = 1000


class _EarlyTurn(RunningTurn):
    """It may find its `deps` long before it gets its session, if a job or a program has that."""

    _found: float | None = None

    async def find_deps_early(self) -> None:
        if self.options.get("deps") is None:
            await self.find_deps()
            self._found = time.monotonic()

    async def take_lease(self) -> None:
        await super().take_lease()
        if self._found is not None and time.monotonic() - self._found >= _DEPS_LAST_SECONDS:
            self._has_deps = False
            self.options, self.inbox.context = self.options | {"deps": None}, evolve(self.context, deps=None)


class NextTurn(Session):
    """A session's handle for one turn, which has its id, its `deps` and its masking before it starts."""

    def __init__(self, session: Session, *, sender: str | None = None, deps: Any = None) -> None:
        super().__init__(session._services, session._binding, session._loop)
        self.running = _EarlyTurn(self._services, self._binding, checked({"sender": sender, "deps": deps}), run_child)

    async def screen(self, text: str) -> str:
        """What the turn's middleware and masking make of a text."""
        return self.running.masker.mask(await screened(self.running, text))

    def _turn(self, kind: Kind, given: Mapping[str, Any], *, steerable: bool = False) -> Turn:
        self.running.go_on_with(checked({**given, "deps": self.running.options.get("deps")}))
        return Turn(partial(self.running.start, kind, steerable=steerable))


class Screening:
    """Holds the turn that has screened a text until that text's entry comes up, so that `deps` are found once."""

    def __init__(self, deps: Any) -> None:
        self.deps = deps
        self._waiting: TTLCache[tuple[str, str], NextTurn] = TTLCache(_MOST_WAITING, _DEPS_LAST_SECONDS)

    async def screen_for(self, session: Session, key: str, *, sender: str | None, needs_deps: bool = True) -> Screen:
        """For the turn with that key. Unless it `needs_deps`, the factory need not know its sender."""
        turn = NextTurn(session, sender=sender, deps=self.deps)
        with nullcontext() if needs_deps else suppress(Exception):
            await turn.running.find_deps_early()
            self._waiting[session.id, key] = turn
        return turn.screen

    def session_for(self, session: Session, key: str) -> Session:
        """The handle on which to start the turn with that key, and no other."""
        return self._waiting.pop((session.id, key), session)

    async def message(self, room: Room, message: ChatMessage, key: str) -> KeptMessage:
        """The message as it may be stored. Of one that middleware stops, only the reason is kept."""
        whole = message.with_reply(room.service.identity) if message.addressed else message
        bare = KeptMessage(
            key=key,
            sender=ChatUser(message.sender.id, ""),
            text="",
            addressed=message.addressed,
            private=message.chat.private,
            in_series=message.in_series,
            typed_chars=len(message.text),
        )
        try:
            screen = await self.screen_for(room.session, key, sender=message.sender.id, needs_deps=message.addressed)
            text = whole.for_model()
            text = text and await screen(text)
            files = [
                await _kept(screen, file, one.source, needed=False) for one in whole.untrusted for file in one.files
            ]
            files += [await _kept(screen, file, None, needed=file in message.files) for file in whole.files]
            sender = evolve(message.sender, name=await screen(message.sender.name))
            return evolve(bare, sender=sender, text=text, files=files)
        except Exception as error:
            if not (halted := isinstance(error, Halt)):
                room.log_failure("take in a message", error)
            return evolve(bare, refusal=Refusal(reason=public_reason(error), halted=halted))


async def _kept(screen: Screen, file: ChatFile, source: str | None, *, needed: bool) -> KeptFile:
    return KeptFile(
        name=await screen(file.name),
        media_type=file.media_type,
        size=file.size,
        ref=file.ref,
        needed=needed,
        source=source and (await screen(source) or "someone else"),
    )
