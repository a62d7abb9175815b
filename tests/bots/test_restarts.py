"""Unless it is marked, each test runs for Telegram, Slack and Discord, through the real library."""

import asyncio
import os
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from ethos_runtime import Attachment, Halt, Secret, ToolContext, tool
from ethos_runtime.providers import TextChunk
from ethos_runtime.store import RecordKind, StoreError
from ethos_runtime.testing import call
from tests.support.chat_services import any_service, only
from tests.support.chat_services.common import ANN, ANNS_CHAT, BOB, BOSS, GROUP, MANAGERS
from tests.support.machine import eventually

PHOTO = Attachment(b"\x89PNG\r\n\x1a\n" + bytes(8), "image/png", "photo.png")

# A worker that pays a refund and then hangs, for the test to kill.
DOOMED_WORKER = """
import asyncio, sys
from ethos_runtime import Personality, Runtime, tool
from ethos_runtime.bots import Bot
from ethos_runtime.bots.slack import Slack
from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_services.common import confine

@tool(needs_approval=True)
async def refund(order: str) -> str:
    "Pay a customer back."
    print("paid", flush=True)
    await asyncio.Future()

async def main(url, *tokens):
    confine([url])
    model, clerk = ScriptedModel(call("refund", order="A-7")), Personality(id="test", toolset=["refund"])
    async with Runtime(model=model, tools=[refund], personality=clerk, sandbox="embedded") as runtime:
        await Bot(runtime, Slack(*tokens, api_url=url), allow=["*"], approvals_chat="C104").run()

asyncio.run(main(*sys.argv[1:]))
"""


async def never_answer(request):
    await asyncio.Future()


async def waiting(runtime, count):
    """Until the inboxes hold that many things to do. Gives them."""

    async def has_them():
        records = [record for record in await runtime.store.records(RecordKind.CHAT_INBOX) if record.data]
        return len(records) == count and [records]

    return (await eventually(has_them, 10))[0]


async def test_a_shutdown_leaves_its_turn_and_those_behind_it_to_the_next_start(bot, service):
    async def half_an_answer(request):
        yield TextChunk("It is ha")
        await asyncio.Future()

    scripted, bot.model.stream = bot.model.stream, half_an_answer
    await bot.start(grace=0)
    await bot.tell("Think hard.")
    await bot.shows("It is ha")
    await bot.tell("And this?", file=PHOTO)
    await waiting(bot.runtime, 2)
    await bot.stop()
    assert service.texts(ANNS_CHAT) == ["It is ha"]

    bot.model.stream = scripted
    bot.model.replies += ["It is hard.", "A cat."]
    await bot.start()
    await bot.shows("A cat.")
    assert service.texts(ANNS_CHAT) == ["It is hard.", "A cat."]
    assert [heard.splitlines()[0] for heard in bot.heard()] == ["Ann: Think hard.", "Ann: And this?"]
    assert bot.images() == [PHOTO.data]


async def test_a_press_outlives_a_shutdown_and_a_refund_that_was_cut_off_is_not_paid_again(bot, service, shop):
    await shop.open_with_managers(grace=0)
    first, second = [await shop.request(order, ANNS_CHAT, MANAGERS) for order in ("A-7", "B-2")]
    shop.bank_answers.clear()
    await bot.press(first, "Approve", BOSS)
    await eventually(lambda: shop.paid)
    assert "after the current answer" in await bot.refusal(second, second.buttons["Approve"], BOSS)
    await bot.stop()

    shop.bank_answers.set()
    bot.model.replies += ["I will check A-7.", "B-2 is paid."]
    await shop.open_with_managers()
    await bot.shows("B-2 is paid.")
    assert shop.paid == ["A-7", "B-2"]
    doubt = "It may or may not have taken effect."
    assert first.text.endswith(f"Approved by Boss. {doubt}")
    told = [f"Your request was approved. {doubt}", "I will check A-7.", "Your request was approved.", "B-2 is paid."]
    assert service.texts(ANNS_CHAT)[2:] == told


