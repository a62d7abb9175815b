"""No tool's schema can fail a request, and calls are still checked against the schema as it was given."""

import json

import pytest

from ethos_runtime import Runtime, Tool
from ethos_runtime.providers import ToolSpec, sendable_tool
from tests.support.model_server import Call, Say, provider_of
from tests.support.turns import events_of, of_type

TEXT = {"type": "string"}
BY_ID = {"type": "object", "properties": {"by": {"const": "id"}, "id": TEXT}, "required": ["by", "id"]}
BY_URL = {"type": "object", "properties": {"by": {"const": "url"}, "url": TEXT}, "required": ["by", "url"]}


def recording(name, schema, calls):
    async def run(*given):
        calls.extend(argument for argument in given if isinstance(argument, dict))
        return "done"

    return Tool.from_schema(name, "Finds.", schema, run)


def results(server):
    return [entry[-1] for entry in server.histories[-1] if entry[0] == "result"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"oneOf": [BY_ID, BY_URL]}, {"by": "id", "id": "7"}, {"by": "id", "url": "7"}),
        ({"anyOf": [{"$ref": "#/$defs/a"}, BY_URL], "$defs": {"a": BY_ID}}, {"by": "id", "id": "7"}, {"by": "id"}),
        ({"allOf": [BY_ID], "not": {"const": {"by": "id", "id": ""}}}, {"by": "id", "id": "7"}, {"by": "id", "id": ""}),
        ({"properties": {"a": {"anyOf": [{"type": "array"}, {"type": "null"}]}}}, {"a": [1, "b"]}, {"a": 1}),
    ],
)
async def test_an_adapted_tool_runs_only_on_what_its_own_schema_allows(api, serve, connect, schema, good, bad):
    calls = []
    server = await serve(api, Say(calls=[Call("find", good), Call("find", bad)]), "ok")
    session = await connect(server, tools=[recording("find", {"type": "object"} | schema, calls)])
    assert (await session.ask("go")).text == "ok"
    assert calls == [good]
    assert json.loads(results(server)[1])["error"] == "invalid_input"


async def test_a_name_that_messages_refuses_goes_by_an_alias_there_and_back(serve, connect):
    inner = {"type": "object", "properties": {"a[0]": TEXT}}
    schema = {"type": "object", "properties": {"$filter": TEXT, "_filter": TEXT, "in": inner}, "required": ["$filter"]}
    calls, sent = [], {"_filter_2": "x", "_filter": "y", "in": {"a_0_": "z"}}
    server = await serve("anthropic", Say(calls=[Call("find", sent)]), "ok")
    await (await connect(server, tools=[recording("find", schema, calls)])).ask("go")
    (offered,) = (tool["input_schema"] for tool in server.requests[0]["tools"] if tool["name"] == "find")
    assert offered["required"] == ["_filter_2"]
    assert calls == [{"$filter": "x", "_filter": "y", "in": {"a[0]": "z"}}]
    assert [entry[-1] for entry in server.histories[-1] if entry[0] == "call"] == [sent]


def test_alternatives_become_one_object_and_are_told_in_words():
    tool = sendable_tool(ToolSpec(name="find", description="Finds.", input_schema={"oneOf": [BY_ID, BY_URL]}))
    properties = {"by": {"anyOf": [{"const": "id"}, {"const": "url"}]}, "id": TEXT, "url": TEXT}
    assert tool.input_schema == {"type": "object", "properties": properties, "required": ["by"]}
    assert tool.description.endswith("by + id; by + url.")


@pytest.mark.parametrize(
    ("given", "offered"),
    [
        ({"type": "array", "items": [TEXT]}, {"type": "array", "prefixItems": [TEXT], "items": {}}),
        ({"minimum": 1, "exclusiveMinimum": True, "required": True}, {"exclusiveMinimum": 1}),
        ({"$ref": "#/$defs/missing", "title": "A"}, {"title": "A"}),
        ({"$ref": "#", "default": {"type": "array"}}, {"$ref": "#", "default": {"type": "array"}}),
    ],
)
def test_old_forms_and_dead_references_are_mended_and_values_left_alone(given, offered):
    tool = sendable_tool(ToolSpec(name="t", description="", input_schema={"properties": {"items": given}}))
    assert tool.input_schema["properties"] == {"items": offered}


async def test_tools_past_the_limit_are_left_out_and_named_once(api, serve, connect):
    tools = [recording(f"mcp__big__t{number}", {"type": "object"}, []) for number in range(130)]
    server = await serve(api, "ok", "ok")
    session = await connect(server, tools=[*tools, recording("zebra", {"type": "object"}, [])])
    events = [event for _ in range(2) for event in (await events_of(session.turn("go")))[0]]
    told = [notice.message for notice in of_type(events, "notice") if notice.kind == "tools"]
    assert len(server.requests[0]["tools"]) == (132 if api == "anthropic" else 128)
    assert b'"zebra"' in server.bodies[0]
    assert ["not offered 4 of the tools: mcp__big__t" in message for message in told] == [True] * (api != "anthropic")


def test_a_tool_whose_arguments_are_no_object_is_unusable(api):
    tools = [ToolSpec(name=kind, description="", input_schema={"type": kind}) for kind in ("array", "object")]
    assert list(provider_of(Runtime(), api).unusable_tools("m", tools)) == ["array"]
