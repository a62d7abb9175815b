"""The tool API of a Python script, in both sandboxes."""

import asyncio
import json

import pytest

from ethos_runtime import Approval, Personality, Tool, ToolContext, Verdict, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import events_of, of_type, printed


@tool(script_safe=True, read_only=True)
async def echo(text: str = "") -> str:
    """Give the text back."""
    return text


async def test_forty_reads_and_three_missing_files_work_on_default_settings(open_runtime, workspace, sandbox):
    for number in range(40):
        (workspace / f"{number}.txt").write_text("x" * number)
    code = """
        import ethos, json
        results = [ethos.call("read_file", {"path": f"{n}.txt"}) for n in range(43)]
        print(json.dumps([len(r["value"]) if r["ok"] else r["code"] for r in results]))
    """
    assert await printed(await open_runtime(sandbox=sandbox), code) == [*range(40), *["not_found"] * 3]


async def test_a_script_works_straight_after_a_failed_one(open_runtime, sandbox):
    model = ScriptedModel(call("run_code", code="1 / 0"), call("run_code", code="print(6 * 7)"), "done")
    runtime = await open_runtime(sandbox=sandbox, model=model)
    assert (await runtime.session().ask("go")).status == "completed"
    failed, next_one = model.tool_results
    assert failed.is_error
    assert not next_one.is_error
    assert next_one.text == "42"


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
async def test_a_long_crlf_file_is_written_back_byte_for_byte(open_runtime, workspace, sandbox, start):
    original = start + "".join(f"línea {number}\r\n" for number in range(5000)).encode()
    (workspace / "in.txt").write_bytes(original)
    code = """
        text = ethos.call("read_file", {"path": "in.txt"})["value"]
        print(ethos.call("write_file", {"path": "out.txt", "content": text})["data"]["bytes"])
    """
    assert await printed(await open_runtime(sandbox=sandbox), code) == len(original)
    assert (workspace / "out.txt").read_bytes() == original


async def test_a_tool_outside_the_toolset_is_refused_as_a_direct_call_is(open_runtime, workspace, sandbox):
    runtime = await open_runtime(sandbox=sandbox, toolset=["run_code"])
    code = "import json; print(json.dumps(ethos.call('write_file', {'path': 'a', 'content': 'b'})))"
    message = "Tool write_file is not permitted for this personality"
    assert await printed(runtime, code) == {"ok": False, "code": "not_available", "error": message}
    assert (await runtime.call_tool("write_file", {"path": "a", "content": "b"})).error == message
    assert not (workspace / "a").exists()


@pytest.mark.parametrize(
    ("name", "options", "category"),
    [
        ("check", {"toolset": "code", "script_safe": True}, "code"),
        ("hand_off", {"toolset": "delegation", "script_safe": True}, "delegation"),
        ("mcp__git__log", {"toolset": "mcp"}, "MCP"),
        ("stock", {}, "plugins"),
        ("ask", {"toolset": "clarify", "script_safe": True}, "clarify"),
        ("shell", {"toolset": "terminal", "script_safe": True}, "credential-bearing terminal/debug"),
        ("dump", {"toolset": "debug", "script_safe": True}, "credential-bearing terminal/debug"),
    ],
)
async def test_an_excluded_tool_works_only_when_called_directly(open_runtime, name, options, category):
    ran = []
    excluded = Tool.from_schema(name, "", {"type": "object"}, lambda ctx, args: ran.append(ctx.parent_id), **options)
    runtime = await open_runtime(sandbox="embedded", tools=[excluded], toolset=[name, "run_code"])
    refusal = await printed(runtime, f"import json; print(json.dumps(ethos.call({name!r}, {{}})))")
    assert refusal["code"] == "not_available"
    assert f"not script-callable (excluded category: {category})" in refusal["error"]
    assert not (await runtime.call_tool(name)).is_error
    assert ran == [None]


