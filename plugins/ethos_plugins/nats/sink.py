"""A durable sink that publishes to a JetStream stream.

An event is sent only after the one before it in its session was acknowledged, so no failure can reorder a
session. Retrying is the runtime's job, and the stream drops what it has seen before.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.js.errors import NotFoundError

from ethos_runtime import EthosError
from ethos_runtime.events import Event

from .settings import NatsSettings
from .wire import payload, session_token

# Headers count against the server's limit on a message.
_HEADER_BYTES = 512


class JetStreamSink:
    def __init__(self, settings: NatsSettings) -> None:
        self.name = f"nats:{settings.stream}"
        self.audience = settings.audience
        self._settings = settings
        self._servers = [server.strip() for server in (settings.url or "").split(",")]
        self._client: Client | None = None
        self._last_error: Exception | None = None

    async def write(self, events: Sequence[Event]) -> None:
        sessions = defaultdict(list)
        for event in events:
            sessions[event.session].append(event)
        try:
            client = await self._connected()
            async with asyncio.TaskGroup() as group:
                for in_order in sessions.values():
                    group.create_task(self._publish(client, in_order))
        except Exception as error:
            cause = self._last_error or (error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
            await self.disconnect()
            places = ", ".join(server.rpartition("@")[2] for server in self._servers)
            raise EthosError(
                f"NATS at {places} took no events ({str(cause) or type(cause).__name__}). They wait in the store. "
                "Check [plugins.nats], and that the server runs with JetStream on."
            ) from None

    async def disconnect(self) -> None:
        client, self._client, self._last_error = self._client, None, None
        if client:
            with suppress(NatsError, OSError):
                await asyncio.wait_for(client.close(), 2)

    async def _publish(self, client: Client, events: Sequence[Event]) -> None:
        stream, token = client.jetstream(), session_token(events[0].session)
        for event in events:
            await stream.publish(
                f"{self._settings.prefix}.{event.audience}.{token}",
                payload(event, client.max_payload - _HEADER_BYTES),
                stream=self._settings.stream,
                headers={"Nats-Msg-Id": f"{token}:{event.seq}"},
            )

    async def _connected(self) -> Client:
        if self._client and self._client.is_connected:
            return self._client
        await self.disconnect()
        settings = self._settings
        client = self._client = Client()
        await client.connect(
            self._servers,
            name="ethos",
            user=settings.user,
            password=await settings.password.fetch() if settings.password else None,
            token=await settings.token.fetch() if settings.token else None,
            error_cb=self._note_error,
            # These try each server twice and then give up. The client's own retries would hide an outage.
            allow_reconnect=len(self._servers) > 1,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
        )
        self._last_error = None
        try:
            await client.jetstream().stream_info(settings.stream)
        except NotFoundError:
            await client.jetstream().add_stream(
                name=settings.stream,
                subjects=[f"{settings.prefix}.*.*"],
                num_replicas=settings.replicas,
                max_age=settings.max_age_s,
                duplicate_window=min(settings.duplicate_window_s, settings.max_age_s or settings.duplicate_window_s),
            )
        return client

    async def _note_error(self, error: Exception) -> None:
        self._last_error = error
