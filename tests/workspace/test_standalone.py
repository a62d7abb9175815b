import json
import subprocess
import sys

import pytest

from ethos_runtime import ConfigError, ToolContext, Verdict, tool
from ethos_runtime.standalone import create_agent_tools
from tests.support.workspaces import lay_out, snapshot, tools_over

READ_ONLY = "read_file read_files read_image file_stat diff list_dir tree glob grep outline check_syntax"
WRITE = {"path": "a", "content": "x"}


@tool(script_safe=True)
def price(ctx: ToolContext[dict], sku: str) -> int:
    """What a product costs."""
    return ctx.deps[sku]


def test_there_are_25_tools_and_read_only_keeps_those_that_read(workspace):
    tools = create_agent_tools(workspace_root=workspace).list_tools()
    assert len(tools) == 25 and all(one.description and one.input_schema["type"] == "object" for one in tools)
    assert [one.name for one in create_agent_tools(workspace, read_only=True).list_tools()] == READ_ONLY.split()


@pytest.mark.parametrize(
    "options",
    [
        {"workspace_root": "no/such/folder"},
        {"workspace_root": ""},
        {"max_output_bytes": 1023},
        {"max_output_bytes": 2000.5},
        {"max_monitors": True},
        {"read_only": "false"},
        {"confine_to_workspace": "false"},
        {"bash_timeout_ms": 700_000},
        {"readOnly": True},
        {"guard": "deny"},
        {"tools": [price, price]},
    ],
)
def test_a_bad_option_is_an_error_at_once(workspace, options):
    with pytest.raises(ConfigError):
        create_agent_tools(**{"workspace_root": workspace, **options})


async def test_no_call_raises(workspace):
    tools = create_agent_tools(workspace)
    assert [(await tools.call_tool(name)).code for name in (None, ["x"], "\ud800", "run_code")] == ["not_found"] * 4
    for args in (5, [], '{"path": "a', {"path": object()}, {"path": "a\0"}, {"path": "a" * 5000}, {"Path": "a"}):
        assert (await tools.call_tool("read_file", args)).code == "invalid_input", args
    assert (await tools.call_tool("list_dir", '{"path": "."}')).text == "(empty directory)"


async def test_an_internal_error_reveals_nothing_and_goes_to_the_sink(workspace):
    warnings = []
    result = await create_agent_tools(workspace, tools=[price], on_warning=warnings.append).call_tool(
        "price", {"sku": "hidden"}, deps={}
    )
    assert result.code == "internal" and "hidden" not in result.text + str(result.meta)
    assert "Traceback" in warnings[0] and "hidden" in warnings[0]


def broken(_):
    raise RuntimeError("no")


async def agree(question):
    return question.tool == "write_file" and question.args == WRITE and question.reason == "why"


@pytest.mark.parametrize(
    ("guard", "elicit", "runs"),
    [
        (lambda _: "allow", None, True),
        (lambda _: ("deny", "why"), agree, False),
        (lambda _: Verdict.deny("why"), None, False),
        (lambda _: ("ask", "why"), agree, True),
        (lambda _: "ask", None, False),
        (lambda _: "ask", lambda _: "yes", False),
        (lambda _: "ask", broken, False),
        (lambda _: None, None, False),
        (broken, agree, False),
    ],
)
async def test_a_call_runs_only_on_allow_or_a_true_answer(workspace, guard, elicit, runs):
    result = await tools_over(workspace, guard=guard, elicit=elicit)("write_file", **WRITE)
    assert result.code == (None if runs else "denied")
    assert snapshot(workspace) == ({"a": b"x"} if runs else {})


async def test_the_guard_sees_every_path_and_cannot_lift_confinement(workspace):
    seen = []

    async def guard(context):
        seen.append([(path.raw, path.resolved, path.within_workspace) for path in context.paths])
        return "allow"

    call = tools_over(workspace, {"a": ""}, guard=guard)
    assert (await call("apply_patch", patch="--- a/a\n+++ b/../b\n")).code == "path_escape"
    assert seen[0] == [("a", str(workspace / "a"), True), ("../b", str(workspace.parent / "b"), False)]


async def test_code_mode_runs_scripts_over_the_same_tools_and_guard(workspace, sandbox):
    lay_out(workspace, {"a.txt": "A-7\r\n", "d/b.txt": "B-2\n"})
    code = """
import json
found = ethos.call("grep", {"pattern": "-", "output_mode": "content"})["data"]
files = ethos.call("read_files", {"paths": found["paths"]})["data"]["files"]
refused = [ethos.call("bash", {"command": "true"}), ethos.call("remove", {"path": "a.txt"})]
print(json.dumps([
    [file["content"] for file in files],
    [ethos.call("price", {"sku": match["text"]})["data"] for match in found["matches"]],
    [result["code"] for result in refused],
    [one["name"] for one in ethos.tools() if not ethos.describe(one["name"])["data_schema"]],
]))
"""
    options = {"tools": [price], "guard": lambda call: "deny" if call.tool == "remove" else "allow"}
    async with create_agent_tools(workspace, code_mode=True, sandbox=sandbox, **options) as tools:
        assert [one.name for one in tools.list_tools()][-2:] == ["price", "run_code"]
        result = await tools.call_tool("run_code", {"code": code}, deps={"A-7": 7, "B-2": 2})
        assert json.loads(result.value) == [["A-7\r\n", "B-2\n"], [7, 2], ["not_available", "tool_blocked"], []]
        assert "ZeroDivisionError" in (await tools.call_tool("run_code", {"code": "1/0"})).text


def test_code_mode_outside_async_with_says_what_to_do(workspace):
    with pytest.raises(ConfigError, match="async with"):
        create_agent_tools(workspace, code_mode=True).list_tools()


def test_using_the_tools_loads_no_network_docker_or_provider_code(workspace):
    code = """
import asyncio, sys
from ethos_runtime import create_agent_tools
tools = create_agent_tools(".")
for call in (("write_file", {"path": "a", "content": "x"}), ("grep", {"pattern": "x"}), ("bash", {"command": "true"})):
    assert not asyncio.run(tools.call_tool(*call)).is_error
heavy = ("aiohttp", "aiodocker", "ethos_plugins", "ethos_runtime.providers")
print([name for name in sys.modules if name.startswith(heavy)])
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=workspace, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


async def test_an_impossible_path_is_invalid_input_under_a_guard_too(workspace):
    tools = create_agent_tools(workspace, guard=lambda call: "allow")
    for path in ("a\0", "x" * 5000):
        assert (await tools.call_tool("read_file", {"path": path})).code == "invalid_input"
