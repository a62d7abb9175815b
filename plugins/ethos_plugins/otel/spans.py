"""From events to spans, by OpenTelemetry's GenAI conventions.

Ids are hashes of the runtime's own, so a span that is sent twice is the same span, and one process can finish
a trace that another began.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from attrs import evolve, field, frozen

from ethos_runtime.events import Event, Handoff, Notice, ToolEnd, ToolStart, TurnEnd, TurnStart, UsageEvent

# A process that is killed leaves starts with no ends.
_MAX_OPEN = 10_000
_PROVIDERS = {"openai-chat": "openai", "openai-responses": "openai", "gemini": "gcp.gemini"}
# Each failed request gives exactly one notice, of one of these kinds.
_FAILURES = ("retry", "fallback", "request_failed")


@frozen
class Trace:
    """A trace that the host began has the id and the flags of the host's span. Otherwise a turn is its root."""

    id: int
    host_span: int | None = None
    host_flags: int = 0


@frozen(kw_only=True)
class Span:
    name: str
    trace: Trace
    id: int
    parent: int | None
    start: datetime
    end: datetime
    attributes: dict[str, Any]
    client: bool = False
    error: str | None = None
    # For a resume, the trace and the id of the paused turn's span.
    link: tuple[int, int] | None = None


@frozen(kw_only=True)
class _Open:
    """What is known of a turn or a call before its end."""

    trace: Trace
    parent: int | None = None
    start: datetime
    attributes: dict[str, Any] = field(factory=dict)
    link: tuple[int, int] | None = None


@frozen(kw_only=True)
class _Asking:
    """What is known of a turn's next model request. No event marks its start, so the turn's last event stands in."""

    model: str | None = None
    since: datetime
    # A failed request may be counted too, so its span waits for the turn's next event to say which it was.
    counted: Span | None = None


@frozen(kw_only=True)
class Tracker:
    content: bool
    # By span id, oldest first.
    open: dict[int, _Open] = field(factory=dict)
    # By the span id of the turn.
    asking: dict[int, _Asking] = field(factory=dict)
    # By the id of the turn.
    paused_traces: dict[str, Trace] = field(factory=dict)

    def follows(self, turn: str) -> bool:
        return _id("turn", turn) in self.open

    def after(self, events: Sequence[Event], paused: Sequence[TurnStart] = ()) -> tuple["Tracker", list[Span]]:
        """The spans that these events finish. This tracker is left as it was, in case they are offered again.

        `paused` has the starts of the turns that they resume.
        """
        paused_traces = {start.turn: _trace_of(start) for start in paused}
        later = evolve(self, open=dict(self.open), asking=dict(self.asking), paused_traces=paused_traces)
        spans = [span for event in events for span in later._take(event) if span]
        still_open = dict(list(later.open.items())[-_MAX_OPEN:])
        asking = {turn_id: known for turn_id, known in later.asking.items() if turn_id in still_open}
        return evolve(later, open=still_open, asking=asking), spans

    def _take(self, event: Event) -> Iterator[Span | None]:
        turn_id = _id("turn", event.turn)
        turn = self.open.setdefault(turn_id, _Open(trace=_trace_of(event), start=event.time))
        yield from self._follow_requests(event, turn.trace, turn_id)
        yield self._follow_work(event, turn, turn_id)

    def _follow_requests(self, event: Event, trace: Trace, turn_id: int) -> Iterator[Span | None]:
        asking = self.asking.get(turn_id) or _Asking(since=event.time)
        span, model, since, counted = asking.counted, asking.model, event.time, None
        match event:
            case TurnStart() | Handoff():
                model = event.model
            case UsageEvent():
                model, counted = event.model, _request_span(event, trace, turn_id)
            case Notice() if event.kind in _FAILURES:
                if span and not _is_same_try(span, event):
                    yield span
                    span = None
                span = _failed_request_span(event, evolve(asking, counted=span), trace, turn_id)
                model = event.next_model or model
                since += timedelta(seconds=event.retry_in_s or 0)
        self.asking[turn_id] = _Asking(model=model, since=since, counted=counted)
        yield span

    def _follow_work(self, event: Event, turn: _Open, turn_id: int) -> Span | None:
        match event:
            case TurnStart():
                self.open[turn_id] = self._begin_turn(event, turn)
            case Handoff():
                self.open[turn_id] = evolve(turn, attributes=turn.attributes | {"ethos.turn.handed_to": event.to})
            case ToolStart():
                given = {"gen_ai.tool.call.arguments": json.dumps(event.args)} if self.content else {}
                self.open[_id(event.session, event.call_id)] = evolve(turn, start=event.time, attributes=given)
            case ToolEnd():
                return self._tool_span(event, turn.trace, turn_id)
            case TurnEnd():
                return self._turn_span(event, self.open.pop(turn_id), turn_id)
        return None

    def _begin_turn(self, event: TurnStart, turn: _Open) -> _Open:
        attributes = {"gen_ai.agent.name": event.personality, "ethos.turn.continues": event.continues}
        attributes |= _model(event.model)
        if event.resumes:
            attributes["ethos.turn.resumes"] = event.resumes
            if paused_trace := self.paused_traces.get(event.resumes):
                turn = evolve(turn, link=(paused_trace.id, _id("turn", event.resumes)))
        if self.content and event.text:
            attributes["gen_ai.input.messages"] = _messages("user", event.text)
        # A delegated turn's session is its parent's, a slash and a name.
        session = event.session
        while event.parent and (session := session.rpartition("/")[0]):
            if caller := self.open.get(call_id := _id(session, event.parent)):
                return evolve(turn, trace=caller.trace, parent=call_id, attributes=attributes)
        return evolve(turn, parent=turn.trace.host_span, attributes=attributes)

    def _turn_span(self, end: TurnEnd, turn: _Open, turn_id: int) -> Span:
        ending = {"ethos.turn.status": end.status, "ethos.turn.cause": end.cause}
        attributes = _common("invoke_agent", end) | turn.attributes | ending
        if self.content and end.text:
            finish = {"completed": "stop", "paused": "tool_call"}.get(end.status, "error")
            attributes["gen_ai.output.messages"] = _messages("assistant", end.text, finish_reason=finish)
        if self.content:
            attributes["ethos.turn.reason"] = end.reason
        return Span(
            name=f"invoke_agent {attributes.get('gen_ai.agent.name') or ''}".strip(),
            trace=turn.trace,
            id=turn_id,
            parent=turn.parent,
            start=turn.start,
            end=end.time,
            attributes=attributes,
            error=end.cause or "_OTHER" if end.status in ("failed", "halted") else None,
            link=turn.link,
        )

    def _tool_span(self, end: ToolEnd, trace: Trace, turn_id: int) -> Span:
        started = self.open.pop(span_id := _id(end.session, end.call_id), None)
        parent = _id(end.session, end.parent_id) if end.parent_id else turn_id
        if parent not in self.open and "ethos.turn.resumes" in self.open[turn_id].attributes:
            parent = turn_id  # its script ran in the paused turn, whose span has ended
        attributes = {
            "gen_ai.tool.name": end.tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": end.call_id,
            "gen_ai.tool.call.result": end.result if self.content else None,
            "ethos.tool.result_chars": end.result_chars,
            "ethos.tool.blocked_by": end.blocked_by,
        }
        return Span(
            name=f"execute_tool {end.tool}",
            trace=trace,
            id=span_id,
            parent=parent,
            start=started.start if started else end.time - timedelta(milliseconds=end.duration_ms),
            end=end.time,
            attributes=_common("execute_tool", end) | attributes | (started.attributes if started else {}),
            error=None if end.ok or end.code == "pending" else end.code or "_OTHER",
        )


