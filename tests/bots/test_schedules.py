"""Unless it is marked, each test runs for Telegram, Slack and Discord, through the real library."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from ethos_runtime import Halt, tool
from ethos_runtime.store import RecordKind
from ethos_runtime.testing import call
from tests.support.chat_services import any_service, only
from tests.support.chat_services.common import (
    ANN,
    ANNS_CHAT,
    BOSS,
    GROUP,
    MANAGERS,
    OTHER_GROUP,
    STRANGERS,
    THREAD,
    Place,
)
from tests.support.machine import eventually


def soon():
    return datetime.now(UTC) + timedelta(seconds=0.1)


async def session_of(bot, place):
    bot.model.replies.append("Hello.")
    await bot.tell("Hi.", place)
    await bot.shows("Hello.", place)
    await bot.tell("/pending", place)  # it is answered once that turn is stored
    await bot.shows("Nothing is waiting.", place)
    return (await bot.runtime.sessions())[0].id


async def test_a_job_is_shown_in_its_chat_after_a_restart_and_others_jobs_are_left(bot, service, open_runtime):
    await bot.start()
    private, thread = await session_of(bot, ANNS_CHAT), await session_of(bot, THREAD)
    await bot.stop()

    other = await open_runtime(model=bot.model, sandbox="embedded", personality="assistant")
    await other.session("elsewhere:1").schedule("Not for this bot.", at=soon())
    await other.session(thread).schedule(script="pass", at=soon())
    await other.session(thread).schedule(script="print('@everyone The disk is full.')", at=soon())
    await other.session(private).schedule("Remind Ann of tea.", at=soon())
    await other.session(private).schedule(script="1 / 0", at=soon())
    bot.model.replies.append("Time for tea.")
    await bot.start()
    await bot.shows("Time for tea.")
    await bot.shows("A scheduled job did not finish.")
    await bot.shows("The disk is full.", THREAD)
    await bot.stop()
    assert service.texts(THREAD)[2:] == ["@everyone The disk is full."]
    assert [job.state for job in await other.schedules(session="elsewhere:1")] == ["waiting"]


@tool(needs_approval=True)
def ship() -> str:
    """Ship the order."""
    return "shipped"


@any_service
async def test_a_jobs_request_goes_to_the_approvals_chat_and_says_that_a_job_asked(bot, service):
    await bot.start(tools=[ship], approvals_chat=service.id_of(MANAGERS))
    session = bot.runtime.session(await session_of(bot, GROUP))
    bot.model.replies += [call("ship"), "Shipped."]
    await session.schedule("Ship it.", at=soon())
    await bot.press(await bot.shows("Asked by a scheduled job in", MANAGERS), "Approve", BOSS)
    await bot.shows("Shipped.", GROUP)


@any_service
async def test_a_job_that_the_model_set_asks_for_approval_in_its_chat(bot, service):
    await bot.start(tools=[ship], toolset=["ship", "cron"], approvers=[service.id_of(ANN)])
    bot.model.replies += [lambda request: call("cron", action="create", text="Ship it.", at=soon().isoformat()), "Set."]
    bot.model.replies += [call("ship"), "Shipped."]
    await bot.tell("Ship it in a moment.", GROUP)
    await bot.press(await bot.shows("Approve this call?", GROUP), "Approve")
    await bot.shows("Shipped.", GROUP)


@any_service
async def test_stop_ends_a_job_that_is_running(bot):
    await bot.start()
    session = bot.runtime.session(await session_of(bot, ANNS_CHAT))
    bot.model.replies.append(lambda request: asyncio.Future())
    await session.schedule("Think hard.", at=soon())
    await eventually(lambda: len(bot.model.requests) == 2)
    await bot.tell("/stop")
    await bot.shows("did not finish. The turn was cancelled.")


@any_service
async def test_a_script_that_wakes_the_model_is_heard_only_through_it(bot, service):
    await bot.start()
    session = bot.runtime.session(await session_of(bot, ANNS_CHAT))
    bot.model.replies += ["The disk is full.", "The check is broken."]
    for script, said in [("print('97%')", "The disk is full."), ("1 / 0", "The check is broken.")]:
        await session.schedule(script=script, wake=True, at=soon())
        await bot.shows(said)
    assert service.texts(ANNS_CHAT)[2:] == ["The disk is full.", "The check is broken."]


@any_service
async def test_a_job_that_fails_before_it_begins_is_shown(bot, service):
    def only_for_people(turn):
        if turn.sender is None:
            raise Halt("Please sign in first.")

    await bot.start(runtime={"deps_factory": only_for_people})
    await bot.runtime.session(await session_of(bot, ANNS_CHAT)).schedule("Remind Ann of tea.", at=soon())
    await bot.shows("A scheduled job did not finish. Please sign in first.")


@any_service
async def test_a_reminder_that_a_take_over_silenced_comes_after_the_hand_back(bot, service):
    await bot.start()
    session = bot.runtime.session(await session_of(bot, ANNS_CHAT))
    await session.take_over(by="maria")
    await session.schedule("Remind Ann of tea.", at=soon())
    await eventually(lambda: has_fired(bot.runtime))
    bot.model.replies.append("Time for tea.")
    await session.hand_back()
    await bot.shows("Time for tea.")
    assert service.texts(ANNS_CHAT)[2:] == ["Time for tea."]


@any_service
async def test_a_chat_goes_on_when_its_session_is_deleted_in_the_middle_of_a_job(bot, service):
    async def is_awaited():
        records = await bot.runtime.store.records(RecordKind.CHAT_INBOX)
        return any(record.data and record.data["progress"]["tries"] for record in records)

    await bot.start()
    session = bot.runtime.session(await session_of(bot, ANNS_CHAT))
    bot.model.replies += [lambda request: asyncio.Future(), "Who are you?"]
    await session.schedule("Think hard.", at=soon())
    await eventually(lambda: len(bot.model.requests) == 2)
    await eventually(is_awaited)
    await bot.runtime.delete_session(session.id)
    await bot.tell("It is me.")
    await bot.shows("Who are you?")


async def has_fired(runtime):
    return all(job.last for job in await runtime.schedules())


@only("telegram")
@pytest.mark.parametrize("told", ["old", "new"])
async def test_a_group_that_becomes_a_supergroup_keeps_its_session_its_pause_and_its_jobs(bot, service, told):
    supergroup, strangers_supergroup = Place(100101), Place(100103)
    await bot.start(tools=[ship], approvers=[ANN])
    bot.model.replies += [call("ship"), "Same session.", "Shipped.", "Time for tea."]
    first = await bot.tell("Ship it.", GROUP)
    await bot.shows("Approve this call?", GROUP)
    await service.become_supergroup(STRANGERS, strangers_supergroup)
    await service.become_supergroup(GROUP, supergroup, told=[told])
    await bot.tell("Hello?", strangers_supergroup)
    await bot.shows("This bot is private.", strangers_supergroup)

    await bot.start(tools=[ship], approvers=[ANN])
    # The supergroup numbers its messages anew, so an id comes a second time.
    await bot.tell("Remember?", supergroup, message_id=first["message"]["message_id"])
    await bot.shows("Same session.", supergroup)
    assert bot.heard() == ["Ann: Ship it.", "Ann: Remember?"]
    await bot.tell("/pending", supergroup)
    await bot.press(await bot.shows("Approve this call?", supergroup), "Approve", ANN)
    await bot.shows("Shipped.", supergroup)

    await bot.start(tools=[ship], allow=[service.id_of(supergroup)])
    (session,) = await bot.runtime.sessions()
    await bot.runtime.session(session.id).schedule("Remind them of tea.", at=soon())
    await bot.shows("Time for tea.", supergroup)


@only("telegram")
async def test_an_answer_that_was_under_way_follows_the_group_to_its_supergroup(bot, service):
    async def move_meanwhile(request):
        await service.become_supergroup(OTHER_GROUP, Place(100102))
        return "Here I am."

    bot.model.replies.append(move_meanwhile)
    await bot.start()
    await bot.tell("Think.", OTHER_GROUP)
    await bot.shows("Here I am.", Place(100102))
