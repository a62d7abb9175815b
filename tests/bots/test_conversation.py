"""Unless it is marked, each test runs for Telegram, Slack and Discord, through the real library."""

import asyncio
import re

import pytest

from ethos_runtime import Attachment, ConfigError, ProviderError, ToolContext, tool
from ethos_runtime.bots import Bot
from ethos_runtime.providers import Image, TextChunk
from ethos_runtime.store import StoreError
from ethos_runtime.testing import call
from tests.support.chat_services import any_service
from tests.support.chat_services.common import (
    ANN,
    ANNS_CHAT,
    BOB,
    BOBS_CHAT,
    BOT,
    GROUP,
    MOST_UPLOAD_BYTES,
    OTHER_BOT,
    OTHER_GROUP,
    STRANGERS,
    THREAD,
    Upload,
)
from tests.support.machine import eventually

PHOTO = Attachment(b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "image/png", "photo.png")


async def never_answer(request):
    await asyncio.Future()


async def test_each_chat_and_thread_has_its_own_session_which_outlives_a_restart(bot):
    await bot.start()
    places = [ANNS_CHAT, GROUP, THREAD, OTHER_GROUP]
    for number, place in enumerate(places):
        bot.model.replies.append(f"Answer {number}.")
        await bot.tell(f"Question {number} <b> & co?", place)
        await bot.shows(f"Answer {number}.", place)
        assert bot.heard() == [f"Ann: Question {number} <b> & co?"]

    await bot.start()
    bot.model.replies.append("Again.")
    await bot.tell("More?", THREAD)
    await bot.shows("Again.", THREAD)
    assert len(bot.heard()) == 2
    assert "Question 2" in bot.heard()[0]


async def test_a_chat_that_is_not_allowed_is_told_its_id_once_and_nothing_is_stored(bot, service):
    await bot.start()
    await service.say(STRANGERS, ANN, "Not for the bot.")
    for place, user in [(STRANGERS, ANN), (STRANGERS, ANN), (BOBS_CHAT, BOB)]:
        await bot.tell("Hello?", place, user)
    await bot.shows(service.id_of(BOBS_CHAT), BOBS_CHAT)
    await bot.shows(service.id_of(STRANGERS), STRANGERS)
    assert len(service.posts(STRANGERS)) == 1
    assert await bot.runtime.sessions() == []

    await bot.start(allow=["*"])
    bot.model.replies.append("Welcome.")
    await bot.tell("Hello?", BOBS_CHAT, BOB)
    await bot.shows("Welcome.", BOBS_CHAT)


async def test_a_reply_to_the_bot_needs_no_mention_and_another_bot_gets_no_answer(bot, service):
    await bot.start()
    bot.model.replies += ["First.", "Second."]
    await bot.tell("Hello from a bot.", THREAD, OTHER_BOT)
    await bot.tell("Hello.", THREAD)
    await service.say(THREAD, BOB, "And then?", reply_to=await bot.shows("First.", THREAD))
    await bot.shows("Second.", THREAD)
    assert len(bot.heard()) == 2
    assert bot.heard()[-1].endswith("And then?")


async def test_a_group_is_overheard_with_names_and_no_reply_unless_that_is_turned_off(bot, service):
    bot.model.replies += ["At noon.", "No idea."]
    await bot.start()
    event = await service.say(GROUP, BOB, "Lunch is at noon.")
    await service.say(GROUP, BOB, "The menu.", file=PHOTO)
    await bot.tell("/stop", GROUP)
    await bot.shows("Nothing is running.", GROUP)
    await bot.tell("/pending", GROUP)
    await bot.shows("Nothing is waiting.", GROUP)
    await bot.start()
    await service.deliver(event)
    await bot.tell("When is lunch?", GROUP)
    await bot.shows("At noon.", GROUP)
    assert bot.heard() == [
        "Bob: Lunch is at noon.",
        "Bob: The menu.\n(sent the file photo.png, which was not downloaded)",
        "Ann: When is lunch?",
    ]

    await bot.start(overhear=False)
    await service.say(OTHER_GROUP, BOB, "Dinner is at six.")
    await bot.tell("When is dinner?", OTHER_GROUP)
    await bot.shows("No idea.", OTHER_GROUP)
    assert bot.heard() == ["Ann: When is dinner?"]


async def test_a_long_answer_is_shown_at_once_then_edited_and_split(bot, service):
    words = [f"<b>😀{number}" for number in range(1000)]

    async def stream(request):
        yield TextChunk(words[0])
        await bot.shows(words[0])
        for word in words[1:]:
            yield TextChunk(f" {word}")
        async for chunk in scripted(request):
            yield chunk

    scripted, bot.model.stream = bot.model.stream, stream
    bot.model.replies.append([])
    await bot.start()
    await bot.tell("Count.")
    await eventually(lambda: " ".join(service.texts(ANNS_CHAT)).split() == words, 10)
    assert 1 <= service.posts(ANNS_CHAT)[0].edits <= 3
    assert service.refused == []


