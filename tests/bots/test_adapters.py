"""What the adapters tell the bot, and what is particular to one service."""

import asyncio
import sys

import pytest

from ethos_runtime import Attachment, ConfigError, EthosError
from ethos_runtime.bots import Bot
from ethos_runtime.concurrency import stop
from ethos_runtime.providers import Image, TextChunk
from ethos_runtime.testing import ScriptedModel
from tests.support.chat_services import STAND_INS, SlackStandIn, only
from tests.support.chat_services.common import ANN, ANNS_CHAT, BOB, BOT, GROUP, STRANGERS, THREAD, Place
from tests.support.chat_services.discord import BOTS_ROLE, SERVER
from tests.support.machine import eventually, require

SALES = Attachment(b"month,total\nMay,17\n", "text/csv", "sales.csv")


def slack_message(text, **more):
    return {"type": "message", "channel": "D7", "user": "U7", "ts": "1.000100", "text": text, **more}


@only("telegram", "discord")
async def test_the_bot_is_seen_to_type_while_it_works(bot, service):
    bot.model.replies.append(lambda request: asyncio.Future())
    await bot.start(grace=0)
    await bot.tell("Think hard.", THREAD)
    assert await eventually(lambda: service.typing) == {THREAD}


@only("slack", "discord")
async def test_a_thread_starts_with_the_message_that_it_hangs_from(bot, service):
    service.opener = "Stock < 5: " + "A-7, " * 100 + "and B-2."
    bot.model.replies += ["Ordered.", "Tomorrow."]
    await bot.start()
    await bot.tell("Order those.", THREAD)
    await bot.tell("When do they come?", THREAD)
    await bot.shows("Tomorrow.", THREAD)
    assert bot.heard() == [f"test_bot: {service.opener}", "Ann: Order those.", "Ann: When do they come?"]


@only("telegram")
async def test_telegram_takes_a_command_with_the_bots_name_and_a_photo_at_its_largest(bot, service):
    await bot.start()
    await service.say(GROUP, ANN, "/stop@other_bot")
    await service.say(GROUP, ANN, "/stop@Test_Bot")
    await bot.shows("Nothing is running.", GROUP)

    bot.model.replies.append("A cat.")
    ids = service.host(b"small"), service.host(large := b"\xff\xd8\xff large")
    sizes = [{"file_id": id, "file_unique_id": id, "width": 1, "height": 1} for id in ids]
    await service.deliver({"message": service.message(1, ANNS_CHAT, ANN) | {"photo": sizes}})
    await bot.shows("A cat.")
    assert [part.data for part in bot.model.requests[0].messages[0].parts if isinstance(part, Image)] == [large]
    assert len(service.posts(GROUP)) == 1


@only("slack")
async def test_slack_gives_the_model_what_was_typed_and_takes_stop_as_a_slash_command(bot, service):
    bot.model.replies.append("Noted.")
    await bot.start()
    await service.deliver_event(slack_message("An edit", subtype="message_changed", ts="0.000100"))
    typed = "<!here> ask <@U8> in <#C1|sales> of <https://a.test/?a=1&amp;b=2|this> or <https://b.test|b.test> &lt;3"
    await service.deliver_event(slack_message(typed))
    await bot.shows("Noted.")
    (heard,) = bot.heard()
    assert heard.endswith("@here ask @Bob in #sales of this (https://a.test/?a=1&b=2) or b.test <3")

    command = {"command": "/stop", "text": "", "channel_id": "C101", "user_id": "U7", "trigger_id": "1.2"}
    await service.deliver({"type": "slash_commands", "payload": command})
    await bot.shows("Nothing is running.", GROUP)


@only("slack")
async def test_slacks_token_is_not_sent_to_the_host_of_a_linked_file(bot, service, reachable):
    async with SlackStandIn() as elsewhere:
        reachable.append(elsewhere.url)
        file = {
            "name": "linked.png",
            "url_private": f"{elsewhere.url}/hosted/{elsewhere.host(b'image')}",
        }
        await bot.start()
        await service.deliver_event(slack_message("Look.", subtype="file_share", files=[file]))
        await bot.shows("could not download linked.png")


@only("slack")
async def test_slack_goes_on_when_it_is_told_to_reconnect(bot, service):
    bot.model.replies.append("Back.")
    await bot.start()
    await service.ask_to_reconnect()
    await bot.tell("Hello?")
    await bot.shows("Back.")


@only("discord")
async def test_discord_allows_a_whole_server_and_hears_a_mention_of_the_bots_role(bot, service):
    bot.model.replies.append("Here.")
    await bot.start(allow=[SERVER])
    await service.say(STRANGERS, BOB, f"<@&{BOTS_ROLE}> Where is <@{ANN}>?")
    await bot.shows("Here.", STRANGERS)
    assert bot.heard()[0].endswith("Where is @Ann?")


@only("discord")
async def test_discord_says_which_intent_to_turn_on(bot, service):
    service.may_read_messages = False
    with pytest.raises(ConfigError, match="Message Content Intent"):
        await bot.start()


