"""Unless it is marked, each test runs for Telegram, Slack and Discord, through the real library."""

import asyncio

import pytest
from attrs import evolve

from ethos_runtime import ConfigError, Deferred, tool
from ethos_runtime.testing import call
from tests.support.chat_services import any_service
from tests.support.chat_services.common import ANN, ANNS_CHAT, BOB, BOSS, GROUP, MOST_UPLOAD_BYTES, OTHER_GROUP, THREAD
from tests.support.machine import eventually


async def test_an_approval_is_pressed_after_a_restart_and_runs_once(bot, service, shop):
    await shop.open()
    prompt = await shop.request("A-7", THREAD)
    bot.model.replies.append("It is noon.")
    await bot.tell("What time is it?", THREAD, BOB)
    await bot.shows("It is noon.", THREAD)

    await shop.open()
    bot.model.replies.append("Refunded.")
    approve = prompt.buttons["Approve"]
    assert shop.paid == []
    await service.deliver(press := await service.press(prompt, ANN, approve))
    await bot.shows("Refunded.", THREAD)
    await eventually(lambda: service.whispers)
    assert prompt.buttons == {}
    assert prompt.text.endswith("Approved by Ann.")

    await shop.open()
    service.whispers.clear()
    await service.deliver(press)
    assert "no longer open" in (await eventually(lambda: service.whispers))[0][1]
    assert shop.paid == ["A-7"]


async def test_with_no_approvers_the_asker_can_only_take_the_request_back(bot, service, shop, caplog):
    await shop.open()
    approve = (await shop.request("A-7")).buttons["Approve"]
    await shop.open(approvers=None)
    await bot.tell("/pending", GROUP)
    prompt = await bot.shows("named no approvers", GROUP)
    assert list(prompt.buttons) == ["Deny"]
    assert "their own request" in await bot.refusal(prompt, approve)
    for data in (approve, prompt.buttons["Deny"]):
        assert "approvers" in await bot.refusal(prompt, data, BOB)
    bot.model.replies.append("Not refunded.")
    await bot.press(prompt, "Deny")
    await bot.shows("Not refunded.", GROUP)
    assert [post.text.rpartition("\n")[2] for post in service.posts(GROUP)] == ["Denied by Ann."] * 2 + [
        "Not refunded."
    ]
    assert shop.paid == []
    assert "Give the bot approvers" in caplog.text


async def test_with_approvers_the_asker_may_not_press_and_the_log_says_who_did(bot, service, shop):
    await shop.open(approvers=[service.id_of(BOSS)])
    prompt = await shop.request("A-7")
    assert "their own request" in await bot.refusal(prompt, prompt.buttons["Approve"], ANN)
    bot.model.replies.append("Refunded.")
    await bot.press(prompt, "Approve", BOSS)
    await bot.shows("Refunded.", GROUP)
    assert shop.paid == ["A-7"]

    async def answered_by():
        return [event.by async for event in bot.runtime.events(types=["pending_end"])]

    assert await eventually(answered_by) == [service.id_of(BOSS)]


@any_service
async def test_an_approver_in_the_same_group_sets_an_argument_that_the_model_left_out(bot, service, shop):
    await shop.open(approvers=[service.id_of(BOSS)])
    command = (await shop.request("A-7")).text.rpartition(": ")[2].replace("NAME=VALUE", "dollars=2")
    await service.say(GROUP, ANN, command)
    await bot.shows("their own request", GROUP)
    bot.model.replies.append("Refunded.")
    await service.say(GROUP, BOSS, command)
    await bot.shows("Refunded.", GROUP)
    assert shop.dollars == [2]


async def test_a_button_that_is_altered_or_taken_to_another_chat_approves_nothing(bot, service, shop):
    await shop.open()
    here, there = await shop.request("A-7"), await shop.request("B-2", OTHER_GROUP)
    approve = here.buttons["Approve"]
    for post, data in [
        (there, approve),
        (evolve(here, place=THREAD), approve),
        (here, approve[:-1] + ("1" if approve.endswith("0") else "0")),
        (here, approve[:10]),
        (here, "pause:é"),
        (here, "Approve"),
    ]:
        assert "no longer open" in await bot.refusal(post, data)

    await shop.open(allow=[service.id_of(OTHER_GROUP)])
    assert "no longer serves" in await bot.refusal(here, approve)
    assert shop.paid == []