async def test_no_mention_pings_anyone_in_a_first_draft_or_an_edit(bot, service):
    """The `service` fixture fails any test in which a message pinged."""
    text = "@everyone 😀 @here <@7> <@&900> <!channel> <@U7> @ann_smith <a href='tg://user?id=7'>you</a>"
    crowd = " ".join(f"@user{number}" for number in range(150))
    bot.model.replies += [text, crowd]
    await bot.start()
    for expected in (text, crowd):
        await bot.tell("Repeat after me.", GROUP)
        await bot.shows(expected, GROUP)


async def test_a_rate_limit_is_waited_out(bot, service):
    bot.model.replies.append("A whole answer.")
    service.rate_limits.append("send")
    await bot.start()
    await bot.tell("Go.")
    await bot.shows("A whole answer.")
    assert service.rate_limits == []
    assert service.texts(ANNS_CHAT) == ["A whole answer."]


async def test_an_outage_loses_no_message(bot, service):
    service.outages.append("send")
    await bot.start()
    await bot.tell("/stop")
    await bot.shows("Nothing is running.")
    assert service.outages == []


async def test_a_redelivered_message_is_answered_once_even_after_a_restart(bot, service):
    bot.model.replies += ["Once.", "Next."]
    await bot.start()
    event = await bot.tell("Hello.")
    await service.deliver(event)
    await bot.shows("Once.")
    await bot.start()
    await service.deliver(event)
    await bot.tell("Go on.")
    await bot.shows("Next.")
    assert service.texts(ANNS_CHAT) == ["Once.", "Next."]
    assert len(bot.heard()) == 2


async def test_a_burst_is_answered_in_order_and_what_does_not_fit_is_told_so(bot, service):
    release = asyncio.Event()

    async def echo(request):
        await release.wait()
        return bot.heard()[-1].split()[-1]

    bot.model.replies += [echo] * 6
    await bot.start(config={"sessions": {"max_queued_turns": 5}})
    for number in range(7):
        await bot.tell(f"Say n{number}")
    await bot.shows("Too many messages")
    release.set()
    await bot.shows("n5")
    assert service.texts(ANNS_CHAT)[1:] == [f"n{number}" for number in range(6)]


async def test_stop_ends_the_turn_of_that_chat_alone(bot, service):
    bot.model.replies += [never_answer, "Still here."]
    await bot.start()
    await bot.tell("Think hard.", GROUP)
    await eventually(lambda: bot.model.requests)
    await bot.tell("/stop")
    await bot.shows("Nothing is running.")
    await bot.tell("Are you there?", GROUP)
    assert service.posts(GROUP) == []
    await service.say(GROUP, BOB, "/stop")
    await bot.shows("Still here.", GROUP)
    assert service.texts(GROUP) == ["The turn was cancelled.", "Still here."]


@any_service
async def test_a_failed_turn_says_why(bot):
    bot.model.replies.append(ProviderError("bad_request", message="The model is unwell."))
    await bot.start()
    await bot.tell("Hello.")
    assert "unwell" not in (await bot.shows("refused the request")).text


@any_service
async def test_the_cause_of_a_store_that_is_down_goes_to_the_log_and_not_to_the_chat(bot, monkeypatch, caplog):
    async def down(*_, **__):
        raise StoreError("db.internal is down")

    await bot.start()
    monkeypatch.setattr(bot.runtime.store, "sessions", down)
    await bot.tell("Hello.", THREAD)
    assert "db.internal" not in (await bot.shows("store cannot be used", THREAD)).text
    await eventually(lambda: "db.internal is down" in caplog.text)


@any_service
@pytest.mark.parametrize("method", ["acquire", "append", "receive"])
async def test_so_does_that_of_a_store_that_fails_a_turn(bot, monkeypatch, caplog, method):
    async def down(*_, **__):
        raise StoreError("db.internal is down")

    bot.model.replies.append(lambda request: asyncio.Future())
    await bot.start()
    monkeypatch.setattr(bot.runtime.store, method, down)
    await bot.tell("Hello.")
    assert "db.internal" not in (await bot.shows("store cannot be used")).text
    await eventually(lambda: "db.internal is down" in caplog.text)


async def test_only_the_asker_answers_a_question_by_button_or_by_message(bot, service):
    options = ["Red", "Blue " * 39 + "sky", *"12345678"]
    bot.model.replies += [call("clarify", question="Which colour?", options=options)]
    bot.model.replies += [call("clarify", question="Which size?"), "Ordered.", "Hello, Bob."]
    await bot.start()
    await bot.tell("Order a shirt.", GROUP)
    question = await bot.shows("Which colour?", GROUP)
    blue = list(question.buttons.values())[1]
    assert "someone else" in await bot.refusal(question, blue, BOB)
    await service.press(question, ANN, blue)

    await bot.shows("Which size?", GROUP)
    assert question.buttons == {}
    assert "no longer open" in await bot.refusal(question, blue)
    await bot.tell("", GROUP)
    await bot.tell("Tiny", GROUP, BOB)
    await bot.tell("Large", GROUP)
    await bot.shows("Hello, Bob.", GROUP)
    assert [result.text for result in bot.model.tool_results] == [options[1], "Large"]


