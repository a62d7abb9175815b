"""Reads Telegram's messages from their JSON.

aiogram's types refuse a whole message for one missing field, and Telegram does leave out fields that it documents as
required, such as the name of a forward's hidden author.
"""

import re
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from .messages import ANONYMOUS, UNKNOWN_MEDIA_TYPE, Chat, ChatFile, ChatMessage, ChatUser, lines_of, linked

Json = dict[str, Any]

_FILE_KINDS = ("document", "animation", "audio", "voice", "voice_note", "video", "video_note")
_KINDS_NOT_SHOWN = ("story", "game", "invoice", "paid_media", "giveaway", "giveaway_winners")
_RICH_TEXT_FIELDS = ("summary", "label", "text", "alternative_text", "expression", "button", "caption", "credit")


class TelegramReader:
    """Makes the bot's messages out of Telegram's, for the bot with this `username`."""

    def __init__(self, bot: ChatUser, username: str) -> None:
        self._bot = bot
        self._own_mention = re.compile(rf"@{username}\b", re.IGNORECASE)
        self._opening_mention = re.compile(rf"^(/\w+)?@{username}\b", re.IGNORECASE)

    def read(self, message: Json) -> ChatMessage | None:
        """None for another bot's message, and for a notice such as a pin or a join, which holds nothing."""
        said = self._content(message)
        if _is_from_bot(message) or not (said.text or said.all_files or said.untrusted):
            return None
        earlier = self._replied(message)
        replies_to_bot = bool(earlier and earlier.sender.id == self._bot.id)
        return evolve(
            said,
            text=self._opening_mention.sub(r"\1", said.text).strip(),
            addressed=bool(said.chat.private or replies_to_bot or self._own_mention.search(said.text)),
            replies_to=earlier,
            in_series="media_group_id" in message or "forward_origin" in message,
        )

    def _content(self, message: Json) -> ChatMessage:
        said = ChatMessage(
            chat=chat_of(message),
            id=str(message["message_id"]),
            sender=_sender(message),
            text=_text(message),
            addressed=False,
            files=list(self._files(message)),
        )
        if "forward_origin" in message:
            return said.quoted_as(f"a message forwarded from {_author(message['forward_origin'])}")
        return said

    def _replied(self, message: Json) -> ChatMessage | None:
        passage = message.get("quote", {}).get("text", "")
        if elsewhere := message.get("external_reply"):
            # Of a message in another chat, Telegram gives the media and the quoted passage.
            author = ChatUser("", f"{_author(elsewhere.get('origin', {}))} in another chat")
            text, files = lines_of(passage, _text(elsewhere)), list(self._files(elsewhere))
            return ChatMessage(chat=chat_of(message), id="", sender=author, text=text, addressed=False, files=files)
        replied = message.get("reply_to_message")
        # In a forum, a message that replies to nothing is given as a reply to the start of its topic.
        if not replied or "forum_topic_created" in replied:
            return None
        if passage:
            replied = replied | {"quoted_passage": passage}
        return self._content(replied)

    def _files(self, message: Json) -> Iterator[ChatFile]:
        if photo := message.get("photo"):
            yield self._file(photo[-1] | {"mime_type": "image/jpeg"}, "photo.jpg")
        elif kind := next((kind for kind in _FILE_KINDS if kind in message), None):
            yield self._file(message[kind], kind)
        for block in message.get("rich_message", message).get("blocks", ()):
            yield from self._files(block)

    def _file(self, file: Json, default_name: str) -> ChatFile:
        return ChatFile(
            name=file.get("file_name") or default_name,
            media_type=file.get("mime_type") or UNKNOWN_MEDIA_TYPE,
            size=file.get("file_size") or 0,
            ref=file["file_id"],
        )


def chat_of(message: Json) -> Chat:
    # Outside a forum a chain of replies has a thread id too, but it is no conversation of its own.
    topic = message.get("message_thread_id") if message.get("is_topic_message") else None
    chat = message["chat"]
    return Chat((str(chat["id"]),), str(topic) if topic else None, private=chat["type"] == "private")


