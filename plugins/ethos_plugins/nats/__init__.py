"""Events to NATS JetStream."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ethos_runtime import ConfigError, hookimpl
from ethos_runtime.config import install_command
from ethos_runtime.events import Sink

from .settings import NatsSettings

if TYPE_CHECKING:
    from .sink import JetStreamSink


class Plugin:
    def __init__(self) -> None:
        self._sink: JetStreamSink | None = None

    @hookimpl
    def ethos_sinks(self, settings: NatsSettings) -> Sink | None:
        if settings.url is None:
            if settings != NatsSettings():
                raise ConfigError('it has no server. Add url = "nats://HOST:4222" to [plugins.nats].')
            return None
        if not find_spec("nats"):
            raise ConfigError(f"it needs nats-py. Run: {install_command('nats')}")
        from .sink import JetStreamSink

        self._sink = JetStreamSink(settings)
        return self._sink

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._sink:
                await self._sink.disconnect()
