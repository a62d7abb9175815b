"""A worker stops dead at a post, before or after the service has taken it, and the chat still gets that post once."""

import asyncio
from datetime import UTC, datetime

import pytest

from ethos_runtime import Halt, ToolContext, tool
from ethos_runtime.providers import TextChunk
from ethos_runtime.store import RecordKind
from ethos_runtime.testing import call
from tests.support.chat_services import any_service, only
from tests.support.chat_services.common import ANNS_CHAT, BOSS, GROUP, MANAGERS, THREAD, Upload
from tests.support.machine import eventually

TICKET = Upload(ANNS_CHAT, "ticket.txt", b"Seat 7")
# Telegram has no way to know a post again.
where_a_post_can_be_known = only("slack", "discord")


@tool(script_safe=True)
def book(ctx: ToolContext) -> str:
    """Book a seat, and send its ticket."""
    ctx.attach(TICKET.data, "text/plain", TICKET.name)
    return "Booked."


PARTS = {"tools": [book], "toolset": ["book", "run_code", "clarify"], "grace": 0}


@pytest.fixture(autouse=True)
def no_last_words(monkeypatch):
    """A stop then records nothing of a post that is under way, as after a kill."""
    monkeypatch.setattr("ethos_runtime.bots.traffic._GOODBYE_SECONDS", 0)


async def settled(bot):
    async def is_idle():
        return not any(record.data for record in await bot.runtime.store.records(RecordKind.CHAT_INBOX))

    await eventually(is_idle, 10)


async def keeps_no_file(bot):
    async def is_empty():
        return not await bot.runtime.store.records(RecordKind.SENT_FILE)

    await eventually(is_empty, 10)


async def tried(bot, times):
    async def has_tried():
        records = await bot.runtime.store.records(RecordKind.CHAT_INBOX)
        return any(record.data and record.data["progress"]["tries"] >= times for record in records)

    await eventually(has_tried, 10)


async def greeted(bot):
    """Gives Ann's session."""
    bot.model.replies.append("Hello.")
    await bot.tell("Hi.")
    await bot.shows("Hello.")
    await settled(bot)
    return bot.runtime.session((await bot.runtime.sessions())[0].id)


async def turns_have_ended(bot):
    async def have_ended():
        return [event.type async for event in bot.runtime.events()][-1] == "turn_end"

    await eventually(have_ended, 10)


@pytest.mark.parametrize("dies_at", ["Here", TICKET.name])
async def test_a_file_outlives_the_worker_whose_tool_sent_it(bot, service, dies_at):
    bot.model.replies += [call("book"), "Here it is."]
    await bot.start(**PARTS)
    sprung = service.trap(dies_at, is_taken=False)
    await bot.tell("Book a seat.")
    await sprung.wait()
    await turns_have_ended(bot)
    await bot.start(**PARTS)
    await settled(bot)
    assert (service.texts(ANNS_CHAT), service.uploads) == (["Here it is."], [TICKET])


@any_service
@pytest.mark.parametrize("sends_it_again", [False, True])
async def test_the_file_of_a_turn_that_was_cut_off_comes_once_and_is_not_kept(bot, service, sends_it_again):
    bot.model.replies += [call("book"), lambda request: asyncio.Future()]
    await bot.start(**PARTS)
    await bot.tell("Book a seat.")
    await eventually(lambda: len(bot.model.requests) == 2)
    bot.model.replies += [*[call("book")] * sends_it_again, "Here it is."]
    await bot.start(**PARTS)
    await settled(bot)
    assert (service.texts(ANNS_CHAT), service.uploads) == (["Here it is."], [TICKET])
    assert "were lost" not in repr(bot.model.requests[-1].messages)
    await keeps_no_file(bot)


