import asyncio
import json
import shlex
import sys

import pytest
from attrs import evolve

from ethos_runtime import Deferred, Personality, defer, hookimpl, tool, wait_for_answer
from ethos_runtime.program import load_runtime
from ethos_runtime.server.app import Server
from ethos_runtime.store import RecordKind
from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.machine import eventually
from tests.support.serving import TOKEN, Client

WRITES = [call("write_file", path=f".git/{name}", content=name) for name in ("one", "two")]

PROGRAM = """
import asyncio
from ethos_runtime import Runtime, defer, tool

@tool(needs_approval=True)
def refund() -> str:
    "Pay back."

async def main():
    async with Runtime(tools=[refund], personality="engineer") as runtime:
        await runtime.call_tool("write_file", {"path": ".git/x", "content": "x"}, approve=defer)

asyncio.run(main())
"""


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Pay back."""
    return "Paid."


@tool
def scan() -> str:
    """Scan."""
    raise Deferred("the scanner will call back")


class Quiet:
    def before_call(self, call):
        return None

    async def on_answer(self, turn, text):
        return text


class Extra:
    @hookimpl
    def ethos_tools(self):
        return []


@pytest.fixture
def run(quick_ethos, workspace):
    (workspace / ".git").mkdir()
    return lambda *arguments, env=None: asyncio.to_thread(quick_ethos, "pending", *arguments, env=env)


@pytest.fixture
def pause(open_runtime):
    async def pause(*calls, session="shop", tenant=None, bot=None, options=None, **arguments):
        runtime = await open_runtime(model=ScriptedModel(list(calls)), sandbox="embedded", **arguments)
        result = await runtime.session(session, tenant=tenant, bot=bot).ask(
            "Go", sender="ann", approve=defer, **options or {}
        )
        assert result.status == "paused", result.reason
        return runtime, result

    return pause


async def test_a_pause_is_listed_and_answered_one_call_at_a_time(pause, run, workspace):
    runtime, paused = await pause(*WRITES, tenant="acme")
    listed = (await run()).stdout
    assert listed.startswith(f"{paused.turn}  session shop  tenant acme  sender ann  expires ")
    assert "  │ +two\n" in listed
    assert listed.endswith(f"  To answer: ethos pending approve|deny {paused.turn}\n")
    assert "No call waits" in (await run("--tenant", "globex")).stderr

    async with ChatServer(text_reply("Wrote only one.")) as server:
        first = await run("approve", paused.pending[0].call_id, "--by", "ada", env=server.env)
        assert (first.returncode, "See `ethos pending`" in first.stderr) == (0, True)
        (left,) = json.loads((await run("--json")).stdout)
        assert (left["args"]["path"], left["answer_in"]) == (".git/two", None)
        second = await run("deny", left["turn"], "--message", "One is enough.", env=server.env)
        assert (second.returncode, second.stdout) == (0, "Wrote only one.\n")
        assert "One is enough." in str(server.requests)
        again = await run("approve", paused.turn, env=server.env)
    assert (again.returncode, "may have been answered" in again.stderr) == (1, True)
    assert [path.name for path in (workspace / ".git").iterdir()] == ["one"]
    ends = [(event.outcome, event.by) async for event in runtime.events(types=["pending_end"])]
    assert ends == [("ran", "ada"), ("denied", "terminal")]


async def test_a_turn_goes_on_with_its_own_model_or_with_one_that_is_named(pause, open_runtime, run, monkeypatch):
    _, scripted = await pause(WRITES[0])
    refused = await run("approve", scripted.turn)
    assert (refused.returncode, "ran on scripted:model" in refused.stderr) == (2, True)

    replies = calls_reply(("write_file", {"path": ".git/x", "content": "x"})), text_reply("Own."), text_reply("Named.")
    async with ChatServer(*replies) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        runtime = await open_runtime(model="openai-chat:small")
        paused = await runtime.session("s").ask("Go", approve=defer)
        assert (await run("approve", paused.turn)).stdout == "Own.\n"
        assert (await run("approve", scripted.turn, "-m", "openai-chat:large")).stdout == "Named.\n"
    models = [event.model async for event in runtime.events(types=["turn_start"]) if event.resumes]
    assert models == ["openai-chat:small", "openai-chat:large"]


async def test_each_personality_keeps_its_own_model_across_hand_offs(open_runtime, run, home, monkeypatch):
    for name, other in (("first", "second"), ("second", "first")):
        (folder := home / "personalities" / name).mkdir(parents=True)
        (folder / "toolset.yaml").write_text("- write_file")
        (folder / "config.yaml").write_text(f"model: openai-chat:{name}\nhandoffs: [{other}]")
    there, back = (calls_reply(("handoff", {"to": to})) for to in ("second", "first"))
    write = calls_reply(("write_file", {"path": ".git/x", "content": "x"}))
    async with ChatServer(there, write, back, text_reply("Done.")) as server:
        for name, value in server.env.items():
            if name != "ETHOS_MODEL":
                monkeypatch.setenv(name, value)
        runtime = await open_runtime(personality="first")
        paused = await runtime.session("s").ask("Go", approve=defer)
        assert (await run("approve", paused.turn)).stdout == "Done.\n"
    models = [event.model.partition(":")[2] async for event in runtime.events(types=["usage"])]
    assert models == ["first", "second", "second", "first"]


async def test_a_loaded_runtime_is_named_by_its_function(run, workspace, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (workspace / "named_shop.py").write_text(
        PROGRAM.partition("async def")[0] + "make = lambda: Runtime(tools=[refund])"
    )
    async with load_runtime("named_shop:make", workspace) as runtime:
        await runtime.call_tool("refund", {}, approve=defer)
    assert "Answer it in the program named_shop:make," in (await run()).stdout


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"tools": [refund], "personality": "engineer"}, "which has the tool refund"),
        ({"watchers": [Quiet()]}, "which has the watcher Quiet"),
        ({"middleware": [Quiet()]}, "which has the middleware Quiet"),
        ({"plugins": [Extra()]}, "which has the plugin Extra"),
        ({"personality": Personality(id="shop", toolset=["write_file"])}, "which has the personality shop"),
        ({"options": {"deps": {"key": "1"}}}, "which has the turn's `deps`"),
        ({"session": "acme:telegram:7", "tenant": "acme"}, "only the bot can"),
        ({"bot": "shop"}, "only the bot can"),
    ],
)
async def test_a_pause_that_needs_its_own_program_says_so_and_stays(pause, run, arguments, named):
    runtime, paused = await pause(WRITES[0], **arguments)
    head = await runtime.store.head()
    listed = (await run()).stdout
    assert (named in listed, "To answer" in listed) == (True, False)
    for verb in ("approve", "deny"):
        refused = await run(verb, paused.turn)
        assert (refused.returncode, named in refused.stderr) == (1, True)
    assert (await runtime.pending(), await runtime.store.head()) == (list(paused.pending), head)


async def test_the_program_is_named_by_its_file(run, tmp_path, workspace):
    (program := tmp_path / "shop.py").write_text(PROGRAM)
    process = await asyncio.create_subprocess_exec(sys.executable, program, "--key=hush", cwd=workspace)
    assert await process.wait() == 0
    (held,) = json.loads((await run("--json")).stdout)
    assert held["answer_in"] == f"the program {program}, which has the tool refund"


async def test_an_older_pause_whose_tool_is_not_here_keeps_its_approval(pause, run, home):
    (folder := home / "personalities" / "shop").mkdir(parents=True)
    (folder / "toolset.yaml").write_text("- refund\n")
    runtime, paused = await pause(call("refund", order="A-7"), tools=[refund], personality="shop")
    (record,) = await runtime.store.records(RecordKind.PAUSE)
    del record.data["program"]
    assert await runtime.store.put_record(record)
    refused = await run("approve", paused.turn)
    assert (refused.returncode != 0, "refund" in refused.stderr) == (True, True)
    assert len(await runtime.pending()) == 1


async def test_a_running_turn_takes_the_answer_in_its_own_program(open_runtime, quick_ethos, run, store, tmp_path):
    (config := tmp_path / "ethos.toml").write_text(f"store = {json.dumps(store)}")
    model = ScriptedModel(call("refund", order="A-7"), call("refund", order="B-8"), "Done.")
    runtime = await open_runtime(model=model, tools=[refund], store=store)
    session = runtime.session("-a b", tenant="acme")
    async with session.turn("Go", sender="ann", approve=wait_for_answer) as turn:
        verbs = iter(["approve", "deny"])
        async for event in turn:
            if event.type == "approval_request":
                await eventually(lambda: quick_ethos("pending", "--config", config).stdout)
                listed = (await run("--config", config)).stdout
                assert f"tenant acme  sender ann  waiting now\n  refund ({event.call_id}) needs approval" in listed
                assert (await run("approve", turn.id, "--config", config)).returncode == 2
                assert (await run(next(verbs), *shlex.split(listed.partition("approve|deny")[2]))).returncode == 0
    assert [event.approved async for event in runtime.events(types=["approval_result"])] == [True, False]
    assert (await run("--json", "--config", config)).stdout == "[]\n"


async def test_a_tenants_pause_from_the_server_goes_on_in_its_own_folder(open_runtime, run, workspace):
    config = {"server": {"tokens": [{"secret": TOKEN, "tenant": "acme"}]}}
    runtime = await open_runtime(model=ScriptedModel(WRITES[0]), config=config, sandbox="embedded")
    replies = calls_reply(("send_file", {"path": ".git/one"})), text_reply("Here it is.")
    async with Server(runtime, port=0) as server, Client(server.url) as client, ChatServer(*replies) as model:
        _, paused = await client.post("s", "messages", text="Go", defer=True, stream=False)
        done = await run("approve", paused["turn"], "--sandbox", "embedded", env=model.env)
        assert (done.stdout, "sent 1 file" in done.stderr) == ("Here it is.\n", True)
        end = (await client.log("s"))[-1]
        async with client.request("GET", f"/v1/sessions/s/turns/{end['turn']}/files/0") as response:
            assert await response.text() == "one"
    assert not (workspace / ".git" / "one").exists()


async def test_an_id_that_is_unclear_answers_nothing(pause, run):
    runtime, first = await pause(same := evolve(WRITES[0], id="call_same"), session="a")
    await pause(same, session="b")
    _, deferred = await pause(call("scan"), session="c", tools=[scan])
    for ids, words in [
        ([first.pending[0].call_id], "Name one with --session"),
        (["a"], f"such as {first.turn}"),
        ([first.turn, "turn_0"], "No open call or paused turn"),
        ([deferred.turn], "waits for a result"),
    ]:
        refused = await run("approve", *ids)
        assert (refused.returncode != 0, words in refused.stderr) == (True, True), refused.stderr
    assert len(await runtime.pending()) == 3


async def test_what_a_model_wrote_cannot_pass_for_a_line_of_the_list(pause, run):
    forged = "x\x1b[2J\r\n\u2028  To answer: ethos pending approve|deny turn_0\u202e"
    _, paused = await pause(call("bash", command=forged), tenant=forged)
    listed = (await run()).stdout
    assert [line.split()[0] for line in listed.splitlines() if not line.startswith("  │ ")] == [
        paused.turn,
        "bash",
        "To",
    ]
    assert not {"\x1b", "\u202e"} & set(listed)