@any_service
async def test_a_button_answers_only_the_calls_that_it_was_shown_with(bot, shop):
    await shop.open()
    bot.model.replies += [[call("refund", order="A-7"), call("refund", order="B-2")], "Both refunded."]
    await bot.tell("Refund both.")
    for_both = await bot.shows("Approve these 2 calls?")

    # The session and the paused turn stay the same, so only the calls tell the old buttons from the new.
    first, second = await bot.runtime.pending()
    old_buttons = list(for_both.buttons.values())
    await bot.bot.resume(first.session, {first.call_id: True})
    assert await bot.runtime.pending() == [second]
    assert for_both.buttons == {}
    for data in old_buttons:
        assert "no longer open" in await bot.refusal(for_both, data)
    assert shop.paid == ["A-7"]

    await bot.press(await bot.shows("Approve this call?"), "Approve")
    await bot.shows("Both refunded.")
    assert shop.paid == ["A-7", "B-2"]


@any_service
async def test_each_of_two_open_requests_has_its_own_buttons_and_pending_shows_a_lost_one(bot, service, shop):
    await shop.open()
    first, second = await shop.request("A-7"), await shop.request("B-2")
    bot.model.replies += ["Second done.", "First done."]
    await bot.press(second, "Approve")
    await bot.shows("Second done.", GROUP)
    assert shop.paid == ["B-2"]

    service.delete(first.id)
    await bot.tell("/pending", GROUP)
    await bot.press(await bot.shows("A-7", GROUP), "Approve")
    await bot.tell("/pending")
    await bot.shows("Nothing is waiting.")
    await bot.shows("First done.", GROUP)
    assert shop.paid == ["B-2", "A-7"]


async def test_the_person_sees_all_37_refunds_of_a_script_and_approves_once(bot, service, shop):
    orders = [
        f"order {number} of the spring sale, which arrived broken, and was sent back to us" for number in range(37)
    ]
    code = f"for order in {orders}:\n    ethos.call('refund', {{'order': order + '.' * 20}})"
    bot.model.replies += [call("run_code", code=code), "All refunded."]
    await shop.open()
    await bot.tell("Refund them all.")
    prompt = await bot.shows("Approve these 37 calls?")
    (file,) = service.uploads
    assert file.name in prompt.text
    assert all(order in file.data.decode() for order in orders)
    await bot.press(prompt, "Approve")
    await bot.shows("All refunded.")
    assert [order.rstrip(".") for order in shop.paid] == orders


async def test_arguments_are_shown_as_they_are_and_what_cannot_be_shown_cannot_be_approved(bot, shop):
    await shop.open()
    await shop.request("A-7 ||and B-2|| [C-3](https://a.test) *_x_* <!channel> @everyone")
    bot.model.replies += [call("refund", order="D-\u202e4"), call("refund", order="x" * MOST_UPLOAD_BYTES)]
    await bot.tell("Another.")
    await bot.shows("D-\\u202e4")
    await bot.tell("And a long one.")
    assert list((await bot.shows("1 of refund")).buttons) == ["Deny"]


@any_service
async def test_a_press_during_another_answer_waits_for_it(bot, shop):
    release = asyncio.Event()

    async def slowly(request):
        await release.wait()
        return "Slow answer."

    await shop.open()
    prompt = await shop.request("A-7")
    bot.model.replies += [slowly, "Refunded."]
    await bot.tell("Think hard.", GROUP, BOB)
    await eventually(lambda: len(bot.model.requests) == 2)
    assert "after the current answer" in await bot.refusal(prompt, prompt.buttons["Approve"])
    assert "already been answered" in await bot.refusal(prompt, prompt.buttons["Deny"])
    release.set()
    await bot.shows("Refunded.", GROUP)
    assert shop.paid == ["A-7"]


@any_service
async def test_a_result_that_a_webhook_brings_is_shown_in_the_chat(bot):
    @tool
    def charge() -> str:
        """Take a payment."""
        raise Deferred("The bank has yet to confirm.")

    bot.model.replies += [call("charge"), "Paid."]
    await bot.start(tools=[charge])
    await bot.tell("Pay.")
    assert (await bot.shows("The bank has yet to confirm.")).buttons == {}
    (held,) = await bot.runtime.pending()
    with pytest.raises(ConfigError, match="not the session of a chat"):
        await bot.bot.resume("elsewhere", True)
    result = await bot.bot.resume(held.session, {held.call_id: "confirmed"})
    assert result.status == "completed"
    assert bot.service.texts(ANNS_CHAT)[-1] == "Paid."
