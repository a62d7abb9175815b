import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually
from tests.support.model_server import Fail, ModelServer, Raw, Say, sse


@pytest.fixture
async def collector():
    """An OTLP/HTTP collector on loopback, which refuses the first `refusals` requests."""
    got = SimpleNamespace(spans=[], headers=None, refusals=0)

    async def take(request):
        if got.refusals:
            got.refusals -= 1
            return web.Response(status=400)
        got.headers = request.headers
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            got.resource = attributes(resource.resource)
            got.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", take)
    async with TestServer(app, host="127.0.0.1") as server:
        got.config = lambda **more: {"plugins": {"otel": {"endpoint": str(server.make_url("")), **more}}}
        yield got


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
    await eventually(lambda: any(span.name.startswith("invoke_agent") for span in collector.spans))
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
    await eventually(lambda: collector.spans)
    assert collector.resource["service.name"] == name
    assert collector.resource["team"] == "a"


def test_a_missing_endpoint_or_extra_is_explained(monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    with pytest.raises(ConfigError, match="set `endpoint`"):
        Runtime(config={"plugins": {"otel": {}}})
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    with pytest.raises(ConfigError, match=r"pip install 'ethos-runtime\[otel\]'"):
        Runtime(config={"plugins": {"otel": {}}})
