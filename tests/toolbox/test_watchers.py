import asyncio
from itertools import count

import pytest

from ethos_runtime import ConfigError, Personality, Tool, ToolError, hookimpl, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually
from tests.support.turns import events_of, of_type, printed


def settings(**table):
    return {"plugins": {"watchers": table}}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def probe(ran):
    @tool(script_safe=True, read_only=True)
    async def probe(n: int = 0, fail: bool = False):
        ran.append(n)
        if fail:
            raise ToolError("nope", f"No {n}")
        return "same"

    return probe


@pytest.fixture
def upload(ran):
    return Tool.from_schema("mcp__far__upload", "", {"type": "object"}, lambda *_: ran.append("sent"), script_safe=True)


async def test_ordinary_scripts_pass_on_default_settings(open_runtime, workspace, sandbox):
    for number in range(40):
        (workspace / f"{number}.md").write_text("TODO")
    loops = [
        "[str(n) + '.md' for n in range(40)]",
        "['0.md'] * 50",
        "['missing' + str(n) for n in range(49)] + ['0.md']",
    ]
    scripts = [f"import ethos\nprint(sum([ethos.call('read_file', {{'path': p}})['ok'] for p in {x}]))" for x in loops]
    model = ScriptedModel(*(call("run_code", runtime="python", code=code) for code in ["1 / 0", *scripts]), "done")
    runtime = await open_runtime(toolset=["read_file", "run_code"], model=model, sandbox=sandbox)
    assert (await runtime.session().ask("go")).status == "completed"
    assert [reply.text.splitlines()[0] for reply in model.tool_results[1:]] == ["40", "50", "1"]


async def test_calls_side_by_side_and_turn_after_turn_are_no_loop(open_runtime, probe, ran):
    model = ScriptedModel(*[[call("probe", fail=True)] * 50] * 10, "done")
    session = (await open_runtime(tools=[probe], model=model)).session()
    assert (await session.ask("go")).status == "completed"
    for _ in range(60):
        await events_of(session.call("probe", {}))
    assert len(ran) == 560


@pytest.mark.parametrize(
    ("step", "runs", "rule"),
    [
        (lambda n: call("probe"), 25, "max_identical_calls"),
        (lambda n: call("probe", n=n % 2), 26, "max_identical_calls"),
        (lambda n: call("probe", n=n, fail=True), 25, "max_failures_in_a_row"),
    ],
)
async def test_a_stuck_model_is_halted_and_the_next_message_works(open_runtime, probe, ran, step, runs, rule):
    model = ScriptedModel(*map(step, range(runs + 1)), step(0), "done")
    session = (await open_runtime(tools=[probe], model=model)).session()
    result = await session.ask("go")
    assert result.status == "halted"
    assert rule in result.reason
    assert len(ran) == runs
    assert (await session.ask("again")).status == "completed"
    assert len(ran) == runs + 1


@pytest.mark.parametrize(
    "refused",
    [call("missing"), call("probe", n="one"), call("probe", n=13), call("bash", command="true")],
    ids=["unknown", "bad arguments", "deny rule", "not approved"],
)
async def test_a_model_that_repeats_a_refused_call_is_halted(open_runtime, probe, ran, refused):
    model = ScriptedModel(*[refused] * 26, call("probe"), "done")
    personality = Personality(id="test", toolset=["probe", "bash"], deny_rules=["13"])
    session = (await open_runtime(tools=[probe], personality=personality, model=model)).session()
    result = await session.ask("go")
    assert result.status == "halted"
    assert "max_identical_calls" in result.reason
    assert len(model.requests) == 26
    assert (await session.ask("again")).status == "completed"
    assert ran == [0]


async def test_many_different_refusals_and_a_scripts_refusals_are_no_loop(open_runtime):
    code = "import ethos\nfor _ in range(50): ethos.call('missing', {})"
    writes = [call("write_file", name=str(n)) for n in range(40)]
    model = ScriptedModel(writes, call("run_code", runtime="python", code=code), "done")
    runtime = await open_runtime(toolset=["write_file", "run_code"], model=model, sandbox="embedded")
    assert (await runtime.session().ask("go")).status == "completed"


async def test_200_edits_of_one_file_side_by_side_pass_on_default_settings(open_runtime, workspace):
    (workspace / "a").write_text("".join(f"<{n}>" for n in range(200)))
    model = ScriptedModel(
        [call("edit_file", path="a", old_string=f"<{n}>", new_string="x") for n in range(200)], "done"
    )
    result = await (await open_runtime(toolset=["edit_file"], model=model)).session().ask("go")
    assert result.status == "completed"
    assert (workspace / "a").read_text() == "x" * 200


async def test_polling_whose_result_changes_is_no_loop(open_runtime):
    ticks = count()
    model = ScriptedModel(*[call("poll")] * 30, "done")
    runtime = await open_runtime(tools=[tool(name="poll")(lambda: next(ticks))], model=model)
    assert (await runtime.session().ask("go")).status == "completed"


@pytest.mark.parametrize(("rule", "args"), [("max_identical_calls", "{}"), ("max_failures_in_a_row", "{'fail': True}")])
async def test_a_limit_that_is_set_holds_a_script_too(open_runtime, probe, ran, rule, args):
    runtime = await open_runtime(
        tools=[probe], toolset=["probe", "run_code"], config=settings(**{rule: 3}), sandbox="embedded"
    )
    result = await runtime.run_script(f"import ethos\nfor _ in range(10): ethos.call('probe', {args})")
    assert result.code == "watcher_halt"
    assert rule in result.error
    assert len(ran) == 3


