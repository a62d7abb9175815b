"""Servers that die, hang or go away."""

import asyncio
import os
import signal

from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually
from tests.support.mcp_server import TOOLS, FakeServer


async def test_a_server_that_dies_mid_call_gives_an_error_and_the_next_call_reconnects(open_with, fake):
    runtime = await open_with(fake=fake.settings())
    died = await runtime.call_tool("mcp__fake__die")
    assert died.code == "interrupted"
    assert "out of cheese" in died.error
    assert "outcome is unknown" in died.error
    assert (await runtime.call_tool("mcp__fake__add", {"a": 1, "b": 1})).value == "2"
    assert fake.logged("call") == ["die", "add"]
    assert len(fake.logged("start")) == 2


async def test_servers_may_die_while_idle_in_any_order_and_none_outlives_the_runtime(open_with, tmp_path):
    servers = {name: FakeServer(tmp_path / name) for name in "abc"}
    runtime = await open_with(**{name: server.settings() for name, server in servers.items()})
    await runtime.policy()
    for name in "bac":
        os.kill(*servers[name].running(), signal.SIGKILL)
        await eventually(lambda name=name: not servers[name].running())
        results = await asyncio.gather(*(runtime.call_tool(f"mcp__{one}__pid") for one in "abcabc"))
        assert [int(result.value) for result in results] == [pid for one in "abcabc" for pid in servers[one].running()]
    await asyncio.create_task(runtime.aclose())
    assert [(len(server.logged("start")), server.running()) for server in servers.values()] == [(2, [])] * 3


async def test_a_cancel_reaches_the_server_and_leaves_it_running(open_with, fake):
    runtime = await open_with(fake=fake.settings())
    async with runtime.session().call("mcp__fake__wait", {}) as turn:
        async for event in turn:
            if event.type == "tool_progress":
                assert event.message == "1 of 3"
                turn.cancel()
    assert turn.result.status == "cancelled"
    assert [(await runtime.call_tool("mcp__fake__pid")).value] == fake.logged("start")
    assert len(fake.logged("cancelled")) == 1
    assert fake.logged("call") == ["wait", "pid"]


async def test_a_stuck_server_meets_the_deadline_and_is_replaced(open_with, fake, monkeypatch):
    monkeypatch.setattr("ethos_plugins.mcp.client.link._CHECK_SECONDS", 0.1)
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    runtime = await open_with(fake=fake.settings(timeout_s=1))
    assert (await runtime.call_tool("mcp__fake__freeze")).code == "timeout"
    assert (await runtime.call_tool("mcp__fake__pid")).value == fake.logged("start")[1]
    await runtime.aclose()
    assert fake.logged("call") == ["freeze", "pid"]
    assert fake.running() == []


async def test_the_prompt_prefix_is_the_same_after_a_reconnect_to_a_changed_server(open_with, fake):
    model = ScriptedModel(call("mcp__fake__die"), call("mcp__fake__pid"), "first", "second")
    runtime = await open_with(model, fake=fake.settings(script_safe=True))
    await runtime.policy()
    fake.plan(tools=[{"name": "added"}, *({**tool, "description": "Reworded."} for tool in reversed(TOOLS))])
    session = runtime.session()
    assert [(await session.ask(text)).text for text in ("one", "two")] == ["first", "second"]
    assert len(fake.logged("start")) == 2
    assert len({repr((request.instructions, request.tools)) for request in model.requests}) == 1


async def test_a_server_that_cannot_start_is_explained_and_tried_again_next_turn(open_with, fake, caplog):
    fake.plan(crash=True)
    runtime = await open_with(ScriptedModel("fine"), fake=fake.settings(env={"KEY": "key-0123456789"}))
    assert (await runtime.session().ask("hi")).status == "completed"
    assert "bad key [masked]" in await runtime.character_sheet()
    assert "bad key [masked]" in caplog.text
    assert "key-0123456789" not in caplog.text
    fake.plan()
    assert not (await runtime.call_tool("mcp__fake__pid")).is_error


async def test_an_unset_variable_is_named(open_with, fake):
    runtime = await open_with(fake=fake.settings(env={"KEY": {"env": "NEVER_SET"}}))
    assert "NEVER_SET is not set" in await runtime.character_sheet()


async def test_a_server_that_hangs_at_start_holds_up_one_turn_only(open_with, fake):
    fake.plan(silent=True)
    runtime = await open_with(fake=fake.settings(connect_timeout_s=0.3))
    for _ in range(3):
        assert "raise connect_timeout_s" in await runtime.character_sheet()
    await runtime.aclose()
    assert len(fake.logged("start")) <= 1
    assert fake.running() == []


async def test_closing_while_a_server_starts_leaves_no_process(open_with, fake):
    fake.plan(silent=True)
    runtime = await open_with(fake=fake.settings())
    waiting = asyncio.create_task(runtime.call_tool("mcp__fake__pid"))
    await eventually(fake.running)
    await runtime.aclose(grace=0)
    assert (await waiting).code == "interrupted"
    assert fake.running() == []
