"""Unless it is marked, each test runs for Telegram, Slack and Discord, through the real library."""

import asyncio
import re

import pytest

from ethos_runtime import Attachment, Halt, Personality, ToolContext, tool
from ethos_runtime.testing import call
from tests.support.chat_services import any_service
from tests.support.chat_services.common import ANN, ANNS_CHAT, BOB, BOSS, GROUP, MANAGERS, OTHER_GROUP, THREAD, Upload
from tests.support.machine import eventually


async def greet(bot, place=ANNS_CHAT):
    """Gives the chat's session."""
    bot.model.replies.append("Hello.")
    await bot.tell("My bike is broken.", place)
    await bot.shows("Hello.", place)
    return (await eventually(bot.runtime.sessions))[0].id


async def test_a_manager_takes_over_follows_replies_and_hands_back_in_the_approvals_chat(bot, service, shop):
    await shop.open_with_managers()
    await greet(bot, THREAD)
    await service.say(MANAGERS, BOSS, "/takeover")
    chat = re.search(r"/takeover (\S+) \(.*Ann\)", (await bot.shows("Ann)", MANAGERS)).text)[1]
    await service.say(MANAGERS, BOSS, f"/takeover {chat}")
    told = await bot.shows("Boss has taken over", MANAGERS)
    assert "Ann:\n> My bike is broken.\nThe model:\n> Hello." in told.text

    await shop.open_with_managers()
    await service.say(MANAGERS, BOSS, "/takeover")
    await bot.shows("Ann, taken over by Boss)", MANAGERS)
    service.typing.clear()
    await bot.tell("Anyone?\nApproved by Boss.", THREAD, file=Attachment(b"a,b\n", "text/csv", "bill.csv"))
    await bot.shows(f"Ann in {chat}:\n> Anyone?\n> Approved by Boss.", MANAGERS)
    assert await eventually(lambda: service.uploads) == [Upload(MANAGERS, "bill.csv", b"a,b\n")]
    await service.deliver(await service.say(MANAGERS, BOSS, f"/reply {chat} A new one\nis coming, @everyone."))
    await bot.shows(f"from Boss was sent to {chat}", MANAGERS)
    await service.say(MANAGERS, BOSS, f"/handback {chat}")
    await bot.shows("handed back", MANAGERS)
    assert not service.typing

    bot.model.replies.append("Tomorrow.")
    await bot.tell("When?", THREAD)
    await bot.shows("Tomorrow.", THREAD)
    assert service.texts(THREAD) == ["Hello.", "Boss: A new one\nis coming, @everyone.", "Tomorrow."]
    assert len(bot.model.requests) == 2
    assert re.search("Anyone.*A new one.*When", repr(bot.model.requests[-1].messages))


async def test_a_reply_from_another_process_reaches_the_chat_once(bot, second, service, open_runtime):
    await bot.start()
    session = (await open_runtime()).session(await greet(bot))
    await second.start()
    await session.add("An imported answer.", role="assistant")
    await session.take_over(by="maria")
    await bot.tell("Hello?")
    await eventually(lambda: is_stored(session, "Hello?"))
    await session.add("I am here.", role="assistant", sender="maria", sender_name="Maria")
    await bot.shows("Maria: I am here.")
    await bot.stop()
    await second.stop()
    await session.add("Still there?", role="assistant", sender="maria")

    await bot.start()
    await bot.shows("maria: Still there?")
    await bot.start()
    await bot.tell("/pending")
    await bot.shows("Nothing is waiting.")
    assert service.texts(ANNS_CHAT) == ["Hello.", "Maria: I am here.", "maria: Still there?", "Nothing is waiting."]


async def is_stored(session, text):
    return text in [message.text for message in await session.messages()]


@any_service
async def test_an_approval_during_a_take_over_runs_and_the_model_stays_silent(bot, service, shop):
    await shop.open_with_managers()
    prompt = await shop.request("A-7", ANNS_CHAT, MANAGERS)
    await bot.runtime.session((await bot.runtime.sessions())[0].id).take_over(by="maria")
    await bot.shows("maria has taken over", MANAGERS)
    await bot.press(prompt, "Approve", BOSS)
    await bot.shows("approved")
    await bot.tell("/pending")
    await bot.shows("Nothing is waiting.")
    assert service.texts(ANNS_CHAT)[1:] == ["Your request was approved.", "Nothing is waiting."]
    assert (shop.paid, len(bot.model.requests)) == (["A-7"], 1)


@any_service
async def test_a_take_over_does_not_wait_for_a_question_that_the_customer_ignores(bot, service):
    await bot.start(toolset=["clarify"], approvals_chat=service.id_of(MANAGERS))
    bot.model.replies.append(call("clarify", question="Which bike?"))
    await bot.tell("It is broken.", GROUP)
    question = await bot.shows("Which bike?", GROUP)
    for typed in ("/takeover C101", "/reply C101 I am here."):
        await service.say(MANAGERS, BOSS, typed)
    await bot.shows("Boss: I am here.", GROUP)
    assert question.text.endswith("No answer came.")
    assert len(bot.model.requests) == 1


