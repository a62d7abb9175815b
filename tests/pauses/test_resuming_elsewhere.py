"""A pause outlives its process, and no race or kill runs a held call twice."""

import asyncio
import signal

from tests.support.pausing import REFUNDS, kill_resumes, paid, run_process, shop


async def test_two_processes_resume_at_once_what_a_killed_one_paused(tmp_path, store):
    status, said = await run_process(tmp_path, store, "desk", "pause")
    assert status == -signal.SIGKILL
    assert said == "paused"
    async with shop(tmp_path, store) as runtime:
        assert (await runtime.session("desk").ask("hello")).text == "hello"
        assert [call.args["order"] for call in await runtime.pending()] == list(range(REFUNDS))
        assert paid(tmp_path, "desk") == []
        ends = await asyncio.gather(*(run_process(tmp_path, store, "desk", "resume") for _ in range(2)))
        assert sorted(said for _, said in ends) == ["completed", "failed"]
        assert paid(tmp_path, "desk") == list(range(REFUNDS))
        assert await runtime.pending() == []


async def test_a_killed_resume_runs_nothing_twice_and_reports_what_is_unknown(tmp_path, store):
    tally = await kill_resumes(tmp_path, store, kills=2, seed=len(store) > 6)
    assert tally["killed"] == 2
    assert tally["reported as unknown"] >= 1
