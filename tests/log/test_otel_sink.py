import asyncio
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

from ethos_runtime import ConfigError, Personality, Runtime, Usage, defer, tool
from ethos_runtime.providers import ProviderError
from ethos_runtime.server.app import Server
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually
from tests.support.model_server import Fail, ModelServer, Raw, Say, sse
from tests.support.serving import TOKENS, Client

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"


@pytest.fixture
async def collector():
    """An OTLP/HTTP collector on loopback, which refuses the first `refusals` requests."""
    got = SimpleNamespace(spans=[], headers=None, refusals=0, metrics=None)

    async def take(request):
        if got.refusals:
            got.refusals -= 1
            return web.Response(status=400)
        got.headers = request.headers
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            got.resource = attributes(resource.resource)
            got.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")

    async def take_metrics(request):
        (resource,) = ExportMetricsServiceRequest.FromString(await request.read()).resource_metrics
        got.metrics = {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
        got.metrics_path, got.metrics_headers = request.path, request.headers
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    for path in ("/v1/traces", "/otlp/v1/traces", "/spans", "/only/v1/traces"):
        app.router.add_post(path, take)
    for path in ("/v1/metrics", "/otlp/v1/metrics", "/numbers"):
        app.router.add_post(path, take_metrics)
    async with TestServer(app, host="127.0.0.1") as server:
        got.config = lambda **more: {"plugins": {"otel": {"endpoint": str(server.make_url("")), **more}}}
        got.url = str(server.make_url(""))
        yield got


@pytest.fixture
def host():
    """The tracer of a program that embeds the runtime. `ids(name)` gives the trace and the id of its ended span."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def ids(name):
        (context,) = [span.context for span in exporter.get_finished_spans() if span.name == name]
        return f"{context.trace_id:032x}", f"{context.span_id:016x}"

    return SimpleNamespace(span=provider.get_tracer("shop").start_as_current_span, ids=ids)


@tool(needs_approval=True)
def refund() -> str:
    """Pay back."""
    return "Paid."


def turn_spans(collector):
    return [span for span in collector.spans if span.name.startswith("invoke_agent")]


def above(span):
    return span.trace_id.hex(), span.parent_span_id.hex()


def points(collector, metric, *names):
    """The count and the sum of a histogram's series, by the values of these attributes."""
    series = collector.metrics[metric].histogram.data_points
    return {tuple(map(attributes(point).get, names)): (point.count, point.sum) for point in series}


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def parents(spans):
    names = {span.span_id: span.name for span in spans}
    return Counter((span.name, names[span.parent_span_id] if span.parent_span_id else None) for span in spans)


async def test_a_turn_is_one_trace_with_inner_calls_under_their_script(record, collector, monkeypatch):
    monkeypatch.setenv("COLLECTOR_KEY", "key-0123456789")
    await record(config=collector.config(headers={"x-key": {"env": "COLLECTOR_KEY"}}))
    spans, turn = collector.spans, "invoke_agent test"
    assert parents(spans) == {
        (turn, None): 1,
        ("chat model", turn): 5,
        **{(f"execute_tool {name}", turn): 1 for name in ("run_code", "clarify", "report")},
        ("execute_tool read_file", "execute_tool run_code"): 11,
    }
    assert len({span.trace_id for span in spans}) == 1
    assert collector.headers["x-key"] == "key-0123456789"
    root = spans[-1]
    assert all(root.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    assert attributes(spans[1])["gen_ai.usage.input_tokens"] == 1000
    assert [attributes(span)["error.type"] for span in spans if span.status.code] == ["_OTHER", "not_found"]
    assert "onerror" not in str(spans), "content stays out unless it is asked for"


async def test_content_is_sent_on_request_and_every_name_is_one_of_the_conventions(record, collector):
    await record(config=collector.config(content=True))
    assert "**Ten** files" in attributes(collector.spans[-1])["gen_ai.output.messages"]
    used = {name for span in collector.spans for name in attributes(span) if name.startswith("gen_ai.")}
    assert {"gen_ai.tool.call.arguments", "gen_ai.tool.call.result"} < used
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


async def test_refused_spans_come_again_and_a_delegated_turn_joins_its_parents_trace(open_runtime, collector):
    collector.refusals = 1
    model = ScriptedModel(call("delegate_task", task="Look"), "Found it", "Done")
    runtime = await open_runtime(model=model, toolset=["delegate_task"], config=collector.config())
    await runtime.session().ask("Go")
    await eventually(lambda: len(collector.spans) == 6)
    await runtime.aclose()
    assert parents(collector.spans)["invoke_agent test", "execute_tool delegate_task"] == 1
    assert len({span.trace_id for span in collector.spans}) == 1


async def test_each_failed_request_is_one_error_span_under_its_model(open_runtime, collector):
    async with ModelServer("anthropic") as server:
        broken_off = Raw(sse(server.events(Say("Half"))[:2]))
        server.replies = [Fail(529), broken_off, Fail(401)]
        config = {
            "providers": {"p": server.endpoint},
            "fallback_models": ["p:spare"],
            "retries": {"attempts": 2, "first_delay_s": 0},
        }
        runtime = await open_runtime(model="p:first", tools=[], config=config | collector.config())
        await runtime.session().ask("Go")
    await runtime.aclose()
    requests = collector.spans[:-1]
    assert [span.name for span in requests] == ["chat first", "chat first", "chat spare"]
    assert [attributes(span)["error.type"] for span in requests] == ["529", "_OTHER", "401"]
    assert all(span.status.code == span.status.STATUS_CODE_ERROR for span in requests)
    assert attributes(requests[1])["gen_ai.usage.input_tokens"] == 100


@pytest.mark.parametrize(
    ("resource", "variable", "setting", "name"),
    [
        ("team=a", "", None, "ethos"),
        ("service.name=shop,team=a", "", None, "shop"),
        ("service.name=shop,team=a", "till", None, "till"),
        ("service.name=shop,team=a", "till", "mine", "mine"),
    ],
)
async def test_the_service_is_named_as_the_conventions_say(
    open_runtime, collector, monkeypatch, resource, variable, setting, name
):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", resource)
    monkeypatch.setenv("OTEL_SERVICE_NAME", variable)
    runtime = await open_runtime(model=ScriptedModel("Hi"), tools=[], config=collector.config(service_name=setting))
    await runtime.session().ask("Go")
    await runtime.aclose()
    assert collector.resource["service.name"] == name
    assert collector.resource["team"] == "a"


def test_a_missing_endpoint_or_extra_is_explained(monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    with pytest.raises(ConfigError, match="set `endpoint`"):
        Runtime(config={"plugins": {"otel": {}}})
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    with pytest.raises(ConfigError, match=r"pip install 'ethos-runtime\[otel\]'"):
        Runtime(config={"plugins": {"otel": {}}})


async def test_each_turn_goes_under_the_span_that_is_current_when_it_starts(open_runtime, collector, host):
    model = ScriptedModel(call("delegate_task", task="Look"), "Found it", "Done", "Hi", "Hi", "Hi")
    runtime = await open_runtime(model=model, toolset=["delegate_task"], config=collector.config())

    async def handle(name):
        with host.span(name):
            await runtime.session(name).ask("Go")

    await handle("first")
    await asyncio.gather(handle("second"), handle("third"))
    await runtime.session("alone").ask("Go")
    await runtime.aclose()
    turns = {attributes(span)["gen_ai.conversation.id"]: span for span in turn_spans(collector)}
    assert [above(turns[name]) for name in ("first", "second", "third")] == [
        host.ids(name) for name in ("first", "second", "third")
    ]
    assert not turns["alone"].parent_span_id
    in_first = [span for span in collector.spans if span.trace_id.hex() == host.ids("first")[0]]
    assert parents([*in_first[:-1], type(in_first[-1])(name="turn", span_id=in_first[-1].span_id)]) == {
        ("turn", None): 1,
        ("chat model", "turn"): 2,
        ("execute_tool delegate_task", "turn"): 1,
        ("invoke_agent test", "execute_tool delegate_task"): 1,
        ("chat model", "invoke_agent test"): 1,
    }


@pytest.mark.parametrize(
    ("given", "is_taken"),
    [
        (TRACEPARENT, True),
        (f" cc-{TRACE}-{SPAN}-01-more ", True),
        (f"{TRACEPARENT}-more", False),
        (f"ff-{TRACE}-{SPAN}-01", False),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (TRACEPARENT.upper(), False),
        ("", False),
    ],
)
async def test_a_traceparent_outranks_the_current_span_unless_it_is_malformed(open_runtime, host, given, is_taken):
    runtime = await open_runtime(model=ScriptedModel("Hi"), tools=[], store="memory")
    with host.span("poll"):
        assert (await runtime.session().ask("Go", traceparent=given)).status == "completed"
    (start,) = [event async for event in runtime.events(types=["turn_start"])]
    assert tuple(start.traceparent.split("-")[:3]) == ("00", *((TRACE, SPAN) if is_taken else host.ids("poll")))


async def test_the_servers_turns_go_under_their_own_requests_header(open_runtime, collector, monkeypatch):
    for name, value in TOKENS.items():
        monkeypatch.setenv(name, value)
    runtime = await open_runtime(model=ScriptedModel(*["Hi"] * 5), tools=[], config=collector.config())
    said = {"id": "m", "role": "user", "content": "Go"}
    requests = [
        ("/v1/sessions/s/messages", {"text": "Go"}, TRACEPARENT),
        ("/v1/chat/completions", {"model": "default", "messages": [said]}, TRACEPARENT),
        ("/v1/ag-ui", {"threadId": "t", "runId": "r", "messages": [said]}, TRACEPARENT),
        ("/v1/sessions/s/messages", {"text": "Go"}, None),
        ("/v1/sessions/s/messages", {"text": "Go"}, "nonsense"),
    ]
    async with Server(runtime, port=0) as server, Client(server.url) as client:
        for path, body, header in requests:
            async with client.request("POST", path, json=body, headers={"traceparent": header}) as response:
                assert response.status == 200, await response.text()
                await response.read()
    await runtime.aclose()
    assert [above(span) for span in turn_spans(collector)[:3]] == [(TRACE, SPAN)] * 3
    assert [span.parent_span_id for span in turn_spans(collector)[3:]] == [b"", b""]


@pytest.mark.parametrize("traceparent", [TRACEPARENT, None])
async def test_a_resume_after_a_restart_links_to_its_pause(open_runtime, collector, host, traceparent):
    first = await open_runtime(model=ScriptedModel(call("refund")), tools=[refund], config=collector.config())
    await first.session("s").ask("Refund", approve=defer, traceparent=traceparent)
    await first.aclose()
    second = await open_runtime(model=ScriptedModel("Done"), tools=[refund], config=collector.config())
    with host.span("click"):
        await second.session("s").resume(True)
    await second.aclose()
    paused, resumed = turn_spans(collector)
    assert [(link.trace_id, link.span_id) for link in resumed.links] == [(paused.trace_id, paused.span_id)]
    assert above(resumed) == host.ids("click")
    assert [span for span in collector.spans if span.links] == [resumed]
    assert (attributes(paused)["ethos.turn.cause"], paused.status.code) == ("held_calls", 0)


async def test_a_turns_span_names_the_personality_that_it_was_handed_to(open_runtime, collector):
    model, triage = ScriptedModel(call("handoff", to="assistant"), "Done"), Personality(id="t", handoffs=["assistant"])
    runtime = await open_runtime(model=model, personality=triage, config=collector.config())
    await runtime.session("s").ask("Hello")
    await runtime.aclose()
    assert [attributes(span)["ethos.turn.handed_to"] for span in turn_spans(collector)] == ["assistant"]


async def test_a_sink_that_takes_over_in_the_middle_of_a_turn_finishes_the_hosts_trace(open_runtime, collector):
    may_end = asyncio.Event()

    @tool
    async def wait() -> str:
        """Wait."""
        await may_end.wait()
        return "Waited."

    worker = await open_runtime(model=ScriptedModel(call("wait"), "Done"), tools=[wait])
    exporter = await open_runtime(config=collector.config())
    async with worker.session("s").turn("Go", traceparent=TRACEPARENT) as turn:
        await eventually(lambda: collector.spans)
        await exporter.aclose()
        may_end.set()
        await turn.wait()
    await worker.delete_session("s")
    await (await open_runtime(config=collector.config())).aclose()
    names = ["chat model", "execute_tool wait", "chat model", "invoke_agent default"]
    assert [(span.name, span.trace_id.hex()) for span in collector.spans] == [(name, TRACE) for name in names]
    assert above(collector.spans[-1]) == (TRACE, SPAN)


@pytest.mark.parametrize(("sampler", "spans"), [(None, 0), ("always_on", 2)])
async def test_a_trace_that_the_host_drops_has_no_spans_but_is_counted(
    open_runtime, collector, monkeypatch, sampler, spans
):
    if sampler:
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    runtime = await open_runtime(model=ScriptedModel("Hi"), tools=[], config=collector.config())
    await runtime.session().ask("Go", traceparent=f"00-{TRACE}-{SPAN}-00")
    await runtime.aclose()
    assert len(collector.spans) == spans
    assert points(collector, "gen_ai.invoke_agent.duration")[()][0] == 1


async def test_tokens_and_durations_are_counted_once_as_the_conventions_say(open_runtime, collector):
    collector.refusals = 1
    model = ScriptedModel(
        [call("refund"), call("made_up"), Usage(input_tokens=1000, output_tokens=50)],
        ["Done", Usage(input_tokens=1200, output_tokens=7)],
        ProviderError("auth"),
    )
    runtime = await open_runtime(model=model, tools=[refund], config=collector.config(headers={"x-key": "0123456789"}))
    await runtime.session().ask("Go", approve=lambda *_: True)
    await runtime.session().ask("Go")
    await runtime.session().add("Overheard")
    await eventually(lambda: len(turn_spans(collector)) == 3)
    await runtime.aclose()

    tokens, requests = gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE, gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION
    assert points(collector, tokens, "gen_ai.token.type", "gen_ai.operation.name", "gen_ai.request.model") == {
        ("input", "chat", "model"): (2, 2200),
        ("output", "chat", "model"): (2, 57),
    }
    answered = [span for span in collector.spans if span.name == "chat model" and not span.status.code]
    seconds = sum(span.end_time_unix_nano - span.start_time_unix_nano for span in answered) / 1e9
    assert points(collector, requests, "error.type")[None,] == (2, pytest.approx(seconds))
    assert points(collector, requests, "error.type")["_OTHER",][0] == 1
    assert points(collector, gen_ai_metrics.GEN_AI_CLIENT_OPERATION_TIME_TO_FIRST_CHUNK)[()][0] == 2
    turns = points(collector, "gen_ai.invoke_agent.duration", "gen_ai.agent.name", "error.type")
    assert {key: count for key, (count, _) in turns.items()} == {("default", None): 1, ("default", "provider"): 1}
    tools = points(collector, "gen_ai.execute_tool.duration", "gen_ai.tool.name", "error.type")
    assert tools.keys() == {("refund", None), ("_OTHER", "not_available")}

    def shape(name):
        bounds = collector.metrics[name].histogram.data_points[0].explicit_bounds
        return collector.metrics[name].unit, len(bounds), bounds[0], bounds[-1]

    assert (shape(tokens), shape(requests)) == (("{token}", 14, 1, 67108864), ("s", 14, 0.01, 81.92))
    assert collector.metrics_headers["x-key"] == "0123456789"


@pytest.mark.parametrize(
    ("settings", "variables", "path", "warning"),
    [
        ({"endpoint": "/otlp/v1/traces"}, {"OTLP_METRICS_ENDPOINT": "/numbers"}, "/otlp/v1/metrics", None),
        ({"endpoint": "/spans", "metrics_endpoint": "/numbers"}, {}, "/numbers", None),
        ({}, {"OTLP_ENDPOINT": "/otlp/"}, "/otlp/v1/metrics", None),
        ({}, {"OTLP_TRACES_ENDPOINT": "/spans", "OTLP_METRICS_ENDPOINT": "/numbers"}, "/numbers", None),
        ({"endpoint": "", "metrics": False}, {}, None, None),
        ({"endpoint": "/spans"}, {}, None, "set `metrics_endpoint`"),
        ({"endpoint": "/only/v1/traces"}, {}, None, "did not take the metrics"),
    ],
)
async def test_metrics_go_beside_the_spans_and_never_hold_them_up(
    open_runtime, collector, monkeypatch, caplog, settings, variables, path, warning
):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_{name}", collector.url + value)
    settings = {name: collector.url + value if isinstance(value, str) else value for name, value in settings.items()}
    runtime = await open_runtime(model=ScriptedModel("Hi"), tools=[], config={"plugins": {"otel": settings}})
    await runtime.session().ask("Go")
    await runtime.aclose()
    assert len(collector.spans) == 2
    assert (collector.metrics and collector.metrics_path) == path
    warnings = [record.message for record in caplog.records if record.name == "ethos_runtime"]
    assert [warning in message for message in warnings] == ([True] if warning else [])
