"""The approvals chat as the place where a person takes a conversation over, follows it, replies and hands it back."""

import asyncio

from ..concurrency import stop
from ..errors import INTERRUPTED_BY, EthosError
from ..eventlog.reader import paged_events
from ..events import Event, HandBack, MessageEvent, TakeOver
from ..providers import Message
from ..store.contract import rewound_turns
from ..text import clip, printable
from ..tools import Attachment
from ..tools.middleware import Filtered
from ..tools.turn_result import TurnResult
from .chats import Chats
from .inbox import Command
from .messages import Chat, ChatUser, KeptMessage, one_line
from .questions import PostedQuestion
from .room import Room
from .screening import NextTurn, Screening
from .traffic import Postponed

COMMANDS = ("/takeover", "/reply", "/handback")
HELP = """This chat is for approvers.
/pending shows the open requests.
/approve CODE NAME=VALUE approves one with a change.
/takeover lists the latest chats, and /takeover CHAT silences the model in one.
/reply CHAT TEXT writes there under your name.
/handback CHAT lets the model answer again."""
_LISTED_CHATS = 10
_SESSIONS_LOOKED_AT = 500
_RECENT_MESSAGES = 6
_RECENT_CHARS = 400
_LOOK_AGAIN_SECONDS = 0.5


async def room_named(chats: Chats, name: str) -> Room:
    session = chats.prefix + Chat.named(name).address
    room = chats.room_of(session) if session.isprintable() and len(session) <= 200 else None
    if room is None or not await chats.runtime.session_info(room.session.id):
        raise EthosError("I serve no such chat. Send /takeover to see the latest ones.")
    return room


def turn_key(approvers: Room, key: str) -> str:
    """That of the turn which carries out the command with this key."""
    return f"{approvers.chat.id}:{key}"


async def obey(chats: Chats, approvers: Room, command: Command, key: str, screening: Screening) -> None:
    """The chats hear of what it does through the log, as they do when a program does the same."""
    if command.session is None:
        await _say(approvers, await _latest_chats(chats))
        return
    if (room := chats.room_of(command.session)) is None:
        raise EthosError("I no longer serve that chat.")
    session, by = room.session, command.by
    holder = (await session.profile()).taken_over_by
    if command.name == "/reply":
        text, name = Filtered(command.text), Filtered(by.name) if by.name.strip() else None
        result = await screening.session_for(session, key).add(
            text, role="assistant", sender=by.id, sender_name=name, key=key, deps=screening.deps
        )
    elif command.name == "/takeover":
        if holder == by.id:
            raise EthosError("You have taken that chat over already.")
        result = await _take_over(room, by)
    else:
        if holder is None:
            raise EthosError("Nobody has taken that chat over.")
        result = await session.hand_back()
    if result.store_failed or result.cause in INTERRUPTED_BY:
        raise Postponed
    if result.status != "completed":
        raise EthosError(result.reason)


async def _take_over(room: Room, by: ChatUser) -> TurnResult:
    """A turn that waits for its customer's answer is cancelled, or the take-over would wait minutes with it."""
    session = NextTurn(room.session)
    session.running.opens_with(sender_name=by.name.strip() or None)  # the `take_over` event has only their id
    taking = asyncio.ensure_future(session.take_over(by=by.id))
    try:
        while True:
            await asyncio.wait([taking], timeout=_LOOK_AGAIN_SECONDS)
            is_asking = await PostedQuestion.of(room)
            if taking.done() or (is_asking and await room.session.cancel()):
                return await taking
    finally:
        await stop([taking])


async def pass_on(chats: Chats, room: Room, message: KeptMessage, files: list[Attachment]) -> None:
    """Show the person who has taken over what was written meanwhile."""
    if approvers := _elsewhere(chats, room):
        with approvers.logging_failure("pass on a message"):
            await _say(approvers, _quoted(f"{one_line(message.sender.name)} in {room.chat.name}", message.text))
            for file in files:
                await approvers.send_file(file)


async def tell_approvers(chats: Chats, room: Room, event: Event, *, failed: bool = False) -> None:
    """Of a take-over, its end, or a person's reply, which may have `failed` to reach its chat."""
    if (approvers := _elsewhere(chats, room)) is None:
        return
    chat = room.chat.name
    with approvers.logging_failure("tell the approvers"):
        match event:
            case TakeOver():
                how = f"Write there with /reply {chat} TEXT, and end with /handback {chat}"
                news = f"{await _who_took_over(room, event)} has taken over the chat {chat}."
                await _say(approvers, "\n".join([news, *await _recent(room), how]))
            case HandBack():
                await _say(approvers, f"The chat {chat} is handed back to the model.")
            case MessageEvent():
                verb = "could not be delivered to" if failed else "was sent to"
                await _say(approvers, _quoted(f"This from {name_of(event)} {verb} {chat}", event.text))


def name_of(reply: MessageEvent) -> str:
    return one_line(reply.sender_name or reply.sender or "")


async def _who_took_over(room: Room, event: TakeOver) -> str:
    start = await room.start_of(event.turn)
    return one_line((start and start.sender_name) or event.by or "Someone")


async def _holder(room: Room) -> str | None:
    """The name of whoever has the chat now. Only their id outlasts pruning."""
    if (id := (await room.session.profile()).taken_over_by) is None:
        return None
    events = [event async for event in paged_events(room.store, None, session=room.session.id, types=("take_over",))]
    return await _who_took_over(room, events[-1]) if events and isinstance(events[-1], TakeOver) else id


def _elsewhere(chats: Chats, room: Room) -> Room | None:
    return None if chats.is_for_approvals(room.chat) else chats.approvals_room


async def _say(approvers: Room, text: str) -> None:
    await approvers.say(approvers.service.literal(printable(text)))


def _quoted(heading: str, text: str) -> str:
    """Each line is marked, so that nobody's words can pass for the bot's own."""
    return "\n".join([f"{heading}:", *(f"> {line}" for line in text.splitlines())])


async def _recent(room: Room) -> list[str]:
    info = await room.store.sessions(id=room.session.id)
    start = max(0, info[0].message_count - 10 * _RECENT_MESSAGES) if info else 0
    rewound = await rewound_turns(room.store, room.session.id)
    spoken = [
        message
        for message in await room.store.messages(room.session.id, start)
        if message.origin in ("person", "model") and message.text and message.turn not in rewound
    ]
    return [_quoted(_speaker(one), clip(one.text, _RECENT_CHARS)) for one in spoken[-_RECENT_MESSAGES:]]


def _speaker(message: Message) -> str:
    return one_line(message.sender_name or message.sender or "The model")


async def _latest_chats(chats: Chats) -> str:
    lines: list[str] = []
    for info in await chats.runtime.sessions(tenant=chats.tenant, limit=_SESSIONS_LOOKED_AT):
        is_a_chat = info.tenant == chats.tenant and not info.parent
        if is_a_chat and len(lines) < _LISTED_CHATS and (room := chats.room_of(info.id)):
            messages = await room.store.messages(info.id, max(0, info.message_count - 10 * _RECENT_MESSAGES))
            people = dict.fromkeys(_speaker(one) for one in messages if one.origin == "person" and one.role == "user")
            remark = f", taken over by {holder}" if (holder := await _holder(room)) else ""
            lines.append(f"/takeover {room.chat.name} ({', '.join(list(people)[:3]) or 'no messages'}{remark})")
    return "\n".join(lines) or "Nobody has written yet."
