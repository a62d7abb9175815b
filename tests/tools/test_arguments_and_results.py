"""What reaches a tool, what comes back from it, and in which order one reply's calls act."""

import asyncio
import atexit
import itertools
import sqlite3
from datetime import date, datetime
from functools import partial, update_wrapper
from typing import Annotated, NotRequired, TypedDict

import pytest
from msgspec import Meta
from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from ethos_runtime import ConfigError, Tool, ToolResult, create_agent_tools, tool
from ethos_runtime.testing import ScriptedModel, call


@pytest.fixture
def run(workspace):
    return lambda made, args=None: create_agent_tools(workspace, tools=[made]).call_tool(made.name, args)


async def test_a_built_in_change_refuses_a_nested_unknown_key_and_takes_a_remark(workspace):
    (workspace / "a").write_text("one")
    tools, edit = create_agent_tools(workspace), {"old_string": "one", "new_string": "two"}
    refused = await tools.call_tool("multi_edit", {"path": "a", "edits": [edit | {"preview": True}]})
    assert "'edits.0.preview'" in refused.error
    assert "replace_all" in refused.error
    assert (workspace / "a").read_text() == "one"
    await tools.call_tool("multi_edit", {"path": "a", "edits": [edit], "description": "Count on."})
    assert (workspace / "a").read_text() == "two"


async def test_a_read_only_tool_runs_and_only_its_text_names_what_was_ignored(run):
    result = await run(tool(name="ping", read_only=True)(lambda: "pong"), {"loud": True})
    assert result.text == "pong\n[Unknown argument 'loud': ignored.]"
    assert result.value == "pong"


