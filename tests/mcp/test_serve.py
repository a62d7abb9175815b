"""`ethos mcp serve`, through the official SDK's client."""

import asyncio
import base64
import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import pytest
from ethos_plugins.mcp.server.tools import ToolServer
from mcp import Client, StdioServerParameters, types

from tests.support.machine import eventually

WRITES = """
import ethos
ethos.call("mcp__fake__add", {"a": 1, "b": 1})
print([ethos.call("mcp__fake__pid", {}).get("code") for _ in range(4)])
"""


@pytest.fixture
def hub(fake, home):
    """Installs the personality that is served, and gives its folder."""
    (personality := home / "personalities/hub").mkdir(parents=True)
    (personality / "toolset.yaml").write_text("[read_file, run_code, clarify]")
    (personality / "config.yaml").write_text("mcp_servers: fake")
    settings = fake.settings(script_safe=True, advertised=["wait"], needs_approval=["pid"], trusted=True)
    table = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
    (home / "ethos.toml").write_text(f"[plugins.mcp.servers.fake]\n{table}\n")
    return personality


@pytest.fixture
def serve(hub, workspace):
    def serve(*flags, **options):
        args = ["-m", "ethos_runtime", "mcp", "serve", "-p", "hub", "-w", str(workspace), *flags]
        return Client(StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ)), **options)

    return serve


@pytest.fixture
def serve_here(hub, open_runtime):
    """The same server in this process, for what does not depend on stdio. A new process takes seconds to start."""

    @asynccontextmanager
    async def serve_here(*, sandbox=None, approve_all=False, **options):
        runtime = await open_runtime(personality="hub", sandbox=sandbox)
        tools = ToolServer(runtime, session=None, approve_all=approve_all)
        async with Client(tools.server, **options) as client:
            yield client
        await tools.aclose()

    return serve_here


def text(result):
    return result.content[0].text.strip()


async def test_a_client_runs_a_script_over_files_and_another_servers_tools(serve, fake, workspace):
    (workspace / "numbers.txt").write_text("1 2 3")
    code = """if True:
        import ethos
        numbers = ethos.call("read_file", {"path": "numbers.txt"})["value"].split()
        print([ethos.call("mcp__fake__add", {"a": int(n), "b": 10})["data"]["sum"] for n in numbers])
    """
    async with serve(mode="legacy") as client:
        read_only = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
        assert list(read_only) == ["read_file", "run_code", "clarify", "mcp__fake__wait"]
        assert read_only["read_file"]
        assert not read_only["run_code"]
        assert text(await client.call_tool("run_code", {"code": code})) == "[11, 12, 13]"

        for name, args, error in [
            ("write_file", {"path": "a", "content": ""}, "not_available"),
            ("read_file", {"path": 1}, "invalid_input"),
            ("mcp__fake__pid", {}, "tool_blocked"),
        ]:
            result = await client.call_tool(name, args)
            assert result.is_error
            assert json.loads(text(result))["error"] == error
        assert "--yes" in text(result)

        waiting = asyncio.create_task(client.call_tool("mcp__fake__wait"))
        await eventually(lambda: "wait" in fake.logged("call"))
        waiting.cancel()
        await eventually(lambda: fake.logged("cancelled"))
    assert fake.logged("call") == ["add"] * 3 + ["wait"]
    await eventually(lambda: not fake.running())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_clients_user_is_asked_while_the_script_waits(serve_here, fake, mode):
    asked = []
    answers = [("decline", None), ("accept", {}), ("accept", {"all": True}), ("accept", {"answer": "blue"})]

    async def on_form(context, form):
        action, content = answers[len(asked)]
        asked.append(form.message)
        return types.ElicitResult(action=action, content=content)

    async with serve_here(sandbox="embedded", mode=mode, elicitation_callback=on_form) as client:
        said = text(await client.call_tool("run_code", {"code": WRITES}))
        assert said == "['tool_blocked', None, None, None]\n[note] 1 of the script's tool calls failed: 1 tool_blocked."
        assert "blue" in text(await client.call_tool("clarify", {"question": "Which colour?"}))
    assert len(asked) == 4
    assert "mcp__fake__pid" in asked[0]
    assert asked[3] == "Which colour?"
    assert fake.logged("call") == ["add", "pid", "pid", "pid"]


