"""The OpenAI-compatible endpoint, through the official SDK."""

import asyncio
import base64
import json

import openai
import pytest

from ethos_runtime import Halt, ToolContext, tool
from ethos_runtime.events import MessageEvent, TextDelta
from ethos_runtime.providers import Finish, Image, ProviderError, Usage
from ethos_runtime.server.deltas import Restart, with_whole_deltas
from ethos_runtime.testing import call
from tests.support.machine import eventually
from tests.support.manual import blocks

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SESSION = {"X-Ethos-Session": "chat-1"}


def user(content, **more):
    return {"role": "user", "content": content, **more}


def image(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}"}}


def schema(given):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": given}}


def chat(client, *messages, **options):
    return client.openai.chat.completions.create(model=client.runtime.personality().id, messages=messages, **options)


async def answer(client, *messages, stream, **options):
    """The text and the finish reason, whichever way they come."""
    reply = await chat(client, *messages, stream=stream, **options)
    if not stream:
        return reply.choices[0].message.content, reply.choices[0].finish_reason
    choices = [chunk.choices[0] async for chunk in reply]
    return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason


def shown(request):
    return [(message.role, message.text) for message in request.messages]


both_ways = pytest.mark.parametrize("stream", [False, True])


@tool(script_safe=True)
async def stock(sku: str) -> int:
    """Count."""
    return int(sku[2:])


async def test_the_sdk_holds_a_streamed_conversation_with_an_agent_that_runs_a_script(sdk):
    code = "print(sum(ethos.call('stock', {'sku': f'A-{n}'})['data'] for n in range(1, 11)))"
    client = await sdk(
        ["Let me count.", call("run_code", code=code), Usage(input_tokens=100, output_tokens=10)],
        lambda request: [
            f"We have {request.messages[-1].text}.",
            Usage(input_tokens=150, output_tokens=5, cache_read_tokens=90),
        ],
        "You are welcome.",
        tools=[stock],
        toolset=["stock", "run_code"],
    )
    model, _ = [model async for model in client.openai.models.list()]
    assert (await client.openai.models.retrieve(model.id)).id == "test"
    messages = [user("How many?")]
    options = {"model": model.id, "messages": messages, "stream_options": {"include_usage": True}}
    async with client.openai.chat.completions.stream(**options) as stream:
        deltas = [event.delta async for event in stream if event.type == "content.delta"]
        first = await stream.get_final_completion()

    reply = first.choices[0].message
    assert len(deltas) > 5
    assert reply.content == "Let me count.\n\nWe have 55."
    assert not reply.tool_calls
    assert first.choices[0].finish_reason == "stop"
    assert first.usage.prompt_tokens == 250
    assert first.usage.total_tokens == 265
    assert first.usage.prompt_tokens_details.cached_tokens == 90

    messages += [{"role": "assistant", "content": reply.content}, user("Thanks.")]
    assert (await answer(client, *messages, stream=True))[0] == "You are welcome."
    assert shown(client.model.requests[-1]) == [
        ("user", "How many?"),
        ("assistant", reply.content),
        ("user", "Thanks."),
    ]
    assert len(await client.runtime.sessions()) == 2


async def test_the_manuals_opening_program_prints_the_answer(serve, capsys):
    client = await serve("The loop is the largest.", personality="researcher", tools=None)
    await asyncio.to_thread(exec, blocks("web-clients")[0].replace("http://127.0.0.1:8765", client.url), {})
    assert capsys.readouterr().out == "The loop is the largest."


async def test_a_whole_answer_validates_and_names_its_session_and_what_was_ignored(sdk):
    client = await sdk(["Hello.", Usage(input_tokens=3, output_tokens=2)])
    tools = [{"type": "function", "function": {"name": "theirs"}}]
    raw = await client.openai.chat.completions.with_raw_response.create(
        model="default", messages=[user("Hi", name="Ada")], user="u1", temperature=0.2, tools=tools
    )
    completion = openai.types.chat.ChatCompletion.model_validate_json(raw.text)
    assert completion.choices[0].message.content == "Hello."
    assert completion.usage.total_tokens == 5
    assert set(raw.headers["X-Ethos-Ignored"].split(",")) == {"temperature", "tools"}
    (asked, _) = await client.runtime.session(raw.headers["X-Ethos-Session"]).messages()
    assert asked.sender == "u1"
    assert asked.sender_name == "Ada"


