"""Streams that break, services that refuse, and what the runtime does next."""

import json
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.providers import Message, Request, Text, TextChunk, http
from ethos_runtime.providers.failures import http_error
from tests.support.model_server import Call, Fail, Raw, Say, provider_of, sse
from tests.support.turns import events_of, of_type
from tests.support.wire_streams import chat_chunk

ERROR_EVENTS = {
    "openai-chat": [{"error": {"message": "Upstream fell over", "code": 502}}, chat_chunk({}, "error")],
    "openai-responses": [
        {"type": "error", "code": "server_error", "message": "Upstream fell over"},
        {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Upstream fell over"}}},
    ],
    "anthropic": [{"type": "error", "error": {"type": "overloaded_error", "message": "Upstream fell over"}}],
}


def notices(events):
    return [notice for notice in of_type(events, "notice") if notice.kind != "sandbox"]


def unfinished(server):
    """A reply with text and a whole call, up to the event that would give its finish reason."""
    events = server.events(Say("Half an answer", [Call("double", {"n": 1})]))
    return events[: -1 if server.api == "openai-responses" else -2]


async def test_a_stream_cut_at_any_event_is_never_an_answer(api, serve, connect, ran):
    server = await serve(api)
    session = await connect(server, config={"retries": {"attempts": 1}})
    events = unfinished(server)
    for count in range(len(events) + 1):
        for ending in (Raw(sse(events[:count])), Raw(sse(events[:count])[:-9]), Raw(sse(events[:count]), "drop")):
            server.replies = [ending]
            assert (await session.ask("go")).status == "failed"
    server.replies = ["whole"]
    assert (await session.ask("again")).text == "whole"
    assert ran == []
    assert {entry[0] for entry in server.histories[-1]} == {"user"}


async def test_a_broken_stream_is_retried_and_the_user_is_told_that_it_restarts(api, serve, connect, ran):
    server = await serve(api)
    session, start = await connect(server), sse(unfinished(server))
    finish = sse(server.events(Say())[-2:])
    for ending in (b"", b"data: [DONE]\n\n", b"data: <html>\n\n", *(sse([e]) + finish for e in ERROR_EVENTS[api])):
        server.replies = [Raw([start, ending], pause=0.01), "whole"]
        events, result = await events_of(session.turn("go"))
        (notice,) = notices(events)
        shown = "".join(event.text for event in of_type(events[events.index(notice) :], "text_delta"))
        assert result.text == "whole"
        assert shown == "whole"
        assert ran == []
        assert (notice.audience == "user") == bool(of_type(events[: events.index(notice)], "text_delta"))
        assert (notice.audience == "user") == ("starts again" in notice.message)


async def test_a_failed_try_that_the_service_counted_is_in_the_usage_and_the_cost(api, serve, connect):
    server = await serve(api)
    events = server.events(Say("Half", tokens=(1000, 1, 0, 0)))
    counted = {
        "anthropic": events[0],
        "openai-chat": events[-1],
        "openai-responses": events[-1] | {"type": "response.failed"},
    }
    server.replies = [Raw(sse([counted[api]])), Say("whole", tokens=(1000, 1, 0, 0))]
    events, result = await events_of((await connect(server, settings={"price": {"input": 1, "output": 0}})).turn("go"))
    assert [event.input_tokens for event in of_type(events, "usage")] == [1000, 1000]
    assert result.text == "whole"
    assert result.usage.cost_usd == 0.002


async def test_a_cancelled_try_is_counted_too(serve, connect):
    server = await serve("anthropic")
    server.replies = [Raw(sse(unfinished(server)), "hang")]
    session = await connect(server)
    async with session.turn("go") as turn:
        async for _ in turn.events(audience="user"):
            session.cancel()
    assert turn.result.status == "cancelled"
    assert turn.result.usage.input_tokens == 100


async def test_comments_crlf_and_any_split_of_the_bytes_are_accepted(api, serve, connect):
    server = await serve(api)
    body = sse(server.events(Say("雪 and 🙂\u2028"))).replace(b"\\u96ea", "雪".encode())
    body = (b": hello\n\ndata:\n\n" + body.replace(b"\n\n", b"\n\n: ping\n\n")).replace(b"\n", b"\r\n")
    server.replies = [Raw([body[start : start + 7] for start in range(0, len(body), 7)])]
    assert (await (await connect(server)).ask("go")).text == "雪 and 🙂\u2028"


@pytest.mark.parametrize("then", ["hang", "drop"])
async def test_what_a_server_does_after_the_last_event_does_not_matter(api, serve, connect, monkeypatch, then):
    monkeypatch.setattr(http, "_CLOSING_SECONDS", 0.01)
    server = await serve(api)
    server.replies = [Raw(sse(server.events(Say("whole"))) + b"data: [DONE]\n\n", then, pause=0.02)]
    assert (await (await connect(server)).ask("go")).text == "whole"


@pytest.mark.parametrize(
    "trouble", [Fail(429, headers={"Retry-After": "0"}), Fail(500), Fail(529), Fail(502, "<html>")]
)
async def test_lasting_trouble_is_retried_and_then_goes_to_the_fallback(api, serve, connect, trouble):
    server, spare = await serve(api, trouble, trouble, "back"), await serve("openai-chat", "from the spare")
    session = await connect(server, spare=spare)
    events, result = await events_of(session.turn("go"))
    assert result.text == "from the spare"
    assert [notice.kind for notice in notices(events)] == ["retry", "fallback"]
    assert [event.model for event in of_type(events, "usage")] == ["spare:m"]
    assert (await session.ask("and now?")).text == "back"


async def test_a_turn_that_fell_back_stays_with_the_fallback(serve, connect):
    server = await serve("anthropic", Fail(503), Fail(503))
    spare = await serve("openai-chat", Say(calls=[Call("double", {"n": 1})]), "done")
    assert (await (await connect(server, spare=spare)).ask("go")).text == "done"
    assert len(server.requests) == 2


async def test_the_turn_fails_with_the_last_cause_when_every_model_does(serve, connect):
    server, spare = await serve("anthropic", Fail(503), Fail(503)), await serve("openai-chat", Fail(500), Fail(502))
    result = await (await connect(server, spare=spare)).ask("go")
    assert result.status == "failed"
    assert "answered 502: Not now" in result.detail


async def test_a_fallback_that_cannot_be_used_does_not_hide_the_next(serve, connect):
    server, spare = await serve("anthropic", Fail(503), Fail(503)), await serve("openai-chat", Fail(404), "the last")
    session = await connect(server, spare=spare, config={"fallback_models": ["spare:retired", "spare:m"]})
    assert (await session.ask("go")).text == "the last"


async def test_a_stall_is_retried_and_then_goes_to_the_fallback(api, serve, connect, caplog):
    server, spare = await serve(api), await serve(api, "from the spare", "from the spare")
    server.replies = [Raw(sse(unfinished(server)), "hang"), Raw(b": ping\n\n", "hang")]
    session = await connect(
        server, spare=spare, config={"retries": {"attempts": 2, "first_delay_s": 0, "stall_timeout_s": 0.3}}
    )
    events, result = await events_of(session.turn("go"))
    assert result.text == "from the spare"
    assert [notice.kind for notice in notices(events)][:2] == ["retry", "fallback"]
    assert "sent nothing for 0.3 s" in caplog.text


@pytest.mark.parametrize(
    "trouble", [Fail(429, headers={"Retry-After": "3600"}), Fail(429, {"error": {"code": "insufficient_quota"}})]
)
async def test_a_long_wait_or_a_spent_quota_goes_straight_to_the_fallback(serve, connect, trouble):
    server, spare = await serve("openai-chat", trouble), await serve("anthropic", "from the spare")
    assert (await (await connect(server, spare=spare)).ask("go")).text == "from the spare"
    assert len(server.requests) == 1


async def test_the_wait_is_the_servers_or_doubles_up_to_the_bound(serve, connect):
    server = await serve("openai-chat", Fail(429, headers={"Retry-After": "0.1"}), Fail(500), "ok")
    session = await connect(server, config={"retries": {"first_delay_s": 1000, "max_delay_s": 0.12}})
    events, _ = await events_of(session.turn("go"))
    assert [notice.message.rpartition(" in ")[2] for notice in notices(events)] == ["0.1 s."] * 2


async def test_a_refused_key_fails_at_once_and_names_its_variable(api, serve, connect, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", "a-key-that-is-wrong")
    server, spare = await serve(api, Fail(401, "Bad key a-key-that-is-wrong")), await serve(api, "unused")
    server.endpoint["api_key"] = {"env": "MAIN_KEY"}
    result = await (await connect(server, spare=spare)).ask("go")
    assert result.status == "failed"
    assert len(server.requests) == 1
    assert spare.requests == []
    assert result.detail.endswith("answered 401: Bad key [masked]. Set MAIN_KEY to a valid key.")


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Raw(b"<html>Welcome</html>", content_type="text/html"), "Check the base URL"),
        (
            Raw(b'{"error": {"code": 400, "message": "No such thing"}}', content_type="application/json"),
            "No such thing",
        ),
        (Raw(sse([{"error": {"code": "401", "message": "Who?"}}])), "to a valid key"),
        (Fail(404), "Check the model's name"),
        (Fail(307, "", {"Location": "/elsewhere"}), "the base URL"),
        (Raw([b"data: {}\n\n" * 1000] * 2), "a reply of over 15,000 bytes"),
    ],
)
async def test_an_answer_that_would_come_again_is_explained_and_not_retried(serve, connect, monkeypatch, reply, advice):
    monkeypatch.setattr(http, "MAX_STREAM_BYTES", 15_000)
    server = await serve("openai-chat", reply)
    assert advice in (await (await connect(server)).ask("go")).detail
    assert len(server.requests) == 1


