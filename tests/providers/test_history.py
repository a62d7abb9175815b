"""Whatever happens in a turn, the next request is one that the service accepts."""

import asyncio
import base64
import gc
import itertools
import json
import sys
import weakref

import pytest

from ethos_runtime import Attachment, Personality, Tool, ToolResult, hookimpl, tool
from ethos_runtime.providers import EncodingCache, Image, Text
from tests.support.model_server import APIS, Call, Fail, Raw, Say, sse
from tests.support.turns import events_of, of_type
from tests.support.wire_rules import Refused, read_history
from tests.support.wire_streams import chat_chunk

PNG = b"\x89PNG\r\n\x1a\n not much of a picture"
DOUBLE = Call("double", {"n": 2})


def only(kind, history):
    return [entry[-1] for entry in history if entry[0] == kind]


async def test_the_servers_refuse_a_history_that_lacks_a_call_or_a_result(api, serve, connect):
    server = await serve(api, Say(calls=[DOUBLE]), "four", "ok")
    session = await connect(server)
    await session.ask("go")
    await session.ask("on")
    key, body = "input" if api == "openai-responses" else "messages", server.requests[-1]
    for dropped in (-4, -3):
        with pytest.raises(Refused):
            read_history(api, body | {key: body[key][:dropped] + body[key][dropped + 1 :]})


async def test_after_a_cancel_mid_tool_finished_work_is_kept_and_the_next_message_works(api, serve, connect):
    @tool
    async def forever() -> None:
        await asyncio.Event().wait()

    server = await serve(api, Say("Working", [Call("forever", {}), DOUBLE], "Both at once"), "Still here")
    session = await connect(server, tools=[forever])
    async with session.turn("go") as turn:
        async for event in turn:
            if event.type == "tool_end" and event.tool == "double":
                session.cancel()
    assert turn.result.status == "cancelled"
    assert (await session.ask("Hello?")).text == "Still here"
    interrupted, finished = only("result", server.histories[-1])
    assert json.loads(interrupted)["error"] == "interrupted"
    assert finished == "4"


KILLED = """
import asyncio, json, os, signal, sys
from ethos_runtime import Runtime, tool

@tool
async def double(n: int) -> int:
    return 2 * n

@tool
async def fatal() -> None:
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with Runtime(model="main:m", config=json.loads(sys.argv[1]), tools=[double, fatal]) as runtime:
        await runtime.session("s").ask("go")

asyncio.run(main())
"""


async def test_after_sigkill_mid_tool_finished_work_is_kept_and_the_next_message_works(api, serve, connect, workspace):
    steps = Say(calls=[DOUBLE], thinking="One"), Say("Now", [Call("fatal", {})], "Two")
    server = await serve(api, *steps, "Still here")
    config = json.dumps({"providers": {"main": server.endpoint}})
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, config, cwd=workspace)
    assert await process.wait() == -9
    assert (await (await connect(server, store=None)).ask("Hello?")).text == "Still here"
    finished, interrupted = only("result", server.histories[-1])
    assert finished == "4"
    assert json.loads(interrupted)["error"] == "interrupted"
    assert only("thinking", server.histories[-1]) == ["One", "Two"]


async def test_a_tool_that_raises_hangs_or_returns_something_odd_does_not_end_the_turn(api, serve, connect):
    @tool(timeout=0.05)
    async def odd(how: str) -> object:
        if how == "raise":
            raise KeyError("bad \ud800")
        return await asyncio.Event().wait() if how == "hang" else {"object": object(), "nothing": ""}[how]

    server = await serve(
        api, Say(calls=[Call("odd", {"how": h}) for h in ("raise", "hang", "object", "nothing")]), "ok"
    )
    assert (await (await connect(server, tools=[odd])).ask("go")).text == "ok"
    assert ['"error"' in text for text in only("result", server.histories[-1])] == [True, True, False, False]


@pytest.mark.parametrize("blank", [Say(""), Say(" \n"), Say(thinking="Hmm"), Say("\n\n", [DOUBLE], "Hmm")])
async def test_blank_assistant_text_leaves_a_working_session(api, serve, connect, blank):
    server = await serve(api, blank, "fine", "fine")
    session = await connect(server)
    await session.ask("go")
    assert (await session.ask("Hello?")).text == "fine"
    assert only("user", server.histories[-1])[-1] == "Hello?"