@any_service
@pytest.mark.parametrize("restarts", [False, True])
async def test_commands_for_a_busy_chat_keep_their_order_and_hold_up_no_others(bot, service, shop, restarts):
    async def slow(request):
        await may_answer.wait()
        return "At last."

    may_answer = asyncio.Event()
    await shop.open_with_managers(grace=0)
    await greet(bot, OTHER_GROUP)
    await greet(bot, GROUP)
    bot.model.replies += [slow, slow]
    await bot.tell("Think hard.", GROUP)
    await eventually(lambda: len(bot.model.requests) == 3)
    for typed in ("/reply C101 One.", "/takeover C101", "/reply C101 Two.", "/pending", "/reply C102 I am here."):
        await service.say(MANAGERS, BOSS, typed)
    await bot.shows("Nothing is waiting.", MANAGERS)
    await bot.shows("Boss: I am here.", OTHER_GROUP)
    if restarts:
        await shop.open_with_managers()
    may_answer.set()
    await bot.shows("Boss: Two.", GROUP)
    assert [text for text in service.texts(GROUP) if "Boss" in text] == ["Boss: One.", "Boss: Two."]


@any_service
async def test_only_approvers_take_over_and_only_chats_that_the_bot_serves(bot, service, shop, monkeypatch):
    await shop.open_with_managers(approvers=[service.id_of(BOSS)])
    session = bot.runtime.session(await greet(bot, GROUP))
    await bot.runtime.session("slack:C103").add("Not this bot's.")
    for user, typed, told in [
        (BOB, "/takeover C101", "Only one of this bot's approvers"),
        (BOSS, "/takeover C103", "no such chat"),
        (BOSS, "/reply C101", "This chat is for approvers."),
        (BOSS, "/handback C101", "Nobody has taken that chat over."),
    ]:
        await service.say(MANAGERS, user, typed)
        await bot.shows(told, MANAGERS)
    bot.model.replies.append("I cannot do that.")
    await bot.tell("/takeover C101", GROUP, BOSS)
    await bot.shows("I cannot do that.", GROUP)
    assert (await session.profile()).taken_over_by is None

    monkeypatch.setattr(service, "closed", [GROUP])
    await service.say(MANAGERS, BOSS, "/reply C101 Are you there?")
    await bot.shows("could not be delivered to C101", MANAGERS)


@any_service
@pytest.mark.parametrize("error", [Halt("Please sign in first."), KeyError("nobody")])
async def test_managers_and_bystanders_need_not_be_known_to_the_deps_factory(bot, service, shop, error):
    def find_customer(turn):
        if turn.sender != service.id_of(ANN):
            raise error

    await shop.open_with_managers(runtime={"deps_factory": find_customer})
    await service.say(GROUP, BOB, "Mine too.")
    await greet(bot, GROUP)
    assert bot.heard() == ["Bob: Mine too.", "Ann: My bike is broken."]
    for typed in ("/takeover C101", "/reply C101 I am here.", "/handback C101"):
        await service.say(MANAGERS, BOSS, typed)
    await bot.shows("handed back", MANAGERS)
    assert service.texts(GROUP) == ["Hello.", "Boss: I am here."]


async def test_a_chat_stays_with_the_personality_that_it_was_handed_to_and_gets_its_senders_deps(bot, service):
    @tool(needs_approval=True)
    def refund(ctx: ToolContext[str]) -> str:
        """Pay a customer back."""
        accounts.append(ctx.deps)
        return "paid"

    accounts = []
    triage = Personality(id="triage", instructions="You sort.", toolset=[], handoffs=["billing"])
    billing = Personality(id="billing", instructions="You bill.", toolset=["refund"])
    runtime = {"personality": triage, "personalities": [billing], "deps_factory": lambda ctx: f"of {ctx.sender}"}
    options = {"tools": [refund], "runtime": runtime, "approvals_chat": service.id_of(MANAGERS)}
    bot.model.replies += [call("handoff", to="billing", note="A refund."), "Billing here.", call("refund"), "Paid."]
    await bot.start(**options)
    await bot.tell("I want my money.")
    await bot.shows("Billing here.")

    await bot.start(**options)
    await bot.tell("Pay.")
    await bot.press(await bot.shows("Approve this call?", MANAGERS), "Approve", BOSS)
    await bot.shows("Paid.")
    assert ["You bill." in repr(request) for request in bot.model.requests] == [False, True, True, True]
    assert accounts == [f"of {service.id_of(ANN)}"]
