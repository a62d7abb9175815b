"""The `[plugins.otel]` table, and the addresses that follow from it and from the standard variables."""

import os
from urllib.parse import urlsplit

from attrs import field, frozen

from ethos_runtime import ConfigError, Secret


@frozen(kw_only=True)
class Settings:
    endpoint: str | None = None
    headers: dict[str, Secret] = field(factory=dict)
    service_name: str | None = None
    # Prompts, answers, arguments and results. The conventions leave them out unless asked.
    content: bool = False
    metrics: bool = True
    metrics_endpoint: str | None = None


@frozen(kw_only=True)
class Destination:
    """Where the spans and the metrics go. With no address for `metrics`, none are sent."""

    traces: str
    metrics: str | None
    headers: dict[str, str] = field(repr=False)
    service_name: str | None


def destination_of(settings: Settings) -> Destination:
    """Raises ConfigError if the settings name no collector."""
    headers = {name: secret.reveal() or "" for name, secret in settings.headers.items()}
    for name in (name for name, value in headers.items() if not value):
        raise ConfigError(f"the header {name} is empty. Set {settings.headers[name].env or 'its value'}.")
    traces = _checked("endpoint", _with_path(settings.endpoint, "traces") or _from_environment("traces"))
    return Destination(
        traces=traces, metrics=_metrics_address(settings, traces), headers=headers, service_name=settings.service_name
    )


def wants_metrics(settings: Settings) -> bool:
    return settings.metrics and os.environ.get("OTEL_METRICS_EXPORTER") != "none"


def _metrics_address(settings: Settings, traces: str) -> str | None:
    if not wants_metrics(settings):
        return None
    # The headers are meant for the collector in the settings, so a variable cannot send them to another.
    named = _with_path(settings.metrics_endpoint, "metrics") or (not settings.endpoint and _from_environment("metrics"))
    if named:
        return _checked("metrics_endpoint", named)
    address = urlsplit(traces)
    before, found, after = address.path.rpartition("/v1/traces")
    return address._replace(path=f"{before}/v1/metrics").geturl() if found and after in ("", "/") else None


def _with_path(address: str | None, signal: str) -> str | None:
    return f"{address.rstrip('/')}/v1/{signal}" if address and not urlsplit(address).path.strip("/") else address


def _from_environment(signal: str) -> str | None:
    base = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    return own or (base and f"{base.rstrip('/')}/v1/{signal}")


def _checked(setting: str, address: str | None) -> str:
    if not (address and address.startswith(("http://", "https://"))):
        raise ConfigError(f"set `{setting}` to the collector's OTLP/HTTP address, such as http://localhost:4318.")
    return address
