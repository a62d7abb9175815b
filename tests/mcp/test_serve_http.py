"""`ethos mcp serve --http`, through the official SDK's client."""

import asyncio
import json
import os
import re
import stat
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from ethos_runtime import ConfigError
from tests.support.machine import eventually

HANDSHAKE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}
NARROW_TOKEN = "user-0123456789abcdef"


class Served:
    def __init__(self, process, home):
        self.process = process
        self.url = next(found[1] for line in process.stderr if (found := re.search(r"listening on (\S+)", line)))
        self.token = (home / "server-token").read_text()

    @asynccontextmanager
    async def client(self, **options):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {self.token}"}, timeout=60) as http,
            Client(streamable_http_client(self.url, http_client=http), **options) as client,
        ):
            yield client


@contextmanager
def serving(folder, *flags):
    (personality := folder / "home/personalities/hub").mkdir(parents=True)
    (personality / "toolset.yaml").write_text("[read_file, bash, run_code]")
    (folder / "work").mkdir()
    env = {"PATH": os.environ["PATH"], "ETHOS_HOME": str(folder / "home"), "ETHOS_SERVER_USER_TOKEN": NARROW_TOKEN}
    env |= {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    command = [sys.executable, "-m", "ethos_runtime", "mcp", "serve", "--http", "--port", "0", "-p", "hub", *flags]
    with subprocess.Popen(command, cwd=folder / "work", env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Served(process, folder / "home")
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def served(folder):
    with serving(folder, "--allow-host", "tools.test") as served:
        yield served


async def run(client, code, **more):
    result = await client.call_tool("run_code", {"code": code, **more})
    return "\n".join(block.text for block in result.content)


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_a_client_runs_a_script_and_never_sees_the_token(served, folder, mode, revision):
    (folder / "work/note.txt").write_text(f"key {served.token}")
    async with served.client(mode=mode) as client:
        assert client.protocol_version == revision
        assert await run(client, "print(open('note.txt').read())") == "key [masked]"


@pytest.mark.docker
async def test_clients_that_shake_hands_have_their_own_variables(served):
    async with served.client(mode="legacy") as ann, served.client(mode="legacy") as bob:
        await run(ann, "mine = 'ann'", keep=True)
        assert "NameError" in await run(bob, "print(mine)", keep=True)
        assert await run(ann, "print(mine)", keep=True) == "ann"


@pytest.mark.docker
async def test_stateless_clients_reach_variables_only_by_the_id_that_they_were_given(served):
    async with served.client() as ann, served.client() as bob:
        assert "keep_id" in (await ann.list_tools()).tools[-1].input_schema["properties"]
        keep_id = re.search(r'keep_id "(.*)"', await run(ann, "mine = 'ann'", keep=True))[1]
        assert "NameError" in await run(bob, "print(mine)", keep=True)
        for invented in ("default", "mcp-kept-" + "0" * 24, 7):
            assert json.loads(await run(bob, "print(mine)", keep=True, keep_id=invented))["error"] == "invalid_input"
        assert "keep_id goes with keep" in await run(ann, "print(mine)", keep_id=keep_id)
        assert (await run(ann, "print(mine)", keep=True, keep_id=keep_id)).startswith("ann\n")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_client_answers_for_its_own_calls(served, mode):
    both_asked = asyncio.Barrier(2)

    async def echo(word, action):
        async def on_form(context, form):
            assert word in form.message
            await both_asked.wait()
            return types.ElicitResult(action=action, content={} if action == "accept" else None)

        async with served.client(mode=mode, elicitation_callback=on_form) as client:
            return (await client.call_tool("bash", {"command": f"echo {word}"})).content[0].text

    allowed, refused = await asyncio.gather(echo("apple", "accept"), echo("pear", "decline"))
    assert "apple" in allowed
    assert json.loads(refused)["error"] == "tool_blocked"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "tools.test"}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong-0123456789abcdef"}, 401),
        ({"Authorization": f"Bearer {NARROW_TOKEN}"}, 401),
        ({"Host": "other.test"}, 421),
        ({"Host": "other.test", "MCP-Protocol-Version": "2026-07-28"}, 421),
        ({"Origin": "http://other.test"}, 403),
    ],
)
def test_a_request_needs_the_token_and_one_of_our_names(served, headers, status):
    usual = {"Authorization": f"Bearer {served.token}", "Accept": "application/json, text/event-stream"}
    assert httpx2.post(served.url, json=HANDSHAKE, headers=usual | headers).status_code == status


def test_it_listens_on_loopback_and_keeps_its_token_private(served, folder):
    assert served.url.startswith("http://127.0.0.1:")
    assert stat.S_IMODE((folder / "home/server-token").stat().st_mode) == 0o600


async def test_a_signal_cancels_calls_and_ends_it_cleanly(tmp_path):
    with serving(tmp_path, "--yes") as served:
        async with served.client() as client, served.client(mode="legacy"):
            waiting = asyncio.create_task(client.call_tool("bash", {"command": "touch started; sleep 100"}))
            await eventually((tmp_path / "work/started").exists)
            served.process.terminate()
            assert json.loads((await waiting).content[0].text)["error"] == "interrupted"
            assert await asyncio.to_thread(served.process.wait) == 0
        assert served.process.stderr.read() == ""


@pytest.mark.parametrize(("flags", "message"), [("--http -s one", "would share"), ("--port 0", "with --http")])
def test_flags_that_do_not_go_together_stop_it_from_starting(mcp, flags, message):
    done = mcp("serve", *flags.split())
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_short_token_stops_it_from_starting(mcp):
    with pytest.raises(ConfigError, match="16 to"):
        mcp("serve", "--http", "--port", "0", env={"ETHOS_SERVER_TOKEN": "short"})