async def test_an_event_of_the_wrong_shape_is_the_servers_fault(api, serve, connect):
    kind = "content_block_delta" if api == "anthropic" else "response.output_item.done"
    odd = Raw(sse([{"type": kind, "choices": [7], "delta": 7, "item": 7}]))
    assert "unexpected shape" in (await (await connect(await serve(api, odd, odd))).ask("go")).detail


@pytest.mark.parametrize("finish", ["length", "refusal"])
async def test_a_reply_that_the_service_stopped_is_not_completed(api, serve, connect, finish):
    result = await (await connect(await serve(api, Say("It was", finish=finish)))).ask("go")
    assert result.status != "completed"
    assert result.text == "It was"


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"type": "invalid_request_error", "message": "prompt is too long: 213462 tokens > 200000"}, "overflow"),
        (400, {"message": "input length and `max_tokens` exceed context limit: 190000 + 32000"}, "overflow"),
        (413, {"type": "request_too_large"}, "overflow"),
        (400, {"code": "context_length_exceeded"}, "overflow"),
        (400, {"message": "Your input exceeds the context window of this model"}, "overflow"),
        (400, {"message": "This endpoint's maximum context length is 8192 tokens"}, "overflow"),
        (400, {"message": "The input token count (1196265) exceeds the maximum number of tokens"}, "overflow"),
        (400, {"message": "This model's maximum prompt length is 131072"}, "overflow"),
        (400, {"message": "Please reduce the length of the messages or completion"}, "overflow"),
        (500, {"message": "the request exceeds the available context size"}, "overflow"),
        (429, {"message": "Rate limit reached. Please reduce the prompt's context length"}, "rate_limit"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "auth"),
        (400, {"message": "Your credit balance is too low"}, "quota"),
        (400, {"message": "temperature is not supported"}, "bad_request"),
    ],
)
def test_each_services_complaint_is_classified(status, error, kind):
    for body in ({"error": error}, [{"error": error}]):
        found = http_error(status, json.dumps(body).encode(), {}, host="h", key_name="K")
        assert found.kind == kind
        assert error.get("message", "").rstrip(".") in str(found)