def _trace_of(first: Event) -> Trace:
    """The trace of the turn whose first event this is, unless it works for a call of another."""
    if isinstance(first, TurnStart) and first.traceparent:
        _, trace, span, flags = (int(number, 16) for number in first.traceparent.split("-"))
        return Trace(trace, span, flags)
    return Trace(_id(first.turn, size=16))


def _request_span(usage: UsageEvent, trace: Trace, turn_id: int) -> Span:
    attributes = {
        **_model(usage.model),
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.response.finish_reasons": [usage.finish_reason] if usage.finish_reason else None,
        "ethos.usage.cost_usd": usage.cost_usd,
        "ethos.request.step": usage.step,
        "ethos.request.first_token_ms": usage.first_token_ms,
    }
    return Span(
        name=f"chat {attributes.get('gen_ai.request.model', '')}".strip(),
        trace=trace,
        id=_id(usage.turn, str(usage.seq)),
        parent=turn_id,
        start=usage.time - timedelta(milliseconds=usage.duration_ms),
        end=usage.time,
        attributes=_common("chat", usage) | attributes,
        client=True,
    )


def _is_same_try(counted: Span, failure: Notice) -> bool:
    """The count may be that of the step before, and a request that is refused outright has none."""
    return counted.attributes["ethos.request.step"] == failure.step and not failure.http_status


def _failed_request_span(notice: Notice, asking: _Asking, trace: Trace, turn_id: int) -> Span:
    """Its `error.type` is the HTTP status, where there was one."""
    error, model = str(notice.http_status or "_OTHER"), _model(notice.model or asking.model)
    if asking.counted:
        return evolve(asking.counted, error=error)
    return Span(
        name=f"chat {model.get('gen_ai.request.model', '')}".strip(),
        trace=trace,
        id=_id(notice.turn, str(notice.seq)),
        parent=turn_id,
        start=min(asking.since, notice.time),
        end=notice.time,
        attributes=_common("chat", notice) | model | {"ethos.request.step": notice.step},
        client=True,
        error=error,
    )


def _common(operation: str, event: Event) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.conversation.id": event.session,
        "ethos.turn.id": event.turn,
        "ethos.tenant": event.tenant,
    }


def _model(model: str | None) -> dict[str, Any]:
    provider, _, name = (model or "").partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name} if name else {}


def _messages(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])


def _id(*parts: str, size: int = 8) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=size).digest())
