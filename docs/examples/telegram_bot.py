"""A Telegram bot with a session per chat. docs/bots.md says how to run it."""

import asyncio
import json
import os

from aiogram import Bot, Dispatcher, F
from aiogram.exceptions import TelegramRetryAfter
from aiogram.filters import Command
from aiogram.types import CallbackQuery, InlineKeyboardButton, InlineKeyboardMarkup, Message

from ethos_runtime import Approval, Runtime, SessionBusy, wait_for_answer
from ethos_runtime.bots import ChatWriter, Draft, split_text, throttle
from ethos_runtime.events import ApprovalRequest, ApprovalResult, TurnEnd

LIMIT = 4096
CHOICES = [InlineKeyboardButton(text=word, callback_data=word) for word in ("Approve", "Deny")]


async def on_text(message: Message, runtime: Runtime, prompts: dict):
    session, sender = runtime.session(f"telegram:{message.chat.id}"), str(message.from_user.id)
    writer = ChatWriter(send=message.answer, edit=Message.edit_text, delete=Message.delete, limit=LIMIT)
    try:
        # The key makes an update that Telegram delivers twice run once.
        async with session.turn(message.text, sender=sender, key=str(message.message_id), approve=wait_for_answer) as t:
            async for item in throttle(t.events("user")):
                match item:
                    case Draft():
                        await writer.show(item)
                    case ApprovalRequest(tool=tool, args=args, reason=reason):
                        *first, last = split_text(f"{tool} {json.dumps(args, ensure_ascii=False)}\n{reason}", LIMIT)
                        for part in first:
                            await message.answer(part)
                        prompt = await message.answer(
                            last, reply_markup=InlineKeyboardMarkup(inline_keyboard=[CHOICES])
                        )
                        prompts[session.id] = prompt.message_id, sender, item.call_id
                    case ApprovalResult():
                        del prompts[session.id]
                        await prompt.delete_reply_markup()
                    case TurnEnd(reason=str(reason)):
                        await writer.show(Draft(text=reason, done=True))
    except SessionBusy:
        await message.answer("Too many messages are waiting. Try again later, or send /stop.")


async def on_button(press: CallbackQuery, runtime: Runtime, prompts: dict):
    session, presser = runtime.session(f"telegram:{press.message.chat.id}"), str(press.from_user.id)
    prompt_id, asker, call_id = prompts.get(session.id, (None, None, None))
    if prompt_id != press.message.message_id:
        await press.answer("This request is no longer open.")
    elif presser != asker:
        await press.answer("Only the person who asked can answer this.", show_alert=True)
    else:
        await session.answer(call_id, Approval(press.data == "Approve", by=presser))
        await press.answer(press.data)


async def on_stop(message: Message, runtime: Runtime):
    if not await runtime.session(f"telegram:{message.chat.id}").cancel():
        await message.answer("Nothing is running.")


async def on_stranger(message: Message):
    await message.answer(f"This bot is private. Its owner can add {message.chat.id} to TELEGRAM_CHATS.")


async def wait_out_flood_control(make_request, bot, method):
    while True:
        try:
            return await make_request(bot, method)
        except TelegramRetryAfter as error:
            await asyncio.sleep(error.retry_after)


def make_dispatcher(bot: Bot, runtime: Runtime, chats: set[int]) -> Dispatcher:
    bot.session.middleware(wait_out_flood_control)
    dispatcher = Dispatcher(runtime=runtime, prompts={})
    dispatcher.message.register(on_stranger, ~F.chat.id.in_(chats))
    dispatcher.message.register(on_stop, Command("stop"))
    dispatcher.message.register(on_text, F.text, F.from_user)
    dispatcher.callback_query.register(on_button, F.message)
    return dispatcher


async def main():
    chats = {int(chat) for chat in os.environ.get("TELEGRAM_CHATS", "").split()}
    # Popped, so that the agent's shell commands do not inherit it.
    async with Bot(os.environ.pop("TELEGRAM_TOKEN")) as bot, Runtime() as runtime:
        await make_dispatcher(bot, runtime, chats).start_polling(bot, close_bot_session=False)


if __name__ == "__main__":
    asyncio.run(main())
