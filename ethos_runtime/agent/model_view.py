"""What a model sees of a transcript: valid for its provider, and compacted. The stored transcript never changes.

A step costs only what it adds. Messages stay the same objects from step to step, so providers can cache their bytes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import asdict, evolve, frozen
from msgspec import Struct

from ..providers import Document, Image, Message, Part, Text, Thinking, ToolReply, ToolUse
from ..tools import ToolResult
from ..tools.dispatch.dispatcher import INTERRUPTED
from .presentation import presented

BYTES_PER_TOKEN = 4
_IMAGE_BYTES = 1500 * BYTES_PER_TOKEN
_FRAME_BYTES = 16
_TRIMMED = "\n[The rest of this result was cleared to save room. Call the tool again if you need it.]"
_REFUSED_IMAGE = "[An image was left out: the model's service refused a request that held it.]"
_OLD_IMAGE = "[An image was left out to make room for newer ones.]"
_PDF_LEFT_OUT = "[The PDF {name} is not shown. Tools can read it at its path.]"
# Some services refuse a conversation that the assistant opens, as an imported one may.
_OPENING = Message(role="user", origin="runtime", parts=(Text(text="[The conversation begins.]"),))
# It keeps the place of a message that is left out, and no model is shown it.
_GAP = Message(role="assistant", parts=())
_SUMMARY = "The earlier part of this conversation was replaced by this summary, to save room.\n\n"
_CARRIED = "\n\nThis result of an earlier call is kept word for word:\n"


@frozen(kw_only=True)
class Compacted:
    """How the transcript is cut down. It is kept in the session's state; its numbers index the whole transcript."""

    # The summary stands for every message before `start`.
    start: int = 0
    summary: str = ""
    # The turn that made the summary, and these fields as they were before it, which a rewind goes back to.
    summary_turn: str | None = None
    before_summary: Mapping[str, Any] | None = None
    # Pairs of index and length: tool results before that index keep only that many characters.
    trims: Sequence[Sequence[int]] = ()
    # The pinned results that no trim applies to.
    spared: Sequence[int] = ()
    # Pairs of a turn and a text: the pinned results from before `start`, which follow the summary.
    carried: Sequence[Sequence[str]] = ()
    # The messages whose images a service refused.
    without_images: Sequence[int] = ()
    # The messages whose PDFs a service refused, or had no room for.
    without_pdfs: Sequence[int] = ()
    # An index and a count: earlier messages show no images or PDFs, and that one shows only its last so many.
    images_from: Sequence[int] | None = None
    # Earlier messages are sent without their reasoning, which a service refused to take back.
    reasoning_from: int = 0
    # Pairs of a first index and an end: the turns that a model refused.
    left_out: Sequence[Sequence[int]] = ()

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Compacted":
        return cls(**state.get("compacted", {}))

    @property
    def stand_in(self) -> str:
        """All that takes the place of the messages before `start`."""
        return self.summary + "".join(_CARRIED + text for _, text in self.carried) if self.carried else self.summary

    def trimmed(self, before: int, chars: int) -> "Compacted":
        needed = [trim for trim in self.trims if trim[0] > self.start and (trim[0] > before or trim[1] < chars)]
        return evolve(self, trims=[*needed, [before, chars]])

    def summed_up(self, start: int, summary: str, turn: str) -> "Compacted":
        """With a summary, made in that turn, in the place of all before `start`."""
        before = self.before_summary
        if self.summary_turn != turn:
            before = asdict(evolve(self, before_summary=None)) if self.summary else None
        return evolve(self, start=start, summary=summary, summary_turn=turn, before_summary=before)

    def rewound(self, first: int, turns: Collection[str]) -> "Compacted":
        """Without any summary that one of these turns made, or that stands for the message at `first`."""
        if self.start <= first and self.summary_turn not in turns:
            return self
        if self.before_summary:
            return Compacted(**self.before_summary).rewound(first, turns)
        return evolve(self, start=0, summary="", summary_turn=None, trims=(), spared=(), carried=())

    def up_to(self, end: int) -> "Compacted":
        """For a transcript that is cut off there, and whose next messages must not meet the cuts of those that went."""
        return evolve(
            self,
            trims=[[min(before, end), chars] for before, chars in self.trims],
            spared=[index for index in self.spared if index < end],
            without_images=[index for index in self.without_images if index < end],
            without_pdfs=[index for index in self.without_pdfs if index < end],
            images_from=self.images_from if self.images_from and self.images_from[0] < end else None,
            reasoning_from=min(self.reasoning_from, end),
            left_out=[[first, min(last, end)] for first, last in self.left_out if first < end],
        )

    def apply_to(self, message: Message, index: int) -> Message:
        """What is left of the transcript's message at that index. Applying it twice changes nothing more."""
        if any(first <= index < end for first, end in self.left_out):
            return _GAP
        may_trim = message.role == "tool" and index not in self.spared
        if may_trim and (limits := [chars for before, chars in self.trims if index < before]):
            message = _trim(message, min(limits))
        if message.role == "assistant" and index < self.reasoning_from:
            message = _without_provider_data(message)
        if index in self.without_images:
            message = without_images(message, _REFUSED_IMAGE)
        if index in self.without_pdfs:
            message = without_pdfs(message)
        if self.images_from and index <= self.images_from[0]:
            message = without_images(message, _OLD_IMAGE, self.images_from[1] if index == self.images_from[0] else 0)
        return message


