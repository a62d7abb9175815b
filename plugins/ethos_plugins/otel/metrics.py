"""The GenAI conventions' histograms of tokens and durations. They are taken from the spans, so the two agree."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from .export import SCOPE, TIMEOUT_SECONDS
from .settings import Destination
from .spans import Span

# The bounds of the buckets are those that the conventions advise.
_TOKEN_BOUNDS = [4**power for power in range(14)]
_CALL_BOUNDS = [0.01 * 2**power for power in range(14)]
_TURN_BOUNDS = [0.1 * 2**power for power in range(13)]
log = logging.getLogger("ethos_runtime")


class Metrics:
    """The SDK sends them from a thread of its own, once a minute and at `close`."""

    def __init__(self, destination: Destination, resource: Resource) -> None:
        otlp = _Exporter(destination.metrics, headers=destination.headers or None, timeout=TIMEOUT_SECONDS)
        # An exemplar would name the span that is current in the sink, which has nothing to do with the turn.
        self._provider = MeterProvider(
            [PeriodicExportingMetricReader(otlp)], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        meter = self._provider.get_meter(SCOPE)
        self._tokens, self._request, self._first_chunk, self._turn, self._tool = (
            meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)
            for name, unit, bounds in (
                ("gen_ai.client.token.usage", "{token}", _TOKEN_BOUNDS),
                ("gen_ai.client.operation.duration", "s", _CALL_BOUNDS),
                ("gen_ai.client.operation.time_to_first_chunk", "s", _CALL_BOUNDS),
                ("gen_ai.invoke_agent.duration", "s", _TURN_BOUNDS),
                ("gen_ai.execute_tool.duration", "s", _CALL_BOUNDS),
            )
        )

    def record(self, spans: Iterable[Span]) -> None:
        for span in spans:
            facts, seconds = span.attributes | {"error.type": span.error}, (span.end - span.start).total_seconds()
            match facts["gen_ai.operation.name"]:
                case "chat":
                    self._record_request(facts, seconds)
                # A turn with no model, such as a rewind, is no work of the agent's.
                case "invoke_agent" if "gen_ai.request.model" in facts:
                    self._turn.record(seconds, _only(facts, "gen_ai.agent.name", "error.type"))
                case "execute_tool":
                    if facts["ethos.tool.blocked_by"] in ("toolset", "budget"):
                        facts["gen_ai.tool.name"] = "_OTHER"  # a name that a model made up would be a new series
                    self._tool.record(seconds, _only(facts, "gen_ai.tool.name", "gen_ai.tool.type", "error.type"))

    def close(self) -> None:
        self._provider.shutdown(timeout_millis=(TIMEOUT_SECONDS + 1) * 1000)

    def _record_request(self, facts: Mapping[str, Any], seconds: float) -> None:
        request = _only(facts, "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model")
        self._request.record(seconds, request | _only(facts, "error.type"))
        for kind in ("input", "output"):
            if (tokens := facts.get(f"gen_ai.usage.{kind}_tokens")) is not None:
                self._tokens.record(tokens, request | {"gen_ai.token.type": kind})
        if (wait_ms := facts.get("ethos.request.first_token_ms")) is not None:
            self._first_chunk.record(wait_ms / 1000, request)


class _Exporter(OTLPMetricExporter):
    """It says once what to do about a refusal, since many collectors take only spans."""

    _has_warned = False

    def export(self, *arguments: Any, **options: Any) -> MetricExportResult:
        result = super().export(*arguments, **options)
        if result is not MetricExportResult.SUCCESS and not self._has_warned:
            self._has_warned = True
            log.warning("The collector did not take the metrics. Check [plugins.otel], or set `metrics = false` there.")
        return result


def _only(facts: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: facts[name] for name in names if facts.get(name) is not None}
