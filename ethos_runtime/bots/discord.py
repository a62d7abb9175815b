"""Discord, through discord.py and the gateway."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from io import BytesIO
from typing import Any

import aiohttp
from yarl import URL

from ..errors import ConfigError
from ..providers import trusted_authorities
from ..tools import Attachment
from .messages import Chat, ChatMessage, ChatUser, Press
from .service import Button, PostKey, Receiver, needing_extra, skipping_unreadable

with needing_extra("discord"):
    import discord

    from .discord_messages import chat_of, chat_of_message, person_of, read

_MARKDOWN = re.compile(r"[\\*_~|`\[<>#]|^-", re.MULTILINE)
# Any other type is a notice, such as a pin, the end of a poll or the empty message that opens a thread.
_SPOKEN = (discord.MessageType.default, discord.MessageType.reply)


class Discord:
    """The Discord side of a `Bot`. discord.py keeps `api_url` in a global, so it holds for the whole process."""

    name = "discord"
    limit = 2000
    comment_wait = 0.0
    identity: ChatUser

    def __init__(self, token: str, *, api_url: str | None = None) -> None:
        self.token, self._api_url = token, api_url

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        if self._api_url:
            discord.http.Route.BASE = self._api_url.rstrip("/")
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        async with _GatewayClient(self) as self._client:
            try:
                await self._client.login(self.token)
            except discord.LoginFailure:
                raise ConfigError(
                    "Discord does not accept the bot's token. Get one on the Bot page of the developer portal."
                ) from None
            assert self._client.user
            self.identity = person_of(self._client.user)
            if self._api_url:
                _, gateway, _ = await self._client.http.get_bot_gateway()
                discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = URL(gateway)
            yield

    async def listen(self, receive: Receiver) -> None:
        self._client.receive = receive
        try:
            await self._client.connect()
        except discord.PrivilegedIntentsRequired:
            raise ConfigError(
                "Discord does not let the bot read messages. "
                "Turn on Message Content Intent on the Bot page of the developer portal."
            ) from None

    async def thread_opener(self, chat: Chat) -> ChatMessage | None:
        parent = self._client.get_partial_messageable(int(chat.id), guild_id=int(chat.path[0]))
        try:
            # A thread has the id of the message that it was started from.
            message = await parent.fetch_message(int(str(chat.thread)))
        except discord.NotFound:
            return None
        return read(message, self.identity)

    async def download(self, ref: str) -> bytes:
        return await self._client.http.get_from_cdn(ref)

    async def send(self, chat: Chat, text: str, buttons: Sequence[Button], key: PostKey) -> str:
        post = partial(self._channel(chat).send, text, view=_view(buttons), suppress_embeds=True)
        try:
            # For a few minutes, Discord answers a nonce that it has seen with the message that had it.
            sent = await post(nonce=key.id)
        except discord.NotFound:  # someone has deleted that message
            sent = await post()
        if key.tried_since is not None and sent.content != text.strip():
            await sent.edit(content=text, suppress=True)
        return str(sent.id)

    async def edit(self, chat: Chat, message: str, text: str) -> None:
        await self._channel(chat).get_partial_message(int(message)).edit(content=text, view=None)

    async def delete(self, chat: Chat, message: str) -> None:
        await self._channel(chat).get_partial_message(int(message)).delete()

    async def upload(self, chat: Chat, file: Attachment, key: PostKey) -> None:
        await self._channel(chat).send(file=discord.File(BytesIO(file.data), file.name), nonce=key.id)

    async def show_typing(self, chat: Chat) -> None:
        await self._channel(chat).typing()

    def literal(self, text: str) -> str:
        # discord.utils.escape_markdown leaves alone whatever stands between a link's brackets.
        return _MARKDOWN.sub(r"\\\g<0>", text)

    def edit_interval(self, chat: Chat) -> float:
        return 1.2

    def allows_draft(self) -> bool:
        return True

    def _channel(self, chat: Chat) -> discord.PartialMessageable:
        return self._client.get_partial_messageable(int(chat.thread or chat.id))


class _GatewayClient(discord.Client):
    """Turns the gateway's events into the bot's."""

    receive: Receiver

    def __init__(self, service: Discord) -> None:
        super().__init__(
            intents=discord.Intents(guilds=True, messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            connector=aiohttp.TCPConnector(limit=0, ssl=trusted_authorities()),
        )
        self._service = service
        # discord.py lets an error in one of its parsers end the connection for good, and offers no hook for that.
        parsers = self._connection.parsers
        parsers.update({event: partial(self._parse, event, parser) for event, parser in parsers.items()})

    def _parse(self, event: str, parser: Callable[[Any], None], data: Any) -> None:
        def private_chat() -> Chat | None:
            if event != "MESSAGE_CREATE" or "guild_id" in data or data["author"].get("bot"):
                return None
            return Chat((data["author"]["id"], data["channel_id"]), private=True)

        with skipping_unreadable(self._service, self.receive, private_chat):
            parser(data)

    async def on_message(self, message: discord.Message) -> None:
        with skipping_unreadable(self._service, self.receive, partial(chat_of_message, message)):
            if message.type in _SPOKEN and not message.author.bot:
                self.receive(read(message, self._service.identity))

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        if interaction.type is not discord.InteractionType.component or not interaction.message:
            return
        responded = asyncio.Event()

        async def acknowledge(text: str | None) -> None:
            if text:
                await responded.wait()
                await interaction.followup.send(text, ephemeral=True)

        keeping = self.receive(
            Press(
                chat=chat_of(interaction.channel, interaction.guild_id, interaction.user),
                message=str(interaction.message.id),
                presser=person_of(interaction.user),
                data=str(dict(interaction.data or {}).get("custom_id")),
                acknowledge=acknowledge,
            )
        )
        try:
            await asyncio.wait([keeping])
            # This fails once 3 seconds have passed, or if another worker has responded. The press counts all the same.
            with suppress(discord.HTTPException):
                await interaction.response.defer()
        finally:
            responded.set()


def _view(buttons: Sequence[Button]) -> discord.ui.View:
    view = discord.ui.View(timeout=None)
    for button in buttons:
        view.add_item(discord.ui.Button(label=button.label, custom_id=button.data))
    # Presses arrive through `on_interaction`, in any process. The library keeps every view that is not stopped.
    view.stop()
    return view
