"""What a retry, a refusal or an erasure leaves out, and what the user is told of it."""

import asyncio
from datetime import UTC, datetime

from ethos_runtime.providers import Finish
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import events_of, of_type


def notices(events, kind):
    return [notice.message for notice in of_type(events, "notice") if notice.kind == kind]


async def test_a_retry_says_that_steers_went(open_runtime):
    async def steered(request):
        await session.steer("in French")
        return "one"

    session = (await open_runtime(model=ScriptedModel(steered, "un", "two", "three"))).session("s")
    await session.ask("count")
    events, _ = await events_of(session.turn(retry=True))
    assert "1 steer(s)" in notices(events, "steer")[0]
    events, _ = await events_of(session.turn(retry=True))
    assert not notices(events, "steer")


async def test_a_retry_does_not_fire_a_job_again(open_runtime):
    model, fired = ScriptedModel("paid", "paid twice"), asyncio.Event()
    runtime = await open_runtime(model=model, tools=[])
    session = runtime.session("s")
    await session.schedule("pay the rent", at=datetime.now(UTC), sender="ann")
    async with runtime.scheduler(on_firing=lambda firing: fired.set()):
        await fired.wait()
    assert "scheduled job" in (await session.retry()).reason
    assert len(model.requests) == 1


async def test_a_refusal_says_that_overheard_messages_went_too(open_runtime):
    refusal = Finish(reason="refusal")
    session = (await open_runtime(model=ScriptedModel("a", refusal, refusal))).session("s")
    await session.ask("first")
    await session.add("lunch?", sender="bob")
    await session.add("at one", sender="ann")
    events, _ = await events_of(session.turn("second"))
    assert "the 2 message(s) just before it" in notices(events, "refusal")[0]
    events, _ = await events_of(session.turn("third"))
    assert "just before it" not in notices(events, "refusal")[0]


REMIND = call("cron", action="create", text="Call Eve on 555-0199.", in_minutes=5)


async def test_a_retry_names_the_jobs_that_the_earlier_try_left(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(REMIND, "set", "set again"), toolset=["cron"])
    session = runtime.session("s")
    await session.ask("remind me")
    events, _ = await events_of(session.turn(retry=True))
    (job,) = await runtime.schedules()
    assert f"will still fire, unless they are cancelled: {job.id}." in notices(events, "rewind")[0]


async def test_a_job_is_erased_with_whoever_steered_the_turn_that_made_it(open_runtime, store):
    async def steered(request):
        await session.steer("my number is 555-0199", sender="eve")
        return "noted"

    model = ScriptedModel(steered, REMIND, "set", call("cron", action="create", text="Lunch.", in_minutes=5), "set")
    runtime = await open_runtime(model=model, toolset=["cron"], store=store)
    session = runtime.session("s")
    await session.ask("remind me to call", sender="ann", steerable_by="anyone")
    await session.ask("and of lunch", sender="ann")
    assert len(await runtime.schedules()) == 2
    await runtime.forget_sender("eve")
    assert [job.text for job in await runtime.schedules()] == ["Lunch."]
