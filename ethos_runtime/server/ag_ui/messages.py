"""Reads AG-UI's messages. They come as plain JSON, so that one odd old message cannot make a whole run invalid."""

from collections.abc import Mapping
from typing import Any

from ..chats import NOT_INLINE, ChatEntry, EncodedFile, Part, Unusable, parts_of


def entry_of(index: int, message: Mapping[str, Any]) -> ChatEntry | None:
    """None for what is no part of the talk, such as reasoning. A page may not instruct the agent, either."""
    if (role := message.get("role")) not in ("user", "assistant", "tool"):
        return None
    parts = parts_of(message.get("content"), _part)
    return ChatEntry(place=f"messages[{index}]", role=role, parts=parts, name=message.get("name"))


def _part(part: object) -> Part:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"source": {"type": "data", "value": str(data), **source}, **rest}:
            about = metadata if isinstance(metadata := rest.get("metadata"), dict) else {}
            return EncodedFile(data, source.get("mimeType") or source.get("mime_type"), about.get("filename"))
        case {"source": _}:
            return NOT_INLINE
    return Unusable("A message's content can be only text and files.")
