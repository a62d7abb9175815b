"""Telegram, through aiogram and long polling."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from aiohttp import ClientResponseError
from yarl import URL

from ..errors import ConfigError, EthosError
from ..tools import Attachment
from .messages import Chat, ChatEvent, ChatMove, ChatUser, Press
from .service import Button, PostKey, Receiver, describe_without_token, needing_extra, skipping_unreadable
from .telegram_updates import Json, TelegramReader, chat_of, person_of

with needing_extra("telegram"):
    import aiogram
    from aiogram import exceptions, methods, types
    from aiogram.client.telegram import TelegramAPIServer
    from aiogram.utils.token import TokenValidationError

log = logging.getLogger("ethos_runtime")

_RETRY_PAUSES = (0.5, 2, 5, 15)
_POLL_SECONDS = 25
_PAUSE_AFTER_FAILED_POLL = 5
_PATIENCE_SECONDS = 0.5
_DOWNLOAD_SECONDS = 120
_MENTION = re.compile(r"(?<![A-Za-z0-9_])@\w+")
# Telegram ignores a message's entities past about 100.
_MOST_ENTITIES = 50
_NO_PREVIEW = types.LinkPreviewOptions(is_disabled=True)
_BAD_TOKEN = "Telegram does not accept the bot's token. Get one from @BotFather."
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_FILES_OUT_OF_REACH = (
    "I cannot reach the files of my Bot API server. My owner must run it with --local, and let me read its folder."
)


class Telegram:
    """The Telegram side of a `Bot`. `api_url` is the address of your own Bot API server, if you run one."""

    name = "telegram"
    limit = 4096
    comment_wait = 0.3
    identity: ChatUser

    def __init__(self, token: str, *, api_url: str | None = None) -> None:
        self.token, self._api_url = token, api_url
        try:
            self._bot = aiogram.Bot(token)
        except TokenValidationError:
            raise ConfigError(_BAD_TOKEN) from None
        if api_url:
            self._bot.session.api = TelegramAPIServer.from_base(api_url)
        self._bot.session.middleware(_retry)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with self._bot:
            try:
                me = await self._bot.get_me()
            except (exceptions.TelegramUnauthorizedError, exceptions.TelegramNotFound):
                raise ConfigError(_BAD_TOKEN) from None
            self.identity = ChatUser(str(me.id), me.full_name)
            self._reader = TelegramReader(self.identity, str(me.username))
            yield

    async def listen(self, receive: Receiver) -> None:
        """An offset confirms all updates before it, so it stays at the first one that is not yet safe."""
        unsafe: dict[int, asyncio.Future[None]] = {}
        unseen = None
        while True:
            for update in await self._poll(min(unsafe, default=unseen)):
                # After a week with no updates Telegram numbers them anew, so a lower id can be a new one.
                if unsafe and unseen and min(unsafe) <= update["update_id"] < unseen:
                    continue
                unseen = update["update_id"] + 1
                with skipping_unreadable(self, receive, partial(chat_of, update.get("message", {}))):
                    if event := self._read(update):
                        unsafe[update["update_id"]] = receive(event)
            if unsafe:  # a slow middleware in one chat must not keep the other chats waiting
                await asyncio.wait(unsafe.values(), timeout=_PATIENCE_SECONDS)
            unsafe = {id: keeping for id, keeping in unsafe.items() if not keeping.done()}

    async def thread_opener(self, chat: Chat) -> None:
        """A forum topic hangs from no message."""

    async def send(self, chat: Chat, text: str, buttons: Sequence[Button], key: PostKey) -> str:
        """The Bot API takes no key, and lets no bot read a chat's history."""
        rows = [[types.InlineKeyboardButton(text=button.label, callback_data=button.data)] for button in buttons]
        keyboard = types.InlineKeyboardMarkup(inline_keyboard=rows) if rows else None
        sent = await self._bot.send_message(**_target(chat), **_content(text), reply_markup=keyboard)
        return str(sent.message_id)

    async def edit(self, chat: Chat, message: str, text: str) -> None:
        try:
            await self._bot.edit_message_text(chat_id=chat.id, message_id=int(message), **_content(text))
        except exceptions.TelegramBadRequest as error:
            if "message is not modified" not in error.message:  # Telegram has no code for this
                raise

    async def delete(self, chat: Chat, message: str) -> None:
        await self._bot.delete_message(chat.id, int(message))

    async def upload(self, chat: Chat, file: Attachment, key: PostKey) -> None:
        # Always as a document, since Telegram would compress a photo.
        document = types.BufferedInputFile(file.data, str(file.name))
        await self._bot.send_document(**_target(chat), document=document)

    async def show_typing(self, chat: Chat) -> None:
        await self._bot.send_chat_action(**_target(chat), action="typing")

    def literal(self, text: str) -> str:
        return text

    def edit_interval(self, chat: Chat) -> float:
        # A group, whose id is negative, allows about 20 messages a minute.
        return 3 if chat.id.startswith("-") else 1

    def allows_draft(self) -> bool:
        return True

    async def _poll(self, offset: int | None) -> list[Json]:
        request = _GetRawUpdates(offset=offset, timeout=_POLL_SECONDS, allowed_updates=["message", "callback_query"])
        try:
            return await self._bot(request, request_timeout=2 * _POLL_SECONDS)
        except exceptions.TelegramUnauthorizedError:
            raise ConfigError(_BAD_TOKEN) from None
        except exceptions.AiogramError as error:
            log.warning("Could not get updates from Telegram: %s", describe_without_token(self, error))
            await asyncio.sleep(_PAUSE_AFTER_FAILED_POLL)
            return []

    def _read(self, update: Json) -> ChatEvent | None:
        match update:
            # Both the group and the supergroup are told, in either order.
            case {"message": {"chat": {"id": old}, "migrate_to_chat_id": new}}:
                return ChatMove(str(old), str(new))
            case {"message": {"chat": {"id": new}, "migrate_from_chat_id": old}}:
                return ChatMove(str(old), str(new))
            case {"message": message}:
                return self._reader.read(message)
            case {"callback_query": {"message": _} as query}:
                return self._press(query)
        return None

    def _press(self, query: Json) -> Press:
        async def acknowledge(text: str | None) -> None:
            await self._bot.answer_callback_query(query["id"], text, show_alert=bool(text))

        return Press(
            chat=chat_of(query["message"]),
            message=str(query["message"]["message_id"]),
            presser=person_of(query["from"]),
            data=query.get("data", ""),
            acknowledge=acknowledge,
        )

    async def download(self, ref: str) -> bytes:
        try:
            path = str((await self._bot.get_file(ref)).file_path)
        except exceptions.TelegramBadRequest as error:  # as for any file over 20 MB
            raise EthosError(f'Telegram answered "{error.message}".') from None
        if self._is_on_this_disk(Path(path)):
            try:
                return await asyncio.to_thread(Path(path).read_bytes)
            except PermissionError:
                raise EthosError(_FILES_OUT_OF_REACH) from None
        try:
            await self._bot.download_file(path, data := BytesIO(), timeout=_DOWNLOAD_SECONDS)
        except ClientResponseError as error:
            # The official server has no route for downloads, though a proxy in front of it may.
            if self._api_url and error.status == 404:
                raise EthosError(_FILES_OUT_OF_REACH) from None
            raise
        return data.getvalue()

    def _is_on_this_disk(self, path: Path) -> bool:
        """With --local, a Bot API server gives a file's whole path, in a folder that is named after the token.

        A server on another host is believed only about that folder, or it could have any file of ours read.
        """
        if not (self._api_url and path.is_absolute() and os.path.isfile(path)):
            return False
        return URL(self._api_url).host in _THIS_MACHINE or self.token in path.resolve().parts


