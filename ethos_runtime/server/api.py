"""What the handlers share. Everything that another request may need is in the store, so any process can serve it."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial

from aiohttp import web

from ..agent.schema_checks import SchemaChecks
from ..events import Event
from ..runtime import Runtime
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
from .turns import Turns


class Api:
    """A server's runtime, its open turns and streams, and the one way from a request to a session."""

    def __init__(self, runtime: Runtime, approve: Approver) -> None:
        settings = runtime.config.server
        self.runtime, self._approve = runtime, approve
        self.turns, self.streams = Turns(settings.max_turns), Streams(settings)
        self.schema_checks = SchemaChecks()
        self.drained: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # A client's word is only ever a key of this table, never an id or a path to look up.
        self.personalities = {runtime.personality(choice).id: choice for choice in (None, *settings.personalities)}

    async def session(
        self, call: Call, name: str | None = None, *, personality: str | None = None, tenant: str | None = None
    ) -> Session:
        """The session that the caller knows by `name`, or else the one in the request's path."""
        if personality is not None and personality not in self.personalities:
            raise Refusal(
                403,
                f"The personality {personality!r} is not offered. Use {' or '.join(self.personalities)}, "
                "or add it to personalities under [server].",
            )
        return self.runtime.session(
            await call.tenancy.stored_id(self.runtime, call.path["session"] if name is None else name),
            personality=None if personality is None else self.personalities[personality],
            workspace=call.workspace,
            tenant=call.tenancy.choose(tenant),
        )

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

    async def send_events(self, call: Call, events: AsyncGenerator[Event]) -> web.StreamResponse:
        return await self.streams.send(call.request, events, lambda event: event_frame(call.tenancy.shown(event)))

    async def check_cursor(self, cursor: str | None) -> None:
        """Done before a stream starts, while there is still a status to send. It also finds a store that is down."""
        try:
            await self.runtime.store.events(after=cursor, limit=1)
        except StoreError:
            await self.runtime.store.events(limit=1)  # raises if the fault is the store's
            raise Refusal(400, f"{cursor!r} is not a cursor. Use the `id` of an event from this server.") from None