@pytest.mark.parametrize("store", ["memory", None])
async def test_invalid_unicode_from_anyone_leaves_a_working_session(api, serve, connect, store):
    @tool
    async def echo(text: str = "") -> str:
        return "tool \udc80"

    calls = [Call("echo", {}), Call("echo", {"text": "\ud800"})]
    server = await serve(api, Say("said \ud83d!", calls, "thought \udfff"), "1234\ud83d\ude42", "fine")
    session = await connect(server, tools=[echo], store=store)
    events, result = await events_of(session.turn("user \udcff", instructions="rule \ud800"))
    assert result.text == "1234🙂"
    assert "".join(event.text for event in of_type(events, "text_delta")) == "said \ufffd!1234🙂"
    assert (await session.ask("Hello?")).text == "fine"
    assert only("result", server.histories[-1])[0] == "tool \ufffd"


@pytest.mark.parametrize("other", APIS)
async def test_thinking_goes_back_untouched_to_its_model_and_to_no_other(api, other, serve, connect):
    server = await serve(api, Say("Let me see", [DOUBLE], "First,\n think 雪 "), Say("Four", thinking="Then"), "ok")
    spare = await serve(other, "Hello")
    session = await connect(server, spare=spare, store=None)
    events, _ = await events_of(session.turn("go"))
    assert "".join(event.text for event in of_type(events, "thinking_delta")) == "First,\n think 雪 Then"
    assert (await session.ask("You?", model="spare:m")).text == "Hello"
    assert only("thinking", spare.histories[0]) == []
    assert b"signed:" not in spare.bodies[0]

    restarted = await connect(server, store=None)
    assert (await restarted.ask("And you?")).text == "ok"
    kinds = ["user", "thinking", "assistant", "call", "result", "thinking", "assistant", "user", "assistant", "user"]
    assert [entry[0] for entry in server.histories[-1]] == kinds
    assert only("thinking", server.histories[-1]) == ["First,\n think 雪 ", "Then"]
    # In Chat Completions, only calls are signed.
    assert server.bodies[-1].count(b"signed:") == (1 if api == "openai-chat" else 2)


async def test_redacted_thinking_is_replayed_and_unsigned_thinking_is_not(serve, connect):
    server = await serve("anthropic")
    start, *rest = server.events(Say("Hi"))
    blocks = [{"type": "redacted_thinking", "data": "opaque"}, {"type": "thinking", "thinking": "unsigned"}]
    extra = [
        {"type": f"content_block_{edge}", "index": 9, "content_block": b} for b in blocks for edge in ("start", "stop")
    ]
    server.replies = [Raw(sse([start, *extra, *rest])), "ok"]
    session = await connect(server)
    await session.ask("go")
    await session.ask("on")
    assert server.requests[1]["messages"][1]["content"] == [blocks[0], {"type": "text", "text": "Hi"}]


async def test_chat_reasoning_goes_back_in_the_field_that_it_came_in(serve, connect):
    def detail(**fields):
        return {"type": "reasoning.text", "index": 0, **fields}

    sealed = {"type": "reasoning.encrypted", "data": "opaque"}
    plain = [{"reasoning": "Th"}, {"reasoning": "ink"}, {"content": "A"}]
    pieces = [detail(text="Th", signature=""), detail(text="ink"), detail(signature="sig"), sealed]
    detailed = [*({"reasoning": p.get("text"), "reasoning_details": [p]} for p in pieces), {"content": "B"}]
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Think"}]}
    parts = [{"content": [thought]}, {"content": "C"}]
    replies = [Raw(sse([*map(chat_chunk, deltas), chat_chunk({}, "stop")])) for deltas in (plain, detailed, parts)]
    server = await serve("openai-chat", *replies, "ok")
    session = await connect(server)
    for _ in range(4):
        await session.ask("go")
    assert [message for message in server.requests[-1]["messages"] if message["role"] == "assistant"] == [
        {"role": "assistant", "content": "A", "reasoning": "Think"},
        {"role": "assistant", "content": "B", "reasoning_details": [detail(text="Think", signature="sig"), sealed]},
        {"role": "assistant", "content": [thought, {"type": "text", "text": "C"}]},
    ]


async def test_gemini_gets_the_stand_in_signature_on_another_models_calls(serve, connect):
    server, gemini = await serve("anthropic", Say(calls=[DOUBLE]), "four"), await serve("openai-chat", "ok")
    session = await connect(server, config={"providers": {"main": server.endpoint, "gemini": gemini.endpoint}})
    await session.ask("go")
    await session.ask("on", model="gemini:g")
    assert b'"thought_signature":"skip_thought_signature_validator"' in gemini.bodies[0]


@tool
async def picture() -> ToolResult:
    return ToolResult(text="A chart", images=[Image(data=PNG, media_type="image/png")])


