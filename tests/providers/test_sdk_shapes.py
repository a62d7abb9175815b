"""Our requests, and the streams that our test servers send, checked against the official SDKs' types."""

import collections.abc
import importlib
import types
import typing

import pytest
from typing_extensions import get_type_hints, is_typeddict

from ethos_runtime import Attachment, Personality, ToolResult, tool
from ethos_runtime.providers import Image
from tests.support.model_server import Call, Say

PNG = b"\x89PNG\r\n\x1a\n not much of a picture"
REQUESTS = {
    "openai-chat": "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
    "openai-responses": "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
    "anthropic": "anthropic.types.message_create_params:MessageCreateParamsStreaming",
}
EVENTS = {
    "openai-chat": "openai.types.chat:ChatCompletionChunk",
    "openai-responses": "openai.types.responses:ResponseStreamEvent",
    "anthropic": "anthropic.types:RawMessageStreamEvent",
}


def load(path):
    module, name = path.split(":")
    return getattr(importlib.import_module(module), name)


def fits(value, hint):
    """Stricter than pydantic, which lets unknown keys through and never looks inside an Iterable."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if is_typeddict(hint):
        hints = get_type_hints(hint, include_extras=True)
        required = {key for key, inner in hints.items() if typing.get_origin(inner) is typing.Required}
        shaped = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return shaped and all(fits(item, hints[key]) for key, item in value.items())
    return (origin or hint) in (object, type(value))


@tool
async def picture() -> ToolResult:
    """Draws a chart."""
    return ToolResult(text="A chart", images=[Image(data=PNG, media_type="image/png")])


async def test_a_request_with_every_kind_of_part_has_the_sdks_shape(api, serve, connect):
    # Reasoning in Chat Completions is other services' addition, which OpenAI's types do not have.
    thinking = "" if api == "openai-chat" else "Hmm"
    calls = [Call("picture", {}), Call("double", {"n": "x"})]
    server, other = await serve(api, Say("Looking", calls, thinking), "Done"), await serve(api, "Hello")
    personality = Personality(id="p", instructions="Be brief.", toolset=["double", "picture"])
    settings = {"max_output_tokens": 4000, "reasoning": "low"}
    session = await connect(server, spare=other, tools=[picture], personality=personality, settings=settings)
    await session.ask("Hi", model="spare:m")
    assert (await session.ask("Look", attachments=[Attachment(PNG, "image/png")])).text == "Done"

    body, shape = server.requests[-1], load(REQUESTS[api])
    assert fits(body, shape)
    key = "input" if api == "openai-responses" else "messages"
    assert not fits(body | {key: [body[key][0] | {"surplus": 1}]}, shape)


@pytest.mark.parametrize("finish", ["stop", "length"])
async def test_the_test_servers_streams_have_the_sdks_shape(api, serve, finish):
    from pydantic import TypeAdapter

    adapter = TypeAdapter(load(EVENTS[api]))
    for event in (await serve(api)).events(Say("Looking", [Call("double", {"n": 1})], "Hmm", finish)):
        assert adapter.validate_python(event).to_dict(warnings=False).get("type") == event.get("type")
