"""A job keeps its guards and its id, and nobody's jobs crowd out another's."""

import asyncio
from datetime import timedelta

import pytest

from ethos_runtime import ConfigError, Verdict, hookimpl
from ethos_runtime.testing import ScriptedModel, call
from tests.schedules.test_firing import Gate, now
from tests.support.machine import eventually


class KeepFiles:
    def before_call(self, call):
        return Verdict.deny("Nothing may be deleted.") if call.tool == "remove" else None


class GuardMiddleware:
    name = "KeepFiles"

    def on_call(self, call):
        return None


class GuardPlugin:
    @hookimpl
    def ethos_watchers(self):
        return [KeepFiles()]


@pytest.mark.parametrize(
    "guarded", [{"watchers": [KeepFiles()]}, {"middleware": [GuardMiddleware()]}, {"plugins": [GuardPlugin()]}]
)
async def test_a_job_fires_only_where_its_guards_are(open_quick, clock, firings, guarded):
    own, other = await open_quick(**guarded), await open_quick()
    job = await own.session("s").schedule(script="print(1)", cron="@hourly")
    async with other.scheduler(on_firing=firings):
        assert not other.will_fire(job)
        clock.set(job.due.isoformat())
        assert await firings.none_come()
        async with own.scheduler(on_firing=firings):
            assert (await firings.next()).text == "1"
        clock.ahead += timedelta(hours=1, minutes=2)
        blocked = await firings.next()
    assert (blocked.status, "KeepFiles" in blocked.detail, "KeepFiles" in blocked.reason) == ("blocked", True, False)
    clock.ahead += timedelta(minutes=1)
    async with (await open_quick(schedules={"retired_guards": ["KeepFiles"]})).scheduler(on_firing=firings):
        assert (await firings.next()).text == "1"


async def test_a_sender_has_a_limit_over_all_sessions_of_a_tenant(open_quick, store):
    many = [call("cron", action="create", text=f"Ping {number}", cron="* * * * *") for number in range(20)]
    runtime = await open_quick(toolset=["cron"], model=ScriptedModel(many, "Done."), store=store)
    await runtime.session("a").ask("Ping me a lot.", sender="eve")
    assert len(await runtime.schedules()) == 10
    with pytest.raises(ConfigError, match="has 10 jobs in all their sessions"):
        await runtime.session("b").schedule("More", cron="@daily", sender="eve")
    await runtime.session("b").schedule("Mine", cron="@daily", sender="ann")
    await runtime.session("c", tenant="acme").schedule("Another Eve's", cron="@daily", sender="eve")


async def test_workers_that_add_at_once_cannot_pass_the_senders_limit(open_quick):
    workers = [await open_quick(toolset=[], schedules={"max_per_sender": 3}) for _ in range(3)]
    adding = [workers[n % 3].session(f"s{n}").schedule("Go", cron="@daily", sender="eve") for n in range(12)]
    added = [job for job in await asyncio.gather(*adding, return_exceptions=True) if not isinstance(job, ConfigError)]
    assert {job.id for job in await workers[0].schedules()} == {job.id for job in added}
    assert 1 <= len(added) <= 3


async def test_each_start_finds_the_job_with_its_id(open_quick, clock, firings):
    async def start(text="Report", **when):
        runtime = await open_quick(toolset=[], model=ScriptedModel("Done."))
        return runtime, await runtime.session("s").schedule(text, id="report", **(when or {"cron": "@daily"}))

    (runtime, first), (_, second) = await asyncio.gather(start(), start())
    clock.ahead += timedelta(days=2)
    assert await runtime.schedules() == [first] == [second] == [(await start())[1]]
    async with runtime.scheduler(on_firing=firings):
        assert (await firings.next()).due == first.due

    at = clock.now() + timedelta(hours=1)
    _, changed = await start("Report once", at=at)
    clock.ahead += timedelta(days=1)
    assert await runtime.schedules() == [changed] == [(await start("Report once", at=at))[1]]
    with pytest.raises(ConfigError, match="another sender's job"):
        await runtime.session("s").schedule("Mine", id="report", cron="@daily", sender="eve")

    await runtime.session("t").schedule("Report", id="report", cron="@daily")
    with pytest.raises(ConfigError, match="2 sessions have a job"):
        await runtime.cancel_schedule("report")
    assert await runtime.cancel_schedule("report", session="s")
    assert [job.session for job in await runtime.schedules()] == ["t"]


async def test_a_job_that_is_replaced_as_it_runs_is_still_told_of(open_quick, firings):
    runtime = await open_quick(toolset=[], model=ScriptedModel(gate := Gate()))
    await runtime.session("s").schedule("Old", id="a", at=now())
    async with runtime.scheduler(on_firing=firings):
        await gate.reached.wait()
        new = await runtime.session("s").schedule("New", id="a", cron="@daily")
        gate.opened.set()
        assert (await firings.next()).text == "Through."
    assert await runtime.schedules() == [new]


async def test_a_tenant_whose_jobs_are_many_and_slow_holds_up_no_other(open_quick, firings):
    async def reply(request):
        return "Quick." if request.messages[-1].text == "Hurry" else await gate(request)

    gate, model = Gate(), ScriptedModel(*[reply] * 13)
    runtime = await open_quick(toolset=[], model=model, schedules={"max_running": 4})
    for number in range(12):
        await runtime.session(f"big{number}", tenant="big").schedule("Work", at=now())
    async with runtime.scheduler(on_firing=firings):
        await eventually(lambda: len(model.requests) == 3)
        await runtime.session("small", tenant="small").schedule("Hurry", at=now())
        assert (await firings.next()).tenant == "small"
        gate.opened.set()
        await eventually(lambda: firings.qsize() == 12)


async def test_senders_take_turns(open_quick, firings):
    runtime = await open_quick(toolset=[], model=ScriptedModel(*["Done."] * 9), schedules={"max_running": 1})
    for number, sender in enumerate(["eve"] * 8 + ["ann"]):
        await runtime.session(f"s{number}").schedule("Go", at=now(), sender=sender)
    async with runtime.scheduler(on_firing=firings):
        assert "ann" in [(await firings.next()).sender for _ in range(3)]


@pytest.mark.parametrize("field", ["tenant", "sender"])
async def test_a_free_slot_goes_to_whoever_holds_the_fewest(open_quick, field):
    async def reply(request):
        await may_end[request.messages[-1].text].acquire()
        return "Done."

    may_end, model = {"greedy": asyncio.Semaphore(0), "modest": asyncio.Semaphore(0)}, ScriptedModel(*[reply] * 9)
    runtime = await open_quick(toolset=[], model=model, schedules={"max_running": 5})
    for number, who in enumerate(["greedy"] * 7 + ["modest"] * 2):
        session = runtime.session(f"s{number}", tenant=who if field == "tenant" else None)
        await session.schedule(who, at=now(), sender=who if field == "sender" else None)
    async with runtime.scheduler(grace=0):
        await eventually(lambda: len(model.requests) == 5)
        for _ in range(2):
            may_end["greedy"].release()
        await eventually(lambda: [one.messages[-1].text for one in model.requests].count("modest") == 2)