async def test_with_a_session_header_the_store_is_trusted_after_the_first_request(sdk):
    client = await sdk("One.", "Two.")
    await chat(client, user("Before."), {"role": "assistant", "content": "Noted."}, user("1"), extra_headers=SESSION)
    await chat(client, user("Forged."), {"role": "assistant", "content": "Forged."}, user("2"), extra_headers=SESSION)
    assert [text for _, text in shown(client.model.requests[-1])] == ["Before.", "Noted.", "1", "One.", "2"]


async def test_a_history_whose_client_left_half_way_is_stored_whole_by_the_next_request(sdk, monkeypatch):
    client, arrived, left = await sdk("Done."), asyncio.Event(), asyncio.Event()
    append = client.runtime.store.append

    async def append_late(*arguments):
        arrived.set()
        await left.wait()
        return await append(*arguments)

    monkeypatch.setattr(client.runtime.store, "append", append_late)
    asking = asyncio.create_task(answer(client, *map(user, "1234"), stream=True, extra_headers=SESSION))
    await arrived.wait()
    asking.cancel()
    try:
        await eventually(lambda: client.server.api.streams.open == 0, 10)
    finally:
        left.set()  # or the runtime could never close
    await eventually(client.runtime.session("chat-1").messages)
    await chat(client, *map(user, "1234"), extra_headers=SESSION)
    assert [text for _, text in shown(client.model.requests[0])] == list("1234")


async def test_a_session_that_began_elsewhere_is_not_seeded(sdk):
    client = await sdk("One.", "Two.")
    await client.turn("chat-1", "1")
    await chat(client, user("Forged."), user("Forged."), user("2"), extra_headers=SESSION)
    assert [text for _, text in shown(client.model.requests[-1])] == ["1", "One.", "2"]


async def test_system_messages_add_to_the_instructions_and_images_reach_the_model(sdk):
    client = await sdk("A dot.")
    notes = {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,aW4gdGhlIGZpbGU="}}
    await chat(
        client,
        {"role": "system", "content": "Answer in French."},
        user([image(PNG)]),
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        user([{"type": "text", "text": "And this?"}, image(PNG), notes]),
    )
    (request,) = client.model.requests
    assert "Answer in French.\n\nBe brief." in request.instructions + request.context
    assert [part.data for one in request.messages for part in one.parts if isinstance(part, Image)] == [PNG, PNG]
    assert "in the file" in request.messages[-1].text


@both_ways
async def test_a_json_format_gives_json_alone(sdk, stream):
    client = await sdk("Sure, it is five.", 'Here: ```json\n{"n": 5}\n```')
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"required": ["n"]}}}
    text, _ = await answer(client, user("Count."), stream=stream, response_format=form)
    assert json.loads(text) == {"n": 5}
    assert '"required":["n"]' in client.model.requests[0].instructions + client.model.requests[0].context


APPROVED = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}


@both_ways
@pytest.mark.parametrize("given", [APPROVED, {"$ref": "#/$defs/verdict", "$defs": {"verdict": APPROVED}}])
async def test_an_answer_that_does_not_fit_the_schema_is_asked_for_again_and_never_passed_on(sdk, stream, given):
    client = await sdk('{"approved": "no"}', '{"approved": false}', *["{}"] * 3)
    reply = await answer(client, user("May I?"), stream=stream, response_format=schema(given))
    assert reply == ('{"approved":false}', "stop")
    assert '"no" is not of type "boolean", at $.approved' in client.model.requests[1].messages[-1].text
    with pytest.raises(openai.APIError, match='"approved" is a required property'):
        await answer(client, user("May I?"), stream=stream, response_format=schema(given))


