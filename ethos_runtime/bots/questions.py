"""The model's questions. The open one is in the store, since its answer may come to any worker."""

import asyncio
import secrets
import time
from typing import Self

import msgspec
from attrs import evolve, frozen

from ..concurrency import stop
from ..events import Question
from ..store import RecordKind, StoredRecord
from .inbox import Entry
from .messages import ANONYMOUS, KeptMessage, Press
from .room import Room
from .service import Button
from .splitter import split_text
from .traffic import Traffic, uninterrupted

# Room for a line that says how the question ended.
_SPARE = 100
_KEY = "open"


@frozen(kw_only=True)
class PostedQuestion:
    """The question that a chat has open. The fields are stored as JSON, so none can be renamed."""

    call_id: str
    asker: str | None
    # The Unix time from which a message can be its answer.
    since: float
    # The option that each button's data stands for.
    choices: dict[str, str]
    # The last of the messages that show it.
    text: str
    message: str | None = None

    @classmethod
    async def of(cls, room: Room) -> Self | None:
        record = await room.record(RecordKind.CHAT_QUESTION, _KEY)
        return msgspec.convert(record.data, cls) if record else None


class Questions:
    """One turn's questions. Only the `asker` answers them, with a button or with a message."""

    def __init__(self, room: Room, traffic: Traffic, asker: str | None) -> None:
        self._room, self._traffic, self._asker = room, traffic, asker
        self._listening: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._listening is not None

    async def ask(self, question: Question) -> None:
        posted = await uninterrupted(self._post(question))
        self._listening = asyncio.create_task(self._listen(posted))

    async def close(self, answer: str | None) -> None:
        room = self._room
        await self.stop_listening()
        if record := await room.record(RecordKind.CHAT_QUESTION, _KEY):
            await room.store.delete_record(record)
            if (posted := msgspec.convert(record.data, PostedQuestion)).message:
                outcome = "No answer came." if answer is None else "Answered."
                with room.logging_failure("close a question"):
                    await room.service.edit(room.chat, posted.message, f"{posted.text}\n\n{outcome}")

    async def stop_listening(self) -> None:
        listening, self._listening = self._listening, None
        await stop([listening] if listening else [])

    async def _post(self, question: Question) -> PostedQuestion:
        room, asker = self._room, self._asker
        # Services cut a long label, so the text has the options too.
        options = [f"{number}. {option}" for number, option in enumerate(question.options, 1)]
        text = "\n".join([question.question, *options, "(Send me your answer.)"])
        *first, last = split_text(text, room.service.limit - _SPARE)
        # Sorted, since a store need not keep the order of an object's keys.
        choices = dict(zip(sorted(secrets.token_hex(12) for _ in options), question.options, strict=True))
        posted = PostedQuestion(call_id=question.call_id, asker=asker, since=time.time(), choices=choices, text=last)
        if earlier := await PostedQuestion.of(room):  # its turn was cut off, perhaps just as it was posted
            if not first and (earlier.text, earlier.asker) == (last, asker):
                posted = evolve(earlier, call_id=question.call_id)
            else:
                await self.close(None)
        # It is open before it is posted, since an answer can come before the service has confirmed the post.
        await self._save(posted, question.turn)
        if posted.message:
            return posted
        for part in first:
            await room.say(part, about=posted.since)
        buttons = [Button(label[:60], data) for label, data in zip(options, sorted(posted.choices), strict=True)]
        if asker and asker.startswith(ANONYMOUS):  # their press would come under their own name, as someone else's
            buttons = []
        message = await room.post(last, buttons, about=posted.since)
        return await self._save(evolve(posted, message=message), question.turn)

    async def _save(self, posted: PostedQuestion, turn: str) -> PostedQuestion:
        room, kind = self._room, RecordKind.CHAT_QUESTION
        blank = StoredRecord(session=room.session.id, kind=kind, key=_KEY, tenant=room.tenant)
        record = await room.record(kind, _KEY) or blank
        await room.store.put_record(evolve(record, turn=turn, sender=posted.asker, data=msgspec.to_builtins(posted)))
        return posted

    async def _listen(self, posted: PostedQuestion) -> None:
        """Take the asker's next message out of the inbox. One with files or with no text is no answer."""

        async def answer_with(entries: list[Entry], said: KeptMessage) -> None:
            if await room.session.answer(posted.call_id, said.for_turn()):
                for entry in entries:
                    await entry.finish()

        room = self._room
        with room.logging_failure("take the answer to a question"):
            while True:
                now, due = time.time(), float("inf")
                for bundle in await self._traffic.bundles(room):
                    said, first = bundle.item, bundle.entries[0]
                    if not isinstance(said, KeptMessage) or first.progress.tries or first.came < posted.since:
                        continue
                    if said.sender.id != posted.asker or not said.addressed or said.files:
                        continue
                    if bundle.due > now:
                        due = bundle.due
                    elif said.text or said.refusal:
                        return await uninterrupted(answer_with(bundle.entries, said))
                await self._traffic.wait_for_more(room, due)


async def take_choice(room: Room, press: Press) -> None:
    posted = await PostedQuestion.of(room)
    if not posted or press.data not in posted.choices:
        await press.acknowledge("This question is no longer open.")
    elif posted.asker != press.presser.id:
        await press.acknowledge("This question is for someone else.")
    else:
        taken = await room.session.answer(posted.call_id, posted.choices[press.data])
        await press.acknowledge(None if taken else "This question is no longer open.")
