"""The guide's bot as a process of its own, with stand-ins for Telegram and for the model's service."""

import asyncio
import os
import re
from contextlib import asynccontextmanager
from doctest import ELLIPSIS, OutputChecker

import pytest

from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.chat_services import only
from tests.support.chat_services.common import ANN, ANNS_CHAT, BOB, BOBS_CHAT, BOSS, BOT, MANAGERS
from tests.support.machine import eventually
from tests.support.manual import PATH, blocks, follow, save_programs

PLACES, PEOPLE = {"private": ANNS_CHAT, "group": MANAGERS}, {"Ann": ANN, "Boss": BOSS}
CODE = re.compile(r"(?<=/approve )[0-9a-f]+")


@asynccontextmanager
async def running(command, service, **shell):
    """It is stopped as a supervisor would stop it, and must then end cleanly."""
    service.listening.clear()
    process = await asyncio.create_subprocess_exec("bash", "-c", f"exec env {command}", **shell)
    try:
        await eventually(lambda: service.listening.is_set() or process.returncode is not None, 120)
        yield
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
    assert process.returncode == 0


async def shown(service, place, text):
    def is_there():
        return any(OutputChecker().check_output(CODE.sub("...", text), post, ELLIPSIS) for post in service.texts(place))

    await eventually(is_there)


async def act_out(transcript, service):
    """Say the people's lines, and wait for each of the bot's."""
    lines = re.findall(r"^\[(\w+)\] +(\w+): (.*(?:\n .*)*)", transcript, re.MULTILINE)
    assert len(lines) == len(re.findall(r"^\S", transcript, re.MULTILINE))
    for place, speaker, text in lines:
        if speaker == "bot":
            await shown(service, PLACES[place], re.sub(r"\n +", "\n", text))
        else:
            text = CODE.sub(lambda _: CODE.search(service.texts(MANAGERS)[-1])[0], text)
            await service.say(PLACES[place], PEOPLE[speaker], text)


@only("telegram")
@pytest.mark.timeout(300)
async def test_the_chats_go_as_the_guide_shows(service, workspace, ethos):
    save_programs("chat-bot", workspace)
    for_nobody, for_everyone = blocks("chat-bot", "sh")
    refund = calls_reply(("refund", {"order": "A-7", "dollars": 50}))
    async with ChatServer(refund, text_reply("I have refunded $20."), text_reply("You are welcome.")) as model:
        settings = {"PATH": PATH, "TELEGRAM_API": service.url, "ETHOS_SANDBOX": "embedded"}
        shell = {"cwd": workspace, "env": os.environ | service.tokens | model.env | settings}
        async with running(for_nobody, service, **shell):
            await service.say(MANAGERS, BOSS, f"/start{service.mention(BOT)}")
            await shown(service, MANAGERS, "... -104 ...")
        async with running(for_everyone, service, **shell):
            await service.say(BOBS_CHAT, BOB, "Refund A-7.")
            await shown(service, BOBS_CHAT, "...Please add your Telegram id, 8,...")
            assert model.requests == []
            for transcript in blocks("chat-bot", "text"):
                await act_out(transcript, service)
            await service.say(ANNS_CHAT, ANN, "Thanks.")
            await shown(service, ANNS_CHAT, "You are welcome.")
            await asyncio.to_thread(follow, blocks("chat-bot", "console"), **shell)
    assert re.search(r"Refunded \$20.*Only \$20.*voucher", str(model.requests[-1]["messages"]))
    assert "came scratched" in (workspace / "week.html").read_text()
    assert "came scratched" not in ethos("log").stdout
