"""What the handlers share. Everything that another request may need is in the store, so any process can serve it."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Iterable, Mapping
from functools import partial
from pathlib import Path

from aiohttp import web

from ..agent.schema_checks import SchemaChecks
from ..errors import ConfigError
from ..events import Event
from ..runtime import Runtime, default_personality
from ..session.binding import directory
from ..session.session import Session
from ..session.turn.handle import Turn
from ..store import StoreError
from ..tools import Approver, wait_for_answer
from ..tools.held_calls import defer
from ..tools.turn_result import TurnResult
from .call import Call
from .refusal import Refusal
from .sent_files import keep_files
from .sse import Streams, event_frame
from .tenancy import Tenancy, tenant_folder
from .turns import Turns

log = logging.getLogger("ethos_runtime")


class Api:
    """A server's runtime, its open turns and streams, and the one way from a request to a session."""

    def __init__(self, runtime: Runtime, approve: Approver) -> None:
        settings = runtime.config.server
        self.runtime, self._approve = runtime, approve
        self.turns, self.streams = Turns(settings.max_turns), Streams(settings)
        self.schema_checks = SchemaChecks()
        self.drained: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # A client's word is only ever a key of this table, never an id or a path to look up.
        choices = default_personality(runtime), *settings.personalities
        self.personalities = {runtime.personality(choice).id: choice for choice in choices}

    async def session(self, call: Call, name: str | None = None, *, tenant: str | None = None) -> Session:
        """The session that the caller knows by `name`, or else the one in the request's path."""
        id = await call.tenancy.stored_id(self.runtime, call.path["session"] if name is None else name)
        return self.runtime.session(id, tenant=call.tenancy.choose(tenant))

    async def session_for_turn(
        self,
        call: Call,
        name: str | None = None,
        *,
        personality: str | None = None,
        tenant: str | None = None,
        private: bool | None = None,
    ) -> tuple[Session, str | None]:
        """As `session`, with a personality that is offered and its tenant's own folder. It also gives that tenant."""
        if personality is not None and personality not in self.personalities:
            raise self._not_offered(f"The personality {personality!r} is not offered.")
        session = await self.session(call, name, tenant=tenant)
        found = await self.runtime.session_info(session.id)
        tenant = call.tenancy.choose(tenant)
        if found and tenant is None:
            tenant = found.tenant
        if found and personality is None and tenant == found.tenant and not await self._is_offered(session):
            raise self._not_offered("This session's own personality is not offered.")
        session = self.runtime.session(
            session.id,
            personality=None if personality is None else self.personalities[personality],
            workspace=await self._workspace(call, session.id, tenant),
            tenant=tenant,
            private=private,
        )
        return session, tenant

    async def _is_offered(self, session: Session) -> bool:
        """A session that was begun in a terminal must not bring `engineer` to the clients of a modest server."""
        try:
            profile = await session.profile()
        except ConfigError:
            return False
        own = profile.handed_from or profile.personality
        return own.id in self.personalities and own == self.runtime.personality(self.personalities[own.id])

    def _not_offered(self, what: str) -> Refusal:
        return Refusal(403, f"{what} {how_to_choose(self.personalities)}")

    async def _workspace(self, call: Call, session: str, tenant: str | None) -> str | Path | None:
        """None leaves the session where it is."""
        if call.workspace and call.tenancy.tenant == tenant:
            return call.workspace
        if tenant is None and call.clearance == "internal":  # the operator's own token
            return None
        # The host may have chosen a folder for a session. One that was only a default holds other people's files.
        if tenant is None or not Tenancy(tenant).has_named(session):
            state = await self.runtime.store.state(session)
            if "workspace" in state.get("named", ()) and os.path.isdir(state["workspace"]):
                return None
            if tenant is None:
                is_elsewhere = state.get("workspace") not in (None, str(self.runtime.workspace))
                return self.runtime.workspace if is_elsewhere else None
        tokens = self.runtime.config.server.tokens
        given = next((token.workspace for token in tokens if token.tenant == tenant and token.workspace), None)
        try:
            return given or tenant_folder(directory(call.workspace or self.runtime.workspace), tenant)
        except ConfigError as error:
            log.error("%s", error)
            raise Refusal(500, "The server cannot make this tenant's folder. Its log has the cause.") from None

    async def session_filter(self, call: Call) -> str | None:
        """The stored id of the path's session, or None on a route for all sessions."""
        return (await self.session(call)).id if "session" in call.path else None

    async def tenant_of(self, call: Call, wanted: str | None = None) -> str | None:
        """The tenant to act for in the path's session. A session that exists has settled that."""
        tenant = call.tenancy.choose(wanted)
        if call.tenancy.tenant is None and (found := await self.runtime.session_info(call.path["session"])):
            if tenant not in (None, found.tenant):
                raise Refusal(400, "The session belongs to another tenant. Leave `tenant` out.")
            return found.tenant
        return tenant

    def approver(self, *, deferring: bool) -> Approver | None:
        """With `deferring` a turn does not wait for a person. It pauses."""
        if deferring and self._approve is wait_for_answer:
            return defer
        return self._approve

    async def start(self, turn: Turn, session: Session, tenant: str | None) -> asyncio.Task[TurnResult]:
        return await self.turns.start(turn, then=partial(self.keep_files, session.id, tenant))

    async def keep_files(self, session: str, tenant: str | None, result: TurnResult) -> None:
        if result.attachments:
            await keep_files(self.runtime.store, session, tenant, result)

    async def send_events(
        self, call: Call, events: AsyncGenerator[Event], headers: Mapping[str, str] | None = None
    ) -> web.StreamResponse:
        return await self.streams.send(
            call.request, events, lambda event: event_frame(call.tenancy.shown(event)), headers
        )

    async def check_cursor(self, cursor: str | None) -> None:
        """Done before a stream starts, while there is still a status to send. It also finds a store that is down."""
        try:
            await self.runtime.store.events(after=cursor, limit=1)
        except StoreError:
            await self.runtime.store.events(limit=1)  # raises if the fault is the store's
            raise Refusal(400, f"{cursor!r} is not a cursor. Use the `id` of an event from this server.") from None


def how_to_choose(offered: Iterable[str]) -> str:
    """For a refusal, which must read the same whether or not the personality that was asked for exists."""
    return (
        f"Use {' or '.join(offered)}. "
        "The operator can offer another with `ethos serve -p`, or by adding it to personalities under [server]."
    )