class Counted(Struct, frozen=True, kw_only=True):
    """The size of the latest request that worked, and the tokens that the model counted in it."""

    size: int = 0
    tokens: int = 0


class ModelView:
    """The messages that requests are made from. It only grows: cutting it down gives a new view."""

    def __init__(self, messages: Iterable[Message], compacted: Compacted) -> None:
        """`messages` is the transcript from `compacted.start` on."""
        self.compacted = compacted
        self.messages: list[Message] = []
        self.call_ids: set[str] = set()
        # A view that is read from the store after a summary never learns the ids of the calls before it.
        self.knows_all_call_ids = compacted.start == 0
        # Roughly the bytes of a prompt, and those of memory.
        self.size = self.weight = len(compacted.stand_in.encode())
        # A PDF counts as an image too, since the two share a request's room.
        self.image_count = self.image_bytes = self.pdf_count = 0
        self.counted = Counted()
        self._view: list[Message] = []
        self._viewer: str | None = None
        self._viewed = 0
        for index, message in enumerate(messages, compacted.start):
            self.call_ids.update(call.id for call in message.calls)
            self.add(compacted.apply_to(message, index))

    @property
    def end(self) -> int:
        """The index in the transcript that the next message will have."""
        return self.compacted.start + len(self.messages)

    def add(self, message: Message) -> None:
        self.messages.append(message)
        size = size_of(message)
        self.size += size
        self.weight += size
        for image in images_in(message):
            self.image_count += 1
            self.pdf_count += isinstance(image, Document)
            self.image_bytes += len(image.data)
            self.weight += len(image.data)
        if message.role == "assistant":
            self.call_ids.update(call.id for call in message.calls)

    @property
    def text_size(self) -> int:
        return self.size - self.image_count * _IMAGE_BYTES

    def take_call_ids(self, other: "ModelView") -> None:
        self.call_ids |= other.call_ids
        self.knows_all_call_ids = other.knows_all_call_ids

    def cut_down(self, compacted: Compacted) -> "ModelView":
        shorter = ModelView(self.messages[compacted.start - self.compacted.start :], compacted)
        shorter.take_call_ids(self)
        return shorter

    def leaving_out(self, first: int, end: int) -> "ModelView":
        """Without the messages from `first` up to `end`, which may lie beyond those that this view holds."""
        compacted = self.compacted
        earlier = [span for span in compacted.left_out if span[1] > compacted.start]
        messages = [*self.messages, *[_GAP] * (end - self.end)]
        shorter = ModelView(messages, evolve(compacted, left_out=[*earlier, [first, end]]))
        shorter.take_call_ids(self)
        return shorter

    def start_of_unanswered_before(self, end: int) -> int:
        """The index from which, up to `end`, the user spoke and no model said or did anything in reply."""
        first = end
        for index in reversed(range(self.compacted.start, end)):
            message = self.messages[index - self.compacted.start]
            if message.role == "user":
                first = index
            elif message.role == "tool" or message.calls or message.text.strip():
                break
        return first

    def span_of(self, turn: str) -> tuple[int, int] | None:
        """The first index and the end of what is left of a turn."""
        indexes = [index for index, message in enumerate(self.messages, self.compacted.start) if message.turn == turn]
        return (indexes[0], indexes[-1] + 1) if indexes else None

    def first_unanswered(self) -> int:
        """The index in the transcript from which no model has replied to anything."""
        for index in reversed(range(len(self.messages))):
            if self.messages[index].role == "assistant" and self.messages[index] is not _GAP:
                return self.compacted.start + index + 1
        return self.compacted.start

    def has_provider_data(self) -> bool:
        return any(getattr(part, "provider_data", None) for message in self.messages for part in message.parts)

    def with_images(self) -> list[int]:
        """The indexes in the transcript of the messages that still show an image."""
        return [index for index, message in enumerate(self.messages, self.compacted.start) if images_in(message)]

    def with_pdfs(self) -> list[int]:
        """The indexes in the transcript of the messages that still show a PDF."""
        return [index for index, message in enumerate(self.messages, self.compacted.start) if _has_pdf(message)]

    def for_model(self, model: str) -> list[Message]:
        """Call it only between steps: a call that has no result by then never gets one."""
        if model != self._viewer:
            summary = self.compacted.stand_in
            self._view = (
                [Message(role="user", origin="runtime", parts=(Text(text=_SUMMARY + summary),))] if summary else []
            )
            self._viewer, self._viewed = model, 0
        self._view += _valid(self.messages[self._viewed :], model)
        self._viewed = len(self.messages)
        if self._view and self._view[0].role == "assistant":
            self._view.insert(0, _OPENING)
        return self._view.copy()


