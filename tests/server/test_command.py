import asyncio
import os
import shutil
import signal
import socket
import subprocess

import pytest

from ethos_runtime import ConfigError
from ethos_runtime.cli.serve import command
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.machine import require
from tests.support.manual import PATH, blocks, follow
from tests.support.servers import free_port
from tests.support.serving import TOKENS, Client, serve_process, stored, until

COMMAND = calls_reply(("bash", {"command": "env > seen.txt"}))


async def test_sigterm_refuses_new_turns_and_lets_a_waiting_one_be_approved_and_finish(workspace, home):
    async with (
        ChatServer(COMMAND, text_reply("Done.")) as model,
        serve_process(workspace, "-p", "engineer", "--sandbox", "embedded", env=model.env) as process,
        Client(process.url, (home / "server-token").read_text().strip()) as client,
        client.stream("GET", "/v1/events?follow=true") as followed,
        client.message("s", "go") as events,
    ):
        asked = (await until(events, "approval_request"))[-1]
        process.send_signal(signal.SIGTERM)
        assert b"to finish" in await process.stderr.readline()

        assert (await client.json("GET", "/health"))[0] == 503
        assert (await client.post("t", "messages", text="more"))[0] == 503
        assert (await client.post("s", "approve", call_id=asked["call_id"], approved=True))[0] == 200
        end = (await until(events, "turn_end"))[-1]
        assert end["status"] == "completed"
        assert end["text"] == "Done."
        assert [event async for event in followed][-1] == end
        assert await process.wait() == 0

    assert process.url.startswith("http://127.0.0.1:")
    assert "server-token" in process.greeting
    assert (home / "server-token").stat().st_mode & 0o777 == 0o600
    assert "PATH=" in (workspace / "seen.txt").read_text()
    assert client.token not in process.greeting + (workspace / "seen.txt").read_text()


async def test_a_second_signal_cancels_the_turns_that_are_left(workspace, home):
    async with (
        ChatServer(COMMAND) as model,
        serve_process(workspace, "-p", "engineer", "--sandbox", "embedded", env=model.env | TOKENS) as process,
        Client(process.url) as client,
        client.message("s", "go") as events,
    ):
        await until(events, "approval_request")
        process.send_signal(signal.SIGINT)
        await process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (await until(events, "turn_end"))[-1]["status"] == "cancelled"
        assert await process.wait() == 0

    assert not (workspace / "seen.txt").exists()
    assert not (home / "server-token").exists()


async def test_a_client_whose_server_is_killed_resumes_by_its_key_and_the_turn_goes_on(workspace):
    async with ChatServer(COMMAND, text_reply("It never ran.")) as model:
        starts = [
            serve_process(workspace, "-p", "engineer", "--sandbox", "embedded", env=model.env | TOKENS)
            for _ in range(2)
        ]
        async with starts[0] as doomed, starts[1] as spare, Client(doomed.url) as client, Client(spare.url) as other:
            async with client.message("s", "go", key="m1") as events:
                seen = await until(events, "approval_request")
            doomed.kill()
            seen += await other.turn("s", "go", key="m1", last=seen[-1]["cursor"])
            assert stored(seen) == [event for event in await other.log("s") if event.get("cause") != "cut_off"]

    assert (seen[-1]["type"], seen[-1]["text"]) == ("turn_end", "It never ran.")
    assert "before it ran" in model.requests[-1]["messages"][-1]["content"]
    assert not (workspace / "seen.txt").exists()


async def test_the_manuals_opening_commands_get_an_answer(workspace):
    require(not shutil.which("curl") and "curl is not installed")
    port = free_port()
    script = blocks("server", "sh")[0].replace("8765", str(port)).replace("ethos serve", f"ethos serve --port {port}")
    async with ChatServer(text_reply("Hi")) as model:
        done = await asyncio.to_thread(
            subprocess.run,
            ["bash", "-ec", f"trap 'kill $!; wait' EXIT\n{script}"],
            cwd=workspace,
            env=os.environ | model.env | {"PATH": PATH, "ETHOS_SANDBOX": "embedded", "no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert '"status":"completed","text":"Hi"' in done.stdout


async def test_each_command_of_the_guide_prints_what_it_shows(workspace):
    require(not (shutil.which("curl") and shutil.which("jq")) and "curl or jq is not installed")
    (workspace / "server.toml").write_text(f"server.port = {(port := free_port())}\n" + blocks("http", "toml")[0])
    start = "trap 'kill %1; wait' EXIT\n" + "".join(blocks("http", "sh")).replace("8765", str(port)).rstrip() + " >&2\n"
    replies = text_reply("Hi"), calls_reply(("bash", {"command": "df -h"})), text_reply("There is room.")
    async with ChatServer(*replies) as model:
        env = os.environ | model.env | {"PATH": PATH, "ETHOS_SANDBOX": "embedded", "no_proxy": "127.0.0.1"}
        await asyncio.to_thread(follow, blocks("http", "console"), cwd=workspace, env=env, first=start)
    assert len(model.requests) == 3
    assert "Filesystem" in model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(("with_model", "advice"), [(False, "ETHOS_MODEL"), (True, "--port")])
async def test_no_model_or_a_taken_port_stops_the_server_at_its_start(workspace, monkeypatch, with_model, advice):
    async with ChatServer() as model:
        for name, value in (TOKENS | (model.env if with_model else {})).items():
            monkeypatch.setenv(name, value)
        with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match=advice):
            arguments = ["--sandbox", "embedded", "-w", str(workspace), "--port", str(taken.getsockname()[1])]
            await command.callback.__wrapped__(**command.make_context("serve", arguments).params)
