"""A conversation, in a form that every provider can be given.

`provider_data` is whatever a provider needs back unchanged, such as a signature. It must be JSON, and it is
replayed only to the model that made it.
"""

import base64
import re
from collections.abc import Mapping
from typing import Any, Literal

import attrs
from attrs import field, frozen

_IMAGE_FORMATS = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL)
_IMAGE_TYPES = {f"image/{name}" for name in _IMAGE_FORMATS.groupindex}


@frozen(kw_only=True)
class Text:
    text: str
    provider_data: Any = None


@frozen(kw_only=True)
class Thinking:
    text: str
    provider_data: Any = None


@frozen(kw_only=True)
class Image:
    data: bytes = field(repr=False)
    media_type: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def sendable(self, max_bytes: int) -> "Image | Text":
        """The image under its true type, or a note in place of one that would get every later request refused."""
        found = _IMAGE_FORMATS.match(self.data)
        media_type = f"image/{found.lastgroup}" if found else self.media_type
        if media_type not in _IMAGE_TYPES or not self.data:
            return Text(text="[An image was left out: it is not a PNG, JPEG, GIF or WebP file.]")
        if len(self.data) > max_bytes:
            return Text(text=f"[An image was left out: it is over {max_bytes:,} bytes.]")
        return Image(data=self.data, media_type=media_type)


@frozen(kw_only=True)
class ToolUse:
    id: str
    name: str
    args: dict[str, Any]
    provider_data: Any = None


@frozen(kw_only=True)
class ToolReply:
    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Part = Text | Thinking | Image | ToolUse | ToolReply


@frozen(kw_only=True)
class Message:
    """A `tool` message holds one ToolReply. `model` is who wrote an `assistant` message."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    model: str | None = None
    sender: str | None = None
    turn: str | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text | ToolReply))

    @property
    def calls(self) -> list[ToolUse]:
        return [part for part in self.parts if isinstance(part, ToolUse)]


_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "thinking": Thinking,
    "image": Image,
    "tool_use": ToolUse,
    "tool_reply": ToolReply,
}
_TAGS = {cls: tag for tag, cls in _PARTS.items()}


def message_to_dict(message: Message) -> dict[str, Any]:
    """The JSON form in which stores keep a message."""
    return _present(message) | {"parts": [_part_to_dict(part) for part in message.parts]}


def message_from_dict(record: Mapping[str, Any]) -> Message:
    return Message(**{**record, "parts": tuple(map(_part_from_dict, record["parts"]))})


def _present(record: Message | Part) -> dict[str, Any]:
    return {name: value for name, value in attrs.asdict(record, recurse=False).items() if value is not None}


def _part_to_dict(part: Part) -> dict[str, Any]:
    record = {"type": _TAGS[type(part)], **_present(part)}
    if isinstance(part, Image):
        record["data"] = part.base64
    elif isinstance(part, ToolReply):
        record["images"] = [_part_to_dict(image) for image in part.images]
    return record


def _part_from_dict(record: Mapping[str, Any]) -> Part:
    fields = dict(record)
    cls = _PARTS[fields.pop("type")]
    if cls is Image:
        fields["data"] = base64.b64decode(fields["data"])
    elif cls is ToolReply:
        fields["images"] = tuple(map(_part_from_dict, fields["images"]))
    return cls(**fields)