ITEM = {"type": "object", "properties": {"id": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("inner", "accepted"),
    [
        (ITEM, False),
        ({"$ref": "#/$defs/item"}, False),
        ({"anyOf": [{"$ref": "#/$defs/item"}, {"type": "null"}]}, False),
        (ITEM | {"patternProperties": {"^y": {}}}, False),
        (ITEM | {"patternProperties": {"^x": {}}}, True),
        (ITEM | {"additionalProperties": True}, True),
        ({"allOf": [ITEM, {"properties": {"x": {}}}]}, True),
        ({"anyOf": [ITEM, {"type": "object"}]}, True),
        ({"type": "object", "properties": {}}, True),
    ],
)
@pytest.mark.parametrize("sent", [{"id": 1, "x": 2}, '{"id": 1, "x": 2}'])
async def test_a_key_is_unknown_only_where_the_schema_has_no_place_for_it(run, inner, accepted, sent):
    schema = {"type": "object", "properties": {"item": inner}, "$defs": {"item": ITEM}}
    result = await run(Tool.from_schema("drop", "", schema, lambda _, args: args, toolset="mcp"), {"item": sent})
    assert result.data == {"item": {"id": 1, "x": 2}} if accepted else "'item.x'" in result.error


async def test_a_string_stays_one_where_a_string_is_allowed(run):
    def keep(value: str | list[int]):
        return [value]

    assert (await run(tool(keep), {"value": "[1]"})).data == ["[1]"]


@pytest.mark.parametrize("schema", [{"type": "objekt"}, {"type": "array"}, {"required": "a"}, {"$ref": "#/no"}, None])
def test_a_broken_schema_is_refused_at_definition(schema):
    with pytest.raises(ConfigError, match="schema of the tool odd"):
        Tool.from_schema("odd", "", schema, print)


@pytest.mark.parametrize("dress", [lambda bound: bound, lambda bound: update_wrapper(bound, bound.func)])
async def test_what_a_partial_binds_stays_bound(run, dress):
    async def orders(db: object, shop: str, year: int):
        """List orders."""
        return [db, shop, year]

    made = tool(dress(partial(orders, "db", shop="mine")), read_only=True)
    assert made.description == "List orders."
    assert list(made.input_schema["properties"]) == ["year"]
    assert (await run(made, {"year": 1, "shop": "yours"})).data == ["db", "mine", 1]


class Stay(BaseModel):
    model_config = ConfigDict(strict=True)
    nights: tuple[date, date]
    guests: int = 2


class Page(TypedDict):
    size: Annotated[int, Field(le=9)]
    link: NotRequired[HttpUrl]
    skip: NotRequired[Annotated[int, Meta(ge=0)]]


class Tree(TypedDict):
    links: list[HttpUrl]
    branches: list["Tree"]


class Window(TypedDict):
    size: NotRequired[Annotated[int, Meta(le=9)]]
    start: NotRequired[datetime | None]


@pytest.mark.parametrize(
    ("hint", "good", "seen", "bad"),
    [
        (Stay, {"nights": ["2030-01-02", "2030-01-03"]}, "{'nights'}", {"nights": ["soon", "later"]}),
        (HttpUrl, "https://a.example", "https://a.example/", "nowhere"),
        (list[Page], [{"size": 9}], "[{'size': 9}]", [{"size": 10}]),
        (Page, {"size": 1}, "{'size': 1}", {"size": 1, "skip": -1}),
        (Tree, {"links": [], "branches": []}, "{'links': [], 'branches': []}", {"links": ["no"], "branches": []}),
        (Window, {"size": 9}, "{'size': 9}", {"size": 10}),
        (datetime, "2030-01-02T03:04", "2030-01-02 03:04:00", "soon"),
    ],
)
async def test_hints_build_their_values_and_keep_their_bounds(run, hint, good, seen, bad):
    def show(value: hint):
        return str(getattr(value, "model_fields_set", value))

    assert (await run(tool(show), {"value": good})).text == seen
    assert (await run(tool(show), {"value": bad})).code == "invalid_input"


def test_schemas_give_arrays_items_and_datetimes_a_format():
    def plan(rows: list, window: Window): ...

    properties = tool(plan).input_schema["properties"]
    assert properties["rows"] == {"type": "array", "items": {}}
    assert {"type": "string", "format": "date-time"} in properties["window"]["properties"]["start"]["anyOf"]


def rows():
    database = sqlite3.connect(":memory:", check_same_thread=False)
    atexit.register(database.close)  # the cursor is read after this returns
    database.row_factory = sqlite3.Row
    return database.execute("select 1 as id")


async def stream():
    yield 1


@pytest.mark.parametrize(
    ("function", "data"),
    [
        (lambda: {"mean": float("nan"), "most": float("inf")}, {"mean": None, "most": "inf"}),
        (lambda: {(1, 2): {"a": 1}.keys()}, {"[1,2]": ["a"]}),
        (lambda: ToolResult(data={"n": (n for n in (1, 2))}), {"n": [1, 2]}),
        (lambda: 1j, "1j"),
        (rows, [{"id": 1}]),
        (stream, [1]),
    ],
)
async def test_a_returned_value_becomes_the_nearest_json(run, function, data):
    assert (await run(tool(name="give")(function))).data == data


async def test_an_endless_generator_is_cut_with_a_note(run):
    assert (await run(tool(name="count")(lambda: itertools.count()))).data[-1] == "[truncated after 100,000 items]"


def step(name, log, **options):
    async def act():
        log.append(f"+{name}")
        await asyncio.sleep(0.05)
        log.append(f"-{name}")

    return tool(name=name, **options)(act)


async def test_reads_overlap_and_a_change_or_a_sequential_call_acts_alone(open_runtime):
    log, read = [], {"toolset": "file", "read_only": True}
    tools = [step("r", log, **read), step("w", log, toolset="file"), step("s", log, sequential=True), step("o", log)]
    model = ScriptedModel([call(name) for name in "rrwsro"], "done")
    await (await open_runtime(tools=tools, model=model)).session().ask("Go.")
    assert [entry for entry in log if "o" not in entry] == ["+r", "+r", "-r", "-r", "+w", "-w", "+s", "-s", "+r", "-r"]
    assert log.index("+o") < log.index("+w")


async def test_a_call_cancelled_while_it_waits_never_runs_and_still_has_a_result(open_runtime):
    log, began = [], asyncio.Event()

    @tool(sequential=True)
    async def hold():
        began.set()
        await asyncio.sleep(60)

    model = ScriptedModel([call("hold"), call("next")], "done")
    session = (await open_runtime(tools=[hold, step("next", log, sequential=True)], model=model)).session()
    asking = asyncio.create_task(session.ask("Go."))
    await began.wait()
    asking.cancel()
    await asyncio.wait([asking])
    await session.ask("Again.")
    assert log == []
    assert sorted("before it ran" in result.text for result in model.tool_results) == [False, True]
