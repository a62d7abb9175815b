"""Keeps a history inside the model's window: old tool results go first, then a summary replaces what is old."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import evolve
from msgspec import Struct

from ..config.sessions import SessionSettings
from ..eventlog.journal import Journal
from ..events import Audience, Notice
from ..providers import Message, ProviderError, ToolReply
from ..providers.models import Model
from .client import ModelClient
from .history import History
from .model_view import BYTES_PER_TOKEN, Counted, images_in, size_of
from .presentation import presented
from .summary import excerpt, shorten, summarize

_KEPT_OF_AN_OLD_RESULT = 200
_SMALLEST_SUMMARY, _LARGEST_EXCERPT = 500, 8000
_SMALLEST_WINDOW = 1000
# Anthropic refuses large images in a request that has more than 20, and any request over 32 MB in base64.
_MOST_IMAGES, _MOST_IMAGE_BYTES = 20, 20 * 2**20


class _Pinned(Struct, frozen=True, kw_only=True):
    """A pinned result. It has no index in the transcript once a summary has taken the place of its message."""

    index: int | None
    turn: str
    text: str

    @property
    def size(self) -> int:
        return len(self.text.encode(errors="replace"))


class Compactor(Struct, kw_only=True):
    """Makes room in one turn's history, by an estimate of its tokens that each reply corrects."""

    history: History
    client: ModelClient
    journal: Journal
    settings: SessionSettings
    # The bytes of a request besides its messages.
    overhead: int = 0
    # What the user said in this turn that has been summed up. It is repeated word for word.
    _asked: list[str] = []
    _limits: dict[str, int] = {}

    @property
    def has_grown(self) -> bool:
        """Whether the next request is larger than the last one that is known to have worked."""
        return self.overhead + self.history.view.size > self.history.view.counted.size

    @property
    def tokens(self) -> int:
        """An estimate for the next request, which builds on the model's own count of the last one."""
        counted, now = self.history.view.counted, self.overhead + self.history.view.size
        return max(now // BYTES_PER_TOKEN, counted.tokens + (now - counted.size) // BYTES_PER_TOKEN)

    def note_count(self, tokens: int, model: Model) -> None:
        """A count that is far over the window, of a request that was accepted, is not believed."""
        size = self.overhead + self.history.view.size
        believed = tokens <= max(size, 2 * self._limit(model))
        self.history.view.counted = Counted(size=size, tokens=tokens if believed else 0)

    async def make_room(self, model: Model) -> None:
        self._fit_images()
        if self.tokens > (limit := self._limit(model)):
            await self._shrink(model, limit, refused=False)

    async def recover_from_overflow(self, model: Model, earlier_failures: int = 0) -> bool:
        """The estimate or the window was wrong, so go by the size that was refused. False if nothing can go.

        Each earlier turn on which a cut did not help makes this one much deeper.
        """
        limit = min(self._limit(model), self.tokens * 2 // 3)
        deeper = max(limit // 8**earlier_failures, _SMALLEST_WINDOW)
        return await self._shrink(model, min(limit, deeper), refused=True)

    async def summarize_all(self, model: Model) -> str:
        view, before = self.history.view, self.tokens
        if not any(message.parts for message in view.messages):
            return "There is nothing to compact."
        reads = self._bytes(self._limit(model))
        summary = await self._summarize(model, len(view.messages), reads, reads // 4)
        compacted = view.compacted.summed_up(view.end, summary, self.history.turn)
        self.history.cut_down(evolve(compacted, carried=()))
        return self._announce("Replaced the conversation with a summary", before)

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """For cuts that are a guess: they stay only if the block, which tries them on the service, ends well."""
        view, asked = self.history.view, self._asked.copy()
        try:
            yield
        except BaseException:
            if self.history.view is not view:
                self._asked = asked
                self.history.adopt(view)
                message = "Cutting the conversation down did not help, so it is whole again."
                self.journal.emit(Notice, kind="compaction", message=message, audience="dashboard")
            raise

    def _fit_images(self) -> None:
        """The oldest go first, down to half of the budget, so that the prompt's start then stays cached for a while.

        Images that no model has seen yet may fill the whole budget.
        """
        view, most_bytes = self.history.view, max(_MOST_IMAGE_BYTES, self.settings.max_attachments_mb * 2**20)
        if view.image_count <= _MOST_IMAGES and view.image_bytes <= most_bytes:
            return
        what = "images and PDFs" if view.pdf_count else "images"
        unseen_from, count, size = view.first_unanswered(), 0, 0
        for index in reversed(view.with_images()):
            share = 1 if index >= unseen_from else 0.5
            for kept, image in enumerate(reversed(images_in(view.messages[index - view.compacted.start]))):
                count, size = count + 1, size + len(image.data)
                if count > _MOST_IMAGES * share or size > most_bytes * share:
                    self.history.cut_down(evolve(view.compacted, images_from=[index, kept]))
                    message = (
                        f"The model no longer sees the oldest {view.image_count - self.history.view.image_count} of "
                        f"{view.image_count} {what}: a request holds at most {_MOST_IMAGES}, "
                        f"and {most_bytes / 2**20:g} MB of them."
                    )
                    self.journal.emit(Notice, kind="images", message=message)
                    return

    async def _shrink(self, model: Model, limit: int, *, refused: bool) -> bool:
        """Aim for half of the limit, so that the prompt's start then stays the same, and cached, for a long while."""
        view, before, reads = self.history.view, self.tokens, self._bytes(limit)
        room = max(reads // 2 - self.overhead, reads // 8)
        old = self._count_old(room // 2)
        start, messages = view.compacted.start, view.messages
        pinned, unpinned = self._pinned_within(room)
        spared = {one.index: one.size for one in pinned if one.index is not None}
        compacted = evolve(view.compacted.trimmed(start + old, _KEPT_OF_AN_OLD_RESULT), spared=list(spared))
        did = "Cleared old tool results"

        # The latest results have not been read yet, so they are cut only when they cannot fit at all.
        recent = [message for index, message in enumerate(messages[old:], start + old) if index not in spared]
        results = sum(message.role == "tool" for message in recent)
        most = max(reads - self.overhead - room - sum(one.size for one in pinned), room // 2 if pinned else room)
        if results and sum(map(size_of, recent)) > most:
            compacted = compacted.trimmed(start + len(messages), max(most // results, _KEPT_OF_AN_OLD_RESULT))
            did = "Shortened tool results"

        trimmed = view.cut_down(evolve(compacted, carried=_carried(pinned, start)))
        old_size = sum(size_of(one) for index, one in enumerate(trimmed.messages[:old], start) if index not in spared)
        # A summary is not worth a request when the fault lies with the tools or the latest message.
        if (
            old
            and old_size + len(compacted.summary) > room * 0.7
            and (refused or old_size > max(reads // 10, _SMALLEST_SUMMARY))
        ):
            summary, did = await self._stand_in(model, old, reads, room // 2)
            compacted = compacted.summed_up(start + old, summary, self.history.turn)
        elif trimmed.size >= view.size:
            return False
        self.history.cut_down(evolve(compacted, carried=_carried(pinned, compacted.start)))
        if lost := sum(one.index is None or not self._shows_whole(one.index) for one in unpinned):
            did += f", and had no room to keep {lost} of the pinned results"
        self._announce(did, before, "dashboard")
        return True

    def _pinned_within(self, room: int) -> tuple[list[_Pinned], list[_Pinned]]:
        """The pinned results that fit in `room`, oldest first, and those that do not. The newest are tried first.

        One from an earlier turn may have served its purpose, so it must fit in a quarter of that.
        """
        view = self.history.view
        found = [_Pinned(index=None, turn=turn, text=text) for turn, text in view.compacted.carried]
        for index, message in enumerate(view.messages, view.compacted.start):
            if _is_pinned(message):
                found.append(_Pinned(index=index, turn=message.turn or "", text=message.text))
        fitting, others, seen, size = list[_Pinned](), list[_Pinned](), set[str](), 0
        for one in reversed(found):
            if one.text in seen:
                continue
            seen.add(one.text)
            if size + one.size <= (room if one.turn == self.history.turn else room // 4):
                fitting.insert(0, one)
                size += one.size
            else:
                others.append(one)
        return fitting, others

    def _shows_whole(self, index: int) -> bool:
        view = self.history.view
        return index >= view.compacted.start and _is_pinned(view.messages[index - view.compacted.start])

    async def _stand_in(self, model: Model, old: int, reads: int, writes: int) -> tuple[str, str]:
        """The text that replaces the first `old` messages, and what to tell of it."""
        dropped = self.history.view.messages[:old]
        try:
            text, did = await self._summarize(model, old, reads, writes), "Replaced older messages with a summary"
        except ProviderError as error:
            if error.retryable or error.kind in ("auth", "quota", "rate_limit", "server"):
                raise  # it can be tried again later, and nothing is lost by waiting
            text = excerpt(self.history.view.compacted.summary, dropped, min(writes, _LARGEST_EXCERPT))
            self.journal.emit(Notice, kind="compaction", message=f"No summary: {error}", audience="dashboard")
            did = "Replaced older messages with an excerpt, since the model gave no summary"
        turn = self.history.turn
        self._asked += [
            presented(message).text for message in dropped if message.role == "user" and message.turn == turn
        ]
        if self._asked:
            text += "\n\nThe request that is being worked on:\n" + shorten("\n".join(self._asked), writes)
        return text, did

    async def _summarize(self, model: Model, count: int, reads: int, writes: int) -> str:
        earlier, messages = self.history.view.compacted.summary, self.history.view.messages[:count]
        writes = max(writes, _SMALLEST_SUMMARY)
        return await summarize(self.client, model, earlier, messages, reads=reads, writes=writes)

    def _count_old(self, room: int) -> int:
        """The messages before those that fit in `room`. The last step always stays, and no call loses its result."""
        messages = self.history.view.messages
        old, size = len(messages), 0
        for index in reversed(range(len(messages))):
            size += size_of(messages[index])
            if size > room and old < len(messages):
                break
            if messages[index].role != "tool":
                old = index
        return old

    def _limit(self, model: Model) -> int:
        if model.id not in self._limits:
            window = model.info.context_window or self.settings.assumed_context_window
            after_reply = max(window - (model.settings.max_output_tokens or 0), window // 2)
            self._limits[model.id] = min(int(window * self.settings.compact_at), after_reply)
        return self._limits[model.id]

    def _bytes(self, tokens: int) -> int:
        """How much of this conversation's kind of text makes that many tokens."""
        return tokens * (self.overhead + self.history.view.size) // max(self.tokens, 1)

    def _announce(self, did: str, before: int, audience: Audience = "user") -> str:
        message = f"{did}: from about {before:,} tokens to {self.tokens:,}."
        self.journal.emit(Notice, kind="compaction", message=message, audience=audience)
        return message


def _is_pinned(message: Message) -> bool:
    """A cut takes the mark away."""
    return any(isinstance(part, ToolReply) and part.pinned for part in message.parts)


def _carried(pinned: list[_Pinned], start: int) -> list[list[str]]:
    """Those whose messages are gone when the history starts at `start`."""
    return [[one.turn, one.text] for one in pinned if one.index is None or one.index < start]