async def test_an_adapter_knows_its_own_account_and_which_chats_are_private(service):
    adapter, events = service.adapter(), []

    def receive(event):
        events.append(event)
        return asyncio.create_task(asyncio.sleep(0))

    async with adapter.connect():
        assert (adapter.identity.id, adapter.identity.name) == (service.id_of(BOT), "test_bot")
        listening = asyncio.create_task(adapter.listen(receive))
        try:
            await service.listening.wait()
            for place in (ANNS_CHAT, GROUP, THREAD):
                await service.say(place, ANN, "Hello.")
                await service.press(service.write(place, "Sure?", {}), ANN, "yes")
                await eventually(lambda: len(events) == 2)
                assert [event.chat.private for event in events] == [place.private] * 2
                events.clear()
        finally:
            await stop([listening])


@pytest.mark.parametrize("name", ["slack", "discord"])
async def test_a_python_with_no_authorities_uses_the_systems(
    name, certificate, reachable, open_runtime, monkeypatch, tmp_path
):
    require(None if sys.platform == "linux" else "only on Linux can a test stand in for the system's authorities")
    path, tls = certificate
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "missing"))
    monkeypatch.setattr("ethos_runtime.bots.slack._RETRIES", 0)
    runtime = await open_runtime(model=ScriptedModel("Read."), sandbox="embedded")
    async with STAND_INS[name](tls) as service:
        reachable.append(service.url)
        with pytest.raises(EthosError, match="certificate"):
            await Bot(runtime, service.adapter(), allow=["*"]).run()

        monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [str(path)])
        running = asyncio.create_task(Bot(runtime, service.adapter(), allow=["*"]).run())
        try:
            await eventually(service.listening.is_set, 10)
            await service.say(ANNS_CHAT, ANN, "Read this.", file=SALES)
            await eventually(lambda: service.texts(ANNS_CHAT) == ["Read."], 10)
        finally:
            await stop([running])


@only("telegram")
async def test_telegram_reads_a_file_where_a_local_server_left_it(bot, service, tmp_path, monkeypatch):
    own_folder = tmp_path / service.tokens["TELEGRAM_TOKEN"]
    own_folder.mkdir()
    for folder in (tmp_path, own_folder):
        (folder / "file_0.csv").write_text(f"Stored in {'its own' if folder == own_folder else 'another'} folder")
    bot.model.replies += ["First.", "Second."]
    await bot.start()
    service.local_path = str(tmp_path / "file_0.csv")
    await bot.tell("Sum this.", file=SALES)
    await bot.shows("First.")
    assert "Stored in another folder" in bot.heard()[-1]

    monkeypatch.setattr("ethos_runtime.bots.telegram._THIS_MACHINE", ())  # as if the server were on another host
    service.local_path = str(own_folder / ".." / "file_0.csv")
    await bot.tell("Sum this.", file=SALES)
    refusal = await bot.shows("could not download sales.csv")
    assert "--local" in refusal.text
    assert "again" not in refusal.text

    service.local_path = str(own_folder / "file_0.csv")
    await bot.tell("Sum this.", file=SALES)
    await bot.shows("Second.")
    assert "Stored in its own folder" in bot.heard()[-1]


@only("telegram")
async def test_telegram_logs_nothing_of_an_answer_that_it_cannot_parse(bot, service, caplog):
    await bot.start()
    event = {"message": service.written(ANNS_CHAT, ANN, "/stop")}
    service.message = lambda *_: {"text": "My PIN is 4711"}
    await service.deliver(event)
    await eventually(lambda: "could not be read" in caplog.text)
    assert "PIN is" not in caplog.text


@only("slack")
async def test_chats_that_stream_at_once_share_slacks_limit_on_edits(bot, service):
    places, release = [Place(200 + number) for number in range(20)], asyncio.Event()
    streaming = []

    async def stream(request):
        yield TextChunk("Half")
        streaming.append(request)
        await release.wait()
        yield TextChunk(" and whole.")
        async for chunk in scripted(request):
            yield chunk

    scripted, bot.model.stream = bot.model.stream, stream
    bot.model.replies += [[]] * len(places)
    await bot.start(allow=["*"])
    for place in places:
        await bot.tell("Go.", place)
    await eventually(lambda: len(streaming) == len(places) and service.texts(places[0]) == ["Half"])
    release.set()
    posts = [await bot.shows("Half and whole.", place) for place in places]
    assert 1 <= sum(post.edits for post in posts) <= len(places) // 2


@only("discord")
async def test_a_discord_thread_from_the_bots_answer_opens_in_silence(bot, service):
    service.opener = "Three invoices are open."
    bot.model.replies.append("A-7 is.")
    await bot.start()
    await service.start_thread(ANN)
    await bot.tell("Which is oldest?", THREAD)
    await bot.shows("A-7 is.", THREAD)
    assert service.texts(THREAD) == ["A-7 is."]
    assert bot.heard() == ["test_bot: Three invoices are open.", "Ann: Which is oldest?"]
