"""`ethos bot`, which can reach nothing but the stand-ins."""

import asyncio
import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from ethos_runtime import ConfigError
from ethos_runtime.cli.bot import command
from ethos_runtime.concurrency import stop
from tests.support.chat_server import ChatServer, text_reply
from tests.support.chat_services import any_service, only
from tests.support.chat_services.common import ANN, ANNS_CHAT, GROUP, Place
from tests.support.machine import eventually
from tests.support.manual import blocks

PROGRAM = """
import os
from tests.support.chat_services.common import confine
from ethos_runtime.cli import main
confine(os.environ["REACHABLE"].split())
main()
"""


@pytest.fixture
async def model(reachable):
    async with ChatServer(text_reply("Hello, Ann.")) as server:
        reachable.append(server.url.removesuffix("/v1"))
        yield server


@pytest.fixture
def run_here(service, workspace, monkeypatch):
    """Runs the command in the test's own event loop, with the service's tokens set."""

    def run_here(*arguments, env):
        for name, value in (service.tokens | env).items():
            monkeypatch.setenv(name, value)
        more = ("--api-url", service.url, "--sandbox", "embedded", "--workspace", str(workspace))
        return command.callback.__wrapped__(**command.make_context("bot", [*arguments, *more]).params)

    return run_here


@any_service
async def test_the_command_answers_as_the_assistant_and_ends_on_sigterm(service, model, home, workspace, reachable):
    home.mkdir()
    (home / "ethos.toml").write_text('personality = "engineer"')
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "REACHABLE": " ".join(reachable)}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", PROGRAM, "bot", "slack", "--api-url", service.url, "--sandbox", "embedded"),
        *("--allow", f"{service.id_of(GROUP)},{service.id_of(ANN)}"),
        cwd=workspace,
        env=os.environ | env | model.env | service.tokens,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        await service.listening.wait()
        await service.say(ANNS_CHAT, ANN, "Hello.")
        await eventually(lambda: service.texts(ANNS_CHAT) == ["Hello, Ann."])
    finally:
        process.terminate()
        _, errors = await process.communicate()
    assert process.returncode == 0
    (line,) = errors.decode().splitlines()
    assert line.endswith("bot is up, with the personality assistant.")
    assert {tool["function"]["name"] for tool in model.requests[0]["tools"]}.isdisjoint({"bash", "write_file"})


@only("telegram")
async def test_the_manuals_opening_command_serves_the_group_that_it_names(run_here, bot, model):
    arguments = shlex.split(blocks("bots", "sh")[0].partition("\nethos bot ")[2])
    running = asyncio.create_task(run_here(*arguments, env=model.env))
    try:
        await bot.tell("Hello.", group := Place(100678))
        await bot.shows("Hello, Ann.", group)
        await bot.tell("Hello.", managers := Place(100999))
        await bot.shows("This chat is for approvers.", managers)
    finally:
        await stop([running])
    assert "TELEGRAM_TOKEN" not in os.environ


@any_service
async def test_a_missing_token_or_library_is_named(run_here, monkeypatch):
    with pytest.raises(ConfigError, match="SLACK_APP_TOKEN is not set"):
        await run_here("slack", env={"SLACK_APP_TOKEN": ""})
    monkeypatch.delitem(sys.modules, "ethos_runtime.bots.slack", raising=False)
    monkeypatch.setitem(sys.modules, "slack_sdk.errors", None)
    with pytest.raises(ConfigError, match=r"ethos-runtime\[slack\]"):
        await run_here("slack", env={})


@any_service
async def test_the_manuals_slack_manifest_has_each_events_scope_and_only_commands_that_work(bot, service):
    manifest = yaml.safe_load(blocks("bots", "yaml")[0])
    events = manifest["settings"]["event_subscriptions"]["bot_events"]
    assert {f"{event.removeprefix('message.')}:history" for event in events} < {
        *manifest["oauth_config"]["scopes"]["bot"]
    }
    await bot.start(approvals_chat="C101")
    for number, entry in enumerate(manifest["features"]["slash_commands"]):
        typed = {"command": entry["command"], "channel_id": "C101", "user_id": "U7", "trigger_id": str(number)}
        typed["text"] = {"/reply": "C9 Hello.", "/handback": "C9"}.get(entry["command"], "")
        await service.deliver({"type": "slash_commands", "payload": typed})
    told = ["I serve no such chat"] * 2 + ["No open request has that code", "Nobody has written yet"]
    told += ["Nothing is running", "Nothing is waiting"]
    await eventually(lambda: sorted(text.partition(".")[0] for text in service.texts(GROUP)) == told, 10)
