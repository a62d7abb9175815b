"""Assembles one model reply from a provider's chunks."""

import re
import secrets
import string
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from attrs import evolve, fields_dict

from ..events import TextDelta, ThinkingDelta
from ..masking import Masker
from ..providers import (
    Chunk,
    Finish,
    Part,
    Text,
    TextChunk,
    Thinking,
    ThinkingChunk,
    ToolCallChunk,
    ToolUse,
    Usage,
)
from ..providers.models import Model
from ..providers.think_tags import ThinkTags, split_at_lone_ending
from ..text import from_json, map_strings, to_json, valid_unicode
from ..tools import ToolError

# What every provider accepts as a call's id.
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MOST_USAGE = 2**31
_figures_of = attrgetter(*fields_dict(Usage))


class Reply:
    """One try's reply, masked as it arrives. `show` is given its deltas, unless the user is not to see them."""

    def __init__(
        self,
        model: Model,
        masker: Masker,
        show: Callable[[type[TextDelta | ThinkingDelta], str], None] | None,
        is_taken: Callable[[str], bool],
    ) -> None:
        self.model = model
        self.parts: list[Part] = []
        # By call id: the arguments to dispatch, or the error to answer with.
        self.arguments: dict[str, Any] = {}
        # What the service has counted so far.
        self.usage = Usage()
        self.finish: str | None = None
        # What the service says of a refusal.
        self.explanation = ""
        self.shown = False
        self._masker, self._show, self._is_taken = masker, show, is_taken
        self._thinking = False
        self._pieces: list[str] = []
        self._held = ""
        self._bare_call: str | None = None
        self._tags = ThinkTags()

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    def replace_text(self, text: str) -> None:
        """Put this text where the reply's first was, in the place of all of it."""
        if text != self.text:
            first = next(index for index, part in enumerate(self.parts) if isinstance(part, Text))
            self.parts = [part for part in self.parts if not isinstance(part, Text)]
            if text.strip():
                self.parts.insert(first, Text(text=self._masker.mask(text)))

    def take(self, chunk: Chunk) -> None:
        if isinstance(chunk, TextChunk):
            text = chunk.text
            if not self._tags.answering:
                self._add_opening_text(chunk)
            elif self._held or self._thinking or chunk.provider_data is not None or not self._masker.is_plain(text):
                self._add_words(chunk)
            elif text:  # as with nearly every chunk
                self._pieces.append(text)
                if self._show:
                    self.shown = True
                    self._show(TextDelta, text)
        elif isinstance(chunk, ThinkingChunk):
            self._add_words(chunk)
        elif isinstance(chunk, ToolCallChunk):
            self._flush_tags()
            self.end_part()
            self._add_call(chunk)
        elif isinstance(chunk, Usage):
            self.usage = self.model.priced(chunk) if _is_plausible(chunk) else Usage()
        elif isinstance(chunk, Finish):
            self.finish, self.explanation = chunk.reason, chunk.explanation

    def end(self) -> None:
        """The stream is over, and it was whole."""
        self._flush_tags()
        self.end_part()
        if not self._tags.found:
            self._split_off_untagged_thinking()
        if self.finish == "refusal":
            self.parts = [part for part in self.parts if not isinstance(part, ToolUse)]
        elif self.finish != "stop" and self._bare_call:
            # Its arguments may never have begun, so running it with none would be a guess.
            message = "The reply was stopped before this call's arguments. Nothing ran; call again."
            self.arguments[self._bare_call] = ToolError("invalid_input", message)

    def end_part(self, provider_data: Any = None) -> None:
        if self._held:
            self._display(self._masker.mask_event(self._held))
        text, self._pieces, self._held = "".join(self._pieces), [], ""
        if text or provider_data is not None:
            # A signature covers the thinking's exact text.
            signed = self._thinking and provider_data is not None
            text = valid_unicode(text) if signed else self._masker.mask(text)
            kind = Thinking if self._thinking else Text
            self.parts.append(kind(text=text, provider_data=map_strings(provider_data, valid_unicode)))

    def _add_opening_text(self, chunk: TextChunk) -> None:
        """Text that may yet turn out to be thinking in tags."""
        if chunk.text:
            for words in self._tags.feed(chunk.text):
                self._add_words(words)
        if chunk.provider_data is not None:
            self._flush_tags()
            self._add_words(TextChunk("", chunk.provider_data))

    def _flush_tags(self) -> None:
        for words in self._tags.flush():
            self._add_words(words)

    def _split_off_untagged_thinking(self) -> None:
        """It has streamed as text, since only its end gives it away, but it stays out of the answer."""
        if self.parts and isinstance(first := self.parts[0], Text) and (split := split_at_lone_ending(first.text)):
            thought, answer = split
            self.parts[:1] = [Thinking(text=thought), evolve(first, text=answer)]

    def _add_words(self, chunk: TextChunk | ThinkingChunk) -> None:
        if not chunk.text and chunk.provider_data is None:
            return
        if (thinking := isinstance(chunk, ThinkingChunk)) != self._thinking:
            self.end_part()
            self._thinking = thinking
        self._pieces.append(chunk.text)
        self._held += chunk.text
        # Some servers cut a character between the halves of its surrogate pair.
        if not "\ud800" <= self._held[-1:] <= "\udbff":
            ready, self._held = self._masker.split_stream(self._held)
            self._display(ready)
        if chunk.provider_data is not None:
            self.end_part(chunk.provider_data)

    def _display(self, text: str) -> None:
        if text and self._show:
            self.shown |= not self._thinking
            self._show(ThinkingDelta if self._thinking else TextDelta, text)

    def _add_call(self, chunk: ToolCallChunk) -> None:
        call_id = chunk.id
        if not _CALL_ID.fullmatch(call_id) or self._is_taken(call_id) or call_id in self.arguments:
            call_id = _new_id_like(call_id)
        self._bare_call = call_id if isinstance(chunk.arguments, str) and not chunk.arguments.strip() else None
        try:
            text = chunk.arguments if isinstance(chunk.arguments, str) else to_json(dict(chunk.arguments))
            args = from_json(text.strip() or "{}")
        except (TypeError, ValueError) as error:
            args = ToolError("invalid_input", f"The arguments are not valid JSON ({error}). Nothing ran; call again.")
        stored = map_strings(args, self._masker.mask) if isinstance(args, dict) else {}
        # A service refuses a history that holds an ill-formed name, even one that its own model made up.
        given = self._masker.mask(chunk.name)
        name = _NOT_IN_A_NAME.sub("_", given[:64]) or "unnamed"
        if name != given:
            args = ToolError("not_available", f"There is no tool named {given[:200]!r}.")
        self.arguments[call_id] = args
        provider_data = map_strings(chunk.provider_data, valid_unicode)
        self.parts.append(ToolUse(id=call_id, name=name, args=stored, provider_data=provider_data))


def _new_id_like(given: str) -> str:
    """Mistral's models make ids of nine letters and digits, and their servers take back no other kind."""
    if len(given) == 9 and given.isascii() and given.isalnum():
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in given)
    return f"call_{secrets.token_hex(8)}"


def _is_plausible(usage: Usage) -> bool:
    """A negative or endless figure would undo the cost cap, and a store may not be able to keep it."""
    return all(figure is None or 0 <= figure < _MOST_USAGE for figure in _figures_of(usage))
