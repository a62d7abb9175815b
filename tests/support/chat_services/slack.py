"""Slack's Web API and Socket Mode."""

import asyncio
import html
import json
import re
from typing import ClassVar

from aiohttp import web

from .common import ALERT, BOT, NAMES, OTHER_BOT, THREAD, Place, Post, Refused, StandIn

_KINDS = {"chat.postMessage": "send", "chat.update": "edit"}


class SlackStandIn(StandIn):
    limit = 3000
    tokens: ClassVar = {"SLACK_BOT_TOKEN": "xoxb-loopback", "SLACK_APP_TOKEN": "xapp-loopback"}

    def __init__(self, tls=None):
        super().__init__(tls)
        self._sockets, self._acks, self._incoming_files = [], {}, {}
        self._parent = None

    @property
    def unacknowledged(self):
        return [id for id, acknowledged in self._acks.items() if not acknowledged.is_set()]

    def routes(self):
        return [
            web.get("/socket", self._open_socket),
            web.post("/upload/{id}", self._take_upload),
            web.route("*", "/{method}", self._answer),
        ]

    def adapter(self, token=tokens["SLACK_BOT_TOKEN"]):
        from ethos_runtime.bots.slack import Slack

        return Slack(token, self.tokens["SLACK_APP_TOKEN"], api_url=self.url)

    def id_of(self, who):
        if isinstance(who, Place):
            return f"{'D' if who.private else 'C'}{who.number}"
        return f"U{who}"

    def mention(self, user):
        return f"<@U{user}>"

    async def say(self, place, user, text, *, file=None, reply_to=None, **more):
        event = self._written(place, user, text, [file] if file else [])
        if reply_to:
            event |= {"thread_ts": _ts(place.thread or reply_to.id), "parent_user_id": f"U{BOT}"}
        return await self.deliver_event(event | more)

    async def reply(self, user, text, to):
        self._parent = self._written(THREAD, to.user, to.text, [to.file] if to.file else [])
        await self.say(THREAD, user, text)

    async def reply_to_alert(self, user, text):
        title, host, usage, url = ALERT
        button = {"type": "button", "text": {"type": "plain_text", "text": "Open"}, "url": url}
        section = {"type": "section", "fields": [{"type": "mrkdwn", "text": f"*Host*\n{host}"}], "accessory": button}
        self._parent = {"type": "message", "subtype": "bot_message", "bot_id": "B1", "text": "", "blocks": [section]}
        self._parent["attachments"] = [{"title": title, "fields": [{"title": "Used", "value": usage}]}]
        await self.say(THREAD, user, text)

    async def forward(self, place, user, said, comment=""):
        original = self._written(place, said.user, said.text, [said.file] if said.file else [])
        shared = {"is_share": True, "is_msg_unfurl": True, "author_name": NAMES[said.user], "text": original["text"]}
        shared["message_blocks"] = [{"message": {"blocks": original["blocks"]}}]
        await self.say(place, user, comment, attachments=[shared | {"files": original.get("files", [])}])

    async def send_album(self, place, user, caption, files):
        return [await self.deliver_event(self._written(place, user, caption, files))]

    async def say_with_link(self, place, user, before, words, url):
        event = self._written(place, user, before)
        await self.deliver_event(event | {"text": f"{event['text']}<{html.escape(url)}|{words}>"})

    async def pin(self, post, user):
        await self.say(post.place, user, "pinned a message", subtype="pinned_item")

    async def say_unreadable(self, place, user, text):
        await self.say(place, user, text, files=[text])

    def _written(self, place, user, text, files=()):
        event = self._message(next(self._ids), place) | {"channel": self.id_of(place), "user": f"U{user}"}
        event["text"] = re.sub(r"&lt;(@U\d+)&gt;", r"<\1>", html.escape(text, quote=False))
        event["blocks"] = [_rich_text(text)] if text else []
        if user in (BOT, OTHER_BOT):
            event["bot_id"] = f"B{user}"
        for file in files:
            url = f"{self.url}/hosted/{self.host(file.data)}"
            shared = {"name": file.name, "mimetype": file.media_type, "size": len(file.data), "url_private": url}
            event |= {"subtype": "file_share", "files": [*event.get("files", ()), shared]}
        return event

    async def deliver_event(self, event):
        payload = {"type": "event_callback", "event_id": f"Ev{next(self._ids)}", "event": event}
        return await self.deliver({"type": "events_api", "payload": payload})

    async def press(self, post, user, data):
        payload = {
            "type": "block_actions",
            "user": {"id": f"U{user}"},
            "channel": {"id": self.id_of(post.place)},
            "message": self._message(post.id, post.place),
            "actions": [{"type": "button", "action_id": data}],
        }
        return await self.deliver({"type": "interactive", "payload": payload})

    async def deliver(self, envelope):
        """Each envelope goes to one of the app's connections."""
        self._acks[id := str(next(self._ids))] = acknowledged = asyncio.Event()
        self._sockets.append(socket := self._sockets.pop(0))
        await socket.send_json(envelope | {"envelope_id": id})
        await asyncio.wait_for(acknowledged.wait(), 3)
        return envelope

    async def ask_to_reconnect(self):
        self.listening.clear()
        await self._sockets.pop().send_json({"type": "disconnect", "reason": "refresh_requested"})
        await self.listening.wait()

    async def serve_file(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.tokens['SLACK_BOT_TOKEN']}":
            return web.Response(status=302, headers={"Location": f"{self.url}/sign-in"})
        return await super().serve_file(request)

    async def _open_socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self._sockets.append(socket)
        self.listening.set()
        try:
            async for message in socket:
                self._acks[message.json()["envelope_id"]].set()
        finally:
            self._sockets = [other for other in self._sockets if other is not socket]
        return socket

    async def _take_upload(self, request):
        self._incoming_files[request.match_info["id"]].append(await request.read())
        return web.Response(text="OK")

    async def _answer(self, request):
        method = request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else await request.post()
        token = self.tokens["SLACK_APP_TOKEN" if method == "apps.connections.open" else "SLACK_BOT_TOKEN"]
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if status := self.trouble(_KINDS.get(method), wait=1):
            return web.json_response({"ok": False, "error": "later"}, status=status, headers={"Retry-After": "1"})
        try:
            return web.json_response({"ok": True, **self._do(method, {**request.query, **body})})
        except (Refused, ValueError, KeyError) as error:
            self.refused.append(str(error))
            return web.json_response({"ok": False, "error": str(error)})

    def _do(self, method, form):
        match method:
            case "auth.test":
                return {"user_id": f"U{BOT}", "user": NAMES[BOT]}
            case "apps.connections.open":
                return {"url": f"{self.url.replace('http', 'ws')}/socket"}
            case "users.info":
                return {"user": {"profile": {"display_name": "", "real_name": NAMES[int(form["user"][1:])]}}}
            case "chat.postMessage" | "chat.update":
                id, mark = _number(form.get("ts")), form["blocks"][0].get("block_id")
                return {"ts": _ts(self.write(_place(form["channel"], form), *self._shown(form), id, mark).id)}
            case "conversations.history" | "conversations.replies" if "oldest" in form:
                place = _place(form["channel"], {"thread_ts": form.get("ts")})
                posts = [post for post in self.posts(place) if post.time > float(form["oldest"])]
                shares = [Post(0, place, one.name, mark=one.mark) for one in self.uploads if one.place == place]
                return {"messages": [_as_read(post) for post in (*posts, *shares)]}
            case "conversations.replies":
                own = {"user": f"U{BOT}", "bot_id": f"B{BOT}", "blocks": [_rich_text(self.opener)]}
                return {"messages": [(self._parent or own | {"text": self.opener[:300]}) | {"ts": form["ts"]}]}
            case "chat.postEphemeral":
                self.whispers.append((int(form["user"][1:]), self._shown(form)[0]))
                return {}
            case "chat.delete":
                self.delete(_number(form["ts"]))
                return {}
            case "files.getUploadURLExternal":
                self._incoming_files[id := f"F{next(self._ids)}"] = [form["filename"]]
                return {"file_id": id, "upload_url": f"{self.url}/upload/{id}"}
            case "files.completeUploadExternal":
                (file,) = json.loads(form["files"])
                (caption,) = json.loads(form["blocks"])
                place = _place(form["channel_id"], form)
                self.upload(place, *self._incoming_files.pop(file["id"]), caption["block_id"])
                return {"files": [file]}
        raise Refused(f"no method {method}")

    def _shown(self, form):
        """The text and the buttons. Only `text` is searched for mentions: rich text has elements for them."""
        self.pings += re.findall(r"<[@!][^>]*>", form["text"])
        if form.get("link_names") or form.get("parse") != "none":
            self.pings += re.findall(r"\B@\w+", form["text"])
        rich_text, *actions = form["blocks"]
        (element,) = rich_text["elements"][0]["elements"]
        buttons = {button["text"]["text"]: button["action_id"] for block in actions for button in block["elements"]}
        if len(form["text"]) > 4000 or len(element["text"]) > self.limit:
            raise Refused("msg_too_long")
        if any(len(label) > 75 or len(data) > 255 for label, data in buttons.items()):
            raise Refused("invalid_blocks")
        return element["text"], buttons

    def _message(self, id, place):
        return {"type": "message", "ts": _ts(id), **({"thread_ts": _ts(place.thread)} if place.thread else {})}


def _rich_text(text):
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
    return {"type": "rich_text", "elements": [section]}


def _as_read(post):
    block = _rich_text(post.text) | {"block_id": post.mark or "Xy7"}
    return {"type": "message", "ts": _ts(post.id), "user": f"U{BOT}", "bot_id": f"B{BOT}", "blocks": [block]}


def _ts(number):
    return f"{number}.000100"


def _number(ts):
    return ts and int(ts.partition(".")[0])


def _place(channel, form):
    return Place(int(channel[1:]), _number(form.get("thread_ts")), private=channel.startswith("D"))
