"""Sends spans through the OpenTelemetry SDK. Its provider is private: the host's global one is left alone."""

import uuid
from datetime import UTC, datetime, timedelta

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from .settings import Destination
from .spans import Span, Trace

# Short, because the runtime offers a refused batch again, and a process that is closing waits for this.
TIMEOUT_SECONDS = 4
SCOPE = "ethos_runtime"
_EPOCH = datetime.fromtimestamp(0, UTC)


class _GivenIds(IdGenerator):
    span: Span

    def generate_span_id(self) -> int:
        return self.span.id

    def generate_trace_id(self) -> int:
        return self.span.trace.id


class SpanExporter:
    def __init__(self, destination: Destination) -> None:
        self.resource = _resource(destination.service_name)
        self._ids = _GivenIds()
        # The sampler of OTEL_TRACES_SAMPLER decides for a whole trace, so the provider itself keeps every span.
        self._sampler = TracerProvider(resource=self.resource, shutdown_on_exit=False).sampler
        provider = TracerProvider(ALWAYS_ON, self.resource, shutdown_on_exit=False, id_generator=self._ids)
        self._tracer = provider.get_tracer(SCOPE)
        self._otlp = OTLPSpanExporter(destination.traces, headers=destination.headers or None, timeout=TIMEOUT_SECONDS)

    def export(self, spans: list[Span]) -> None:
        recorded = [self._record(span) for span in spans if self._is_sampled(span.trace)]
        # With OTEL_SDK_DISABLED set, none is readable.
        readable = [span for span in recorded if isinstance(span, ReadableSpan)]
        if readable and self._otlp.export(readable) is not SpanExportResult.SUCCESS:
            raise ConnectionError("The collector did not take the spans. Check the settings in [plugins.otel].")

    def _is_sampled(self, whole: Trace) -> bool:
        host = _under(whole.id, whole.host_span, whole.host_flags)
        return self._sampler.should_sample(host, whole.id, "invoke_agent").decision is Decision.RECORD_AND_SAMPLE

    def _record(self, span: Span) -> trace.Span:
        self._ids.span = span
        attributes = span.attributes | {"error.type": span.error}
        recorded = self._tracer.start_span(
            span.name,
            _under(span.trace.id, span.parent),
            trace.SpanKind.CLIENT if span.client else trace.SpanKind.INTERNAL,
            {name: value for name, value in attributes.items() if value is not None},
            [trace.Link(trace.SpanContext(*span.link, is_remote=False))] if span.link else None,
            start_time=_nanoseconds(span.start),
        )
        if span.error:
            recorded.set_status(trace.StatusCode.ERROR)
        recorded.end(_nanoseconds(span.end))
        return recorded


def _resource(service_name: str | None) -> Resource:
    """Each runtime counts its own metrics from zero, so a backend must be able to tell two of one service apart."""
    from_environment = OTELResourceDetector().detect().attributes
    return Resource.create(
        {
            "service.name": service_name or from_environment.get("service.name") or "ethos",
            "service.instance.id": from_environment.get("service.instance.id") or str(uuid.uuid4()),
        }
    )


def _under(trace_id: int, parent: int | None, flags: int = trace.TraceFlags.SAMPLED) -> Context:
    if parent is None:
        return Context()
    span = trace.NonRecordingSpan(trace.SpanContext(trace_id, parent, False, trace.TraceFlags(flags)))
    return trace.set_span_in_context(span, Context())


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000
