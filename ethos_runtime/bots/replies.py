"""Shows a turn in its chat: the text as it is written, the questions, the files, and why it stopped short."""

import asyncio
from contextlib import aclosing
from functools import partial

from attrs import evolve

from .. import Firing
from ..concurrency import stop
from ..events import Answer, Notice, Question, TurnEnd
from ..session.turn.handle import Turn
from ..tools.turn_result import TurnResult
from .approvals import show_pending
from .drafts import ChatWriter, Draft, throttle
from .questions import Questions
from .room import Room

# The runtime makes up for these by itself, or gives them again as the reason for the turn's end.
_UNSHOWN_NOTICES = ("retry", "fallback", "no_answer", "compaction")
_TYPING_SECONDS = 5


async def show_turn(room: Room, turn: Turn, questions: Questions, asker: str | None) -> TurnResult:
    """Follow a started turn to its end. `asker` is the one person who may answer its questions."""
    service, chat = room.service, room.chat
    writer = ChatWriter(
        send=partial(service.send, chat),
        edit=partial(service.edit, chat),
        delete=partial(service.delete, chat),
        limit=service.limit,
    )
    # A message that was delivered again gives only the end of its first turn, whose answer the chat already has.
    events = (event async for event in turn.events("user") if not isinstance(event, TurnEnd) or event.turn == turn.id)
    typing = asyncio.create_task(_keep_typing(room, questions))
    try:
        async with aclosing(throttle(events, service.edit_interval(chat))) as items:
            async for item in items:
                match item:
                    case Draft() if item.done or service.allows_draft():
                        await writer.show(item)
                    case Question():
                        await questions.ask(room, item, asker)
                    case Answer():
                        await questions.close(room, item.text)
                    case Notice() if item.kind not in _UNSHOWN_NOTICES:
                        await room.say(item.message)
    finally:
        questions.forget(room)
        await stop([typing])

    result = await turn.wait()
    if result.turn == turn.id:
        await _show_files_and_pending(room, result)
    # A message that was edited before it was delivered again has had its answer too.
    if result.reason and result.status != "paused" and result.cause != "key_reused":
        await room.say(result.reason)
    return result


async def show_firing(room: Room, firing: Firing) -> None:
    """Show a scheduled job once it is over. A quiet script shows nothing."""
    await room.say(firing.text)
    if firing.result:
        await _show_files_and_pending(room, firing.result)
    if firing.status not in ("completed", "paused"):
        await room.say(f"A scheduled job did not finish. {firing.reason}")


async def _show_files_and_pending(room: Room, result: TurnResult) -> None:
    for file in result.attachments:
        await room.send_file(evolve(file, name=file.name or "file"))
    await show_pending(room, result.pending)


async def _keep_typing(room: Room, questions: Questions) -> None:
    with room.logging_failure("show that the bot is typing"):
        while True:
            if not questions.is_open(room):
                await room.service.show_typing(room.chat)
            await asyncio.sleep(_TYPING_SECONDS)
