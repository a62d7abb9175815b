"""The bot: its options, and the parts that it runs from start to stop."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Any

from .. import Personality, defer
from ..concurrency import stop
from ..errors import ConfigError, EthosError
from ..personality.loader import FOR_STRANGERS, FOR_THE_OPERATOR
from ..runtime import Runtime, default_personality
from ..session.binding import PersonalityChoice
from ..session.jobs.scheduler import Scheduler
from ..tools.turn_result import TurnResult
from .chats import Chats
from .clerk import Clerk
from .reception import Reception
from .relay import Relay
from .screening import Screening
from .service import Service, describe_without_token
from .traffic import Traffic

log = logging.getLogger("ethos_runtime")


class Bot:
    """An agent in the chats of one service. Make one for an open Runtime, and await `run`.

    Args:
        service: A `Telegram`, a `Slack` or a `Discord`.
        allow: The ids of the chats and servers that it serves, and of the people who may write to it in private.
            "*" lets everyone in.
        approvals_chat: The id of the chat where approvals are posted, and from which conversations are taken over.
        approvers: The ids of the only people who may approve and take over. By default, those in the approvals chat.
        overhear: Whether group messages that are not addressed to it are stored, for the model to see.
        personality: By default the one that the Runtime was given in code, or else `assistant`.
        tenant: The tenant of its sessions, whose ids then start with it.
        deps: What tools get as `ctx.deps`. By default, what the runtime's `deps_factory` gives.
        grace: The seconds that turns get to finish once `run` is cancelled. The next `run` carries on the rest.
    """

    def __init__(
        self,
        runtime: Runtime,
        service: Service,
        *,
        allow: Collection[str | int],
        approvals_chat: str | int | None = None,
        approvers: Collection[str | int] | None = None,
        overhear: bool = True,
        personality: PersonalityChoice | None = None,
        tenant: str | None = None,
        deps: Any = None,
        grace: float = 10,
    ) -> None:
        self._runtime, self._service, self._deps, self._grace = runtime, service, deps, grace
        self._chats = Chats(
            runtime,
            service,
            allow=allow,
            approvers=approvers,
            approvals_chat=approvals_chat,
            personality=personality or _default_personality(runtime),
            tenant=tenant,
        )
        self._traffic = Traffic()
        screening = Screening(deps)
        self._clerk = Clerk(self._chats, self._traffic, screening)
        self._reception = Reception(self._chats, self._traffic, screening, self._clerk.wake, overhear=overhear)

    async def run(self) -> None:
        """Serve until cancelled. A missing model or a refused token raises ConfigError at once."""
        self._runtime.model(self._chats.personality)
        policy = await self._runtime.policy(self._chats.personality)
        await self._chats.moved.load(self._runtime.store)
        self._traffic.reopen()
        try:
            await self._serve(policy.personality, head=await self._runtime.store.head())
        except EthosError:
            raise
        except Exception as error:
            cause = describe_without_token(self._service, error)
            raise EthosError(f"The connection to {self._service.name} failed: {cause}") from None

    async def resume(self, session: str, answers: Any, *, turn: str | None = None) -> TurnResult:
        """Answer a pause from outside the chat, which is shown what follows as it is written.

        The arguments are those of `Session.resume`, but answers that do not fit the pause give a failed turn.
        """
        if (room := self._chats.room_of(session)) is None:
            raise ConfigError(f"{session} is not the session of a chat that this bot serves.")
        return await self._clerk.resume(room, answers, turn)

    async def _serve(self, personality: str, head: str | None) -> None:
        async with self._service.connect():
            await self._chats.claim()
            log.info("The %s bot is up, with the personality %s.", self._service.name, personality)
            try:
                async with self._scheduler():
                    relaying = asyncio.create_task(Relay(self._chats, self._clerk.wake).run(head))
                    try:
                        await self._service.listen(self._reception.receive)
                    finally:
                        self._traffic.wind_down(self._grace)
                        await stop([relaying])
            finally:
                await self._traffic.drain()

    def _scheduler(self) -> AbstractAsyncContextManager[object]:
        """Fires the jobs of this bot's chats, which the relay shows. It leaves any others to other workers."""
        chats = self._chats
        scheduler = self._runtime.scheduler(
            deps=self._deps,
            approve=defer,
            personalities=[chats.personality] if isinstance(chats.personality, Personality) else [],
            only=lambda job: job.tenant == chats.tenant and chats.room_of(job.session) is not None,
            grace=self._grace,
        )
        assert isinstance(scheduler, Scheduler)
        scheduler.keep_files()
        return scheduler


def _default_personality(runtime: Runtime) -> PersonalityChoice:
    """The personality in the settings is the owner's own, and can usually write files and run commands."""
    from_settings = runtime.personality() == runtime.personality(runtime.config.personality or FOR_THE_OPERATOR)
    return FOR_STRANGERS if from_settings else default_personality(runtime)
