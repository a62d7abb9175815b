"""Shows a turn in its chat: the text as it is written, the questions, the files, and why it stopped short."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from functools import partial

from attrs import evolve

from ..concurrency import stop
from ..eventlog.reader import paged_events
from ..events import Answer, AttachmentEvent, Event, Notice, PendingEnd, Question, ToolStart, TurnEnd, TurnStart
from ..session.sent_files import keep_sent_files, key_of
from ..session.turn.handle import Turn, interrupt
from ..store import RecordKind, StoreError
from ..tools import Attachment
from ..tools.turn_result import TurnResult
from . import inbox
from .chats import Chats
from .drafts import ChatWriter, Draft, throttle
from .inbox import Decision, Entry, OutsideTurn
from .ledger import ledger
from .questions import Questions
from .requests import Outcomes
from .room import Room
from .traffic import Traffic, uninterrupted

# The runtime makes up for these by itself, or gives them again as the reason for the turn's end.
_UNSHOWN_NOTICES = ("retry", "fallback", "no_answer", "compaction")
_TYPING_SECONDS = 5
# The server and the command line store a turn's files just after its end.
_KEEPING_SECONDS = 1


class TurnView:
    """One turn, for whoever holds its chat's floor. `asker` is the one person who may answer its questions."""

    def __init__(self, chats: Chats, traffic: Traffic, room: Room, entry: Entry, asker: str | None = None) -> None:
        self._room, self._entry = room, entry
        self.outcomes = Outcomes(chats, room, entry.item if isinstance(entry.item, Decision) else None)
        self.questions = Questions(room, traffic, asker)
        self._writer = ChatWriter(
            send=lambda text: uninterrupted(self._send(text)),
            edit=partial(room.service.edit, room.chat),
            delete=partial(room.service.delete, room.chat),
            limit=room.service.limit,
            replacing=entry.progress.posted,
        )
        self._is_reply_over = False
        # Whether the service did not take the latest finished reply.
        self.is_reply_unsent = False
        self.is_retry = entry.progress.tries > 1
        self.turn: str | None = None

    def is_news(self, result: TurnResult) -> bool:
        """A message that is delivered again has had its answer, even if it was edited meanwhile."""
        return self.is_retry or (result.turn == self.turn and result.cause != "key_reused")

    async def run(self, turn: Turn) -> TurnResult:
        """Start the turn, and show it up to its end."""
        beside = [asyncio.create_task(self._keep_typing())]
        try:
            async with turn:
                self.turn = turn.id
                beside.append(asyncio.create_task(keep_sent_files(turn)))
                try:
                    await self.show(self._events_of(turn))
                except StoreError:
                    interrupt(turn, "abandoned")
                    raise
                return await turn.wait()
        finally:
            await stop(beside)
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

    async def send_files(self, result: TurnResult) -> None:
        """Those of every try at the turn."""
        for turn in self._entry.turns:
            await send_kept_files(self._room, turn)
        if result.attachments:
            self._entry.turns.append(result.turn)
        for file in result.attachments:
            await self._room.send_file(evolve(file, name=file.name or "file"))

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
        is_dismissed = isinstance(self._entry.item, OutsideTurn)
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
        room, progress = self._room, self._entry.progress
        message = await ledger().attempt(progress.reply_posts, partial(room.service.send, room.chat, text, ()))
        progress.posted, progress.reply_posts = [*progress.posted, message], progress.reply_posts + 1
        with room.logging_failure("store that a reply was posted"):
            await self._entry.save()
        return message

    async def _begin_next_reply(self) -> None:
        self._is_reply_over, progress = False, self._entry.progress
        progress.posted, progress.replies = [], progress.replies + 1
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


async def send_kept_files(room: Room, turn: str) -> None:
    """Those of a turn that has ended. One that is not in the store is named."""
    events = paged_events(room.store, None, session=room.session.id, turn=turn, types=("attachment",))
    lost: list[str] = []
    for index, event in enumerate([event async for event in events if isinstance(event, AttachmentEvent)]):
        read = partial(room.record, RecordKind.SENT_FILE, key_of(turn, index))
        if not (record := await read()) and not lost:
            await asyncio.sleep(_KEEPING_SECONDS)
            record = await read()
        if record:
            name, media_type = record.data["name"] or "file", record.data["media_type"]
            await room.send_file(Attachment(record.blob or b"", media_type, name))
        else:
            lost.append(event.name or "a file")
    if lost:
        await room.say(f"I may have failed to send you {', '.join(lost)}. If so, ask for it again.")
