"""Sends turns, model requests and tool calls to an OpenTelemetry collector. A `[plugins.otel]` table turns it on."""

import os
from importlib.util import find_spec

from attrs import field, frozen

from ethos_runtime import ConfigError, Secret, hookimpl
from ethos_runtime.config import Config
from ethos_runtime.events import Sink

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_NEEDED_MODULES = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")


@frozen(kw_only=True)
class Settings:
    endpoint: str | None = None
    headers: dict[str, Secret] = field(factory=dict)
    service_name: str | None = None
    # Prompts, answers, arguments and results. The conventions leave them out unless asked.
    content: bool = False


class Plugin:
    @hookimpl
    def ethos_sinks(self, settings: Settings, config: Config) -> list[Sink]:
        if "otel" not in config.plugins:
            return []
        if not _installed():
            raise ConfigError("it needs the otel extra. Run: pip install 'ethos-runtime[otel]'")
        endpoint = settings.endpoint or next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
        if not endpoint.startswith(("http://", "https://")):
            raise ConfigError("set `endpoint` to the collector's OTLP/HTTP address, such as http://localhost:4318.")
        headers = {name: secret.reveal() or "" for name, secret in settings.headers.items()}
        for name in (name for name, value in headers.items() if not value):
            raise ConfigError(f"the header {name} is empty. Set {settings.headers[name].env or 'its value'}.")
        from .sink import SpanSink

        return [SpanSink(settings.endpoint, headers, settings.service_name, content=settings.content)]


def _installed() -> bool:
    try:
        return all(map(find_spec, _NEEDED_MODULES))
    except ModuleNotFoundError:
        return False
