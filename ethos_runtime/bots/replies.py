"""Shows a turn in its chat: the text as it is written, the questions, the files, and why it stopped short."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial

from attrs import evolve

from .. import Firing
from ..concurrency import stop
from ..events import Answer, AttachmentEvent, Event, Notice, PendingEnd, Question, ToolStart, TurnEnd, TurnStart
from ..session.turn.handle import Turn, interrupt
from ..store import StoreError
from ..tools import Attachment
from ..tools.turn_result import TurnResult
from . import inbox
from .chats import Chats
from .drafts import ChatWriter, Draft, throttle
from .inbox import Decision, Entry, OutsideTurn
from .questions import Questions
from .requests import Outcomes, show_pending
from .room import Room
from .traffic import Traffic, uninterrupted

# The runtime makes up for these by itself, or gives them again as the reason for the turn's end.
_UNSHOWN_NOTICES = ("retry", "fallback", "no_answer", "compaction")
_TYPING_SECONDS = 5


class TurnView:
    """One turn, for whoever holds its chat's floor. `asker` is the one person who may answer its questions."""

    def __init__(
        self, chats: Chats, traffic: Traffic, room: Room, entry: Entry | None, asker: str | None = None
    ) -> None:
        self._room, self._entry = room, entry
        self.outcomes = Outcomes(chats, room, entry.item if entry and isinstance(entry.item, Decision) else None)
        self.questions = Questions(room, traffic, asker)
        self._writer = ChatWriter(
            send=lambda text: uninterrupted(self._send(text)),
            edit=partial(room.service.edit, room.chat),
            delete=partial(room.service.delete, room.chat),
            limit=room.service.limit,
            replacing=entry.progress.posted if entry else (),
        )
        self._is_reply_over = False
        # Whether the service did not take the latest finished reply.
        self.is_reply_unsent = False
        self.is_retry = entry is not None and entry.progress.tries > 1
        self.turn: str | None = None

    def is_news(self, result: TurnResult) -> bool:
        """A message that is delivered again has had its answer, even if it was edited meanwhile."""
        return self.is_retry or (result.turn == self.turn and result.cause != "key_reused")

    async def run(self, turn: Turn) -> TurnResult:
        """Start the turn, and show it up to its end."""
        typing = asyncio.create_task(self._keep_typing())
        try:
            async with turn:
                self.turn = turn.id
                try:
                    await self.show(self._events_of(turn))
                except StoreError:
                    interrupt(turn, "abandoned")
                    raise
                return await turn.wait()
        finally:
            await stop([typing])
            await self.questions.stop_listening()

    async def show(self, events: AsyncIterable[Event]) -> None:
        room, service = self._room, self._room.service
        previous: Draft | Event | None = None
        async with aclosing(throttle(events, service.edit_interval(room.chat))) as items:
            async for item in items:
                match item:
                    case Draft() if item.done or service.allows_draft():
                        await self._show_draft(item)
                    case ToolStart() if self._is_reply_over:
                        await self._begin_next_reply()
                    case Question():
                        await self.questions.ask(item)
                    case Answer():
                        await self.questions.close(item.text)
                    case PendingEnd():
                        await self.outcomes.note(item)
                    case Notice() if item.kind not in _UNSHOWN_NOTICES and not self._has_told(item, previous):
                        with room.logging_failure("show a notice"):
                            await room.say(item.message)
                previous = item
        await self.outcomes.finish()

    def _has_told(self, notice: Notice, previous: Draft | Event | None) -> bool:
        """Whether the end of a request has said the same to the chat, in plain words."""
        if notice.kind == "pause":
            return isinstance(previous, PendingEnd) and self.outcomes.has_any
        return notice.kind == "cut_off" and any(end.outcome == "unknown" for end in self.outcomes.ended.values())

    async def _show_draft(self, draft: Draft) -> None:
        """A chat that cannot be reached does not stop its turn, which may be in the middle of a call."""
        try:
            await self._writer.show(draft)
        except StoreError:
            raise
        except Exception as error:
            self._room.log_failure("send a reply", error)
            self.is_reply_unsent = True
        else:
            if draft.done:
                self._is_reply_over, self.is_reply_unsent = True, False

    async def _events_of(self, turn: Turn) -> AsyncIterator[Event]:
        is_dismissed = False
        async for event in turn.events("dashboard"):
            if not is_dismissed and is_about_a_pause(event):  # the log's follower cannot tell that it is ours
                await inbox.dismiss(self._room, OutsideTurn(turn=event.turn).key)
                is_dismissed = True
            # A key that has been seen gives only the end of its first turn. The chat has had that turn's answer,
            # unless the worker was cut off.
            is_shown_already = isinstance(event, TurnEnd) and event.turn != turn.id
            if event.audience == "user" and (not is_shown_already or (self.is_retry and _is_answer(event))):
                yield event

    async def _send(self, text: str) -> str:
        if self._is_reply_over:
            await self._begin_next_reply()
        message = await self._room.service.send(self._room.chat, text)
        if self._entry:
            self._entry.progress.posted = [*self._entry.progress.posted, message]
            with self._room.logging_failure("store that a reply was posted"):
                await self._entry.save()
        return message

    async def _begin_next_reply(self) -> None:
        self._is_reply_over = False
        if self._entry:
            self._entry.progress.posted = []
            with self._room.logging_failure("store that a reply was posted"):
                await uninterrupted(self._entry.save())

    async def _keep_typing(self) -> None:
        room = self._room
        with room.logging_failure("show that the bot is typing"):
            if (await room.store.state(room.session.id)).get("taken_over_by"):
                return
            while True:
                if not self.questions.is_open:
                    await room.service.show_typing(room.chat)
                await asyncio.sleep(_TYPING_SECONDS)


def is_about_a_pause(event: Event) -> bool:
    """Whether the event makes its turn one that a chat must hear of, whoever started it."""
    return isinstance(event, PendingEnd) or (isinstance(event, TurnStart) and event.resumes is not None)


def _is_answer(event: Event) -> bool:
    return isinstance(event, TurnEnd) and event.status == "completed"


async def show_firing(chats: Chats, room: Room, firing: Firing) -> None:
    """Show a scheduled job once it is over. A quiet script shows nothing."""
    await room.say(firing.text)
    if firing.result:
        await send_files(room, firing.result.attachments)
        await show_pending(chats, room, firing.result.pending)
    if firing.status not in ("completed", "paused"):
        await room.say(f"A scheduled job did not finish. {firing.reason}")


async def send_files(room: Room, files: Sequence[Attachment]) -> None:
    for file in files:
        await room.send_file(evolve(file, name=file.name or "file"))


async def tell_of_lost_files(room: Room, sent: Sequence[AttachmentEvent]) -> None:
    """The log has only their names. Their bytes were in the process that ran the turn."""
    if names := ", ".join(event.name or "a file" for event in sent):
        await room.say(f"I may have failed to send you {names}. If so, ask for it again.")
