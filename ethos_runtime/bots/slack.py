"""Slack, through slack-sdk and Socket Mode, which needs no public address."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from weakref import WeakValueDictionary

import aiohttp
from cachetools import LRUCache
from yarl import URL

from ..concurrency import settle, stop
from ..errors import ConfigError, EthosError
from ..providers import trusted_authorities
from ..tools import Attachment
from .messages import UNKNOWN_MEDIA_TYPE, Chat, ChatFile, ChatMessage, ChatUser, Press, Quote
from .service import Button, PostKey, Receiver, needing_extra, skipping_unreadable
from .slack_markup import Json, attachment_markup, escape, plain, posted_markup, typed_markup

with needing_extra("slack"):
    from slack_sdk.errors import SlackApiError
    from slack_sdk.http_retry import builtin_async_handlers as retries
    from slack_sdk.socket_mode.aiohttp import SocketModeClient
    from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
    from slack_sdk.socket_mode.request import SocketModeRequest
    from slack_sdk.web.async_client import AsyncWebClient

log = logging.getLogger("ethos_runtime")

# Any other kind of message is an edit, a deletion, a bot's post or a notice such as a join.
_SPOKEN = (None, "file_share", "thread_broadcast", "me_message")
_USER_MENTION = re.compile(r"<@(\w+)(?:\|[^>]*)?>")
_RETRIES = 4
_POST_PAUSES = (0.5, 1, 2, 4)
_CLOCK_SLACK_SECONDS = 60
_HISTORY_PAGE = 200
_KNOWN_KEYS = 1000
_LAST_ACK_SECONDS = 1
_KNOWN_NAMES = 10_000
_NOTIFICATION_CHARS = 300
# Slack allows about 50 edits a minute in a whole workspace, and each draft that is shown leads to one edit.
_SECONDS_PER_DRAFT = 1.5
_DRAFTS_AT_ONCE = 6


class Slack:
    """The Slack side of a `Bot`. It takes the bot token (xoxb-...) and the app-level token (xapp-...)."""

    name = "slack"
    limit = 3000
    comment_wait = 0.0
    identity: ChatUser

    def __init__(self, token: str, app_token: str, *, api_url: str | None = None) -> None:
        self.token, self._app_token = token, app_token
        handlers = [
            retries.AsyncRateLimitErrorRetryHandler(_RETRIES),
            retries.AsyncServerErrorRetryHandler(_RETRIES),
            retries.AsyncConnectionErrorRetryHandler(_RETRIES),
        ]
        self._web = AsyncWebClient(token, base_url=api_url or AsyncWebClient.BASE_URL, retry_handlers=handlers)
        self._names: LRUCache[str, str] = LRUCache(_KNOWN_NAMES)
        # By channel and message, the keys of the latest posts, which an edit must not take away.
        self._keys: LRUCache[tuple[str, str], str] = LRUCache(_KNOWN_KEYS)
        self._reading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._drafts_booked_until = 0.0

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        authorities = trusted_authorities()
        # The socket has a session of its own, and takes this setting from the web client.
        self._web.ssl = None if isinstance(authorities, bool) else authorities
        timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=60)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=authorities), timeout=timeout
        ) as self._http:
            self._web.session = self._http
            try:
                account = await self._web.auth_test()
                self.identity = ChatUser(account["user_id"], str(account["user"] or account["user_id"]))
                # The socket client would try a refused token again for ever.
                self._socket_url = (await self._web.apps_connections_open(app_token=self._app_token))["url"]
            except SlackApiError as error:
                raise ConfigError(
                    f"Slack does not accept the bot's tokens ({error.response.get('error')}). Check the bot token "
                    "(xoxb-...) and the app-level token (xapp-...), which needs the scope connections:write."
                ) from None
            yield

    async def listen(self, receive: Receiver) -> None:
        async def take(request: SocketModeRequest) -> None:
            keeping = None
            with skipping_unreadable(self, receive, lambda: _chat_of(request.payload["event"])):
                if event := await self._read(request):
                    keeping = receive(event)
            if keeping:
                await asyncio.wait([keeping])
            await socket.send_socket_mode_response({"envelope_id": request.envelope_id})

        async def on_request(_: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
            if is_listening:  # Slack sends again whatever is not acknowledged within 3 seconds
                taking.add(task := asyncio.create_task(take(request)))
                task.add_done_callback(taking.discard)
                await task

        is_listening, taking = True, set[asyncio.Task[None]]()
        socket = SocketModeClient(self._app_token, web_client=self._web)
        socket.wss_uri = self._socket_url
        socket.socket_mode_request_listeners.append(on_request)
        try:
            await socket.connect()  # type: ignore[no-untyped-call]
            await asyncio.Future()
        finally:
            is_listening = False
            try:
                await settle(taking, _LAST_ACK_SECONDS)
            finally:
                await stop(taking)
                await socket.close()  # type: ignore[no-untyped-call]

    async def thread_opener(self, chat: Chat) -> ChatMessage:
        thread = await self._web.conversations_replies(channel=chat.id, ts=str(chat.thread), limit=1)
        return await self._message(chat, thread["messages"][0])

    async def send(self, chat: Chat, text: str, buttons: Sequence[Button], key: PostKey) -> str:
        """Slack takes no key. But it keeps a block's id, by which a post that is in doubt can be found."""
        began, pauses, since = time.time(), iter(_POST_PAUSES), key.tried_since
        while True:
            if since is not None and (message := await self._find(chat, key.id, since)):
                await self._web.chat_update(channel=chat.id, ts=message, **_content(text, buttons, key.id))
                break
            try:
                message = await self._post(chat, _content(text, buttons, key.id))
                break
            except (SlackApiError, aiohttp.ClientConnectionError) as error:
                is_refusal = isinstance(error, SlackApiError) and error.response.status_code < 500
                if is_refusal or (pause := next(pauses, None)) is None:
                    raise
                since = since or began
                await asyncio.sleep(pause)
        self._keys[chat.id, message] = key.id
        return message

    async def _post(self, chat: Chat, content: Json) -> str:
        # The library would try again after a failure without a look at whether Slack took the post.
        web = copy(self._web)
        web.retry_handlers = [retries.AsyncRateLimitErrorRetryHandler(_RETRIES)]
        sent = await web.chat_postMessage(
            channel=chat.id, thread_ts=chat.thread, unfurl_links=False, unfurl_media=False, **content
        )
        return str(sent["ts"])

    async def _find(self, chat: Chat, key: str, since: float) -> str | None:
        """None if Slack will not say, since a post that is doubled is better than one that is lost."""
        web, oldest = self._web, f"{since - _CLOCK_SLACK_SECONDS:.6f}"
        read = partial(web.conversations_replies, ts=chat.thread) if chat.thread else web.conversations_history
        try:
            async for page in await read(channel=chat.id, oldest=oldest, limit=_HISTORY_PAGE):
                for message in page["messages"]:
                    ids = [block.get("block_id", "") for block in message.get("blocks", ())]
                    if message.get("user") == self.identity.id and any(id.startswith(key) for id in ids):
                        return str(message["ts"])
        except SlackApiError as error:
            log.warning("Slack did not give the history of %s, so a post may be doubled: %s", chat.id, error)
        return None

    async def edit(self, chat: Chat, message: str, text: str) -> None:
        await self._web.chat_update(
            channel=chat.id, ts=message, **_content(text, key=self._keys.get((chat.id, message)))
        )

    async def delete(self, chat: Chat, message: str) -> None:
        await self._web.chat_delete(channel=chat.id, ts=message)

    async def upload(self, chat: Chat, file: Attachment, key: PostKey) -> None:
        if key.tried_since is None or not await self._find(chat, key.id, key.tried_since):
            caption = _content(str(file.name), key=key.id)["blocks"]  # which is there to hold the key
            await self._web.files_upload_v2(
                channel=chat.id, thread_ts=chat.thread, file=bytes(file.data), filename=file.name, blocks=caption
            )

    async def show_typing(self, chat: Chat) -> None:
        """Slack's Web API has no such call for an ordinary bot."""

    def literal(self, text: str) -> str:
        return text

    def edit_interval(self, chat: Chat) -> float:
        return _SECONDS_PER_DRAFT

    def allows_draft(self) -> bool:
        now = time.monotonic()
        booked_until = max(self._drafts_booked_until, now) + _SECONDS_PER_DRAFT
        if has_room := booked_until <= now + _DRAFTS_AT_ONCE * _SECONDS_PER_DRAFT:
            self._drafts_booked_until = booked_until
        return has_room

    async def _read(self, request: SocketModeRequest) -> ChatMessage | Press | None:
        payload = request.payload
        if request.type == "events_api":
            event = payload["event"]
            spoken = event["type"] == "message" and event.get("subtype") in _SPOKEN
            if spoken and "user" in event and "bot_id" not in event:
                # Looking a name up takes time, in which the channel's next message must not pass this one.
                async with self._reading.setdefault(event["channel"], asyncio.Lock()):
                    return await self._message(_chat_of(event), event)
        elif request.type == "slash_commands":
            return ChatMessage(
                chat=_chat(payload["channel_id"], payload["user_id"], None),
                id=payload["trigger_id"],
                sender=await self._person(payload["user_id"]),
                text=f"{payload['command']} {plain(payload.get('text', ''))}".strip(),
                addressed=True,
            )
        elif request.type == "interactive" and payload["type"] == "block_actions" and "message" in payload:
            return await self._press(payload)
        return None

    async def _message(self, chat: Chat, message: Json) -> ChatMessage:
        # A webhook's post has no user.
        if "user" in message:
            sender = await self._person(message["user"])
        else:
            sender = ChatUser(message["bot_id"], message.get("username", "app"))
        is_own, is_from_app = sender.id == self.identity.id, "bot_id" in message
        markup = (posted_markup if is_own or is_from_app else typed_markup)(message)
        own_mention, in_own_thread = f"<@{self.identity.id}>", message.get("parent_user_id") == self.identity.id
        said = ChatMessage(
            chat=chat,
            # Unlike `event_id`, it is also the same in every kind of event that tells of this message.
            id=message["ts"],
            sender=sender,
            text=await self._with_names(markup.strip().removeprefix(own_mention).strip()),
            addressed=chat.private or own_mention in markup or in_own_thread,
            files=self._files(message),
            untrusted=[await self._quote(attachment) for attachment in message.get("attachments", ())],
        )
        return said.quoted_as(f"a message from {sender.name}") if is_from_app and not is_own else said

    async def _quote(self, attachment: Json) -> Quote:
        is_forward = attachment.get("is_share") or attachment.get("is_msg_unfurl")
        author = attachment.get("author_name") or "someone"
        source = f"a message forwarded from {author}" if is_forward else "an embed"
        return Quote(source, await self._with_names(attachment_markup(attachment)), self._files(attachment))

    async def _press(self, payload: Json) -> Press:
        message, user = payload["message"], payload["user"]["id"]
        # A message in the channel gets a `thread_ts`, its own, once somebody replies to it.
        thread = message.get("thread_ts") if message.get("thread_ts") != message["ts"] else None
        chat = _chat(payload["channel"]["id"], user, thread)

        async def acknowledge(text: str | None) -> None:
            if text:
                await self._web.chat_postEphemeral(channel=chat.id, thread_ts=thread, user=user, **_content(text))

        presser, data = await self._person(user), payload["actions"][0]["action_id"]
        return Press(chat=chat, message=message["ts"], presser=presser, data=data, acknowledge=acknowledge)

    async def _person(self, id: str) -> ChatUser:
        if id not in self._names:
            try:
                profile = (await self._web.users_info(user=id))["user"]["profile"]
            except (SlackApiError, aiohttp.ClientError, TimeoutError):
                log.warning("Slack did not give the name of %s. The bot needs the scope users:read.", id)
                return ChatUser(id, id)
            self._names[id] = profile.get("display_name") or profile.get("real_name") or id
        return ChatUser(id, self._names[id])

    async def _with_names(self, text: str) -> str:
        names = {id: (await self._person(id)).name for id in set(_USER_MENTION.findall(text))}
        return plain(_USER_MENTION.sub(lambda mention: f"@{escape(names[mention[1]])}", text))

    def _files(self, message: Json) -> list[ChatFile]:
        return [
            ChatFile(
                name=file.get("name") or "file",
                media_type=file.get("mimetype") or UNKNOWN_MEDIA_TYPE,
                size=file.get("size") or 0,
                ref=file.get("url_private", ""),
            )
            for file in message.get("files", ())
        ]

    async def download(self, ref: str) -> bytes:
        # A file that is only linked from another service has that service's address, which must not get the token.
        url, api = URL(ref), URL(self._web.base_url)
        if not url.absolute or url.origin() not in (api.origin(), URL(f"https://files.{api.host}")):
            raise EthosError("Slack does not host this file.")
        headers = {"Authorization": f"Bearer {self.token}"}
        async with self._http.get(url, headers=headers, allow_redirects=False, proxy=self._web.proxy) as response:
            if response.status >= 404:
                response.raise_for_status()
            if response.status != 200:  # without the scope, it sends us to its sign-in page
                raise EthosError(f"Slack answered {response.status}. The bot needs the scope files:read.")
            return await response.read()


def _chat(channel: str, user: str, thread: str | None) -> Chat:
    private = channel.startswith("D")
    return Chat((user, channel) if private else (channel,), thread, private=private)


def _chat_of(message: Json) -> Chat:
    return _chat(message["channel"], message["user"], message.get("thread_ts"))


def _content(text: str, buttons: Sequence[Button] = (), key: str | None = None) -> Json:
    """Slack looks for no markup in a text element of a rich text block. `text` is what a notification shows."""
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
    blocks: list[Json] = [{"type": "rich_text", "elements": [section]}]
    if key:  # Slack wants a new id with each edit
        blocks[0]["block_id"] = f"{key}-{secrets.token_hex(4)}"
    if buttons:
        blocks.append({"type": "actions", "elements": [_button(button) for button in buttons]})
    return {"blocks": blocks, "text": escape(text[:_NOTIFICATION_CHARS]), "parse": "none", "link_names": False}


def _button(button: Button) -> Json:
    return {"type": "button", "text": {"type": "plain_text", "text": button.label}, "action_id": button.data}