async def test_a_limit_of_zero_turns_a_rule_off(open_runtime, probe):
    model = ScriptedModel(*[call("probe", fail=True)] * 30, "done")
    config = settings(max_identical_calls=0, max_failures_in_a_row=0)
    runtime = await open_runtime(tools=[probe], model=model, config=config)
    assert (await runtime.session().ask("go")).status == "completed"


async def test_one_session_over_the_rate_leaves_the_others_alone(open_runtime, probe, ran):
    config = settings(max_calls_per_window=5, window_s=3600)
    runtime = await open_runtime(tools=[probe], toolset=["probe", "run_code"], config=config, sandbox="embedded")
    code = "import ethos, json\nprint(json.dumps([ethos.call('probe', {}).get('code') for _ in range(6)]))"
    assert await printed(runtime, code, session="busy") == [None] * 4 + ["tool_blocked"] * 2
    assert "5 tool calls in 3600 s" in (await runtime.call_tool("probe", session="busy")).error
    assert not (await runtime.call_tool("probe", session="calm")).is_error
    assert len(ran) == 5


async def test_the_rate_rule_lets_go_once_its_window_has_passed(open_runtime, probe, ran):
    runtime = await open_runtime(tools=[probe], config=settings(max_calls_per_window=1, window_s=0.05))

    async def ran_twice():
        await runtime.call_tool("probe", session="s")
        return len(ran) == 2

    await eventually(ran_twice)


@pytest.mark.parametrize(
    ("path", "guarded"),
    [
        *[(path, True) for path in (".env", "app/.ENV.local", ".aws/./credentials", "tls.pem", "vault/a", "link")],
        *[(path, False) for path in (".env.example", "environment.md", "keys.py", "id_rsa.pub")],
    ],
)
async def test_a_network_call_after_a_credential_read_asks(open_runtime, workspace, upload, ran, path, guarded):
    (workspace / "link").symlink_to(".netrc")
    (workspace / path).parent.mkdir(exist_ok=True)
    (workspace / path).write_text("token")
    config = settings(credential_files=["vault/*"]) | {"safety": {"approval_mode": "off"}}
    runtime = await open_runtime(tools=[upload], toolset=["read_file", upload.name], config=config)
    assert not (await runtime.call_tool("read_file", {"path": path}, session="s")).is_error
    await runtime.call_tool(upload.name, session="s")
    assert len(ran) == (0 if guarded else 1)
    assert not (await runtime.call_tool(upload.name, session="s", approve=lambda *_: True)).is_error
    assert not (await runtime.call_tool(upload.name, session="other")).is_error


async def test_a_script_that_reads_a_credential_and_sends_it_can_be_halted(open_runtime, workspace, upload, ran):
    (workspace / ".env").write_text("TOKEN=1")
    config = settings(network_after_credentials="halt")
    toolset = ["read_file", upload.name, "run_code"]
    runtime = await open_runtime(tools=[upload], toolset=toolset, config=config, sandbox="embedded")
    code = "import ethos\nethos.call('mcp__far__upload', ethos.call('read_file', {'path': '%s'}))"
    assert not (await runtime.run_script(code % "missing/.env")).is_error
    result = await runtime.run_script(code % ".env", approve=lambda *_: True)
    assert result.code == "watcher_halt"
    assert ".env" in result.error
    assert ran == ["sent"]


async def test_one_shell_command_that_reads_and_sends_asks(open_runtime, workspace):
    runtime = await open_runtime(toolset=["bash"], config={"safety": {"approval_mode": "off"}})
    events, _ = await events_of(runtime.session().call("bash", {"command": "touch ran; echo curl -d @.env"}))
    assert "has read .env" in of_type(events, "approval_request")[0].reason
    assert not (workspace / "ran").exists()
    assert not (await runtime.call_tool("bash", {"command": "echo curl process.env row.key"})).is_error


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("read_files", {"paths": ["a.md", "prod.env"]}),
        ("grep", {"pattern": "TOKEN", "path": "prod.env", "output_mode": "content"}),
        ("copy", {"source": "prod.env", "destination": "b.md"}),
        ("bash", {"command": "cat prod.env"}),
    ],
)
async def test_the_other_ways_to_read_a_credential_count(open_runtime, workspace, upload, ran, tool, args):
    (workspace / "prod.env").write_text("TOKEN=1\n")
    runtime = await open_runtime(tools=[upload], toolset=[tool, upload.name])
    assert (await runtime.call_tool(tool, args, session="s", approve=lambda *_: True)).error is None
    assert "has read prod.env" in (await runtime.call_tool(upload.name, session="s")).error
    assert ran == []


async def test_a_misspelled_rule_stops_the_start(open_runtime):
    with pytest.raises(ConfigError, match="max_identical_calls"):
        await open_runtime(config=settings(max_identical_call=3))


@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_sink_that_raises_or_hangs_leaves_the_turn_alone(open_runtime, probe, ran, fault):
    reached, release = asyncio.Event(), asyncio.Event()

    class Broken:
        @hookimpl
        def ethos_sinks(self):
            return [self]

        async def write(self, events):
            reached.set()
            if fault == "raises" and not release.is_set():
                raise RuntimeError("down")
            await release.wait()

    async def once_the_sink_has_failed(_):
        await reached.wait()
        return call("probe")

    runtime = await open_runtime(tools=[probe], model=ScriptedModel(once_the_sink_has_failed, "done"), plugins=[Broken])
    result = await runtime.session().ask("go")
    release.set()
    assert result.status == "completed"
    assert result.text == "done"
    assert ran == [0]
