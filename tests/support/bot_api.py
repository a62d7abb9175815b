"""Telegram's Bot API on loopback, with the refusals that a streaming bot meets."""

import asyncio
import json
from itertools import count

from aiohttp import web


class Refused(Exception):
    pass


class BotApi:
    """`calls` holds each accepted request. A method in `floods` is told once to wait, one in `outages` gets a 502."""

    def __init__(self):
        self.calls, self.floods, self.outages = [], [], []
        self._messages, self._updates, self._ids = {}, asyncio.Queue(), count(1)

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/bot{token}/{method}", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def say(self, chat, user, text):
        message = self._message(chat, text) | {"from": _user(user)}
        self.deliver(message=message)
        return message

    def press(self, message, user, label):
        (button,) = [one for row in message["reply_markup"]["inline_keyboard"] for one in row if one["text"] == label]
        press = {"id": str(next(self._ids)), "from": _user(user), "chat_instance": "1", "message": message}
        self.deliver(callback_query=press | {"data": button["callback_data"]})

    def delete(self, message):
        del self._messages[message["message_id"]]

    def deliver(self, **update):
        self._updates.put_nowait({"update_id": next(self._ids), **update})

    def chat(self, chat):
        """The bot's messages in a chat, as they stand."""
        return [message for message in self._messages.values() if message["chat"]["id"] == chat]

    def texts(self, chat):
        return [message["text"] for message in self.chat(chat)]

    def called(self, method):
        return [form for name, form in self.calls if name == method]

    async def _answer(self, request):
        method, form = request.match_info["method"], dict(await request.post())
        if method in self.floods:
            self.floods.remove(method)
            flood = {"error_code": 429, "description": "Too Many Requests", "parameters": {"retry_after": 1}}
            return web.json_response({"ok": False, **flood}, status=429)
        if method in self.outages:
            self.outages.remove(method)
            return web.json_response({"ok": False, "error_code": 502, "description": "Bad Gateway"}, status=502)
        try:
            result = [await self._updates.get()] if method == "getUpdates" else self._do(method, form)
        except Refused as error:
            self.calls.append(("refused", str(error)))
            return web.json_response({"ok": False, "error_code": 400, "description": str(error)}, status=400)
        self.calls.append((method, form))
        return web.json_response({"ok": True, "result": result})

    def _do(self, method, form):
        if method == "getMe":
            return _user(42) | {"is_bot": True, "username": "test_bot"}
        if method == "answerCallbackQuery":
            return True
        if "message_id" in form and int(form["message_id"]) not in self._messages:
            raise Refused("message not found")
        if method == "deleteMessage":
            return bool(self._messages.pop(int(form["message_id"])))
        if method not in ("sendMessage", "editMessageText", "editMessageReplyMarkup"):
            raise Refused(f"no method {method}")
        old = self._messages[int(form["message_id"])] if "message_id" in form else self._message(form["chat_id"], "")
        new = {name: value for name, value in old.items() if name != "reply_markup"}
        new["text"] = form.get("text", old["text"]).strip()
        if "reply_markup" in form:
            new["reply_markup"] = json.loads(form["reply_markup"])
        if not 0 < len(new["text"].encode("utf-16-le")) // 2 <= 4096:
            raise Refused("message is empty or too long")
        if new == old:
            raise Refused("message is not modified")
        self._messages[new["message_id"]] = new
        return new

    def _message(self, chat, text):
        return {"message_id": next(self._ids), "date": 1, "chat": {"id": int(chat), "type": "group"}, "text": text}


def _user(number):
    return {"id": number, "is_bot": False, "first_name": f"User {number}"}
