"""The tutorial's last step, with stand-ins for Telegram and for the model's service."""

import asyncio
import runpy

from ethos_runtime.concurrency import stop
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.chat_services import only
from tests.support.chat_services.common import ANN, BOSS, BOT, GROUP, MANAGERS
from tests.support.manual import save_programs


@only("telegram")
async def test_the_tutorials_bot_refunds_once_a_manager_in_another_chat_agrees(
    bot, service, reachable, workspace, monkeypatch
):
    save_programs("tutorial", workspace)
    monkeypatch.syspath_prepend(workspace)
    async with ChatServer(calls_reply(("refund", {"number": 15})), text_reply("It is on its way.")) as model:
        reachable.append(model.url.removesuffix("/v1"))
        settings = {"TELEGRAM_API": service.url, "ETHOS_SANDBOX": "embedded"}
        settings |= {"CUSTOMER": service.id_of(ANN), "MANAGERS": service.id_of(MANAGERS)}
        for name, value in (service.tokens | model.env | settings).items():
            monkeypatch.setenv(name, value)
        running = asyncio.create_task(runpy.run_path(str(workspace / "bot.py"))["main"]())
        try:
            await bot.tell("Refund order 15.")
            await service.say(GROUP, ANN, f"/start{service.mention(BOT)}")
            await bot.shows(service.id_of(GROUP), GROUP)
            await bot.shows("waiting for approval")
            request = await bot.shows("Asked by Ann", MANAGERS)
            assert "their own" in await bot.refusal(request, request.buttons["Approve"], ANN)
            await bot.press(request, "Approve", BOSS)
            await bot.shows("It is on its way.")
        finally:
            await stop([running])
    assert "Refunded $25." in str(model.requests[-1]["messages"])
