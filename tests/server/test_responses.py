"""POST /v1/responses, through the official SDK."""

import base64

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from ethos_runtime import tool
from ethos_runtime.providers import Finish, Image, ProviderError, Usage
from ethos_runtime.testing import call

PHOTO = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(b'photo').decode()}"}


@tool
async def stock() -> int:
    """Count."""
    return 5


def respond(client, input, **options):
    return client.openai.responses.create(model="default", input=input, **options)


def shown(client):
    return [message.text for message in client.model.requests[-1].messages]


async def test_a_whole_response_validates_and_has_the_agents_last_reply(sdk):
    client = await sdk(call("stock"), ["Five.", Usage(input_tokens=3, output_tokens=2)], tools=[stock])
    raw = await client.openai.responses.with_raw_response.create(
        model="default", input="How many?", instructions="Be brief.", temperature=0
    )
    response = Response.model_validate_json(raw.text)
    assert (response.status, response.output_text, response.usage.total_tokens) == ("completed", "Five.", 5)
    assert raw.headers["X-Ethos-Ignored"] == "temperature"
    assert "Be brief." in client.model.requests[0].instructions + client.model.requests[0].context


@pytest.mark.parametrize(("finish", "status"), [("stop", "completed"), ("length", "incomplete")])
async def test_each_event_of_a_stream_validates_and_they_add_up_to_the_response(sdk, finish, status):
    client = await sdk(["Let me see.", call("stock")], ["There are five.", Finish(finish)], tools=[stock])
    events = [event async for event in await respond(client, "How many?", stream=True)]
    adapter = pydantic.TypeAdapter(ResponseStreamEvent)
    assert [adapter.validate_python(event.to_dict()).sequence_number for event in events] == list(range(len(events)))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text.startswith("Let me see.\n\nThere are five.")
    assert (events[-1].type, events[-1].response.output_text) == (f"response.{status}", text)


async def test_the_sdks_helper_parses_a_streamed_answer_that_was_held_to_its_schema(sdk):
    class Count(pydantic.BaseModel):
        n: int

    client = await sdk('{"n": "five"}', '{"n": 5}')
    async with client.openai.responses.stream(model="default", input="Count.", text_format=Count) as stream:
        assert (await stream.get_final_response()).output_parsed == Count(n=5)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_turn_that_fails_is_an_error(sdk, stream):
    client = await sdk(ProviderError("auth", message="The key was revoked."))

    async def ask():
        return [event async for event in await respond(client, "go", stream=stream)]

    with pytest.raises(openai.APIError, match="did not accept"):
        await ask()


async def test_several_requests_go_on_from_one_response_with_its_files_and_senders(sdk):
    client, other = await sdk("A cat.", "Fish."), await sdk("Mice.", "Grey.")
    first = await respond(client, [{"role": "user", "content": [PHOTO]}], user="ann")
    await respond(client, "It eats?", previous_response_id=first.id)
    third = await respond(other, "It hunts?", previous_response_id=first.id, user="bob")
    await respond(other, "Colour?", previous_response_id=third.id, user="bob")
    photo, *_ = other.model.requests[-1].messages
    assert shown(other)[1:] == ["A cat.", "It hunts?", "Mice.", "Colour?"]
    assert ([part.data for part in photo.parts if isinstance(part, Image)], photo.sender) == ([b"photo"], "ann")

    await client.runtime.forget_sender("ann")
    for id in (first.id, "resp_1"):
        with pytest.raises(openai.NotFoundError, match="erased"):
            await respond(client, "More.", previous_response_id=id)


async def test_an_earlier_answer_may_come_back_as_a_reference_or_whole(sdk):
    """The Vercel AI SDK sends the first form unless it is told `store: false`."""
    client = await sdk("One.", "Two.", "Three.")
    first, second = await respond(client, "1"), await respond(client, "2")
    history = [
        {"role": "user", "content": [{"type": "input_text", "text": "1"}]},
        {"type": "item_reference", "id": first.output[0].id},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "theirs", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "7"},
        second.output[0].to_dict(),
        {"type": "item_reference", "id": "msg_from_elsewhere"},
        {"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "aW4gdGhlIGZpbGU="}]},
    ]
    await respond(client, history)
    *earlier, unknown, last = shown(client)
    assert earlier == ["1", "One.", "A tool returned:\n7", "Two."]
    assert "left out" in unknown
    assert "in the file" in last


async def test_a_request_for_a_title_or_with_no_tool_choice_gets_no_tools(sdk):
    client = await sdk("A title.", "A title.", "One.", "Two.", personality="assistant", tools=None)
    title = "### Task:\nName it.\n<chat_history>\nUSER: count\n</chat_history>"
    await client.openai.responses.create(model="assistant:no-tools", input="Name this chat.")
    await client.openai.responses.create(model="assistant", input=title)
    await client.openai.responses.create(model="assistant", input="1", tool_choice="none")
    await client.openai.responses.create(model="assistant", input="2")
    assert [bool(request.tools) for request in client.model.requests] == [False, False, False, True]
