"""A Telegram bot with a session per chat. docs/bots.md says how to run it."""

import asyncio
import json
import os
from contextlib import suppress

from aiogram import Bot, Dispatcher, F
from aiogram.client.telegram import TelegramAPIServer
from aiogram.exceptions import TelegramAPIError, TelegramNetworkError, TelegramRetryAfter, TelegramServerError
from aiogram.filters import Command
from aiogram.types import CallbackQuery, InlineKeyboardButton, InlineKeyboardMarkup, Message

from ethos_runtime import Approval, Runtime, SessionBusy, wait_for_answer
from ethos_runtime.bots import ChatWriter, Draft, split_text, throttle
from ethos_runtime.events import ApprovalRequest, ApprovalResult, TurnEnd

LIMIT = 4096
CHOICES = [InlineKeyboardButton(text=word, callback_data=word) for word in ("Approve", "Deny")]
BUTTONS = InlineKeyboardMarkup(inline_keyboard=[CHOICES])
dispatcher = Dispatcher(chats={int(chat) for chat in os.environ.get("TELEGRAM_CHATS", "").split()}, prompts={})


@dispatcher.message(lambda message, chats: message.chat.id not in chats)
async def on_stranger(message: Message):
    await message.answer(f"This bot is private. Its owner can add {message.chat.id} to TELEGRAM_CHATS.")


@dispatcher.message(Command("stop"))
async def on_stop(message: Message, runtime: Runtime):
    if not await runtime.session(f"telegram:{message.chat.id}").cancel():
        await message.answer("Nothing is running.")


@dispatcher.message(F.text, F.from_user)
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
                        prompt = await message.answer(last, reply_markup=BUTTONS)
                        prompts[session.id, prompt.message_id] = sender, item.call_id
                    case ApprovalResult():
                        del prompts[session.id, prompt.message_id]
                        with suppress(TelegramAPIError):  # someone may have deleted it
                            await prompt.delete_reply_markup()
                    case TurnEnd(reason=str(reason)):
                        await writer.show(Draft(text=reason, done=True))
    except SessionBusy:
        await message.answer("Too many messages are waiting. Try again later, or send /stop.")


@dispatcher.callback_query(F.message)
async def on_button(press: CallbackQuery, runtime: Runtime, prompts: dict):
    session, presser = runtime.session(f"telegram:{press.message.chat.id}"), str(press.from_user.id)
    asker, call_id = prompts.get((session.id, press.message.message_id), (None, None))
    if call_id is None:
        await press.answer("This request is no longer open.")
    elif presser != asker:
        await press.answer("Only the person who asked can answer this.", show_alert=True)
    else:
        await session.answer(call_id, Approval(press.data == "Approve", by=presser))
        await press.answer(press.data)


async def retry(make_request, bot, method):
    for pause in (0.5, 2, 5, 15):
        try:
            return await make_request(bot, method)
        except (TelegramRetryAfter, TelegramNetworkError, TelegramServerError) as error:
            await asyncio.sleep(getattr(error, "retry_after", pause))
    return await make_request(bot, method)


async def main():
    # Popped, so that the agent's shell commands do not inherit it.
    async with Bot(os.environ.pop("TELEGRAM_TOKEN")) as bot, Runtime() as runtime:
        runtime.model()  # with none configured, say so here and not in a chat
        if address := os.environ.get("TELEGRAM_API"):
            bot.session.api = TelegramAPIServer.from_base(address)
        bot.session.middleware(retry)
        await dispatcher.start_polling(bot, runtime=runtime, close_bot_session=False)


if __name__ == "__main__":
    asyncio.run(main())
