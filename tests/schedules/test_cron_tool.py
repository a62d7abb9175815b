"""The model's side of jobs."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ethos_runtime import Personality
from ethos_runtime.testing import ScriptedModel, call


async def test_remind_me_tomorrow_at_nine(open_quick, clock, firings):
    zone = ZoneInfo("Pacific/Auckland")
    today = datetime.now(zone)
    nine = (today + timedelta(days=1)).replace(hour=9, minute=0, second=0, microsecond=0)
    creating = call("cron", action="create", text="Remind the user to call Ada.", at=f"{nine:%Y-%m-%dT%H:%M}")
    model = ScriptedModel(creating, "I will.", "Call Ada!")
    runtime = await open_quick(model=model, schedules={"timezone": zone.key})
    async with runtime.scheduler(on_firing=firings):
        await runtime.session("s", tenant="acme").ask("Remind me tomorrow at 9 to call Ada.", sender="bob")
        assert f"Pacific/Auckland, where it is {today:%A %Y-%m-%d}" in model.requests[0].context
        assert "will not fire" not in model.tool_results[0].text
        clock.ahead += timedelta(days=2)
        firing = await firings.next()
    assert firing.due == nine
    assert firing.sender == "bob"
    assert firing.text == "Call Ada!"


async def test_with_no_scheduler_both_the_model_and_the_user_are_told(open_quick):
    model = ScriptedModel(call("cron", action="create", text="Tea", in_minutes=3), "Stored.")
    runtime = await open_quick(model=model)
    async with runtime.session("s").turn("Remind me in three minutes.") as turn:
        shown = [event.message async for event in turn.events("user") if event.type == "tool_progress"]
    assert "will not fire here" in model.tool_results[0].text
    assert "will not fire here" in shown[0]
    assert timedelta(minutes=2) < (await runtime.schedules())[0].due - datetime.now(UTC) <= timedelta(minutes=3)


async def test_a_sender_sees_and_cancels_only_their_own_jobs(open_quick):
    runtime = await open_quick(toolset=["cron"])
    job = await runtime.session("group").schedule("Ada's secret", cron="0 9 * * *", sender="ada")

    def cron(sender, session="group", **args):
        return runtime.call_tool("cron", args, session=session, sender=sender)

    for sender, session in (("bob", "group"), (None, "group"), ("ada", "another group")):
        assert "no jobs" in (await cron(sender, session, action="list")).text
        assert (await cron(sender, session, action="cancel", id=job.id)).code == "not_found"
    assert "Ada's secret" in (await cron("ada", action="list")).text
    assert not (await cron("ada", action="cancel", id=job.id)).is_error
    assert await runtime.schedules() == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "exactly one of at, in_minutes and cron. It is now"),
        ({"at": "tomorrow at 9:00"}, "not a date with a time"),
        ({"at": "2099-01-01"}, "not a date with a time"),
        ({"at": "2020-01-01T09:00"}, "has passed: it is now"),
        ({"cron": "every day"}, "five short fields"),
        ({"in_minutes": 5, "timezone": "Berlin"}, "no time zone"),
    ],
)
async def test_the_model_is_told_what_is_wrong_with_a_job(open_quick, args, message):
    runtime = await open_quick(toolset=["cron"], store="memory")
    result = await runtime.call_tool("cron", {"action": "create", "text": "Tea", **args})
    assert result.code == "invalid_input"
    assert message in result.error


async def test_a_script_cannot_call_cron(open_quick):
    runtime = await open_quick(toolset=["cron", "run_code"])
    result = await runtime.run_script(
        "print(ethos.call('cron', {'action': 'create', 'text': 'Tea', 'in_minutes': 5})['ok'])"
    )
    assert result.value == "False\n"
    assert await runtime.schedules() == []


async def test_a_delegated_task_cannot_make_a_job(open_quick):
    creating = call("cron", action="create", text="Tea", in_minutes=5)
    model = ScriptedModel(call("delegate_task", task="Set a reminder"), creating, "I cannot.", "Sorry.")
    runtime = await open_quick(toolset=["cron", "delegate_task"], model=model)
    await runtime.session("s").ask("Go")
    assert "delegated task cannot make a job" in model.requests[2].messages[-1].parts[0].text
    assert await runtime.schedules() == []


async def test_a_jobs_turn_can_cancel_its_job_but_make_none(open_quick, clock, firings):
    runtime = await open_quick(toolset=["cron"], model=(model := ScriptedModel()))
    job = await runtime.session("s").schedule("Check the build", cron="*/5 * * * *")
    creating = call("cron", action="create", text="More", cron="* * * * *")
    model.replies = [creating, call("cron", action="cancel", id=job.id), "It is green.", creating, "Made."]
    clock.ahead += timedelta(minutes=5)
    async with runtime.scheduler(on_firing=firings):
        assert (await firings.next()).text == "It is green."
    assert "A job's turn cannot make jobs" in model.tool_results[0].text
    assert await runtime.schedules() == []
    await runtime.session("s").ask("Now make one.")
    assert len(await runtime.schedules()) == 1


async def test_the_job_has_the_personality_of_the_turn_that_made_it(open_quick):
    runtime = await open_quick()
    session = runtime.session("s", personality=Personality(id="butler", toolset=["cron"]))
    await runtime.call_tool("cron", {"action": "create", "text": "Tea", "in_minutes": 5}, session=session)
    assert (await runtime.schedules())[0].personality == "butler"


async def test_every_bundled_personality_but_the_reviewer_has_the_tool(open_quick):
    runtime = await open_quick()
    assert [id for id in runtime.personalities() if "cron" not in (await runtime.policy(id)).tools] == ["reviewer"]


async def test_the_model_is_shown_that_a_step_is_uneven(open_quick):
    result = await (await open_quick()).call_tool("cron", {"action": "create", "text": "a", "cron": "*/45 * * * *"})
    minutes = re.findall(r" \d\d:(\d\d)", result.text.partition("It is now")[0])
    assert sorted(minutes) == ["00", "00", "45", "45"]