@any_service
async def test_a_worker_that_is_killed_loses_nothing_that_it_acknowledged(bot, service, shop, workspace):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", DOOMED_WORKER, service.url, *service.tokens.values()),
        cwd=workspace,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        await service.listening.wait()
        await bot.tell("Refund it.")
        await bot.press(await bot.shows("A-7", MANAGERS), "Approve", BOSS)
        assert await process.stdout.readline() == b"paid\n"
        await bot.tell("Hello?")
    finally:
        process.kill()
        await process.communicate()

    bot.model.replies += ["I will check.", "I am here."]
    await shop.open_with_managers()
    await bot.shows("I am here.")
    doubt = "Your request was approved. It may or may not have taken effect."
    assert service.texts(ANNS_CHAT)[1:] == [doubt, "I will check.", "I am here."]
    assert shop.paid == []


async def test_two_workers_answer_each_message_once_and_in_order_through_a_rolling_restart(bot, second, service):
    expected, places = [f"Re n{number}" for number in range(6)], (ANNS_CHAT, GROUP)

    async def slow_echo(request):
        await asyncio.sleep(0.05)
        return f"Re {[one.text for one in request.messages if one.origin == 'person'][-1].split()[-2]}"

    bot.model.replies += [slow_echo] * 40
    for worker in (bot, second):
        await worker.start(grace=0)
    for number in range(6):
        for place in places:
            await bot.tell(f"Say n{number}", place)
        if number in (1, 3):
            await asyncio.sleep(0.03)
            await (bot if number == 1 else second).start(grace=0)
    await waiting(bot.runtime, 0)
    await eventually(lambda: all("Re n5" in service.texts(place) for place in places), 20)
    assert [service.texts(place) for place in places] == [expected, expected]


async def test_a_question_and_a_stop_may_come_to_either_worker(bot, second, service):
    questions = [call("clarify", question=f"Which {what}?", options=["Red"]) for what in ("hat", "cap", "tie", "bag")]
    bot.model.replies += [*questions, never_answer]
    for worker in (bot, second):
        await worker.start()
    await bot.tell("Dress me.")
    for what in ("hat", "cap"):
        await bot.press(await bot.shows(f"Which {what}?"), "1. Red")
    for what in ("tie", "bag"):
        await bot.shows(f"Which {what}?")
        await bot.tell(f"A blue {what}")
    await eventually(lambda: len(bot.model.requests) == 5, 10)
    assert [result.text for result in bot.model.tool_results] == ["Red", "Red", "A blue tie", "A blue bag"]
    await bot.tell("/stop")
    await bot.shows("The turn was cancelled.")
    await waiting(bot.runtime, 0)


@any_service
async def test_a_question_that_is_asked_again_after_a_restart_keeps_its_buttons(bot, service):
    bot.model.replies += [call("clarify", question="Which hat?", options=["Red"]) for _ in range(2)] + ["Ordered."]
    await bot.start(grace=0)
    await bot.tell("Order a hat.")
    question = await bot.shows("Which hat?")
    await bot.start()

    async def is_asked_again():
        turns = [event.turn async for event in bot.runtime.events(types=["question"])]
        return [record.turn for record in await bot.runtime.store.records(RecordKind.CHAT_QUESTION)] == turns[1:] != []

    await eventually(is_asked_again, 10)
    await bot.press(question, "1. Red")
    await bot.shows("Ordered.")
    assert len(service.posts(ANNS_CHAT)) == 2


@any_service
async def test_an_answer_that_was_stored_and_not_shown_is_shown_without_asking_the_model(bot, service, monkeypatch):
    async def die_before_sending(*_):
        await eventually(lambda: bot.runtime.store.events(types=["turn_end"]))
        raise StoreError("As good as dead.")

    bot.model.replies.append("Here it is.")
    with monkeypatch.context() as patch:
        patch.setattr("ethos_runtime.bots.drafts.ChatWriter.show", die_before_sending)
        await bot.start()
        await bot.tell("Hello.")
        await bot.shows("I will answer as soon as")
    await bot.start()
    await waiting(bot.runtime, 0)
    assert service.texts(ANNS_CHAT)[1:] == ["Here it is."]
    assert len(bot.model.requests) == 1