def person_of(user: Json) -> ChatUser:
    return ChatUser(str(user["id"]), _name(user))


def _is_from_bot(message: Json) -> bool:
    # With a `sender_chat`, `from` is a placeholder bot that stands for every anonymous person on Telegram.
    return "sender_chat" not in message and bool(message.get("from", {}).get("is_bot"))


def _sender(message: Json) -> ChatUser:
    if "from" in message and "sender_chat" not in message:
        return person_of(message["from"])
    chat = message.get("sender_chat") or message["chat"]
    return ChatUser(f"{ANONYMOUS}{chat['id']}", message.get("author_signature") or chat.get("title") or "Anonymous")


def _name(who: Json) -> str:
    """The name of a user, a chat or a contact."""
    return who.get("title") or " ".join(filter(None, [who.get("first_name"), who.get("last_name")])) or "someone"


def _author(origin: Json) -> str:
    known = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return origin.get("sender_user_name") or _name(known)


def _text(message: Json) -> str:
    """All that a reader sees of a message, but for its files."""
    keyboard = message.get("reply_markup", {}).get("inline_keyboard", ())
    passage = message.get("quoted_passage")
    return lines_of(
        _with_addresses(message.get("text", ""), message.get("entities", [])),
        _with_addresses(message.get("caption", ""), message.get("caption_entities", [])),
        _rich_text(message.get("rich_message")),
        _shared_thing(message),
        *(linked(button.get("text"), button["url"]) for row in keyboard for button in row if "url" in button),
        passage and f"(the reply is about this part: {passage})",
    )


def _with_addresses(text: str, entities: list[Json]) -> str:
    # Telegram counts in UTF-16 units. Going backwards leaves the offsets of earlier links as they are.
    encoded = text.encode("utf-16-le", "surrogatepass")
    for link in reversed([entity for entity in entities if entity.get("type") == "text_link"]):
        end = 2 * (link["offset"] + link["length"])
        encoded = encoded[:end] + f" ({link['url']})".encode("utf-16-le") + encoded[end:]
    return encoded.decode("utf-16-le", "replace")


def _shared_thing(message: Json) -> str | None:
    """Words for a message that is neither text nor a file."""
    match message:
        case {"location": {"latitude": latitude, "longitude": longitude}}:
            venue = message.get("venue", {})
            facts = [venue.get("title"), venue.get("address"), f"latitude {latitude}", f"longitude {longitude}"]
            return f"(sent a location: {', '.join(filter(None, facts))})"
        case {"contact": contact}:
            return f"(sent a contact: {_name(contact)}, {contact.get('phone_number', 'with no number')})"
        case {"poll": poll}:
            return lines_of(f"(sent a poll: {poll['question']})", *(f"- {one['text']}" for one in poll["options"]))
        case {"checklist": {"title": title, "tasks": tasks}}:
            items = (f"- [{'x' if task.get('completion_date') else ' '}] {task['text']}" for task in tasks)
            return lines_of(f"(sent a checklist: {title})", *items)
        case {"sticker": sticker}:
            return f"(sent a sticker: {sticker.get('emoji', 'a picture')})"
        case {"dice": dice}:
            return f"(threw {dice['emoji']} and got {dice['value']})"
    return next(
        (f"(sent something that cannot be shown: {kind})" for kind in _KINDS_NOT_SHOWN if kind in message), None
    )


def _rich_text(node: Any) -> str:
    """The text of a rich message, in which blocks hold blocks, and a text is a string, a span or a list of them."""
    if isinstance(node, list):
        return "".join(map(_rich_text, node))
    if not isinstance(node, dict):
        return node or ""
    words = " ".join(_rich_text(node[name]) for name in _RICH_TEXT_FIELDS if name in node)
    children = [*node.get("blocks", ()), *node.get("items", ()), *node.get("buttons", ())]
    rows = (" | ".join(map(_rich_text, row)) for row in node.get("cells", ()))
    return lines_of(linked(words, node.get("url")), *map(_rich_text, children), *rows)