async def test_a_script_cannot_start_a_script_or_a_shell(open_runtime, workspace, sandbox):
    code = """
        import json
        calls = [("run_code", {"code": "1"}), ("bash", {"command": "touch x"})]
        print(json.dumps([r["code"] for r in ethos.call_many(calls)]))
    """
    runtime = await open_runtime(sandbox=sandbox)
    assert await printed(runtime, code, approve=lambda *_: True) == ["not_available"] * 2
    assert not (workspace / "x").exists()


async def test_call_many_runs_side_by_side_and_keeps_the_order(open_runtime, sandbox):
    barrier = asyncio.Barrier(5)

    @tool(script_safe=True)
    async def meet(ctx: ToolContext, n: int) -> dict[str, int]:
        await barrier.wait()
        await asyncio.sleep((5 - n) / 100)
        return {"n": n * ctx.deps}

    runtime = await open_runtime(sandbox=sandbox, tools=[meet], toolset=["meet", "run_code"])
    code = "print([r['data']['n'] for r in ethos.call_many([('meet', {'n': n}) for n in range(5)])])"
    assert await printed(runtime, code, deps=10) == [0, 10, 20, 30, 40]


async def test_bad_arguments_are_a_result_and_never_an_exception(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], toolset=["echo", "run_code"])
    code = """
        import json
        bad = [{"text": {1, 2}}, {"text": float("nan")}, "text", [1], 5, {"text": b"x"}, {"text": "x" * 9000000}]
        results = [ethos.call("echo", args) for args in bad] + [ethos.call(5, {})]
        results += ethos.call_many([7]) + ethos.call_many(None)
        print(json.dumps([r["code"] for r in results]))
    """
    assert await printed(runtime, code) == ["invalid_input"] * 10


async def test_large_and_awkward_text_crosses_intact(open_runtime, sandbox):
    unit = "é雪🦉\u2028\x85\x0b\r\x1c"
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], toolset=["echo", "run_code"])
    result = await runtime.run_script(f"print(ethos.call('echo', {{'text': {unit!r} * 32768}})['value'], end='')")
    assert result.value == unit * 32768


async def test_a_result_over_the_cap_is_cut_and_says_so(open_runtime, sandbox):
    @tool(script_safe=True, max_result_chars=100)
    async def small() -> list[str]:
        return ["x" * 200]

    runtime = await open_runtime(sandbox=sandbox, tools=[echo, small], toolset=["echo", "small", "run_code"])
    code = """
        import json
        results = [ethos.call("echo", {"text": "x" * 262145}), ethos.call("small")]
        print(json.dumps([[len(r["value"]), r["value"][-11:], r["data"], r["truncated"]] for r in results]))
    """
    assert await printed(runtime, code) == [[262144, "[truncated]", None, True], [100, "[truncated]", None, True]]


async def test_call_51_fails_and_the_script_goes_on(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], toolset=["echo", "run_code"])
    code = "import json; print(json.dumps([ethos.call('echo', {'text': str(n)}).get('code') for n in range(52)]))"
    assert await printed(runtime, code) == [None] * 50 + ["per_execution_cap"] * 2


async def test_a_script_that_ignores_the_cap_is_killed(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], toolset=["echo", "run_code"])
    result = await runtime.run_script("n = 0\nwhile True:\n  n += 1\n  ethos.call('echo', {'text': str(n)})")
    assert result.code == "execution_failed"
    assert "1,000 calls past its cap" in result.error


async def test_inner_calls_are_internal_events_with_one_progress_line(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], toolset=["echo", "run_code"])
    code = "for n in range(25): ethos.call('echo', {'text': str(n)})"
    events, _ = await events_of(runtime.session().call("run_code", {"code": code}))
    outer, *inner = of_type(events, "tool_start")
    assert [event.call_id for event in inner] == [f"{outer.call_id}#{number}" for number in range(1, 26)]
    assert {(event.audience, event.parent_id) for event in inner} == {("internal", outer.call_id)}
    assert len(of_type(events, "tool_end")) == 26
    [progress] = of_type(events, "tool_progress")
    assert (progress.audience, progress.message) == ("user", "running 10+ tool calls in code…")


