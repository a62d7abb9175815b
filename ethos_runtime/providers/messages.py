"""A conversation, in a form that every provider can be given.

`provider_data` is whatever a provider needs back unchanged, such as a signature. It must be JSON, and it is
replayed only to the model that made it.
"""

import base64
from collections.abc import Mapping
from typing import Any, Literal

import attrs
from attrs import field, frozen

from ..image import Image as Image

# Who wrote a message. A job's text and the runtime's notes to the model have the user's role, and are not a person's.
Origin = Literal["person", "model", "tool", "runtime", "job"]

_ORIGIN_BY_ROLE: dict[str, Origin] = {"user": "person", "assistant": "model", "tool": "tool"}
# How the runtime's notes began in the rows of 0.1 and 0.2, which have no `origin`.
_OLD_NOTES = (
    "[From the runtime, not from a user] ",
    "[The user took back an earlier turn's work. ",
    "The turn ended before it could pause, so nothing is held. ",
    "That answer does not fit the schema: ",
    "Your reply was blank. Go on, or give your answer.",
    "You wrote a tool call as text, so nothing ran. ",
)


@frozen(kw_only=True)
class Text:
    """Words in a message."""

    text: str
    provider_data: Any = None


@frozen(kw_only=True)
class Thinking:
    """A model's reasoning, which is not part of its answer."""

    text: str
    provider_data: Any = None


@frozen(kw_only=True)
class ToolUse:
    """A call that a model made."""

    id: str
    name: str
    args: dict[str, Any]
    provider_data: Any = None


@frozen(kw_only=True)
class ToolReply:
    """The result of a call, as the model reads it."""

    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    # Whether compaction is to keep the text. A provider can ignore it.
    pinned: bool = False


@frozen(kw_only=True)
class Document:
    """A PDF in a user's message. Only a provider whose `takes_pdfs` says so is ever given one."""

    data: bytes = field(repr=False)
    name: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


Part = Text | Thinking | Image | Document | ToolUse | ToolReply


@frozen(kw_only=True)
class AttachedFile:
    """A file that came with a message. Tools read it at `path`, and a small text file has its `text` here too."""

    path: str
    media_type: str
    size: int
    text: str | None = None
    # What the model should know about the text, or about why there is none.
    note: str | None = None
    # Whose the file is, if it is not the sender's own.
    untrusted_source: str | None = None


@frozen(kw_only=True)
class Message:
    """A `tool` message holds one ToolReply. `model` is who wrote an `assistant` message.

    A provider can ignore `sender_name` and `files`: in a request, the message's text says all of that.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    model: str | None = None
    sender: str | None = None
    turn: str | None = None
    sender_name: str | None = None
    files: tuple[AttachedFile, ...] = ()
    origin: Origin = field(default=attrs.Factory(lambda self: _ORIGIN_BY_ROLE.get(self.role), takes_self=True))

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
    "document": Document,
    "tool_use": ToolUse,
    "tool_reply": ToolReply,
}
_TAGS = {cls: tag for tag, cls in _PARTS.items()}
_FIELDS: dict[type, tuple[str, ...]] = {cls: tuple(attrs.fields_dict(cls)) for cls in (Message, AttachedFile, *_TAGS)}


def message_to_dict(message: Message) -> dict[str, Any]:
    """The JSON form in which stores keep a message."""
    record = _present(message, Message)
    record["parts"] = list(map(_part_to_dict, message.parts))
    if record.pop("files"):
        record["files"] = [_present(file, AttachedFile) for file in message.files]
    return record


def message_from_dict(record: Mapping[str, Any]) -> Message:
    """The message that `message_to_dict` gave this record for."""
    fields = {**record, "parts": tuple(map(_part_from_dict, record["parts"]))}
    if "files" in record:
        fields["files"] = tuple(AttachedFile(**file) for file in record["files"])
    message = Message(**fields)
    if "origin" not in record and message.role == "user" and not message.sender and message.text.startswith(_OLD_NOTES):
        return attrs.evolve(message, origin="runtime")
    return message


def _present(record: object, cls: type) -> dict[str, Any]:
    return {name: value for name in _FIELDS[cls] if (value := getattr(record, name)) is not None}


def _part_to_dict(part: Part) -> dict[str, Any]:
    record = {"type": _TAGS[type(part)], **_present(part, type(part))}
    if isinstance(part, Image | Document):
        record["data"] = part.base64
    elif isinstance(part, ToolReply):
        record["images"] = list(map(_part_to_dict, part.images))
        if not part.pinned:
            del record["pinned"]
    return record


def _part_from_dict(record: Mapping[str, Any]) -> Part:
    fields = dict(record)
    cls = _PARTS[fields.pop("type")]
    if cls is Image or cls is Document:
        fields["data"] = base64.b64decode(fields["data"])
    elif cls is ToolReply:
        fields["images"] = tuple(map(_part_from_dict, fields["images"]))
    return cls(**fields)