@pytest.mark.parametrize("dies_at", ["Here", TICKET.name])
async def test_a_jobs_answer_and_file_outlive_its_worker(bot, service, dies_at):
    await bot.start(**PARTS)
    session = await greeted(bot)
    bot.model.replies += [call("book"), "Here it is."]
    sprung = service.trap(dies_at, is_taken=False)
    await session.schedule("Book a seat.", at=datetime.now(UTC))
    await sprung.wait()
    await bot.start(**PARTS)
    await settled(bot)
    assert (service.texts(ANNS_CHAT), service.uploads) == (["Hello.", "Here it is."], [TICKET])
    await keeps_no_file(bot)


@any_service
async def test_a_jobs_answer_that_the_service_did_not_take_is_sent_later(bot, service, caplog, monkeypatch):
    monkeypatch.setattr("ethos_runtime.bots.relay._PATROL_SECONDS", 0.2)
    await bot.start(**PARTS)
    session = await greeted(bot)
    service.closed = [ANNS_CHAT]
    await session.schedule(script="print('The disk is full.')", at=datetime.now(UTC))
    await eventually(lambda: service.refused, 10)
    service.closed = []
    await bot.shows("The disk is full.")


@any_service
async def test_what_follows_a_programs_resume_outlives_the_worker(bot, service, shop):
    parts = PARTS | {"tools": [book, shop.refund], "toolset": ["book", "refund"]}
    await bot.start(**parts)
    await shop.request("A-7", ANNS_CHAT)
    await settled(bot)
    bot.model.replies += [["I will book.", call("book")], "Here it is."]
    sprung = service.trap(TICKET.name, is_taken=False)
    resuming = asyncio.create_task(bot.bot.resume((await bot.runtime.sessions())[0].id, True))
    await sprung.wait()
    resuming.cancel()
    await asyncio.wait([resuming])
    await bot.start(**parts)
    assert await eventually(lambda: service.uploads, 10) == [TICKET]
    assert service.texts(ANNS_CHAT)[1:] == ["Your request was approved.", "I will book.", "Here it is."]
    await keeps_no_file(bot)


@where_a_post_can_be_known
@pytest.mark.parametrize("place", [ANNS_CHAT, THREAD])
async def test_a_draft_that_was_taken_and_not_recorded_becomes_the_answer(bot, service, place):
    async def half_an_answer(request):
        yield TextChunk("It is ha")
        await asyncio.Future()

    scripted, bot.model.stream = bot.model.stream, half_an_answer
    service.opener = "Ask me."
    await bot.start(**PARTS)
    sprung = service.trap("It is ha", is_taken=True)
    await bot.tell("Think hard.", place)
    await sprung.wait()
    bot.model.stream, bot.model.replies = scripted, ["It is hard.", "It is hard."]
    await bot.start(**PARTS)
    await bot.tell("Say that again.", place)
    await settled(bot)
    await eventually(lambda: len(service.posts(place)) > 1, 10)
    assert service.texts(place) == ["It is hard.", "It is hard."]


@where_a_post_can_be_known
async def test_a_post_that_is_taken_as_the_service_fails_is_not_doubled_by_the_retry(bot, service):
    bot.model.replies.append("Here it is.")
    await bot.start()
    sprung = service.trap("Here", is_taken=True, fails=True)
    await bot.tell("Hello.")
    await sprung.wait()
    await settled(bot)
    assert service.texts(ANNS_CHAT) == ["Here it is."]


@where_a_post_can_be_known
@pytest.mark.parametrize("dies_at", ["Approve this call?", "is waiting for approval", "was approved", "Paid."])
async def test_no_step_of_an_approval_is_posted_twice(bot, service, shop, dies_at):
    async def restart():
        await sprung.wait()
        await shop.open_with_managers(grace=0)

    await shop.open_with_managers(grace=0)
    bot.model.replies += [call("refund", order="A-7"), "Paid."]
    sprung = service.trap(dies_at, is_taken=True)
    restarting = asyncio.create_task(restart())
    await bot.tell("Refund it.", GROUP)
    prompt = await bot.shows("A-7", MANAGERS)
    await bot.shows("is waiting", GROUP)
    if sprung.is_set():
        await restarting
    await settled(bot)
    await bot.press(prompt, "Approve", BOSS)
    await restarting
    await bot.shows("Paid.", GROUP)
    await settled(bot)
    assert [text[:21] for text in service.texts(GROUP)] == ["Your request is waiti", "Your request was appr", "Paid."]
    assert (service.posts(MANAGERS), shop.paid) == ([prompt], ["A-7"])


