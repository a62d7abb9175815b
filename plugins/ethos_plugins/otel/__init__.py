"""Sends turns, model requests and tool calls to an OpenTelemetry collector. A `[plugins.otel]` table turns it on."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ethos_runtime import ConfigError, Runtime, hookimpl
from ethos_runtime.config import Config, install_command
from ethos_runtime.events import Sink

from .settings import Settings, destination_of, wants_metrics

if TYPE_CHECKING:
    from .sink import TelemetrySink

_NEEDED_MODULES = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
log = logging.getLogger("ethos_runtime")


class Plugin:
    def __init__(self) -> None:
        self._sink: TelemetrySink | None = None

    @hookimpl
    def ethos_sinks(self, settings: Settings, config: Config) -> Sink | None:
        if "otel" not in config.plugins:
            return None
        if not _installed():
            raise ConfigError(f"it needs the otel extra. Run: {install_command('otel')}")
        destination = destination_of(settings)
        if wants_metrics(settings) and not destination.metrics:
            log.warning("No metrics are sent. Under [plugins.otel], set `metrics_endpoint`, or `metrics = false`.")
        from .sink import TelemetrySink

        self._sink = TelemetrySink(destination, content=settings.content)
        return self._sink

    @hookimpl(specname="ethos_lifespan")
    def ethos_lend_the_log(self, runtime: Runtime) -> None:
        """A lifespan that asks for the runtime ends before the sinks do, so the one below cannot do this."""
        if self._sink:
            self._sink.look_back_in(runtime)

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._sink:
                await self._sink.aclose()


def _installed() -> bool:
    try:
        return all(map(find_spec, _NEEDED_MODULES))
    except ModuleNotFoundError:
        return False
