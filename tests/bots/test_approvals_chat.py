"""Unless it is marked, each test runs for Telegram, Slack and Discord, through the real library."""

import re

import pytest

from ethos_runtime import Approval, ConfigError
from ethos_runtime.bots import Bot
from ethos_runtime.testing import call
from tests.support.chat_services import any_service, only
from tests.support.chat_services.common import ANN, ANNS_CHAT, BOB, BOSS, GROUP, MANAGERS, Place
from tests.support.machine import eventually

WAITS = "Your request is waiting for approval. I will tell you how it ends."


def code_of(prompt):
    return re.search(r"/approve (\w+)", prompt.text)[1]


async def test_a_manager_decides_in_another_chat_and_the_customer_is_told(bot, service, shop):
    await shop.open_with_managers()
    first, second = [await shop.request(order, ANNS_CHAT, MANAGERS) for order in ("A-7", "B-2")]
    assert f"Asked by Ann ({service.id_of(ANN)}) in the chat " in first.text
    assert "their own request" in await bot.refusal(first, first.buttons["Approve"], ANN)

    await shop.open_with_managers()
    bot.model.replies += ["It is on its way.", "I am sorry."]
    await bot.press(first, "Approve", BOSS)
    await bot.press(second, "Deny", BOB)
    await bot.shows("I am sorry.")
    told = ["Your request was approved.", "It is on its way.", "Your request was denied.", "I am sorry."]
    assert service.texts(ANNS_CHAT) == [WAITS, WAITS, *told]
    assert [(post.text.rpartition("\n")[2], post.buttons) for post in service.posts(MANAGERS)] == [
        ("Approved by Boss.", {}),
        ("Denied by Bob.", {}),
    ]
    assert shop.paid == ["A-7"]


async def test_a_manager_approves_with_other_arguments_and_a_slip_uses_nothing_up(bot, service, shop):
    await shop.open_with_managers(approvers=[service.id_of(BOSS)])
    prompt = await shop.request("A-7", ANNS_CHAT, MANAGERS, dollars=50)
    for user, typed, told in [
        (BOB, f"{code_of(prompt)} dollars=20", "Only one of this bot's approvers"),
        (BOSS, "0000 dollars=20", "No open request has that code"),
        (BOSS, f"{code_of(prompt)} dolars=20", "dolars"),
        (BOSS, f"{code_of(prompt)} 20", "Write each change as NAME=VALUE"),
        (BOSS, f"{code_of(prompt)} dollars=twenty", 'is not of type "integer"'),
    ]:
        await service.say(MANAGERS, user, f"/approve {typed}")
        await bot.shows(told, MANAGERS)
    await bot.tell("/pending")
    await eventually(lambda: service.texts(ANNS_CHAT) == [WAITS, WAITS], 10)

    bot.model.replies.append("You get $20.")
    await service.say(MANAGERS, BOSS, f"/approve {code_of(prompt)} dollars=20 order=“A 7”")
    await bot.shows("You get $20.")
    assert (shop.paid, shop.dollars) == (["A 7"], [20])
    assert service.texts(ANNS_CHAT)[2] == "Your request was approved with changes."
    assert prompt.text.endswith('Approved by Boss, as {"order":"A 7","dollars":20}.')


@any_service
async def test_one_of_several_calls_is_changed_by_its_number_and_resume_takes_arguments(bot, service, shop):
    await shop.open_with_managers()
    bot.model.replies += [[call("refund", order="A-7", dollars=1), call("refund", order="B-2", dollars=2)], "Both."]
    await bot.tell("Refund both.")
    await service.say(MANAGERS, BOSS, f"/approve {code_of(await bot.shows('B-2', MANAGERS))} 2.dollars=9")
    await bot.shows("Both.")

    prompt = await shop.request("C-3", ANNS_CHAT, MANAGERS)
    (held,) = await bot.runtime.pending()
    bot.model.replies.append("The third.")
    await bot.bot.resume(held.session, Approval(True, by="maria", args={"order": "C-3", "dollars": 3}))
    assert shop.dollars == [1, 9, 3]
    assert "Approved by maria" in prompt.text
    await bot.tell("/pending")
    await bot.shows("Nothing is waiting.")
    assert service.texts(ANNS_CHAT)[-3:-1] == ["Your request was approved with changes.", "The third."]
    assert service.texts(ANNS_CHAT).count("The third.") == 1


