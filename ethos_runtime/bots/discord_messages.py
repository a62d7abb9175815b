"""Reads discord.py's messages: their text, and the forwards, embeds and components that it leaves out."""

import re
from collections.abc import Iterator
from typing import Any

import discord
from attrs import evolve

from .messages import UNKNOWN_MEDIA_TYPE, Chat, ChatFile, ChatMessage, ChatUser, Quote, lines_of, linked

_MENTION = re.compile(r"<@[!&]?(\d+)>")


def read(message: discord.Message, bot: ChatUser) -> ChatMessage:
    said, earlier = _content(message, bot), _replied(message, bot)
    # A server gives the bot a role of the same name, which people pick by mistake when they mention it.
    own_role = message.guild and message.guild.self_role
    own_ids = {int(bot.id), own_role.id} if own_role else {int(bot.id)}
    mentions_bot = not own_ids.isdisjoint(_mentioned(message))
    replies_to_bot = bool(earlier and earlier.sender.id == bot.id)
    if (opening := _MENTION.match(message.content.strip())) and int(opening[1]) in own_ids and said.text:
        said = evolve(said, text=_text(message, message.content.strip()[opening.end() :]))
    return evolve(said, addressed=bool(said.chat.private or mentions_bot or replies_to_bot), replies_to=earlier)


def chat_of(channel: Any, guild: int | None, user: discord.abc.User) -> Chat:
    if isinstance(channel, discord.Thread):
        return Chat((str(guild), str(channel.parent_id)), str(channel.id), private=False)
    return Chat((str(guild or user.id), str(channel.id)), private=guild is None)


def chat_of_message(message: discord.Message) -> Chat:
    guild = message.guild.id if message.guild else getattr(message.channel, "guild_id", None)
    return chat_of(message.channel, guild, message.author)


def person_of(user: discord.abc.User) -> ChatUser:
    return ChatUser(str(user.id), user.display_name)


def _content(message: discord.Message, bot: ChatUser) -> ChatMessage:
    # Discord does not say who wrote a forwarded message.
    forwards = [
        Quote("a forwarded message", lines_of(one.content, *_extras(one), *map(_embed, one.embeds)), _files(one))
        for one in message.message_snapshots
    ]
    embeds = [Quote("an embed", text) for text in map(_embed, message.embeds) if text]
    said = ChatMessage(
        chat=chat_of_message(message),
        id=str(message.id),
        sender=person_of(message.author),
        text=_text(message, message.content),
        addressed=False,
        files=_files(message),
        untrusted=[*forwards, *embeds],
        in_series=bool(forwards),
    )
    is_from_app = message.author.bot and said.sender.id != bot.id
    return said.quoted_as(f"a message from {said.sender.name}") if is_from_app else said


def _replied(message: discord.Message, bot: ChatUser) -> ChatMessage | None:
    earlier = message.reference.resolved if message.reference and message.type is discord.MessageType.reply else None
    return _content(earlier, bot) if isinstance(earlier, discord.Message) else None


def _text(message: discord.Message, content: str) -> str:
    """The content with names for mentions, and below it whatever else the sender put in the message."""
    names = _mentioned(message)
    text = _MENTION.sub(lambda mention: names.get(int(mention[1]), mention[0]), content.strip())
    if poll := message.poll:
        text = lines_of(text, f"(sent a poll: {poll.question})", *(f"- {answer.text}" for answer in poll.answers))
    return lines_of(text, *_extras(message))


def _mentioned(message: discord.Message) -> dict[int, str]:
    """The people and roles that it mentions, by id. discord.py sets no attribute for a list that Discord left out."""
    people = {user.id: f"@{user.display_name}" for user in getattr(message, "mentions", ())}
    return people | {role.id: f"@{role.name}" for role in getattr(message, "role_mentions", ())}


def _extras(message: discord.Message | discord.MessageSnapshot) -> Iterator[str]:
    yield from (f"(sent a sticker: {sticker.name})" for sticker in message.stickers)
    yield from map(_component, getattr(message, "components", ()))


def _component(component: object) -> str:
    """An app can lay out a whole message in components, and then it has no content."""
    match component:
        case discord.TextDisplay():
            return component.content
        case discord.Button() if component.url:
            return linked(component.label, component.url)
        case discord.SectionComponent():
            return lines_of(*map(_component, [*component.children, component.accessory]))
        case discord.ActionRow() | discord.Container():
            return lines_of(*map(_component, component.children))
    return ""


def _embed(embed: discord.Embed) -> str:
    fields = (f"{field.name}: {field.value}" for field in embed.fields)
    title = linked(embed.title, embed.url)
    return lines_of(embed.author.name, title, embed.description, *fields, embed.image.url, embed.footer.text)


def _files(message: discord.Message | discord.MessageSnapshot) -> list[ChatFile]:
    return [
        ChatFile(
            name=attachment.filename,
            media_type=(attachment.content_type or UNKNOWN_MEDIA_TYPE).partition(";")[0],
            size=attachment.size,
            ref=attachment.url,
        )
        for attachment in message.attachments
    ]