async def test_a_turn_that_stops_before_its_json_is_an_error(sdk):
    client = await sdk(call("stock", sku="A-1"), tools=[stock], config={"limits": {"max_steps": 1}})
    with pytest.raises(openai.APIError, match="1-step limit") as raised:
        await chat(client, user("go"), response_format=schema(APPROVED))
    assert raised.value.code == "turn_halted"


def endless_schema():
    doubling = {str(level): {"allOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(60)}
    return schema({"$ref": "#/$defs/0", "$defs": doubling | {"60": {"type": "object"}}})


async def test_a_schema_that_would_take_years_to_check_fails_its_turn(sdk, monkeypatch):
    monkeypatch.setattr("ethos_runtime.agent.schema_checks._SECONDS", 2)
    with pytest.raises(openai.APIError, match="could not be checked"):
        await chat(await sdk("{}"), user("go"), response_format=endless_schema())


async def test_a_schema_that_would_take_years_to_check_holds_up_nobody(sdk, monkeypatch):
    monkeypatch.setattr("ethos_runtime.agent.schema_checks._SECONDS", 30)
    client = await sdk("{}", '{"approved": true}')
    asking = asyncio.create_task(chat(client, user("go"), response_format=endless_schema()))
    await eventually(lambda: client.model.requests or asking.done())
    assert await answer(client, user("May I?"), stream=False, response_format=schema(APPROVED)) == (
        '{"approved":true}',
        "stop",
    )
    assert not asking.done()
    asking.cancel()
    await asyncio.wait([asking])


async def test_each_model_has_a_twin_with_no_tools_and_tool_choice_takes_them_too(sdk):
    client = await sdk("A title.", "One.", "Two.", tools=[stock])
    assert [model.id async for model in client.openai.models.list()] == ["default", "default:no-tools"]
    await client.openai.chat.completions.create(
        model="default:no-tools", messages=[user("Name this chat.")], extra_headers=SESSION
    )
    await chat(client, user("1"), tool_choice="none", extra_headers=SESSION)
    await chat(client, user("2"), tool_choice="auto", extra_headers=SESSION)
    assert [len(request.tools) for request in client.model.requests] == [0, 0, 1]
    assert [text for _, text in shown(client.model.requests[-1])] == ["1", "One.", "2"]


async def test_a_chat_with_photos_goes_on_under_the_default_limits(sdk):
    client, photos = await sdk("A cat."), [PNG + bytes([number]) * 3_000_000 for number in range(3)]
    await chat(client, *(user([image(photo)]) for photo in photos))
    (request,) = client.model.requests
    assert [part.data for one in request.messages for part in one.parts if isinstance(part, Image)] == photos


ODD_MESSAGES = [
    user([{"type": "image_url", "image_url": {"url": "https://images.invalid/cat.png"}}]),
    user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,not base64!"}}]),
    user([{"type": "file", "file": {"file_id": "file-1"}}]),
    user([{"type": "hologram"}, None, 7]),
    user({"text": 7}),
    user([image(b"x")] * 501),
    user([{}] * 1001),
    user("x" * 1001),
    {"role": "assistant", "content": [image(PNG)]},
    {"role": "system", "content": [image(PNG)]},
    {"role": ["narrator"], "content": "Once."},
]


async def test_no_earlier_message_ends_a_chat_and_both_sides_learn_what_was_left_out(serve):
    client = await serve("Fish.", config={"sessions": {"max_message_chars": 1000}})
    usable = [user("Half \ud83d", name=""), {"role": "function", "content": "5"}, user("Hi", name="Ada\n" * 500)]
    body = {"model": "default", "messages": [*ODD_MESSAGES, *usable, user("What do they eat?")]}
    async with client.request("POST", "/v1/chat/completions", json=body) as response:
        assert (await response.json())["choices"][0]["message"]["content"] == "Fish."
    assert set(response.headers["X-Ethos-Ignored"].split(",")) == {f"messages[{n}]" for n in range(len(ODD_MESSAGES))}
    texts = [one.text for one in await client.runtime.session(response.headers["X-Ethos-Session"]).messages()]
    assert all("left out" in text or text.endswith("[truncated]") for text in texts[:10])
    assert texts[10:] == ["Half \ufffd", "A tool returned:\n5", "Hi", "What do they eat?", "Fish."]


async def test_a_chat_that_is_too_long_loses_its_start(sdk, monkeypatch):
    monkeypatch.setattr("ethos_runtime.server.chats.MOST_MESSAGES", 2)
    client = await sdk("Done.")
    await chat(client, *map(user, "12345"))
    texts = [text for _, text in shown(client.model.requests[0])]
    assert texts == ["[The 2 message(s) before this one were left out.]\n3", "4", "5"]


async def test_an_earlier_message_that_middleware_refuses_is_left_out_and_no_other_is_stored_twice(sdk):
    class Filter:
        def on_message(self, turn, text):
            if text == "rude":
                raise Halt("Be polite.")
            return text.replace("noise", "")

    client, history = await sdk("Two.", "Three.", middleware=[Filter()]), list(map(user, ["1", "noise", "rude", "2"]))
    await chat(client, *history, extra_headers=SESSION)
    await chat(client, *history, {"role": "assistant", "content": "Two."}, user("3"), extra_headers=SESSION)
    assert [text for _, text in shown(client.model.requests[-1])] == ["1", "2", "Two.", "3"]


async def test_a_file_may_be_bare_base64_and_an_empty_user_is_nobody(sdk):
    client = await sdk("Read.")
    file = {"type": "file", "file": {"filename": "a.csv", "file_data": base64.encodebytes(b"north,12\n" * 9).decode()}}
    await chat(client, user([file]), user="", extra_headers=SESSION)
    asked, _ = await client.runtime.session("chat-1").messages()
    assert (asked.sender, asked.files[0].media_type, asked.files[0].size) == (None, "text/csv", 81)


async def test_a_chat_uis_request_for_a_title_gets_no_tools_and_stays_out_of_the_session(sdk):
    client = await sdk('{"title": "Stock"}', tools=[stock])
    await chat(client, user("### Task:\nName it.\n<chat_history>\nUSER: count\n</chat_history>"), extra_headers=SESSION)
    assert not client.model.requests[0].tools
    assert await client.runtime.session_info("chat-1") is None


@both_ways
@pytest.mark.parametrize(
    ("reply", "remark", "finish"),
    [
        (["Half", Finish("length")], "output limit", "length"),
        ([Finish("refusal")], "refused", "content_filter"),
        (call("stock", sku="A-1"), "1-step limit", "stop"),
    ],
)
async def test_a_turn_that_halts_says_why_in_its_text(sdk, stream, reply, remark, finish):
    client = await sdk(reply, tools=[stock], config={"limits": {"max_steps": 1}})
    text, reason = await answer(client, user("go"), stream=stream)
    assert remark in text
    assert reason == finish


@both_ways
async def test_a_turn_that_fails_is_an_error_that_the_sdk_does_not_retry(sdk, stream):
    client = await sdk(ProviderError("auth", message="The key was revoked."), "Never asked.")
    with pytest.raises(openai.APIError, match="did not accept") as raised:
        await answer(client, user("go"), stream=stream)
    assert raised.value.code == "turn_failed"
    assert len(client.model.requests) == 1


@both_ways
async def test_a_turn_that_pauses_says_what_waits_and_can_be_resumed(sdk, stream):
    @tool(needs_approval=True)
    async def refund(order: int) -> str:
        """Refund."""
        return f"refunded {order}"

    client = await sdk(call("refund", order=7), lambda request: request.messages[-1].text, tools=[refund])
    text, reason = await answer(client, user("go"), stream=stream, extra_headers=SESSION)
    assert text == '[Not done yet. Waiting for its approval: refund {"order":7}]'
    assert reason == "stop"
    assert "refunded 7" in (await client.post("chat-1", "resume", answers=True, stream=False))[1]["text"]


async def test_a_reply_that_is_tried_again_says_so(sdk):
    client = await sdk(["It is fi", ProviderError("network", retry_after=0)], "It is six.")
    text, _ = await answer(client, user("go"), stream=True)
    assert text == "It is fi\n\n[That reply broke off, and starts again.]\n\nIt is six."


async def test_a_reply_of_more_deltas_than_a_turn_keeps_arrives_whole(sdk):
    client = await sdk(whole := " ".join(map(str, range(3000))))
    assert (await answer(client, user("go"), stream=True))[0].endswith(whole)


@pytest.mark.parametrize(
    ("kept", "passed_on"),
    [("One\n", "One\nand two."), (" One\nand two.\n", " One\nand two.\n"), ("two.", "two.|One\nand two.")],
)
async def test_the_deltas_that_a_slow_reader_lost_are_made_up_for_exactly(kept, passed_on):
    async def events():
        yield TextDelta(session="s", turn="t", text=kept)
        yield MessageEvent(session="s", turn="t", text="One\nand two.", final=True)

    *deltas, _ = [event async for event in with_whole_deltas(events())]
    assert "".join("|" if isinstance(delta, Restart) else delta.text for delta in deltas) == passed_on


async def test_a_file_that_a_tool_sends_is_named_and_can_be_had(sdk):
    @tool
    async def report(ctx: ToolContext) -> str:
        """Send it."""
        ctx.attach(b"a,b", "text/csv", "report.csv")
        return "sent"

    client = await sdk(call("report"), "Here.", tools=[report])
    completion = await chat(client, user("go"))
    assert "report.csv" in completion.choices[0].message.content
    assert base64.b64decode(completion.ethos["files"][0]["data"]) == b"a,b"


@both_ways
async def test_a_client_that_leaves_cancels_its_turn(sdk, stream):
    client = await sdk(lambda _: asyncio.Future())
    asking = asyncio.create_task(answer(client, user("go"), stream=stream, extra_headers=SESSION))
    await eventually(lambda: client.model.requests)
    asking.cancel()
    await eventually(lambda: len(client.server.api.turns) == 0)
    assert (await client.log("chat-1"))[-1]["status"] == "cancelled"


REFUSED = [
    ({"model": "engineer"}, openai.NotFoundError, "Use default"),
    ({"extra_headers": {"Authorization": "Bearer wrong"}}, openai.AuthenticationError, "token"),
    ({"n": 2}, openai.BadRequestError, r"\$\.n"),
    ({"tool_choice": "required"}, openai.BadRequestError, "tool_choice"),
    ({"messages": [{"role": "assistant", "content": "Hi"}]}, openai.BadRequestError, "last message"),
    (
        {"messages": [user([{"type": "image_url", "image_url": {"url": "a.png"}}])]},
        openai.BadRequestError,
        "no URL",
    ),
    ({"messages": [user("Hi"), user("x" * 2**21)]}, openai.BadRequestError, "max_message_chars"),
    ({"messages": [{"role": "system", "content": "x" * 2**21}, user("Hi")]}, openai.BadRequestError, "instructions"),
    ({"messages": [user("Hi"), user([image(b"x")] * 501)]}, openai.BadRequestError, "500 images"),
    ({"messages": [user([image(b"x")] * 7000)]}, openai.BadRequestError, "1,000 parts"),
    ({"messages": [user([{"type": "hologram"}])]}, openai.BadRequestError, "only text"),
    ({"response_format": schema({"type": "decimal"})}, openai.BadRequestError, "Schema cannot be used"),
    ({"response_format": schema({"$ref": "#/$defs/none"})}, openai.BadRequestError, "Schema cannot be used"),
]


async def test_a_refusal_is_in_the_sdks_shape_and_starts_nothing(sdk):
    client = await sdk("Unused.")
    for options, error, cause in REFUSED:
        with pytest.raises(error, match=cause) as raised:
            await client.openai.chat.completions.create(**{"model": "default", "messages": [user("go")]} | options)
        assert raised.value.body.keys() == {"message", "type", "param", "code"}
    assert await client.log() == []