def test_retry_after_is_read_in_each_of_its_forms():
    def wait(name, value):
        return http_error(429, b"", {name: value}, host="h", key_name="K").retry_after

    assert [wait("Retry-After", value) for value in ("2", "1.5", "-1", "nan", "soon")] == [2, 1.5, None, None, None]
    assert wait("Retry-After-Ms", "250") == 0.25
    assert 3000 < wait("Retry-After", formatdate(time.time() + 3600, usegmt=True)) <= 3600


def test_a_misspelled_fallback_is_found_at_the_start():
    with pytest.raises(ConfigError, match=r"fallback_models: .* Did you mean 'anthropic'"):
        Runtime(config={"fallback_models": ["antropic:x"]})


async def test_a_very_low_count_gets_one_notice(api, serve, connect):
    low = Say("ok", tokens=(500, 1, 0, 0))
    session = await connect(await serve(api, low, low, low))
    prompts = ["a" + " " * 40_000 + "b", "many words " * 4000, "and on"]
    seen = [notices((await events_of(session.turn(prompt)))[0]) for prompt in prompts]
    assert [[notice.kind for notice in turn] for turn in seen] == [[], ["prompt_cut"], []]
    assert "counted 500 tokens" in seen[1][0].message


async def test_arguments_that_are_still_streaming_count_as_progress(api, serve, open_runtime):
    server = await serve(api)
    server.replies = [Raw(sse(server.events(Say(calls=[Call("write", "x" * 1000)]))[:100]), "hang")]
    runtime = await open_runtime(config={"providers": {"main": server.endpoint}}, store="memory")
    request = Request(model="m", messages=[Message(role="user", parts=(Text(text="go"),))])
    async with aclosing(provider_of(runtime, "main").stream(request)) as chunks:
        assert [await anext(chunks) for _ in range(90)][-1] == TextChunk("")
