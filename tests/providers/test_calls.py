"""Tool calls, however a server spells them."""

import json

import pytest

from tests.support.model_server import Call, Raw, Say, sse
from tests.support.wire_streams import chat_chunk


def results(server):
    return [entry[2] for entry in server.histories[-1] if entry[0] == "result"]


@pytest.mark.parametrize("id", [None, "", " ", "same", "functions.double:0", "x" * 200])
async def test_parallel_calls_run_once_and_are_paired_whatever_their_ids(api, serve, connect, ran, id):
    steps = [Say(calls=[Call("double", {"n": n}, id) for n in numbers]) for numbers in ((1, 2), (3,))]
    server = await serve(api, *steps, "done")
    result = await (await connect(server)).ask("go")
    assert result.text == "done"
    assert sorted(ran) == [1, 2, 3]
    asked = {entry[1]: entry[3]["n"] for entry in server.histories[-1] if entry[0] == "call"}
    answered = {entry[1]: entry[2] for entry in server.histories[-1] if entry[0] == "result"}
    assert answered == {id: str(2 * n) for id, n in asked.items()}


@pytest.mark.parametrize(
    ("arguments", "finish"),
    [('{"n": 12', "stop"), ('{"n": 12', "length"), ("", "length"), ("[1]", "stop")],
)
async def test_broken_arguments_are_not_run_and_the_model_is_told(api, serve, connect, ran, arguments, finish):
    server = await serve(api, Say(calls=[Call("double", {"n": 1}), Call("double", arguments)], finish=finish), "sorry")
    assert (await (await connect(server)).ask("go")).text == "sorry"
    assert ran == [1]
    assert results(server)[0] == "2"
    assert json.loads(results(server)[1])["error"] == "invalid_input"


async def test_a_call_without_arguments_runs(api, serve, connect, ran):
    await (await connect(await serve(api, Say(calls=[Call("double", "")]), "done"))).ask("go")
    assert ran == [0]


@pytest.mark.parametrize("name", ["functions.double", "double<|channel|>", "d" * 300, ""])
async def test_a_made_up_tool_name_does_not_spoil_the_history(api, serve, connect, ran, name):
    server = await serve(api, Say(calls=[Call(name, {"n": 1})]), "sorry")
    assert (await (await connect(server)).ask("go")).text == "sorry"
    assert ran == []
    assert json.loads(results(server)[0])["error"] == "not_available"


def piece(arguments="", name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


ONE, TWO, D = '{"n": 1}', '{"n": 2}', "double"
CHAT_SPELLINGS = {
    "whole, with no index or id": [piece(ONE, D), piece(TWO, D)],
    "in pieces, with no index or id": [piece("", D), piece(ONE), piece("", D), piece('{"n"'), piece(": 2}")],
    "all at index 0": [piece("", D, index=0, id="a"), piece(ONE, index=0), piece(TWO, D, index=0, id="b")],
    "one index and one id": [piece(ONE, D, index=0, id="a"), piece("", D, index=0, id="a"), piece(TWO, index=0)],
    "interleaved by index": [piece("", D, index=0), piece("", D, index=1), piece(TWO, index=1), piece(ONE, index=0)],
    "interleaved by id": [piece("", D, id="a"), piece("", D, id="b"), piece(ONE, id="a"), piece(TWO, id="b")],
    "a new id on every piece": [piece('{"n"', D, index=0, id="a"), piece(": 1}", index=0, id="b"), piece(TWO, D)],
    "arguments as objects": [piece({"n": 1}, D, index=0), piece({"n": 2}, D, index=1)],
    "the name on every piece": [
        *(piece(text, D, index=0, id="a") for text in ("", '{"n"', ": 1}", "")),
        *(piece(text, D, index=1, id="b") for text in ('{"n"', ": 2}")),
    ],
    "the name after the id": [piece(index=0, id="a"), piece(ONE, D, index=0), piece(TWO, D, index=1)],
}


@pytest.mark.parametrize("spelling", CHAT_SPELLINGS)
async def test_chat_calls_are_joined_with_finish_reason_stop(serve, connect, spelling):
    events = [chat_chunk({"tool_calls": [piece]}) for piece in CHAT_SPELLINGS[spelling]]
    server = await serve("openai-chat", Raw(sse([{"choices": []}, *events, chat_chunk(None, "stop")])), "done")
    assert (await (await connect(server)).ask("go")).text == "done"
    assert results(server) == ["2", "4"]


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("index", [{}, {"index": 0, "output_index": 0}])
async def test_blocks_and_items_need_no_index_of_their_own(api, serve, connect, index):
    server = await serve(api)
    events = server.events(Say(calls=[Call(D, ONE), Call(D, TWO)]))
    bent = [{key: value for key, value in event.items() if "index" not in key} | index for event in events]
    server.replies = [Raw(sse(bent).replace(b'"stop_reason": "tool_use"', b'"stop_reason": "end_turn"')), "done"]
    await (await connect(server)).ask("go")
    assert results(server) == ["2", "4"]


async def test_arguments_may_come_as_an_object_in_a_block_or_the_last_event(serve, connect, ran):
    block = {"type": "tool_use", "id": "a", "name": D, "input": {"n": 1}}
    blocks = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    item = {"type": "function_call", "call_id": "a", "name": D, "arguments": {"n": 2}}
    items = [{"type": "response.completed", "response": {"output": [item]}}]
    for api, events in (("anthropic", blocks), ("openai-responses", items)):
        await (await connect(await serve(api, Raw(sse(events)), "done"))).ask("go")
    assert ran == [1, 2]


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "server_timeout", "pause_turn", "compaction"])
async def test_a_reply_that_anthropic_calls_unusable_runs_no_call_and_is_no_answer(serve, connect, ran, reason):
    server = await serve("anthropic")
    unusable = Raw(
        sse(server.events(Say("Half", calls=(Call("double", '{"n": 2}'),)))).replace(
            b'"stop_reason": "tool_use"', f'"stop_reason": "{reason}"'.encode()
        )
    )
    server.replies = [unusable, "Whole.", unusable, unusable]
    session = await connect(server)
    assert (await session.ask("go")).text == "Whole."
    result = await session.ask("again")
    assert result.status == "failed"
    assert reason in result.detail
    assert ran == []
