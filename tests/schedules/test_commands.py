"""Jobs in the real `ethos chat` and `ethos serve`."""

import asyncio
import signal
from datetime import UTC, datetime

from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.machine import eventually
from tests.support.serving import TOKENS, serve_process
from tests.support.terminal import Terminal


async def test_a_job_made_in_the_chat_says_that_it_waits_and_the_server_fires_it(open_runtime, workspace):
    creating = calls_reply(("cron", {"action": "create", "text": "Remind me of the tea.", "in_minutes": 0.001}))
    runtime = await open_runtime(sandbox="embedded")
    bots = [
        await runtime.session(id, tenant=tenant).schedule("Hello", at=datetime.now(UTC))
        for id, tenant in (("slack:C1", None), ("acme:telegram:7", "acme"))
    ]
    async with ChatServer(creating, text_reply("Noted."), text_reply("Your tea!")) as model:
        async with Terminal("chat", "--sandbox", "embedded", "-s", "tea", cwd=workspace, env=model.env) as screen:
            await screen.asks()
            assert "It will not fire here" in await screen.send("Remind me of the tea.")
        assert len(model.requests) == 2

        async with serve_process(
            workspace, "-p", "engineer", "--sandbox", "embedded", env=TOKENS | model.env
        ) as server:
            await eventually(lambda: len(model.requests) == 3)
            server.send_signal(signal.SIGTERM)
            assert await server.wait() == 0
    assert (await runtime.session("tea").messages())[-1].text == "Your tea!"
    assert await runtime.schedules() == bots


async def test_a_second_signal_makes_the_server_cancel_a_running_job(open_runtime, workspace):
    runtime = await open_runtime(sandbox="embedded")
    await runtime.session("s").schedule("Go", at=datetime.now(UTC))

    async with (
        ChatServer(calls_reply(("bash", {"command": "touch started; sleep 100"}))) as model,
        serve_process(workspace, "-p", "engineer", "--sandbox", "embedded", "--yes", env=TOKENS | model.env) as server,
    ):
        await eventually((workspace / "started").exists)
        server.send_signal(signal.SIGTERM)
        await server.stderr.readuntil(b"Signal again")
        server.send_signal(signal.SIGTERM)
        assert await asyncio.wait_for(server.wait(), 15) == 0
    assert (await runtime.schedules())[0].last.status == "cancelled"
