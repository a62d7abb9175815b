"""One test drives the whole bot, since each process that imports aiogram pays seconds for it."""

import asyncio
import runpy
from functools import partial
from pathlib import Path

import ethos_runtime
from ethos_runtime import Runtime, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.bot_api import BotApi
from tests.support.machine import eventually

EXAMPLE = Path(__file__).parents[2] / "docs/examples/telegram_bot.py"
GROUP, OTHER_GROUP, STRANGERS, ASKER, BYSTANDER = -1, -2, -3, 7, 8


def test_the_example_is_under_100_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 100


async def test_the_bot_streams_splits_asks_only_the_asker_and_stops(open_runtime, monkeypatch):
    shipped = []

    @tool(needs_approval=True)
    async def ship(order: str) -> str:
        """Ship an order."""
        shipped.append(order)
        return "shipped"

    model = ScriptedModel()
    monkeypatch.setattr(ethos_runtime, "Runtime", partial(Runtime, model=model, tools=[ship]))
    async with BotApi() as api:
        for name, value in {"TOKEN": "42:loopback", "API": api.url, "CHATS": f"{GROUP} {OTHER_GROUP}"}.items():
            monkeypatch.setenv(f"TELEGRAM_{name}", value)
        example = runpy.run_path(str(EXAMPLE))
        polling = asyncio.create_task(example["main"]())
        try:
            await check_strangers_get_no_turn(api, model)
            await check_a_long_answer_is_edited_in_and_split(api, model)
            await check_only_the_asker_can_approve(api, model, shipped)
            await check_an_outage_and_a_deleted_prompt_end_no_turn(api, model, shipped)
            await check_deny_and_stop_run_nothing(api, model, shipped)
        finally:
            await example["dispatcher"].stop_polling()
            await polling

    assert api.called("refused") == ["message not found"]
    runtime = await open_runtime()
    assert {session.id for session in await runtime.store.sessions()} == {"telegram:-1", "telegram:-2"}


async def check_strangers_get_no_turn(api, model):
    api.say(STRANGERS, ASKER, "Hello?")
    assert "TELEGRAM_CHATS" in (await eventually(lambda: api.texts(STRANGERS)))[0]
    assert model.requests == []


async def check_a_long_answer_is_edited_in_and_split(api, model):
    words = [f"<b>😀{number}" for number in range(1000)]
    model.replies.append(" ".join(words))
    api.floods.append("editMessageText")
    message = api.say(OTHER_GROUP, ASKER, "Count.")
    await eventually(lambda: " ".join(api.texts(OTHER_GROUP)).split() == words)
    assert len(api.texts(OTHER_GROUP)) == 3
    assert 0 < len(api.called("editMessageText")) < 100
    assert not any("parse_mode" in form for _, form in api.calls)

    api.deliver(message=message)
    await eventually(lambda: len(api.texts(OTHER_GROUP)) == 6)
    assert len(model.requests) == 1


async def check_only_the_asker_can_approve(api, model, shipped):
    prompt = await prompt_for(api, model, "A-7", then="Shipped.")
    assert "Count." not in [message.text for message in model.requests[-1].messages]
    assert "Only the person" in await press(api, prompt, BYSTANDER, "Approve")
    assert shipped == []
    await press(api, prompt, ASKER, "Approve")
    await eventually(lambda: api.texts(GROUP)[-1] == "Shipped.")
    assert shipped == ["A-7"]
    assert not any("reply_markup" in message for message in api.chat(GROUP))


async def check_an_outage_and_a_deleted_prompt_end_no_turn(api, model, shipped):
    api.outages.append("sendMessage")
    prompt = await prompt_for(api, model, "D-4", then="Shipped again.")
    api.delete(prompt)
    await press(api, prompt, ASKER, "Approve")
    await eventually(lambda: api.texts(GROUP)[-1] == "Shipped again.")
    assert (shipped.pop(), api.outages) == ("D-4", [])


async def check_deny_and_stop_run_nothing(api, model, shipped):
    denied = await prompt_for(api, model, "B-2", then="Not shipped.")
    await press(api, denied, ASKER, "Deny")
    await eventually(lambda: api.texts(GROUP)[-1] == "Not shipped.")

    await prompt_for(api, model, "C-3", then="Unused.")
    assert "no longer open" in await press(api, denied, ASKER, "Approve")
    api.say(GROUP, ASKER, "/stop")
    await eventually(lambda: "cancelled" in api.texts(GROUP)[-1])
    assert shipped == ["A-7"]


async def prompt_for(api, model, order, *, then):
    model.replies += [call("ship", order=order), then]
    api.say(GROUP, ASKER, "Ship it.")
    (prompt,) = await eventually(lambda: [message for message in api.chat(GROUP) if order in message["text"]])
    return prompt


async def press(api, prompt, user, label):
    """What the bot tells the person who pressed."""
    before = len(api.called("answerCallbackQuery"))
    api.press(prompt, user, label)
    (answer,) = await eventually(lambda: api.called("answerCallbackQuery")[before:])
    return answer["text"]
