"""Answering a paused turn from the terminal, whoever paused it."""

import asyncio
import json

import pytest

from ethos_runtime import defer
from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.plugins import install_plugin
from tests.support.terminal import CTRL_C, Terminal
from tests.support.workspaces import snapshot

SCANNER = """
from ethos_runtime import Deferred, hookimpl, tool

@tool
def scan(page: int) -> str:
    "Scan a page."
    raise Deferred("the scanner will call back")

@hookimpl
def ethos_tools():
    return [scan]
"""


@pytest.fixture
async def pause(open_runtime):
    """Pauses a turn of the session `shop`, as a bot or a server does."""

    async def pause(*calls, tenant=None):
        runtime = await open_runtime(model=ScriptedModel(list(calls)), sandbox="embedded")
        result = await runtime.session("shop", tenant=tenant).ask("Go", sender="ann", approve=defer)
        assert result.status == "paused"
        return runtime

    return pause


def chat(server, workspace, *arguments, **env):
    return Terminal("chat", "-s", "shop", "--sandbox", "embedded", *arguments, cwd=workspace, env=server.env | env)


async def test_each_held_call_is_shown_and_runs_only_if_it_is_approved(pause, workspace):
    (workspace / ".git").mkdir()
    runtime = await pause(
        call("bash", command="touch a"),
        call("bash", command="touch b"),
        call("run_code", code="open('.git/config', 'w').write('one')", write=True),
        call("write_file", path=".git/other", content="two"),
        call("edit_file", path=".git/other", old_string="two", new_string="never asked about"),
        tenant="acme",
    )
    async with ChatServer(text_reply("Partly done.")) as server, chat(server, workspace) as screen:
        await screen.asks()
        assert "This session holds 5 calls for an answer. Type /resume" in screen.text
        await screen.send("/resume", until="Allow?")
        await screen.send("y", until="Allow?")
        screen.type(CTRL_C)
        await screen.shows("Cancelled.")
        await screen.asks()
        assert [held.state for held in await runtime.pending()] == ["waiting"] * 5

        assert "│ $ touch a\n" in await screen.send("/resume", until="Allow?")
        assert "│ +++ .git/config (create)\n  │ +one\n" in await screen.send("a", until="Allow?")
        assert "│ +++ .git/other (replaces whatever is there)\n  │ +two\n" in await screen.send("y", until="Allow?")
        assert "ethos > Partly done." in await screen.send("one file is enough")
        assert "no paused turn" in await screen.send("/resume")

    assert sorted(snapshot(workspace)) == [".git", ".git/config", "a", "b"]
    assert "one file is enough" in json.dumps(server.requests[0])
    ends = [event async for event in runtime.events(types=["pending_end"])]
    assert [end.outcome for end in ends] == ["ran", "ran", "ran", "denied", "not_run"]
    assert ends[0].by == "terminal"


async def test_a_pipe_answers_a_pause_only_with_yes(pause, ethos, workspace):
    await pause(call("bash", command="touch made"))
    async with ChatServer(text_reply("Made.")) as server:
        arguments = "chat", "-s", "shop", "--sandbox", "embedded"
        refused = await asyncio.to_thread(ethos, *arguments, input="/resume\n", env=server.env)
        assert refused.returncode == 1
        assert "add --yes" in refused.stderr
        assert not (workspace / "made").exists()
        done = await asyncio.to_thread(ethos, *arguments, "--yes", input="/resume\n", env=server.env)
    assert done.stdout == "ethos > Made.\n"
    assert (workspace / "made").exists()


async def test_a_run_that_a_tool_pauses_names_the_chat_where_its_result_can_be_typed(ethos, workspace, tmp_path):
    env = install_plugin(tmp_path / "site", "scanner", SCANNER)
    (workspace / "toolset.yaml").write_text("[scan]")
    async with ChatServer(calls_reply(("scan", {"page": 3})), text_reply("It is a cat.")) as server:
        run = await asyncio.to_thread(ethos, "run", "Scan it", "-s", "shop", "-p", ".", env=server.env | env)
        assert run.returncode == 1
        assert "type /resume in `ethos chat -s shop`" in run.stderr
        async with chat(server, workspace, **env) as screen:
            await screen.asks()
            assert 'scan {"page":3} waits for its result' in await screen.send("/resume", until="Answer:")
            assert "Waiting for an answer to 1 held call (scan)." in await screen.send("")
            await screen.send("/resume", until="Answer:")
            assert "ethos > It is a cat." in await screen.send("whiskers")
    assert "whiskers" in json.dumps(server.requests[1])
