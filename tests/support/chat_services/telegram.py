"""Telegram's Bot API."""

import asyncio
import json
import re
from typing import ClassVar

from aiohttp import web

from .common import ALERT, ANN, BOT, NAMES, OTHER_BOT, THREAD, Place, Refused, StandIn

_KINDS = {"sendMessage": "send", "editMessageText": "edit"}


class TelegramStandIn(StandIn):
    limit = 4096
    tokens: ClassVar = {"TELEGRAM_TOKEN": "42:loopback-token"}

    def __init__(self, tls=None):
        super().__init__(tls)
        self._updates, self._arrived, self._pressers = [], asyncio.Event(), {}
        self._moved = {}
        # What getFile answers for every file, as a server with --local would.
        self.local_path = None

    @property
    def unacknowledged(self):
        return self._updates

    def routes(self):
        return [web.post("/bot{token}/{method}", self._answer)]

    def adapter(self, token=tokens["TELEGRAM_TOKEN"]):
        from ethos_runtime.bots.telegram import Telegram

        return Telegram(token, api_url=self.url)

    def id_of(self, who):
        if isinstance(who, Place):
            return str(who.number if who.private else -who.number)
        return str(who)

    def mention(self, user):
        return f"@{NAMES[user]}"

    async def say(self, place, user, text, *, file=None, reply_to=None, **more):
        if reply_to:
            more["reply_to_message"] = self.message(reply_to.id, place, BOT) | {"text": reply_to.text}
        return await self.deliver({"message": self.written(place, user, text, file) | more})

    async def reply(self, user, text, to):
        await self.say(THREAD, user, text, reply_to_message=self.written(THREAD, to.user, to.text, to.file))

    async def reply_to_alert(self, user, text):
        *facts, url = ALERT
        alert = self.written(THREAD, OTHER_BOT, "\n".join(facts))
        alert["reply_markup"] = {"inline_keyboard": [[{"text": "Open", "url": url}]]}
        await self.say(THREAD, user, text, reply_to_message=alert)

    async def forward(self, place, user, said, comment=""):
        if comment:
            await self.say(place, user, comment)
        origin = {"type": "user", "date": 1, "sender_user": _user(said.user)}
        await self.say(place, user, said.text, file=said.file, forward_origin=origin)

    async def send_album(self, place, user, caption, files):
        album = str(next(self._ids))
        texts = [caption] + [""] * (len(files) - 1)
        pieces = zip(texts, files, strict=True)
        return [await self.say(place, user, text, file=file, media_group_id=album) for text, file in pieces]

    async def say_with_link(self, place, user, before, words, url):
        link = {"type": "text_link", "offset": _units(before), "length": _units(words), "url": url}
        await self.say(place, user, before + words, entities=[link])

    async def pin(self, post, user):
        pinned = self.message(post.id, post.place, BOT) | {"text": post.text}
        await self.say(post.place, user, "", pinned_message=pinned)

    async def say_unreadable(self, place, user, text):
        await self.say(place, user, text, document={"file_name": text})

    async def become_supergroup(self, old, new, told=("new", "old")):
        """Telegram tells both chats. `told` has those whose notice reaches the bot."""
        if "new" in told:
            await self.say(new, ANN, "", migrate_from_chat_id=-old.number)
        if "old" in told:
            await self.say(old, ANN, "", migrate_to_chat_id=-new.number)
        self._moved[str(-old.number)] = -new.number

    def written(self, place, user, text, file=None):
        message = self.message(next(self._ids), place, user)
        if text:
            message["caption" if file else "text"] = text
        if file:
            ids = dict.fromkeys(("file_id", "file_unique_id"), self.host(file.data))
            details = {"file_name": file.name, "mime_type": file.media_type, "file_size": len(file.data)}
            message["document"] = ids | details
        return message

    async def press(self, post, user, data):
        self._pressers[id := str(next(self._ids))] = user
        message = self.message(post.id, post.place, BOT)
        query = {"id": id, "from": _user(user), "chat_instance": "1", "message": message, "data": data}
        return await self.deliver({"callback_query": query})

    async def deliver(self, event):
        self._updates.append({"update_id": next(self._ids), **event})
        self._arrived.set()
        return event

    async def _answer(self, request):
        method, form = request.match_info["method"], dict(await request.post())
        if request.match_info["token"] != self.tokens["TELEGRAM_TOKEN"]:
            return _error(401, "Unauthorized")
        if status := self.trouble(_KINDS.get(method), wait=1):
            return _error(status, "Try later", **({"parameters": {"retry_after": 1}} if status == 429 else {}))
        if supergroup := self._moved.get(form.get("chat_id")):
            return _error(400, "The group is now a supergroup", parameters={"migrate_to_chat_id": supergroup})
        try:
            result = await self._poll(form) if method == "getUpdates" else self._do(method, form)
        except (Refused, ValueError) as error:
            self.refused.append(str(error))
            return _error(400, str(error))
        return web.json_response({"ok": True, "result": result})

    async def _poll(self, form):
        """An update is given again and again until a later offset confirms it."""
        self.listening.set()
        self._updates = [update for update in self._updates if update["update_id"] >= int(form.get("offset", 0))]
        while not self._updates:
            self._arrived.clear()
            await self._arrived.wait()
        return self._updates[:100]

    def _do(self, method, form):
        match method:
            case "getMe":
                return _user(BOT)
            case "getFile":
                id = form["file_id"]
                return {"file_id": id, "file_unique_id": id, "file_path": self.local_path or f"hosted/{id}"}
            case "answerCallbackQuery":
                if len(form.get("text", "")) > 200:
                    raise Refused("the answer is too long")
                if "text" in form:
                    self.whispers.append((self._pressers[form["callback_query_id"]], form["text"]))
                return True
            case "sendChatAction":
                self.typing.add(_place(form))
                return True
            case "deleteMessage":
                self.delete(form["message_id"])
                return True
            case "sendDocument":
                document = form[form["document"].removeprefix("attach://")]
                with document.file:
                    self.upload(_place(form), document.filename, document.file.read())
                return self.message(next(self._ids), _place(form), BOT)
            case "sendMessage" | "editMessageText":
                post = self._write(form)
                return self.message(post.id, post.place, BOT)
        raise Refused(f"no method {method}")

    def _write(self, form):
        text, id = form["text"], form.get("message_id")
        rows = json.loads(form.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        if _units(text) > self.limit or any(len(data.encode()) > 64 for data in buttons.values()):
            raise Refused("message or button is too long")
        if id and self.post(id).text == text.strip() and self.post(id).buttons == buttons:
            raise Refused("message is not modified")
        if "parse_mode" in form:
            self.pings += re.findall(r"tg://user\?id=\d+", text)
        code = [entity for entity in json.loads(form.get("entities", "[]"))[:100] if entity["type"] == "code"]
        for mention in re.finditer(r"\B@\w+", text):
            start, end = _units(text[: mention.start()]), _units(text[: mention.end()])
            if not any(one["offset"] <= start and end <= one["offset"] + one["length"] for one in code):
                self.pings.append(mention[0])
        return self.write(_place(form), text, buttons, id)

    def message(self, id, place, user):
        chat = {"id": int(self.id_of(place)), "type": "private" if place.private else "supergroup"}
        topic = {"message_thread_id": place.thread, "is_topic_message": True} if place.thread else {}
        return {"message_id": id, "date": 1, "chat": chat, "from": _user(user), **topic}


def _place(form):
    chat, thread = int(form["chat_id"]), form.get("message_thread_id")
    return Place(abs(chat), thread and int(thread), private=chat > 0)


def _user(number):
    name = NAMES[number]
    return {"id": number, "is_bot": number in (BOT, OTHER_BOT), "first_name": name, "username": name}


def _units(text):
    return len(text.encode("utf-16-le")) // 2


def _error(status, description, **more):
    return web.json_response({"ok": False, "error_code": status, "description": description, **more}, status=status)