async def test_both_chats_hear_of_an_answer_from_another_process_even_after_a_stop(bot, service, shop, open_runtime):
    await shop.open_with_managers()
    first, second = [await shop.request(order, ANNS_CHAT, MANAGERS) for order in ("A-7", "B-2")]
    server = await open_runtime(model=bot.model, sandbox="embedded", **shop.parts)
    one, two = await server.pending()
    bot.model.replies += [call("refund", order="C-3"), "I am sorry."]
    await server.session(one.session).resume(True, turn=one.turn, sender="maria")
    await bot.shows("C-3", MANAGERS)
    await bot.stop()
    await server.session(two.session).resume(False, turn=two.turn)

    await shop.open_with_managers()
    await bot.shows("I am sorry.")
    told = ["Your request was approved.", WAITS, "Your request was denied.", "I am sorry."]
    assert service.texts(ANNS_CHAT) == [WAITS, WAITS, *told]
    assert first.text.endswith("Approved by maria.")
    assert second.text.endswith("Denied.")
    assert "Asked by Ann" in service.texts(MANAGERS)[2]


async def test_both_chats_hear_of_an_expiry(bot, service, shop):
    await shop.open_with_managers(config={"limits": {"pause_timeout_s": 0.001}})
    prompt = await shop.request("A-7", ANNS_CHAT, MANAGERS)
    await bot.shows("expired")
    await bot.tell("/pending")
    await bot.shows("Nothing is waiting.")
    assert service.texts(ANNS_CHAT)[:-1] == [WAITS, "Your request has expired, since nobody answered it in time."]
    assert (prompt.text.rpartition("\n")[2], prompt.buttons) == ("Expired.", {})


async def test_a_question_that_only_untrusted_text_raised_goes_to_whoever_asked(bot, service, shop):
    await shop.open_with_managers()
    bot.model.replies += [call("reviews"), [call("mail", to="ann@a.test"), call("refund", order="A-7")], "Done."]
    await bot.tell("Read the reviews, mail me and refund me.", GROUP)
    own, managers = await bot.shows("ann@a.test", GROUP), await bot.shows("A-7", MANAGERS)
    assert "A-7" not in own.text
    assert "ann@a.test" not in managers.text
    assert "Only the person who asked" in await bot.refusal(own, own.buttons["Approve"], BOB)

    await bot.press(managers, "Approve", BOSS)
    await bot.shows("once the request before it is answered", MANAGERS)
    assert shop.paid == []
    await bot.press(own, "Approve")
    await bot.shows("Done.", GROUP)
    assert shop.paid == ["A-7"]
    assert service.texts(GROUP)[1:] == [WAITS, "Your request was approved.", "Done."]
    assert own.buttons == managers.buttons == {}


@any_service
async def test_the_approvals_chat_lists_every_chats_requests_and_is_no_customer(bot, service, shop):
    await shop.open_with_managers(allow=["*"])
    for order, place in [("A-7", ANNS_CHAT), ("B-2", GROUP)]:
        service.delete((await shop.request(order, place, MANAGERS)).id)
    await service.say(MANAGERS, BOSS, "Lunch?")
    await bot.tell("Hello?", MANAGERS, BOSS)
    await bot.shows("This chat is for approvers.", MANAGERS)
    await service.say(MANAGERS, BOSS, "/pending")
    await bot.shows("A-7", MANAGERS)
    bot.model.replies.append("Refunded.")
    await bot.press(await bot.shows("B-2", MANAGERS), "Approve", BOSS)
    await bot.shows("Refunded.", GROUP)
    assert len(await bot.runtime.sessions()) == 2


@any_service
async def test_a_request_that_cannot_be_passed_on_says_so_and_can_be_tried_again(bot, service, shop, monkeypatch):
    await shop.open_with_managers()
    with monkeypatch.context() as patch:
        patch.setattr(service, "closed", [MANAGERS])
        bot.model.replies.append(call("refund", order="A-7"))
        await bot.tell("Refund it.")
        await bot.shows("could not pass it on")
    await bot.tell("/pending")
    await bot.shows("A-7", MANAGERS)
    await bot.shows(WAITS)


@only("telegram")
async def test_an_owner_whose_private_chat_is_the_approvals_chat_approves_there(bot, service, shop):
    await shop.open_with_managers(approvals_chat=ANN)
    bot.model.replies += [call("refund", order="A-7"), "Refunded."]
    await bot.tell("Refund it.")
    await bot.press(await bot.shows("A-7"), "Approve")
    await bot.shows("Refunded.")
    assert len(service.posts(ANNS_CHAT)) == 2

    await shop.open_with_managers(approvals_chat=f"{service.id_of(MANAGERS)}/thread/9")
    await shop.request("B-2", ANNS_CHAT, Place(MANAGERS.number, thread=9))


@any_service
async def test_the_approvals_chat_is_one_id(service, open_runtime):
    runtime = await open_runtime()
    for wrong in (["1"], "", "1,2", "*"):
        with pytest.raises(ConfigError, match="the id of one chat"):
            Bot(runtime, service.adapter(), allow=[], approvals_chat=wrong)