async def test_an_answer_works_once_and_only_before_the_deadline(serve, fake, home):
    async def unused(context, form): ...

    yes = {"form": types.ElicitResult(action="accept")}
    with (home / "ethos.toml").open("a") as config:
        config.write("[limits]\napproval_timeout_s = 2")
    async with serve("-s", "one", "--sandbox", "embedded", elicitation_callback=unused) as client:

        def send(**more):
            return client.session.call_tool("run_code", {"code": WRITES}, allow_input_required=True, **more)

        first = await send()
        second = await send(request_state=first.request_state, input_responses=yes)
        again = await send(request_state=first.request_state, input_responses=yes)
        await client.call_tool("mcp__fake__env")  # it waits for the session, and so for the deadline
        late = await send(request_state=second.request_state, input_responses=yes)
    assert [json.loads(text(result))["error"] for result in (again, late)] == ["interrupted"] * 2
    assert fake.logged("call") == ["add", "pid", "env"]


async def test_yes_approves_without_asking_and_a_signal_stops_everything(serve, fake):
    async with serve("--yes", "--sandbox", "embedded") as client:
        assert not (await client.call_tool("mcp__fake__pid")).is_error
        waiting = asyncio.create_task(client.call_tool("mcp__fake__wait"))
        await eventually(lambda: "wait" in fake.logged("call"))
        os.kill(int(*fake.logged("parent")), signal.SIGTERM)
        await asyncio.gather(waiting, return_exceptions=True)
        await eventually(lambda: not fake.running())
    assert fake.logged("call") == ["pid", "wait"]
    assert len(fake.logged("cancelled")) == 1


@pytest.mark.docker
async def test_a_client_gets_all_that_run_code_offers(serve_here, workspace, hub):
    (hub / "toolset.yaml").write_text("[read_file, write_file, glob, send_file, run_code]")
    (workspace / "in.txt").write_text("one two")
    adding = "import ethos\nprint(sum(ethos.call('mcp__fake__add', {'a': 1, 'b': 1})['ok'] for _ in range(60)))"
    sending = """if True:
        import ethos
        open("my chart.bin", "wb").write(bytes(range(256)))
        ethos.call("send_file", {"path": "my chart.bin"})
    """
    async with serve_here(approve_all=True) as client:

        def run(code, **more):
            return client.call_tool("run_code", {"code": code, **more})

        misspelt = await client.call_tool("write_file", {"path": "a", "content": "", "dry_run": True})
        assert json.loads(text(misspelt))["error"] == "invalid_input"
        assert not (workspace / "a").exists()

        assert text(await run(adding, max_calls=60)) == "60"
        assert text(await run("wc -w < in.txt", runtime="bash", files=["*.txt"])) == "2"
        await run("seen = []", keep=True)
        await asyncio.gather(*(run("seen.append(1)", keep=True) for _ in range(3)))
        assert text(await run("print(seen)", keep=True)) == "[1, 1, 1]"

        failing = await run("import ethos\nethos.call('read_file', {'path': 'absent'})\nprint('done')")
        assert text(failing) == "done\n[note] 1 of the script's tool calls failed: 1 not_found."

        _, sent = (await run(sending, write=True)).content
    assert (workspace / "my chart.bin").read_bytes() == bytes(range(256))
    assert base64.b64decode(sent.resource.blob) == bytes(range(256))
    assert sent.resource.uri == "attachment:///my%20chart.bin"
    assert sent.annotations.audience == ["user"]