@pytest.mark.parametrize("sees", [True, False])
async def test_images_reach_a_model_that_takes_them_from_users_and_tools(api, serve, connect, sees):
    server = await serve(api, Say(calls=[Call("picture", {}), DOUBLE]), "Two pictures")
    session = await connect(server, tools=[picture], settings={"images": sees})
    assert (await session.ask("Look", attachments=[Attachment(PNG, "image/png")])).text == "Two pictures"
    assert only("image", server.histories[-1]) == [base64.b64encode(PNG).decode()] * 2 * sees
    assert server.bodies[-1].count(b"An image was left out") == 2 * (not sees)


async def test_an_image_that_the_service_would_refuse_is_replaced_by_a_note(api, serve, connect):
    @tool
    async def pictures() -> ToolResult:
        kinds = [(b"<svg/>", "image/svg+xml"), (PNG, "image/jpg"), (PNG + bytes(4_000_000 * (api == "anthropic")), "")]
        return ToolResult(images=[Image(data=data, media_type=media_type) for data, media_type in kinds])

    server = await serve(api, Say(calls=[Call("pictures", {})]), "ok")
    assert (await (await connect(server, tools=[pictures])).ask("go")).text == "ok"
    assert len(only("image", server.histories[-1])) == 3 - server.bodies[-1].count(b"An image was left out")
    assert b"it is not a PNG" in server.bodies[-1]
    assert b"image/png" in server.bodies[-1]


async def test_a_bare_schema_and_a_failure_with_an_image_leave_a_valid_request(api, serve, connect):
    async def run(*_):
        return ToolResult(text="No such button", is_error=True, images=[Image(data=PNG, media_type="image/png")])

    click = Tool.from_schema("click", "Clicks.", {"type": "object"}, run)
    server = await serve(api, Say(calls=[Call("click", {})]), "ok")
    assert (await (await connect(server, tools=[click])).ask("go")).text == "ok"


async def test_each_request_starts_with_the_bytes_of_the_last_while_tools_reconnect(api, serve, connect):
    orders = itertools.permutations("abc")

    class Source:
        name = "remote"

        @hookimpl
        def ethos_tools(self):
            return [self]

        async def tools(self):
            async def nothing() -> None: ...

            return [tool(name=name)(nothing) for name in next(orders)]

    server = await serve(api, Say("Hm", [DOUBLE], "Think"), "four", "ok")
    personality = Personality(id="p", instructions="Be brief.", toolset=["double"], plugins=["remote"])
    session = await connect(server, plugins=[Source()], personality=personality)
    await session.ask("go")
    await session.ask("on")
    # The marks say where to cache, and are no part of what is cached.
    bodies = [body.replace(b',"cache_control":{"type":"ephemeral"}', b"") for body in server.bodies]
    assert [later.startswith(earlier[:-2]) for earlier, later in itertools.pairwise(bodies)] == [True, True]
    assert len(server.requests[0]["tools"]) == 4
    assert len(server.connections) == 1
    if api == "anthropic":
        marked = [server.requests[-1]["system"][0], server.requests[-1]["messages"][-1]["content"][-1]]
        assert all("cache_control" in block for block in marked)


OVERFLOWS = {
    "anthropic": Fail(400, {"error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}}),
    "openai-chat": Fail(400, {"error": {"code": "context_length_exceeded", "message": "Too much"}}),
    "openai-responses": Raw(sse([{"type": "error", "error": {"code": "context_length_exceeded", "message": "No"}}])),
}


@pytest.mark.parametrize("window_is_known", [True, False])
async def test_a_long_session_is_compacted_into_histories_that_stay_valid(api, serve, connect, window_is_known):
    @tool(read_only=True)
    async def page() -> str:
        return "some words " * 150

    def reply(history):
        if len(server.bodies[-1]) > 32_000:
            return OVERFLOWS[api]
        if history[-1] == ("user", "next"):
            return Say("Reading", [Call("page", {}), Call("page", {})], "I should read")
        return "An answer. " * 150

    server = await serve(api, *[reply] * 200)
    session = await connect(server, tools=[page], settings={"context_window": 8000} if window_is_known else {})
    kinds = []
    for _ in range(20):
        events, result = await events_of(session.turn("next"))
        assert result.status == "completed", result.reason
        kinds += [notice.kind for notice in of_type(events, "notice")]
    assert "compaction" in kinds
    assert (max(map(len, server.bodies)) <= 32_000) == window_is_known


def test_a_record_is_encoded_once_and_its_bytes_go_when_it_does():
    class Encoded:
        pass

    cache, record = EncodingCache(lambda _: Encoded()), Text(text="a")
    first, again = cache([record, record])
    assert first is again
    remains = weakref.ref(first)
    del record, first, again
    gc.collect()
    assert remains() is None