async def test_files_go_both_ways_and_one_that_is_refused_is_named(bot, service):
    @tool(read_only=True)
    def report(ctx: ToolContext[None]) -> str:
        """Send the reports."""
        ctx.attach(bytes(MOST_UPLOAD_BYTES + 1), "application/zip", "huge.zip")
        ctx.attach(b"a,b\n", "text/csv", "report.csv")
        return "sent"

    bot.model.replies += [call("report"), "Here you are."]
    await bot.start(tools=[report])
    await bot.tell("Make a report of this.", THREAD, file=PHOTO)
    await bot.shows("huge.zip (100,001 bytes) could not be sent", THREAD)
    assert await eventually(lambda: service.uploads) == [Upload(THREAD, "report.csv", b"a,b\n")]
    parts = bot.model.requests[0].messages[0].parts
    assert [part.data for part in parts if isinstance(part, Image)] == [PHOTO.data]


@any_service
async def test_the_assistant_reads_any_file_that_it_is_sent_and_can_send_it_back(bot, service):
    archive = Attachment(bytes(range(256)), "application/zip", "all.zip")

    def use_it(request):
        (path,) = set(re.findall(r"\.ethos-attachments/\w+/all\.zip", repr(request.messages)))
        return [call("run_code", code=f"print(sum(open({path!r}, 'rb').read()))"), call("send_file", path=path)]

    bot.model.replies += [use_it, "Done."]
    await bot.start()
    await bot.tell("", file=archive)
    await bot.shows("Done.")
    assert bot.model.tool_results[0].text == "32640"
    assert await eventually(lambda: service.uploads) == [Upload(ANNS_CHAT, "all.zip", archive.data)]


async def test_a_file_that_is_too_large_or_gone_starts_no_turn_and_logs_no_token(bot, service, caplog):
    await bot.start(config={"sessions": {"max_attachments_mb": 0.001}})
    await bot.tell("Look.", file=Attachment(bytes(2000), "image/png", "large.png"))
    await bot.shows("at most 0.001 MB")
    service.host = lambda data: "404"
    await bot.tell("Look.", file=PHOTO)
    await bot.shows("could not download photo.png")
    assert bot.model.requests == []
    assert "Could not download" in caplog.text
    assert not any(token in caplog.text for token in service.tokens.values())


@any_service
async def test_by_default_a_bot_cannot_write_run_commands_or_see_the_workspace(bot, service, workspace):
    (workspace / "AGENTS.md").write_text("The plans are secret.")
    bot.model.replies += [
        [
            call("read_file", path="AGENTS.md"),
            call("send_file", path="AGENTS.md"),
            call("run_code", code="print(open('AGENTS.md').read())"),
            call("run_code", code="open('new.txt', 'w').write('x')", write=True),
            call("write_file", path="new.txt", content="x"),
            call("bash", command="touch new.txt"),
        ],
        "I cannot.",
    ]
    await bot.start()
    await bot.tell("Show me around.")
    await bot.shows("I cannot.")
    assert [result.is_error for result in bot.model.tool_results] == [True] * 6
    assert "plans are secret" not in repr(bot.model.requests)
    assert str(workspace) not in repr(bot.model.requests[0])
    assert [path.name for path in workspace.iterdir()] == ["AGENTS.md"]
    assert service.uploads == []


async def test_a_tenant_is_part_of_the_session_and_tools_get_the_sender_and_deps(bot, service):
    @tool(read_only=True)
    def whoami(ctx: ToolContext[str]) -> str:
        """Say who is asking."""
        return f"{ctx.sender} {ctx.tenant} {ctx.deps}"

    bot.model.replies += [call("whoami"), lambda request: request.messages[-1].text]
    await bot.start(tools=[whoami], tenant="acme", deps="shop")
    await bot.tell(f"Who am I, {service.mention(BOT)}?", GROUP)
    await bot.shows(f"{service.id_of(ANN)} acme shop", GROUP)
    assert bot.heard()[0].endswith("Who am I, @test_bot?")
    (session,) = await eventually(lambda: bot.runtime.sessions(tenant="acme"))  # a reply streams before it is stored
    assert session.id.startswith("acme:")


async def test_a_wrong_token_or_allowlist_is_named_at_once(bot, service, open_runtime):
    runtime = await open_runtime(model=bot.model, sandbox="embedded")
    with pytest.raises(ConfigError, match="does not accept the bot's token"):
        await Bot(runtime, service.adapter("42:wrong"), allow=[]).run()
    with pytest.raises(ConfigError, match="takes a list of ids"):
        Bot(runtime, service.adapter(), allow="12345")