class _GetRawUpdates(methods.TelegramMethod[list[Json]]):
    """getUpdates with the updates left as JSON. aiogram's own fails for all of them if it cannot parse one."""

    __returning__ = list[Json]
    __api_method__ = "getUpdates"

    offset: int | None
    timeout: int
    allowed_updates: list[str]


async def _retry(make_request: Any, bot: Any, method: Any) -> Any:
    try:
        for pause in _RETRY_PAUSES:
            try:
                return await make_request(bot, method)
            except exceptions.TelegramRetryAfter as error:
                await asyncio.sleep(error.retry_after)
            except exceptions.TelegramMigrateToChat as error:
                if hasattr(method, "message_id"):  # in the supergroup, that number is another message's
                    raise
                method = method.model_copy(update={"chat_id": error.migrate_to_chat_id})
            except exceptions.TelegramEntityTooLarge:  # aiogram counts it among the network errors
                raise
            except (exceptions.TelegramNetworkError, exceptions.TelegramServerError):
                await asyncio.sleep(pause)
        return await make_request(bot, method)
    except exceptions.ClientDecodeError:  # its text holds the whole answer, with people's words
        raise exceptions.AiogramError("Telegram's answer could not be read.") from None


def _target(chat: Chat) -> dict[str, Any]:
    return {"chat_id": chat.id, "message_thread_id": int(chat.thread) if chat.thread else None}


def _content(text: str) -> dict[str, Any]:
    """Telegram finds an @name even in plain text, and pings its owner, unless the name is marked as code."""
    spans = [mention.span() for mention in _MENTION.finditer(text)]
    if len(spans) > _MOST_ENTITIES:
        spans = [(spans[0][0], spans[-1][1])]
    entities = [
        types.MessageEntity(type="code", offset=_units(text[:start]), length=_units(text[start:end]))
        for start, end in spans
    ]
    return {"text": text, "entities": entities or None, "link_preview_options": _NO_PREVIEW}


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
