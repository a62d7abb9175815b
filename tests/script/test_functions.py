"""Tools as functions, in Python on each kind of sandbox and in JavaScript."""

from dataclasses import dataclass

import pytest

from ethos_runtime import Tool, ToolError, defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import printed


@dataclass
class Order:
    number: int
    customer_name: str
    delivery_address: str


@tool(script_safe=True, read_only=True)
async def orders(customer: str, limit: int = 2) -> list[Order]:
    if customer == "slow":
        raise ToolError("timeout", "The database (ours): is slow.")
    return [Order(number, customer, "here") for number in range(limit)]


@tool(script_safe=True, read_only=True)
async def latest(customer: str) -> Order | None:
    return None


@tool(script_safe=True, read_only=True, name="json")
async def repeat(text: str, times: int) -> str:
    return text * times


@tool(script_safe=True, needs_approval=True, name="give-back")
async def refund(number: int) -> str:
    return "paid"


TOOLS = [orders, latest, repeat, refund]


@pytest.fixture
def open_shop(open_runtime):
    toolset = [*(one.name for one in TOOLS), "read_file", "diff", "run_code"]
    return lambda sandbox, **options: open_runtime(sandbox=sandbox, tools=TOOLS, toolset=toolset, **options)


async def test_a_function_gives_the_data_or_else_the_text(open_shop, every_sandbox, workspace):
    (workspace / "a.txt").write_text("one\n")
    code = """
        import json, ethos as tools
        from ethos import orders as find, latest, call
        print(json.dumps([
            [order["customer_name"] for order in ethos.orders(customer="ann")],
            len(find("bo", 3)), len(tools.orders({"customer": "cy"}, limit=1)), sum(len(find(name)) for name in "ab"),
            latest(customer="ann"), getattr(ethos, "json")(text="null", times=1), ethos.read_file("a.txt")["content"],
            ethos.give_back(1), call("json", text="a", times=2),
        ]))
    """
    assert await printed(await open_shop(every_sandbox), code, approve=lambda *_: True) == [
        *(["ann", "ann"], 3, 1, 4, None, "null", "one\n", "paid"),
        {"ok": True, "value": "aa", "data": None, "truncated": False},
    ]


async def test_call_many_takes_any_iterator(open_shop, sandbox):
    code = """
        pairs = (("json", {"text": "a", "times": n}) for n in (1, 2))
        results = ethos.call_many(pairs) + ethos.call_many(zip(["json"], [{"text": "a", "times": 3}]))
        print([len(result["value"]) for result in results])
    """
    assert await printed(await open_shop(sandbox), code) == [1, 2, 3]


async def test_a_failure_or_a_cut_result_raises_and_is_counted_even_if_it_is_caught(open_shop, sandbox):
    code = """
import ethos
attempts = [lambda: ethos.orders("slow"), lambda: ethos.json("ab", 200_000), ethos.ordrs, lambda: ethos.orders({1})]
for attempt in [*attempts, lambda: ethos.orders("a", customer="b"), lambda: ethos.orders("a", 1, 2)]:
    try:
        attempt()
    except ethos.ToolError as error:
        print(type(error).__name__, error.tool, error.code, error.message[:32] if error.code == "timeout" else "")
"""
    runtime = await open_shop(sandbox)
    result = await runtime.run_script(code)
    assert [line.split(maxsplit=3)[1:] for line in result.value.splitlines()] == [
        ["orders", "timeout", "The database (ours): is slow."],
        *(["json", "truncated"], ["ordrs", "not_available"], *[["orders", "invalid_input"]] * 3),
    ]
    assert result.value.startswith("ToolError ")
    assert "5 of the script's tool calls failed" in result.text and "truncated before the script saw" in result.text

    failed = await runtime.run_script("for name in ('ann', 'slow', 'bo'):\n    print(len(ethos.orders(name)))")
    assert failed.data["stdout"] == "2"
    assert failed.data["stderr"].endswith("ethos.ToolError: orders (timeout): The database (ours): is slow.")
    assert failed.data["notes"] == "1 of the script's tool calls failed: 1 timeout."


async def test_a_script_that_catches_pending_holds_all_of_its_calls(open_shop, sandbox):
    loop = "for n in range(3):\n try:\n  ethos.give_back(n)\n except ethos.ToolError as error:\n  print(error.code)"
    model = ScriptedModel(call("run_code", code="ethos.give_back(0)"), call("run_code", code=loop), "Asked.")
    result = await (await open_shop(sandbox)).session().ask("Refund them.", model=model, approve=defer)
    assert "catch its ethos.ToolError" in model.tool_results[0].text
    assert [held.args for held in result.pending] == [{"number": number} for number in range(3)]


@pytest.mark.parametrize(
    "start",
    [
        "const { orders, ToolError } = ethos;",
        "const { orders, ToolError } = require('ethos');",
        "import ethos, { orders, ToolError } from 'ethos';",
    ],
)
@pytest.mark.bubblewrap
async def test_javascript_has_the_same(open_shop, start):
    code = """
        const failed = await orders({ customer: "slow" }).catch((error) => [error instanceof ToolError, error.code]);
        const cut = await ethos.json({ text: "ab", times: 200000 }).catch((error) => error.code);
        const names = (await orders({ customer: "ann" })).map((order) => order.customer_name);
        console.log(JSON.stringify([failed, cut, names, await ethos.latest("bo"), (await ethos.call("json", {})).ok]));
    """
    runtime = await open_shop("bubblewrap")
    assert await printed(runtime, start + code, runtime="js") == [
        [True, "timeout"],
        "truncated",
        ["ann"] * 2,
        None,
        False,
    ]
    forgotten = await runtime.run_script(start + "orders({ customer: 'slow' })", runtime="js")
    assert "ToolError: orders (timeout)" in forgotten.data["stderr"]


async def test_the_description_shows_results_and_names_a_shared_type_once(open_shop):
    description = (await (await open_shop("embedded")).policy()).tools["run_code"].description
    assert "ethos.ToolError" in description
    assert "\norders(...) -> [Order]\nlatest(...) -> " in description and "\ngive_back(...) -> str" in description
    assert description.count("delivery_address") == 1
    assert "\nOrder = {number: int, customer_name, delivery_address}" in description


async def test_a_schema_that_refers_to_itself_is_spelled_in_little_room(open_runtime):
    node = {"type": "object", "properties": {f"child{n}": {"$ref": "#/$defs/Node"} for n in range(40)}}
    schema = {"$ref": "#/$defs/Node", "$defs": {"Node": node}}
    tree = Tool.from_schema("nodes", "", {"type": "object"}, lambda *_: "", data_schema=schema, script_safe=True)
    runtime = await open_runtime(sandbox="embedded", tools=[tree], toolset=["nodes", "run_code"])
    assert "nodes(...) -> Node\nNode = {child0?: Node, " in (await runtime.policy()).tools["run_code"].description
    assert int((await runtime.run_script("print(len(ethos.describe('nodes')['signature']))")).text) < 1000


async def test_a_tool_that_scripts_could_be_given_says_how(open_runtime):
    tools = [tool(latest.function, name="mcp__shop__latest", toolset="mcp"), tool(latest.function, name="closed")]
    runtime = await open_runtime(sandbox="embedded", tools=tools, toolset=[*(one.name for one in tools), "run_code"])
    for one in tools:
        assert "Call it directly." in (said := (await runtime.run_script(f"ethos.{one.name}('a')")).data["stderr"])
        assert "script_safe" in said