def without_turns(messages: Iterable[Message], turns: Collection[str]) -> list[Message]:
    """The messages of the other turns, each at the index that it had."""
    return [_GAP if message.turn in turns else message for message in messages]


def reply_message(call_id: str, result: ToolResult, turn: str | None = None) -> Message:
    reply = ToolReply(
        call_id=call_id, text=result.text, is_error=result.is_error, images=result.images, pinned=result.pinned
    )
    return Message(role="tool", parts=(reply,), turn=turn)


def images_in(message: Message) -> list[Image | Document]:
    """Its images and its PDFs."""
    images: list[Image | Document] = []
    for part in message.parts:
        images += part.images if isinstance(part, ToolReply) else [part] if isinstance(part, Image | Document) else ()
    return images


def size_of(message: Message) -> int:
    size = _FRAME_BYTES
    for part in (presented(message) if message.sender_name or message.files else message).parts:
        if isinstance(part, Image | Document):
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
            valid.append(presented(message))
        elif message.role == "assistant":
            message = message if message.model == model else _without_provider_data(message)
            if calls := message.calls:
                valid += [message, *(replies.get(call.id) or reply_message(call.id, INTERRUPTED) for call in calls)]
            elif message.text.strip():
                valid.append(message)
    return valid


def for_other_model(messages: Sequence[Message], model: str) -> list[Message]:
    """Messages that were made ready for one model, in a form that this one will take."""
    return [
        _without_provider_data(message) if message.role == "assistant" and message.model != model else message
        for message in messages
    ]


def _without_provider_data(message: Message) -> Message:
    """Another model's reasoning and signatures would be refused."""
    parts = [
        part
        if isinstance(part, Image | Document | ToolReply) or part.provider_data is None
        else evolve(part, provider_data=None)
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
    return evolve(message, parts=(evolve(reply, text=text, images=images, pinned=False),))


def without_images(message: Message, note: str, keep_last: int = 0) -> Message:
    """The note stands in for each image that goes. A message that loses none stays the same object."""
    to_go = len(images_in(message)) - keep_last
    if to_go <= 0:
        return message
    parts: list[Part] = []
    for part in message.parts:
        if to_go > 0 and isinstance(part, Image):
            parts.append(Text(text=note))
            to_go -= 1
        elif to_go > 0 and isinstance(part, Document):
            parts.append(_in_place_of(part))
            to_go -= 1
        elif to_go > 0 and isinstance(part, ToolReply) and part.images:
            parts.append(evolve(part, text=f"{part.text}\n{note}", images=part.images[to_go:]))
            to_go -= len(part.images)
        else:
            parts.append(part)
    return evolve(message, parts=tuple(parts))


def without_pdfs(message: Message) -> Message:
    """A note stands in for each. A message that has none stays the same object."""
    if not _has_pdf(message):
        return message
    parts = (_in_place_of(part) if isinstance(part, Document) else part for part in message.parts)
    return evolve(message, parts=tuple(parts))


def _has_pdf(message: Message) -> bool:
    return any(isinstance(part, Document) for part in message.parts)


def _in_place_of(pdf: Document) -> Text:
    return Text(text=_PDF_LEFT_OUT.format(name=pdf.name))
