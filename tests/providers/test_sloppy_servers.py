"""Servers that leave things out. What is whole is accepted, and what is not is never taken for an answer."""

import json

import pytest

from ethos_runtime.providers import Usage
from tests.support.model_server import Call, Raw, Say, sse
from tests.support.turns import events_of, of_type
from tests.support.wire_streams import chat_chunk, signature

CALLS = [Call("double", {"n": 1}), Call("double", {"n": 2})]


def without(events, *keys):
    def strip(value):
        return {k: strip(v) for k, v in value.items() if k not in keys} if isinstance(value, dict) else value

    return [strip(event) for event in events]


async def test_a_stream_needs_no_usage_and_no_event_lines(api, serve, connect, ran):
    server = await serve(api)
    for say in (Say(calls=CALLS), Say("done")):
        events = without(server.events(say), "usage", "id", "status", "sequence_number")
        server.replies.append(Raw("".join(f"data:{json.dumps(event)}\n\n" for event in events).encode()))
    result = await (await connect(server, settings={"price": {"input": 1, "output": 1}})).ask("go")
    assert result.text == "done"
    assert sorted(ran) == [1, 2]
    assert result.usage.cost_usd is None


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
async def test_an_events_type_may_be_on_its_event_line_alone(api, serve, connect):
    server = await serve(api)
    frames = [f"event: {event.pop('type')}\ndata: {json.dumps(event)}\n\n" for event in server.events(Say("whole"))]
    server.replies = [Raw("event: ping\ndata: alive\n\n".join(frames).encode())]
    assert (await (await connect(server)).ask("go")).text == "whole"


@pytest.mark.parametrize("data", ['{"message": "Fell over"}', "Fell over"])
async def test_an_error_may_be_named_on_its_event_line_alone(api, serve, connect, data):
    server = await serve(api)
    start, *rest = server.events(Say("Half"))
    server.replies = [Raw(sse([start]) + f"event: error\ndata: {data}\n\n".encode() + sse(rest))] * 2
    result = await (await connect(server)).ask("go")
    assert result.status == "failed"
    assert result.detail == "The server reported an error: Fell over."


def whole_reply(server, say):
    calls = [(f"id{n}", call) for n, call in enumerate(say.calls)]
    if server.api == "openai-responses":
        return server.events(say)[-1]["response"]
    if server.api == "anthropic":
        content = [{"type": "thinking", "thinking": say.thinking, "signature": signature(say.thinking)}]
        content += [{"type": "text", "text": say.text}]
        content += [{"type": "tool_use", "id": id, "name": call.name, "input": call.arguments} for id, call in calls]
        reason = "max_tokens" if say.finish == "length" else "end_turn"
        return {"content": content, "stop_reason": reason, "usage": {"input_tokens": 100, "output_tokens": 7}}
    message = {"content": say.text, "reasoning_content": say.thinking}
    message["tool_calls"] = [{"id": id, "function": {"name": call.name, "arguments": call.text}} for id, call in calls]
    choice = {"message": message} | ({"finish_reason": "length"} if say.finish == "length" else {})
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}


async def test_a_server_that_does_not_stream_may_answer_with_plain_json(api, serve, connect, ran):
    server, long = await serve(api), "done " * 5000
    says = [Say("Let me see", CALLS, "Hm"), Say(long, thinking="So"), Say("It", thinking="Oh", finish="length")]

    def reply(_):
        body = json.dumps(whole_reply(server, says.pop(0)), indent=1).encode()
        return Raw([body[:50], body[50:]], content_type="application/json")

    server.replies = [reply] * 3
    session = await connect(server)
    result = await session.ask("go")
    assert result.text == long
    assert sorted(ran) == [1, 2]
    assert result.usage.output_tokens == 14
    assert [entry[0] for entry in server.histories[-1]][1:4] == ["thinking", "assistant", "call"]
    assert (await session.ask("on")).status == "halted"

    server.replies = [Raw(b'{"status": "ok"}', content_type="application/json")]
    assert "Check the base URL" in (await session.ask("on")).detail


@pytest.mark.parametrize("ends", ["never", "without arguments"])
async def test_a_responses_call_is_taken_from_its_pieces_when_it_never_comes_whole(serve, connect, ran, ends):
    server = await serve("openai-responses")
    events = without(server.events(Say(calls=[*CALLS, Call("double", '{"n": 3')])), "output", "arguments")
    if ends == "never":
        events = [event for event in events if event["type"] != "response.output_item.done"]
    server.replies = [Raw(sse(events)), "done"]
    assert (await (await connect(server)).ask("go")).text == "done"
    assert sorted(ran) == [1, 2]
    assert "invalid_input" in server.histories[-1][-1][-1]


async def test_responses_messages_that_never_end_are_not_said_twice(serve, connect):
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in "AB"]
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]} for text in "AB"]
    server = await serve(
        "openai-responses", Raw(sse([*deltas, {"type": "response.completed", "response": {"output": output}}]))
    )
    assert (await (await connect(server)).ask("go")).text == "AB"


HELLO = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}
HELLO_DONE = [{"type": "response.output_text.done", "text": "Hello"}, {"type": "response.completed"}]


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("openai-chat", [HELLO]),
        ("openai-chat", [chat_chunk({"content": "Hello"}), HELLO]),
        ("openai-responses", HELLO_DONE),
        ("openai-responses", [{"type": "response.output_text.delta", "delta": "Hello"}, *HELLO_DONE]),
    ],
)
async def test_text_that_comes_whole_is_said_once_with_or_without_its_pieces(api, serve, connect, events):
    assert (await (await connect(await serve(api, Raw(sse(events))))).ask("go")).text == "Hello"


@pytest.mark.parametrize("odd", [{"prompt_tokens": 10**30}, {"completion_tokens": -5}, {"cost": float("inf")}])
async def test_usage_that_cannot_be_true_is_unknown(serve, connect, odd):
    server = await serve("openai-chat", Raw(sse([HELLO | {"usage": odd}])))
    result = await (await connect(server)).ask("go")
    assert result.text == "Hello"
    assert result.usage == Usage()


async def test_a_last_piece_that_only_repeats_a_calls_name_is_no_second_call(serve, connect, ran):
    pieces = [{"name": "double"}, {"arguments": '{"n": 1}'}, {"name": "double", "arguments": ""}]
    events = [chat_chunk({"tool_calls": [{"index": 0, "id": "a", "function": piece}]}) for piece in pieces]
    await (await connect(await serve("openai-chat", Raw(sse([*events, chat_chunk({}, "stop")])), "done"))).ask("go")
    assert ran == [1]


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("eos", "completed"),
        ("MAX_TOKENS", "halted"),
        ("content_filter: RECITATION", "halted"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "failed"),
        ("tool_calls", "failed"),
    ],
)
async def test_a_finish_reason_that_means_unfinished_is_never_a_completed_answer(serve, connect, reason, status):
    reply = Raw(sse([chat_chunk({"content": "Let me look"}, reason)]))
    assert (await (await connect(await serve("openai-chat", reply, reply))).ask("go")).status == status


async def test_a_messages_reply_that_lost_its_call_is_tried_again(serve, connect):
    server = await serve("anthropic")
    server.replies = [Raw(sse(server.events(Say("Let me look"))).replace(b"end_turn", b"tool_use")), "whole"]
    events, result = await events_of((await connect(server)).turn("go"))
    assert result.text == "whole"
    assert [notice.kind for notice in of_type(events, "notice")] == ["retry"]
