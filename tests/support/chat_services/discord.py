"""Discord's HTTP API and gateway."""

import asyncio
import json
import re
from contextlib import suppress
from typing import ClassVar

from aiohttp import web

from .common import (
    ALERT,
    BOT,
    GROUP,
    MANAGERS,
    NAMES,
    OTHER_BOT,
    OTHER_GROUP,
    STRANGERS,
    THREAD,
    Place,
    Refused,
    StandIn,
)

SERVER, BOTS_ROLE = 900, 901
# A private chat's id is not its person's.
_PRIVATE = 800
_MESSAGE_CONTENT_INTENT = 1 << 15
_EPHEMERAL = 1 << 6


class DiscordStandIn(StandIn):
    limit = 2000
    tokens: ClassVar = {"DISCORD_TOKEN": "loopback-token"}

    def __init__(self, tls=None):
        super().__init__(tls)
        self._sockets, self._interactions = [], {}
        self.may_read_messages = True

    def routes(self):
        return [
            web.get("/socket", self._open_socket),
            web.get("/{what:users/@me|oauth2/applications/@me|gateway/bot}", self._describe),
            web.post("/channels/{channel}/messages", self._answer),
            web.route("*", "/channels/{channel}/messages/{message}", self._answer),
            web.post("/channels/{channel}/typing", self._take_typing),
            web.post("/interactions/{id}/{token}/callback", self._take_response),
            web.post("/webhooks/{application}/{token}", self._take_follow_up),
        ]

    def adapter(self, token=tokens["DISCORD_TOKEN"]):
        from ethos_runtime.bots.discord import Discord

        return Discord(token, api_url=self.url)

    def id_of(self, who):
        if isinstance(who, Place):
            return str(who.thread or who.number + (_PRIVATE if who.private else 0))
        return str(who)

    def mention(self, user):
        return f"<@{user}>"

    async def say(self, place, user, text, *, file=None, reply_to=None, **more):
        if reply_to:
            more |= _refers_to(self._message(reply_to.id, place, BOT, reply_to.text))
        message = self._written(place, user, text, [file] if file else [])
        return await self.deliver({"t": "MESSAGE_CREATE", "d": message | more})

    async def reply(self, user, text, to):
        earlier = self._written(THREAD, to.user, to.text, [to.file] if to.file else [])
        await self.say(THREAD, user, text, **_refers_to(earlier))

    async def reply_to_alert(self, user, text):
        title, host, usage, url = ALERT
        alert = self._written(THREAD, OTHER_BOT, "")
        alert["embeds"] = [{"type": "rich", "title": title, "url": url, "fields": [{"name": "Used", "value": usage}]}]
        alert["components"] = [{"type": 17, "components": [{"type": 10, "content": host}]}]
        await self.say(THREAD, user, text, **_refers_to(alert))

    async def forward(self, place, user, said, comment=""):
        copy = self._written(place, said.user, said.text, [said.file] if said.file else [])
        copy |= {"embeds": [], "timestamp": "2026-01-01T00:00:00+00:00", "edited_timestamp": None}
        reference = {"type": 1, "message_id": copy["id"], "channel_id": copy["channel_id"]}
        await self.say(place, user, "", message_reference=reference, message_snapshots=[{"message": copy}])
        if comment:
            await self.say(place, user, comment)

    async def send_album(self, place, user, caption, files):
        return [await self.deliver({"t": "MESSAGE_CREATE", "d": self._written(place, user, caption, files)})]

    async def say_with_link(self, place, user, before, words, url):
        await self.say(place, user, f"{before}[{words}]({url})")

    async def pin(self, post, user):
        await self.say(post.place, user, "", type=6)

    async def say_unreadable(self, place, user, text):
        await self.say(place, user, text, attachments=[{"id": text}])

    async def start_thread(self, user):
        """Open THREAD from the bot's message `opener`, with the empty message that Discord puts at its top."""
        await self.say(THREAD, user, "", **_refers_to(self._message(THREAD.thread, GROUP, BOT, self.opener), type=21))

    def _written(self, place, user, text, files=()):
        message = self._message(next(self._ids), place, user, text) | {"attachments": []}
        message["mentions"] = [_user(int(id)) for id in re.findall(r"<@(\d+)>", text)]
        message["mention_roles"] = re.findall(r"<@&(\d+)>", text)
        for file in files:
            id = self.host(file.data)
            urls = dict.fromkeys(("url", "proxy_url"), f"{self.url}/hosted/{id}")
            details = {"filename": file.name, "content_type": file.media_type, "size": len(file.data)}
            message["attachments"].append({"id": id, **urls, **details})
        return message

    async def press(self, post, user, data):
        place, id = post.place, str(next(self._ids))
        self._interactions[id] = user, (responded := asyncio.Event())
        in_server = {"guild_id": str(SERVER), "member": {"user": _user(user), "roles": [], "flags": 0}}
        interaction = {
            **dict.fromkeys(("id", "token"), id),
            **({"user": _user(user)} if place.private else in_server),
            "application_id": str(BOT),
            "type": 3,
            "version": 1,
            "attachment_size_limit": 1,
            "channel": self._channel(place),
            "message": self._message(post.id, place, BOT, post.text),
            "data": {"custom_id": data, "component_type": 2},
        }
        event = await self.deliver({"t": "INTERACTION_CREATE", "d": interaction})
        await asyncio.wait_for(responded.wait(), 3)
        return event

    async def deliver(self, event):
        """Each event goes to every one of the bot's connections."""
        for socket in [socket for socket in self._sockets if not socket.closed]:
            with suppress(ConnectionError):
                await socket.send_json({"op": 0, "s": next(self._ids), **event})
        return event

    async def _open_socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 45_000}})
        async for message in socket:
            if (sent := message.json())["op"] == 1:
                await socket.send_json({"op": 11})
            elif sent["op"] == 2 and not self.may_read_messages:
                await socket.close(code=4014)
            elif sent["op"] == 2:
                assert sent["d"]["intents"] & _MESSAGE_CONTENT_INTENT
                await self._greet(socket)
        return socket

    async def _greet(self, socket):
        ready = {"user": _user(BOT), "guilds": [], "session_id": "1", "resume_gateway_url": self._gateway}
        channels = [self._channel(place) for place in (GROUP, OTHER_GROUP, STRANGERS, MANAGERS)]
        server = {"id": str(SERVER), "name": "Server", "channels": channels, "threads": [self._channel(THREAD)]}
        server["roles"] = [{"id": str(BOTS_ROLE), "name": NAMES[BOT], "tags": {"bot_id": str(BOT)}}]
        for name, data in [("READY", ready), ("GUILD_CREATE", server)]:
            await socket.send_json({"op": 0, "s": next(self._ids), "t": name, "d": data})
        self._sockets.append(socket)
        self.listening.set()

    async def _describe(self, request):
        if request.headers["Authorization"] != f"Bot {self.tokens['DISCORD_TOKEN']}":
            return _json({"message": "401: Unauthorized", "code": 0}, 401)
        application = {"id": str(BOT), "name": "Test", "description": "", "icon": None, "verify_key": ""}
        application |= {"bot_public": False, "bot_require_code_grant": False, "owner": _user(BOT)}
        gateway = {"url": self._gateway, "shards": 1, "session_start_limit": {}}
        answers = {"users/@me": _user(BOT), "oauth2/applications/@me": application, "gateway/bot": gateway}
        return _json(answers[request.match_info["what"]])

    async def _answer(self, request):
        if status := self.trouble({"POST": "send", "PATCH": "edit"}.get(request.method), wait=0.3):
            return _json({"message": "Try later", "retry_after": 0.3, "global": False}, status)
        place, id = _place(int(request.match_info["channel"])), request.match_info.get("message")
        if request.method == "GET":
            found = self.opener and (place, int(id)) == (GROUP, THREAD.thread)
            return _json(self._message(id, place, BOT, self.opener)) if found else _json({"code": 10008}, 404)
        try:
            if request.method == "DELETE":
                self.delete(id)
                return web.Response(status=204)
            if request.content_type == "multipart/form-data":
                form = await request.post()
                file, nonce = form["files[0]"], _nonce_in(json.loads(form["payload_json"]))
                with file.file:
                    if not (nonce and any(upload.mark == nonce for upload in self.uploads)):
                        self.upload(place, file.filename, file.file.read(), nonce)
                return _json(self._message(next(self._ids), place, BOT, ""))
            body = await request.json()
            nonce = self.post(id).mark if id else _nonce_in(body)
            post = next((post for post in self._posts.values() if nonce and not id and post.mark == nonce), None)
            buttons_kept = self.post(id).buttons if id and "components" not in body else {}
            text, buttons = self._shown(body)
            post = post or self.write(place, text, buttons or buttons_kept, id, nonce)
        except (Refused, ValueError) as error:
            self.refused.append(str(error))
            return _json({"message": str(error), "code": 50035}, 400)
        return _json(self._message(post.id, place, BOT, post.text))

    async def _take_typing(self, request):
        self.typing.add(_place(int(request.match_info["channel"])))
        return web.Response(status=204)

    async def _take_response(self, request):
        responded = self._interactions[id := request.match_info["id"]][1]
        if responded.is_set():
            return _json({"message": "Interaction has already been acknowledged.", "code": 40060}, 400)
        responded.set()
        return _json({"interaction": {"id": id, "type": 3}})

    async def _take_follow_up(self, request):
        body = await request.json()
        assert body["flags"] & _EPHEMERAL
        self.whispers.append((self._interactions[request.match_info["token"]][0], self._shown(body)[0]))
        return _json(self._message(next(self._ids), GROUP, BOT, ""))

    def _shown(self, body):
        """The text and the buttons. Of Markdown it knows what hides text, and the backslash that prevents that."""
        text, rows = body["content"], body.get("components", [])
        buttons = {button["label"]: button["custom_id"] for row in rows for button in row["components"]}
        if len(text) > self.limit or len(rows) > 5 or any(len(row["components"]) > 5 for row in rows):
            raise Refused("message is too long")
        if any(len(label) > 80 or len(data) > 100 for label, data in buttons.items()):
            raise Refused("button is too long")
        if body.get("allowed_mentions") != {"parse": []}:
            self.pings += re.findall(r"@everyone|@here|<@[!&]?\d+>", text)
        return re.sub(r"\\([^\w\s]|_)|\|\|.+?\|\||\[([^]]*)\]\(http\S*\)", r"\1\2", text), buttons

    @property
    def _gateway(self):
        return f"{self.url.replace('http', 'ws')}/socket"

    def _channel(self, place):
        channel = {"id": self.id_of(place), "name": "chat"}
        if place.private:
            return channel | {"type": 1, "recipients": [_user(place.number)]}
        if not place.thread:
            return channel | {"type": 0, "position": 0}
        archive = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": "2026-01-01T00:00:00+00:00"}
        counts = {"message_count": 0, "member_count": 0, "thread_metadata": archive}
        return channel | {"type": 11, "parent_id": str(place.number), "owner_id": "1", **counts}

    def _message(self, id, place, user, text):
        server = {} if place.private else {"guild_id": str(SERVER)}
        message = {"id": str(id), "channel_id": self.id_of(place), "type": 0, "author": _user(user), "content": text}
        return message | server | {"mentions": [], "mention_roles": []}


def _refers_to(message, type=19):
    reference = {"message_id": message["id"], "channel_id": message["channel_id"]}
    return {"type": type, "message_reference": reference, "referenced_message": message}


def _nonce_in(body):
    """A post with the nonce of an earlier one is answered with that one, and not posted."""
    if len(body.get("nonce", "")) > 25:
        raise Refused("nonce is too long")
    return body["nonce"] if body.get("enforce_nonce") else None


def _place(channel):
    if channel == THREAD.thread:
        return THREAD
    return Place(channel - _PRIVATE, private=True) if channel > _PRIVATE else Place(channel)


def _user(number):
    bot = number in (BOT, OTHER_BOT)
    return {"id": str(number), "username": NAMES[number], "discriminator": "0", "avatar": None, "bot": bot}


def _json(body, status=200):
    """discord.py wants this exact content type, and takes a 429 without `Via` for a ban."""
    headers = {"Content-Type": "application/json", "Via": "1.1 loopback"}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)