async def test_an_answer_that_the_service_did_not_take_is_sent_later(bot, service, caplog, monkeypatch):
    monkeypatch.setattr("ethos_runtime.bots.relay._PATROL_SECONDS", 0.2)
    bot.model.replies.append("Here it is.")
    await bot.start()
    service.closed = [ANNS_CHAT]
    await bot.tell("Hello.")
    await eventually(lambda: "Could not send a reply" in caplog.text, 10)
    service.closed = []
    await waiting(bot.runtime, 0)
    assert service.texts(ANNS_CHAT) == ["Here it is."]
    assert len(bot.model.requests) == 1


@any_service
async def test_a_chat_that_cannot_be_reached_stops_no_turn_and_is_given_up(bot, service, shop, monkeypatch):
    monkeypatch.setattr("ethos_runtime.bots.relay._PATROL_SECONDS", 0.02)
    await shop.open_with_managers()
    service.closed = [ANNS_CHAT]
    bot.model.replies += [["I will ask.", call("refund", order="A-7")], "Paid."]
    await bot.tell("Refund it.")
    await bot.press(await bot.shows("A-7", MANAGERS), "Approve", BOSS)
    await bot.shows("Approved by Boss", MANAGERS)
    await waiting(bot.runtime, 0)
    assert (shop.paid, len(bot.model.requests), len(service.posts(MANAGERS))) == (["A-7"], 2, 1)


@any_service
async def test_a_message_that_no_worker_survives_is_given_up(bot, service, monkeypatch):
    monkeypatch.setattr("ethos_runtime.bots.clerk._MOST_TRIES", 1)
    bot.model.replies += [never_answer, "Next."]
    await bot.start(grace=0)
    await bot.tell("Think hard.")
    await eventually(lambda: bot.model.requests)
    await bot.start()
    await bot.tell("Go on.")
    await bot.shows("Next.")
    assert "could not finish that" in service.texts(ANNS_CHAT)[0]


class Redactor:
    def __init__(self):
        self.seen = []

    async def on_message(self, ctx, text):
        self.seen.append((ctx.deps["of"], text))
        if "forbidden" in text:
            raise Halt("I do not discuss that.")
        return text.replace("4711", "[pin]")


async def test_what_waits_has_met_middleware_once_and_is_masked_and_erasable(bot, service, home):
    redactor = Redactor()
    parts = {
        "middleware": [redactor],
        "deps_factory": lambda ctx: {"of": ctx.sender, "key": Secret(value="tok-88991122")},
    }
    bot.model.replies += [never_answer, "First.", "Second."]
    await bot.start(grace=0, runtime=parts)
    await bot.tell("Think hard.", GROUP)
    await bot.tell("My PIN is 4711, and my key tok-88991122.", GROUP)
    await bot.tell("A forbidden thing.", GROUP)
    await bot.tell("My rash itches.", GROUP, BOB)
    records = await waiting(bot.runtime, 4)
    await eventually(lambda: bot.model.requests)
    assert "rash" in repr(records)
    await bot.runtime.forget_sender(service.id_of(BOB))
    stored = b"".join(path.read_bytes() for path in home.rglob("*.db*"))
    assert b"[pin]" in stored
    assert [word for word in (b"is 4711", b"tok-88991122", b"forbidden", b"rash") if word in stored] == []

    await bot.start(runtime=parts)
    await bot.shows("I do not discuss that.", GROUP)
    await waiting(bot.runtime, 0)
    assert service.texts(GROUP) == ["First.", "Second.", "I do not discuss that."]
    assert [who for who, text in redactor.seen if "PIN" in text] == [service.id_of(ANN)]
    assert [end.status async for end in bot.runtime.events(types=["turn_end"])][-1] == "halted"


@any_service
async def test_middleware_sees_what_a_split_paste_has_cut_in_two(bot, service):
    bot.model.replies.append("Read.")
    await bot.start(runtime={"middleware": [Redactor()]}, deps={"of": "all"})
    await bot.tell("a" * (service.limit - 2) + "47")
    await bot.tell("11 is it.")
    await bot.shows("Read.")
    assert bot.heard()[0].endswith("a[pin] is it.")


