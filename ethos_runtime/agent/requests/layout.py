"""How requests are stored, so that what repeats takes room only once.

A turn has one `request` record. Its data has three lists:

    pieces  The keys of the pieces that the turn needs. The other two lists name a piece by its index in this one.
    heads   All of a request but its messages: the model, its settings, and the pieces with its instructions, context
            and tools. Steps share a head until one of these changes.
    steps   For each step `[head, kept, *added]`, or null if it could not be recorded. Its messages are the first
            `kept` of the step before, and then those that `added` stands for: `[start, end]` is that stretch of the
            session's transcript, and a number is a piece.

Since 0.3 it also has what a replay needs. A turn that makes calls with no model has a record for this alone.

    asides   The steps whose replies did not join the conversation: summaries, and the prompts that tools sent.
    built    If middleware changed the first of the other steps: `[head, 0, *added]` for that request as it was before.
    setting  What `Setting.plain_facts` gives, and `tools`, the key of the shared list of their facts or null. It may
             also have pieces: `large_state`, `output_schema` and `script_results`.

A piece is compressed JSON under the hash of its content, and belongs to the session. It holds a text, a list of tools,
a part of the setting or a list of messages. In such a list a number is a position in the transcript, and an object is
a message that was not sent as it is stored, because compaction or middleware made or changed it, or its speaker was
named. Among its parts, `[position, index]` stands for an image or a document that the transcript has.

A long list of tools holds nobody's words, and is the same in many sessions. It is kept once for the whole store, and
a head names it by its key.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import Any, Self, TypeVar, cast

import attrs
from msgspec import Struct

from ...masking import Masker
from ...providers import ModelSettings, Price, Request, ToolSpec, encode_json, message_to_dict

T = TypeVar("T")

# The name under which shared lists of tools are kept. A session's id is printable, so none can have it.
SHARED_TOOLS = "\x1ftools"
# A larger piece is mostly an image or a document. It would hold up the event loop, and hardly shrink.
_LARGEST_COMPRESSED = 2**20
_DEFAULT_SETTINGS = ModelSettings()


class Piece(Struct, frozen=True):
    """Some JSON that requests share, and the key that it is stored under."""

    content: bytes
    key: str

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(content, hashlib.sha256(content).hexdigest()[:24])

    def packed(self) -> bytes:
        return zlib.compress(self.content, level=3 if len(self.content) <= _LARGEST_COMPRESSED else 0)


def unpack(blob: bytes) -> Any:
    return json.loads(zlib.decompress(blob))


def masked(value: T, masker: Masker) -> T:
    """A text, a message or any other part of a request, with each of its strings masked as an event's are."""
    result: object = value
    match value:
        case str():
            result = masker.mask_event(value)
        case None | int() | float():
            pass
        case Mapping():
            result = {masked(key, masker): masked(item, masker) for key, item in value.items()}
        case list():
            result = [masked(item, masker) for item in value]
        case tuple():
            result = tuple(masked(item, masker) for item in value)
        case _ if attrs.has(kind := type(value)):
            result = kind(**{field.alias: masked(getattr(value, field.name), masker) for field in attrs.fields(kind)})
    return cast(T, result)


def masked_json(value: object, masker: Masker) -> bytes:
    """The JSON of the masked value. One search of the whole is much quicker than one of each string in it."""
    encoded = encode_json(value)
    return encode_json(masked(value, masker)) if masker.may_mask_in(encoded.decode()) else encoded


def tool_to_dict(tool: ToolSpec) -> dict[str, Any]:
    return attrs.asdict(tool, recurse=False)


def settings_to_dict(settings: ModelSettings) -> dict[str, Any]:
    """Only what is set."""
    given = attrs.asdict(settings)
    return {name: value for name, value in given.items() if value != getattr(_DEFAULT_SETTINGS, name)}


def settings_from_dict(record: Mapping[str, Any]) -> ModelSettings:
    return ModelSettings(**{**record, "price": Price(**record["price"]) if "price" in record else None})


def request_to_dict(request: Request) -> dict[str, Any]:
    """The JSON form in which the command line and the server give a request."""
    return {
        "model": request.model,
        "session": request.session,
        "instructions": request.instructions,
        "context": request.context,
        "tools": [tool_to_dict(tool) for tool in request.tools],
        "messages": [message_to_dict(message) for message in request.messages],
        "settings": settings_to_dict(request.settings),
    }
