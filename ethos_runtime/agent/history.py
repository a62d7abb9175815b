"""What a model sees of a transcript: valid for its provider, and compacted. The stored transcript never changes.

A step costs only what it adds. Messages stay the same objects from step to step, so providers can cache their bytes.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from ..providers import Image, Message, Part, Text, Thinking, ToolReply, ToolUse
from ..tools import ToolResult
from ..tools.dispatcher import INTERRUPTED

BYTES_PER_TOKEN = 4
_IMAGE_BYTES = 1500 * BYTES_PER_TOKEN
_FRAME_BYTES = 16
_TRIMMED = "\n[The rest of this result was cleared to save room. Call the tool again if you need it.]"
_REFUSED_IMAGE = "[An image was left out: the model's service refused a request that held it.]"
_SUMMARY = "The earlier part of this conversation was replaced by this summary, to save room.\n\n"


@frozen(kw_only=True)
class Compacted:
    """How the transcript is cut down. It is kept in the session's state; its numbers index the whole transcript."""

    # The summary stands for every message before `start`.
    start: int = 0
    summary: str = ""
    # Pairs of index and length: tool results before that index keep only that many characters.
    trims: Sequence[Sequence[int]] = ()
    without_images: Sequence[int] = ()

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Compacted":
        return cls(**state.get("compacted", {}))

    def trimmed(self, before: int, chars: int) -> "Compacted":
        needed = [trim for trim in self.trims if trim[0] > self.start and (trim[0] > before or trim[1] < chars)]
        return evolve(self, trims=[*needed, [before, chars]])


class History:
    def __init__(self, messages: Iterable[Message], compacted: Compacted) -> None:
        """`messages` is the transcript from `compacted.start` on."""
        self.compacted = compacted
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()
        # Roughly the bytes of a prompt, and those of memory.
        self.size = self.weight = len(compacted.summary.encode())
        # The size of the latest request, and the tokens that the model counted in it.
        self.counted = 0, 0
        self._view: list[Message] = []
        self._viewer: str | None = None
        self._viewed = 0
        for index, message in enumerate(messages, compacted.start):
            if message.role == "tool" and (limits := [chars for before, chars in compacted.trims if index < before]):
                message = _trim(message, min(limits))
            self.add(without_images(message, _REFUSED_IMAGE) if index in compacted.without_images else message)

    def add(self, message: Message) -> None:
        self.messages.append(message)
        size = size_of(message)
        self.size += size
        self.weight += size + sum(len(image.data) for image in images_in(message))
        if message.role == "assistant":
            self.call_ids.update(call.id for call in message.calls)

    def cut_down(self, compacted: Compacted) -> "History":
        return History(self.messages[compacted.start - self.compacted.start :], compacted)

    def for_model(self, model: str) -> list[Message]:
        """Call it only between steps: a call that has no result by then never gets one."""
        if model != self._viewer:
            summary = self.compacted.summary
            self._view = [Message(role="user", parts=(Text(text=_SUMMARY + summary),))] if summary else []
            self._viewer, self._viewed = model, 0
        self._view += _valid(self.messages[self._viewed :], model)
        self._viewed = len(self.messages)
        return self._view.copy()


def reply_message(call_id: str, result: ToolResult, turn: str | None = None) -> Message:
    reply = ToolReply(call_id=call_id, text=result.text, is_error=result.is_error, images=result.images)
    return Message(role="tool", parts=(reply,), turn=turn)


def images_in(message: Message) -> list[Image]:
    images: list[Image] = []
    for part in message.parts:
        images += part.images if isinstance(part, ToolReply) else [part] if isinstance(part, Image) else ()
    return images


def size_of(message: Message) -> int:
    size = _FRAME_BYTES
    for part in message.parts:
        if isinstance(part, Image):
            size += _IMAGE_BYTES
            continue
        text = f"{part.id}{part.name}{part.args}" if isinstance(part, ToolUse) else part.text
        size += len(text) if text.isascii() else len(text.encode(errors="replace"))
        if isinstance(part, ToolReply):
            size += len(part.call_id) + len(part.images) * _IMAGE_BYTES
    return size


def _valid(messages: Sequence[Message], model: str) -> list[Message]:
    """Each call is followed by exactly one result, in the calls' order, and no message is empty."""
    replies = {part.call_id: message for message in messages for part in message.parts if isinstance(part, ToolReply)}
    valid = []
    for message in messages:
        if message.role == "user":
            valid.append(message)
        elif message.role == "assistant":
            message = message if message.model == model else _without_provider_data(message)
            if calls := message.calls:
                valid += [message, *(replies.get(call.id) or reply_message(call.id, INTERRUPTED) for call in calls)]
            elif message.text.strip():
                valid.append(message)
    return valid


def _without_provider_data(message: Message) -> Message:
    """Another model's reasoning and signatures would be refused."""
    parts = [
        part if isinstance(part, Image | ToolReply) or part.provider_data is None else evolve(part, provider_data=None)
        for part in message.parts
        if not isinstance(part, Thinking) and not (isinstance(part, Text) and not part.text.strip())
    ]
    return message if tuple(parts) == message.parts else evolve(message, parts=tuple(parts))


def _trim(message: Message, chars: int) -> Message:
    reply = message.parts[0]
    if not isinstance(reply, ToolReply):
        return message
    images = reply.images[: chars // _IMAGE_BYTES]
    if len(reply.text) <= chars + len(_TRIMMED) and images == reply.images:
        return message
    text = reply.text.removesuffix(_TRIMMED)[:chars] + _TRIMMED
    return evolve(message, parts=(evolve(reply, text=text, images=images),))


def without_images(message: Message, note: str) -> Message:
    """The note stands in for each. A message with none stays the same object."""

    def replace(part: Part) -> Part:
        if isinstance(part, ToolReply) and part.images:
            return evolve(part, text=f"{part.text}\n{note}", images=())
        return Text(text=note) if isinstance(part, Image) else part

    return evolve(message, parts=tuple(map(replace, message.parts))) if images_in(message) else message