@only("telegram", "slack")
async def test_nothing_is_acknowledged_before_it_is_stored_and_no_other_chat_waits(bot, service):
    class Slow:
        async def on_message(self, ctx, text):
            if text == "Slow.":
                await release.wait()

    release = asyncio.Event()
    bot.model.replies += ["Quick answer.", "Slow answer."]
    await bot.start(runtime={"middleware": [Slow()]})
    slow = asyncio.create_task(bot.tell("Slow."))
    await asyncio.sleep(0.05)
    await bot.tell("Quick.", GROUP)
    await bot.shows("Quick answer.", GROUP)
    assert service.unacknowledged
    release.set()
    await slow
    await bot.shows("Slow answer.")
    await eventually(lambda: not service.unacknowledged)


@any_service
async def test_what_a_bot_has_done_is_forgotten_in_time_and_spares_no_session_for_ever(bot, service, monkeypatch):
    monkeypatch.setattr("ethos_runtime.bots.inbox._REMEMBERED_FOR", timedelta(0))
    bot.model.replies += ["First.", "Second."]
    await bot.start()
    event = await bot.tell("Hello.")
    await bot.shows("First.")
    await bot.start()
    await eventually(lambda: is_empty(bot.runtime))
    await service.deliver(event)
    await bot.tell("Go on.")
    await bot.shows("Second.")
    await waiting(bot.runtime, 0)
    assert service.texts(ANNS_CHAT) == ["First.", "Second."]
    assert (await bot.runtime.prune(timedelta(0))).sessions == 1


async def is_empty(runtime):
    return await runtime.store.records(RecordKind.CHAT_INBOX) == []


@any_service
@pytest.mark.parametrize("deps", [{"of": "someone"}, None])
async def test_the_deps_factory_is_asked_once_for_each_turn_and_is_told_which(bot, service, shop, deps):
    class Passes:
        async def on_message(self, ctx, text):
            return text

    def factory(turn):
        asked.append(turn.turn)
        return deps

    asked = []
    await shop.open_with_managers(runtime={"deps_factory": factory, "middleware": [Passes()]})
    await service.say(GROUP, BOB, "Mine too.")
    prompt = await shop.request("A-7", GROUP, MANAGERS)
    bot.model.replies.append("Paid.")
    await bot.press(prompt, "Approve", BOSS)
    await bot.shows("Paid.", GROUP)
    await service.say(MANAGERS, BOSS, "/reply C101 Sorry.")
    await bot.shows("Boss: Sorry.", GROUP)
    assert asked == [start.turn async for start in bot.runtime.events(types=["turn_start"])]
    assert len(asked) == 4


@any_service
async def test_a_message_that_has_waited_long_gets_new_deps(bot, service, monkeypatch):
    def only_at_first(turn):
        if asked:
            raise Halt("You have been signed out.")
        asked.append(turn)

    asked = []
    monkeypatch.setattr("ethos_runtime.bots.screening._DEPS_LAST_SECONDS", 0)
    await bot.start(runtime={"deps_factory": only_at_first})
    await bot.tell("Hello.")
    await bot.shows("You have been signed out.")
    assert bot.model.requests == []


@any_service
async def test_a_message_that_waits_long_for_a_programs_turn_gets_fresh_deps(bot, service, monkeypatch):
    rights, may_end = ["admin"], asyncio.Event()

    @tool
    def whoami(ctx: ToolContext) -> str:
        """The sender's rights."""
        return ctx.deps

    async def slow(request):
        await may_end.wait()
        return "Done."

    async def is_begun():
        records = await bot.runtime.store.records(RecordKind.CHAT_INBOX)
        return any(record.data and record.data["progress"]["tries"] for record in records)

    monkeypatch.setattr("ethos_runtime.bots.screening._DEPS_LAST_SECONDS", 0.5)
    bot.model.replies += ["Hello.", slow, call("whoami"), "There."]
    await bot.start(tools=[whoami], toolset=["whoami"], runtime={"deps_factory": lambda turn: rights[-1]})
    await bot.tell("Hi.")
    await bot.shows("Hello.")
    await waiting(bot.runtime, 0)
    programs = asyncio.create_task(bot.runtime.session((await bot.runtime.sessions())[0].id).ask("Tidy up."))
    await eventually(lambda: len(bot.model.requests) == 2)
    await bot.tell("Who am I?")
    await eventually(is_begun)
    rights.append("guest")
    await asyncio.sleep(0.5)
    may_end.set()
    await programs
    await bot.shows("There.")
    assert [result.text for result in bot.model.tool_results] == ["guest"]
