import asyncio
import os
import signal
import sqlite3
import sys
from contextlib import closing

import pytest

from ethos_runtime import ToolContext, tool
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel, call
from tests.support.crashes import assert_whole_log, kill_and_audit
from tests.support.machine import eventually
from tests.support.turns import events_of, of_type

STUCK = """
import asyncio, sys
from ethos_runtime import Personality, Runtime, tool
from ethos_runtime.store.sqlite import leases
from ethos_runtime.testing import ScriptedModel, call

leases.LEASE_SECONDS = float(sys.argv[1])

@tool
async def quick() -> str:
    return "finished work"

@tool
async def stuck() -> str:
    print("stuck", flush=True)
    await asyncio.sleep(600)

async def main():
    model = ScriptedModel(call("quick"), call("delegate_task", task="go on"), call("stuck"))
    personality = Personality(id="p", toolset=["quick", "stuck", "delegate_task"])
    async with Runtime(model=model, tools=[quick, stuck], personality=personality) as runtime:
        print((await runtime.session("s").ask("go", key="m1")).detail)

asyncio.run(main())
"""


@pytest.fixture
async def start_stuck(workspace):
    """Starts a process whose turn is in the middle of a tool, in a child turn."""
    started = []

    async def start(lease_seconds=600):
        arguments = sys.executable, "-c", STUCK, str(lease_seconds)
        started.append(process := await asyncio.create_subprocess_exec(*arguments, stdout=-1, cwd=workspace))
        assert await process.stdout.readline() == b"stuck\n"
        return process

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def whole_logs(runtime):
    logs = [[event async for event in runtime.events(session=info.id)] for info in await runtime.sessions()]
    for log in logs:
        assert_whole_log(log)
    return logs


async def test_a_bot_killed_at_seeded_points_keeps_every_promise(tmp_path):
    counts = await kill_and_audit(tmp_path, kills=4, seed=3)
    assert counts["turns closed after a kill"]


async def test_the_next_start_closes_a_killed_turn_and_its_child_and_runs_nothing_again(open_runtime, start_stuck):
    process = await start_stuck()
    bystander = await open_runtime(tools=[])
    assert not of_type(await bystander.store.events(), "turn_end"), "a live turn is left alone"
    process.kill()
    await process.wait()

    model = ScriptedModel("back")
    runtime = await open_runtime(model=model, tools=[])
    assert [[event.code for event in log[-2:-1]] for log in await whole_logs(runtime)] == [["interrupted"]] * 2
    again = await runtime.session("s").ask("go", key="m1")
    assert (again.status, again.text) == ("completed", "back")
    finished, interrupted = model.tool_results
    assert finished.text == "finished work"
    assert "interrupted, outcome unknown" in interrupted.text


async def test_a_waiting_turn_takes_over_from_a_frozen_process_which_then_cannot_write(open_runtime, start_stuck, home):
    runtime = await open_runtime(model=ScriptedModel("took over"), tools=[])
    process = await start_stuck(lease_seconds=1.5)
    with closing(sqlite3.connect(home / "sessions.db", timeout=60)) as db:
        db.execute("BEGIN IMMEDIATE")  # so that it does not freeze inside a commit
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
    assert (await runtime.session("s").ask("hello")).text == "took over"
    process.send_signal(signal.SIGCONT)
    assert b"no longer holds the session" in await process.stdout.readline()
    assert len(await whole_logs(runtime)) == 2


async def test_a_runtime_that_stays_up_closes_the_turn_of_a_peer_that_dies(open_runtime, start_stuck, monkeypatch):
    monkeypatch.setattr("ethos_runtime.session.turn.recovery._PATROL_SECONDS", 0.05)
    runtime = await open_runtime(tools=[])
    (await start_stuck()).kill()
    ends = runtime.events(types=["turn_end"], follow=True)
    assert [(await anext(ends)).status for _ in range(2)] == ["failed", "failed"]
    await ends.aclose()
    await whole_logs(runtime)


@pytest.mark.parametrize("failing", range(1, 4))
async def test_a_failed_write_ends_the_turn_runs_no_unlogged_tool_and_spares_the_session(open_runtime, failing):
    @tool
    async def pay(ctx: ToolContext[list], n: int) -> str:
        ctx.deps.append(n)
        return "paid"

    model, paid = ScriptedModel(*(call("pay", n=n) for n in range(5)), "done"), []
    runtime = await open_runtime(model=model, tools=[pay])
    append, writes = runtime.store.append, iter(range(1, 1000))

    async def full_disk(lease, batch):
        if next(writes) == failing:
            raise StoreError("the disk is full")
        await append(lease, batch)

    runtime.store.append = full_disk
    events, result = await events_of(runtime.session("s").turn("go", deps=paid))
    assert result.status == "failed"
    assert result.detail == "The turn could not be stored: the disk is full"
    assert events[-1].type == "turn_end"
    assert events[-1].seq is None
    assert len(model.requests) <= failing

    after = ScriptedModel("back")
    assert (await runtime.session("s").ask("again", model=after)).text == "back"
    (log,) = await whole_logs(runtime)
    assert set(paid) <= {event.args["n"] for event in of_type(log, "tool_start")}
    stored = await runtime.session("s").messages()
    assert [m for m in after.requests[0].messages if m.role != "tool"] == [m for m in stored[:-1] if m.role != "tool"]


async def test_a_tool_that_outlives_its_turn_adds_nothing_after_the_end(open_runtime):
    @tool
    async def chatter(ctx: ToolContext[list]) -> str:
        async def forever():
            while True:
                ctx.progress("still here")
                await asyncio.sleep(0)

        ctx.deps.append(asyncio.create_task(forever()))
        return "left running"

    runtime, tasks = await open_runtime(model=ScriptedModel(call("chatter"), "done"), tools=[chatter]), []
    await runtime.session("s").ask("go", deps=tasks)
    tasks[0].cancel()
    await eventually(tasks[0].done)
    await whole_logs(runtime)
