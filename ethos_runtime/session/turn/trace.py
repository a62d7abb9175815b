"""The span that a turn runs under, as a W3C `traceparent`. It is logged, since another process may export the spans."""

import re
import sys
from contextvars import ContextVar

# The server sets this to the header of the request that it is handling.
request_traceparent: ContextVar[str | None] = ContextVar("request_traceparent", default=None)

# A version, the trace's id, the span's id and the flags. No id may be all zeros.
_TRACEPARENT = re.compile(
    r"(?P<version>[0-9a-f]{2})-(?P<span>(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?P<more>-.*)?"
)
_VERSION_AND_TRACE = slice(35)


def traceparent_for(given: str | None) -> str | None:
    """That of the turn's option, or else of the server's request, or else of the host's current span."""
    if own := _parsed(given):
        return own
    incoming, current = _parsed(request_traceparent.get()), _current_span()
    if incoming and current and incoming[_VERSION_AND_TRACE] == current[_VERSION_AND_TRACE]:
        return current  # the host has opened a span of its own for the request
    return incoming or current


def _parsed(text: str | None) -> str | None:
    """The standard has a receiver treat a malformed one as absent, so that tracing never fails a request."""
    match = _TRACEPARENT.fullmatch(text.strip()) if text else None
    if not match or match["version"] == "ff" or (match["version"] == "00" and match["more"]):
        return None
    return f"00-{match['span']}"


def _current_span() -> str | None:
    """A host that has not imported OpenTelemetry has no span, so it is never imported here."""
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_current_span is None or not (span := get_current_span().get_span_context()).is_valid:
        return None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