@where_a_post_can_be_known
async def test_a_question_that_was_taken_and_not_recorded_keeps_its_buttons(bot, service):
    bot.model.replies += [call("clarify", question="Which hat?", options=["Red"]) for _ in range(2)] + ["Ordered."]
    await bot.start(**PARTS)
    sprung = service.trap("Which hat?", is_taken=True)
    await bot.tell("Order a hat.")
    await sprung.wait()
    await bot.start(**PARTS)

    async def is_asked_again():
        records = await bot.runtime.store.records(RecordKind.CHAT_QUESTION)
        return any(record.data["message"] for record in records)

    await eventually(is_asked_again, 10)
    (question,) = service.posts(ANNS_CHAT)
    await bot.press(question, "1. Red")
    await bot.shows("Ordered.")


@where_a_post_can_be_known
async def test_a_refusal_is_not_posted_twice(bot, service):
    def nobody(turn):
        raise Halt("Please sign in first.")

    await bot.start(runtime={"deps_factory": nobody}, grace=0)
    sprung = service.trap("sign in", is_taken=True)
    await bot.tell("Hello.")
    await sprung.wait()
    await bot.start(runtime={"deps_factory": nobody})
    await settled(bot)
    assert service.texts(ANNS_CHAT) == ["Please sign in first."]


@where_a_post_can_be_known
async def test_a_file_that_was_taken_and_not_recorded_is_not_sent_twice(bot, service):
    bot.model.replies += [call("book"), "Here it is."]
    await bot.start(**PARTS)
    sprung = service.trap(TICKET.name, is_taken=True)
    await bot.tell("Book a seat.")
    await sprung.wait()
    await bot.start(**PARTS)
    await settled(bot)
    assert service.uploads == [TICKET]


@any_service
async def test_an_answer_from_another_process_that_the_service_did_not_take_is_sent_later(
    bot, service, shop, open_runtime, monkeypatch
):
    monkeypatch.setattr("ethos_runtime.bots.relay._PATROL_SECONDS", 0.2)
    await shop.open()
    await shop.request("A-7", ANNS_CHAT)
    await settled(bot)
    server = await open_runtime(model=bot.model, sandbox="embedded", **shop.parts)
    bot.model.replies.append("Paid.")
    service.closed = [ANNS_CHAT]
    await server.session((await server.sessions())[0].id).resume(True)
    await tried(bot, 2)
    service.closed = []
    await settled(bot)
    assert service.texts(ANNS_CHAT).count("Paid.") == 1


@any_service
@pytest.mark.parametrize(("is_a_job", "told"), [(False, "I was interrupted"), (True, "I could not post")])
async def test_a_bot_that_gives_up_says_so_and_keeps_no_file(bot, service, monkeypatch, is_a_job, told):
    monkeypatch.setattr("ethos_runtime.bots.relay._PATROL_SECONDS", 0.05)
    await bot.start(**PARTS)
    session = await greeted(bot)
    adapter = type(service.adapter())

    async def refuse_the_answer(self, chat, text, *rest, send=adapter.send):
        if text.startswith("Here"):
            raise ConnectionError
        return await send(self, chat, text, *rest)

    monkeypatch.setattr(adapter, "send", refuse_the_answer)
    bot.model.replies += [call("book"), "Here it is."]
    await (session.schedule("Book a seat.", at=datetime.now(UTC)) if is_a_job else bot.tell("Book a seat."))
    await bot.shows(told)
    await keeps_no_file(bot)
