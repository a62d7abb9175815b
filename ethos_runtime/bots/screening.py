"""Takes what people write through middleware and masking as it arrives, since it is stored before its turn runs."""

from typing import Any

from attrs import evolve

from ..errors import Halt, public_reason
from ..session.attachments import Screen
from ..session.session import screen_ahead
from .messages import ChatFile, ChatMessage, ChatUser, KeptFile, KeptMessage, Refusal
from .room import Room


async def screened(room: Room, message: ChatMessage, key: str, deps: Any) -> KeptMessage:
    """The message as it may be stored. Of one that middleware stops, only the reason is kept."""
    whole = message.with_reply(room.service.identity) if message.addressed else message
    bare = KeptMessage(
        key=key,
        sender=ChatUser(message.sender.id, ""),
        text="",
        addressed=message.addressed,
        private=message.chat.private,
        in_series=message.in_series,
        typed_chars=len(message.text),
    )
    try:
        screen = await screen_ahead(room.session, sender=message.sender.id, deps=deps, needs_deps=message.addressed)
        text = whole.for_model()
        text = text and await screen(text)
        files = [await _kept(screen, file, one.source, needed=False) for one in whole.untrusted for file in one.files]
        files += [await _kept(screen, file, None, needed=file in message.files) for file in whole.files]
        return evolve(
            bare, sender=evolve(message.sender, name=await screen(message.sender.name)), text=text, files=files
        )
    except Exception as error:
        if not (halted := isinstance(error, Halt)):
            room.log_failure("take in a message", error)
        return evolve(bare, refusal=Refusal(reason=public_reason(error), halted=halted))


async def _kept(screen: Screen, file: ChatFile, source: str | None, *, needed: bool) -> KeptFile:
    return KeptFile(
        name=await screen(file.name),
        media_type=file.media_type,
        size=file.size,
        ref=file.ref,
        needed=needed,
        source=source and (await screen(source) or "someone else"),
    )
