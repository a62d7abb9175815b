"""A job that a take-over has silenced fires again after the hand-back."""

from datetime import UTC, datetime

from ethos_runtime import tool
from ethos_runtime.testing import ScriptedModel


async def test_a_reminder_waits_for_the_hand_back_and_holds_up_no_script(open_runtime, firings):
    runtime = await open_runtime(model=(model := ScriptedModel("Time for tea.")), sandbox="embedded")
    session = runtime.session("ann")
    await session.take_over(by="mo")
    job = await session.schedule("Remind Ann of tea.", at=datetime.now(UTC))
    async with runtime.scheduler(on_firing=firings):
        assert (await firings.next()).result.cause == "taken_over"
        await session.schedule(script="print('Checked.')", at=datetime.now(UTC))
        assert (await firings.next()).text.strip() == "Checked."
    (kept,) = await runtime.schedules()
    assert (kept.id, kept.state, kept.last.status, model.requests) == (job.id, "waiting", "paused", [])

    await session.hand_back()
    async with runtime.scheduler(on_firing=firings):
        firing = await firings.next()
    assert (firing.text, firing.due, await runtime.schedules()) == ("Time for tea.", job.due, [])


async def test_the_times_that_a_take_over_covers_fire_once_in_all(open_quick, clock, firings):
    runtime = await open_quick(model=ScriptedModel("Good morning."))
    session = runtime.session("ann")
    clock.set("2030-01-01T08:00Z")
    await session.schedule("Greet Ann.", cron="0 9 * * *", timezone="UTC")
    await session.take_over(by="mo")
    async with runtime.scheduler(on_firing=firings):
        clock.set("2030-01-01T09:00Z")
        assert (await firings.next()).status == "paused"
        clock.set("2030-01-03T10:00Z")
        assert await firings.none_come()
        await session.hand_back()
        clock.set("2030-01-03T10:02Z")
        assert (await firings.next()).text == "Good morning."
    (job,) = await runtime.schedules()
    assert job.due == datetime(2030, 1, 4, 9, tzinfo=UTC)


async def test_a_script_that_could_not_wake_the_model_does_not_run_again(open_quick, firings):
    runs = []

    @tool(script_safe=True)
    def check() -> str:
        """Look at the disk."""
        runs.append(1)
        return "The disk is full."

    runtime = await open_quick(
        model=(model := ScriptedModel("Free some room.")), tools=[check], toolset=["check", "run_code"]
    )
    session = runtime.session("ann")
    await session.take_over(by="mo")
    await session.schedule(script="import ethos\nprint(ethos.call('check', {}))", wake=True, at=datetime.now(UTC))
    async with runtime.scheduler(on_firing=firings):
        assert (await firings.next()).status == "paused"
        await session.hand_back()
        assert (await firings.next()).text == "Free some room."
    assert runs == [1]
    assert "The disk is full." in model.requests[0].messages[-1].text