async def test_a_spent_budget_lets_the_script_finish_and_then_ends_the_turn(open_runtime, sandbox):
    code = "print([ethos.call('echo', {'text': str(n)}).get('code') for n in range(4)])"
    personality = Personality(id="thrifty", toolset=["echo", "run_code"], max_tool_calls_per_turn=3)
    model = ScriptedModel(call("run_code", code=code))
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], personality=personality, model=model)
    events, result = await events_of(runtime.session().turn("go"))
    assert (result.status, result.reason) == ("halted", "Stopped: hit 3-tool-call budget for this turn")
    assert of_type(events, "tool_end")[-1].result == (
        "[None, None, 'turn_budget', 'turn_budget']\n[note] 2 tool calls were refused by the turn's budget of 3."
    )


async def test_a_watcher_denies_one_call_or_halts_the_whole_script(open_runtime, workspace, sandbox):
    class Guard:
        async def before_call(self, call):
            return {"b": Verdict.deny("not b"), "d": Verdict.halt("never d")}.get(call.args.get("path"))

    code = "for p in 'abcde': print(ethos.call('write_file', {'path': p, 'content': ''}).get('code'))"
    model = ScriptedModel(call("run_code", code=code))
    runtime = await open_runtime(sandbox=sandbox, watchers=[Guard()], model=model)
    events, result = await events_of(runtime.session().turn("go"))
    assert (result.status, result.reason) == ("halted", "never d")
    assert list(workspace.iterdir()) == []
    end = of_type(events, "tool_end")[-1]
    assert (end.code, json.loads(end.result)["stdout"]) == ("watcher_halt", "None\ntool_blocked\nNone")


async def test_the_clock_stops_while_a_person_decides(open_runtime, sandbox):
    ran = []

    @tool(script_safe=True, needs_approval=True)
    async def pay(n: int) -> str:
        ran.append(n)
        return "paid"

    async def slow(call, reason):
        ran.append("asked")
        await asyncio.sleep(0.9)
        return Approval(True, scope="turn")

    runtime = await open_runtime(sandbox=sandbox, tools=[pay], toolset=["pay", "run_code"])
    await runtime.run_script("ethos.call('pay')")  # what loads on first use must not use up the limit
    code = "print([r['value'] for r in ethos.call_many([('pay', {'n': 1}), ('pay', {'n': 2})])])"
    result = await runtime.run_script(code, timeout_ms=700, approve=slow)
    assert (result.text, sorted(ran, key=str)) == ("['paid', 'paid']", [1, 2, "asked"])


async def test_tools_and_describe_show_only_the_surface_and_cost_no_calls(open_runtime, sandbox):
    personality = Personality(id="p", toolset=["echo", "glob", "bash", "run_code"], max_tool_calls_per_turn=1)
    runtime = await open_runtime(sandbox=sandbox, tools=[echo], personality=personality)
    code = """
        import json
        names = [[t["name"] for t in ethos.tools(query)] for query in ("", "TEXT back")]
        shape = ethos.describe("glob")["data_schema"]["properties"]
        print(json.dumps([names, "paths" in shape, ethos.describe("bash")["ok"]]))
    """
    assert await printed(runtime, code) == [[["echo", "glob"], ["echo"]], True, False]


async def test_the_description_has_the_signatures_of_callable_tools(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox)
    description = (await runtime.policy()).tools["run_code"].description
    assert "3 or more tool calls" in description
    assert "-> {paths: [str]" in description.partition("\nglob")[2].partition("\n")[0]
    assert "bash(" not in description


async def test_past_thirty_tools_the_description_lists_names_only(open_runtime):
    many = [tool(name=f"t{number}", script_safe=True)(echo.function) for number in range(31)]
    runtime = await open_runtime(sandbox="embedded", tools=many, toolset=[*(one.name for one in many), "run_code"])
    last_line = (await runtime.policy()).tools["run_code"].description.splitlines()[-1]
    assert last_line.startswith("31 tools are callable; search them with ethos.tools(query): t0, t1,")
