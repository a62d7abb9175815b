"""Decides what each message and press means. Whatever takes a turn is in the store before the service is told."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from attrs import evolve

from ..errors import EthosError, Halt
from ..tools.middleware import Filtered, MiddlewareFailed
from . import approvals, inbox, takeovers
from .approvals import ApprovalPrompt, open_prompts
from .chats import Chats
from .inbox import Command, Decision, Entry
from .messages import Chat, ChatEvent, ChatMessage, ChatMove, ChatUser, KeptMessage, Press, UnreadableMessage
from .pieces import bundles_of
from .questions import PostedQuestion, take_choice
from .room import Room
from .screening import Screening
from .traffic import Traffic

log = logging.getLogger("ethos_runtime")

_NOT_OPEN = "This request is no longer open. Send /pending to see those that are."
_ANSWERED = "This request has already been answered."
# The store keeps times to the microsecond.
_TICK_SECONDS = 1e-5


class Reception:
    """`receive` is the adapter's Receiver. `wake` is called for each chat whose inbox has got an entry."""

    def __init__(
        self, chats: Chats, traffic: Traffic, screening: Screening, wake: Callable[[Room], None], *, overhear: bool
    ) -> None:
        self._chats, self._traffic, self._wake = chats, traffic, wake
        self._screening, self._overhears = screening, overhear
        self._latest = 0.0

    def receive(self, event: ChatEvent) -> asyncio.Future[None]:
        async def in_order(came: float) -> None:
            async with self._traffic.door(room):
                try:
                    await self._take(room, event, came)
                except Exception as error:
                    if isinstance(event, ChatMessage) and not event.addressed:
                        room.log_failure("keep an overheard message", error)
                    else:
                        self._later(room, room.report(error))

        if isinstance(event, ChatMove):
            return self._on_move(event)
        if isinstance(event, ChatMessage):
            # A field of the wrong type would be stored, and then stop the chat's inbox each time that it was read.
            msgspec.convert(msgspec.to_builtins(event), ChatMessage)
        room = self._chats.room(event.chat)
        self._latest = max(time.time(), self._latest + _TICK_SECONDS)
        return self._traffic.start(room, in_order(self._latest))

    def _on_move(self, move: ChatMove) -> asyncio.Future[None]:
        chats, old, new = self._chats, Chat((move.old_id,)), Chat((move.new_id,))
        is_ours = any(chats.serves(chat) or chats.is_for_approvals(chat) for chat in (old, new))
        if not is_ours or chats.moved.current(old) == new:
            return self._traffic.start(chats.room(new), asyncio.sleep(0))
        log.info("The chat %s now has the id %s. Allow that one too.", move.old_id, move.new_id)
        chats.moved.add(move)
        return self._traffic.start(chats.room(new), chats.moved.save(chats.runtime.store, move))

    async def _take(self, room: Room, event: ChatEvent, came: float) -> None:
        is_known = self._chats.serves(room.chat) or self._chats.is_for_approvals(room.chat)
        match event:
            case Press() if not is_known:
                self._later(room, event.acknowledge("This bot no longer serves this chat."))
            case Press() if event.data.startswith(approvals.PREFIX):
                self._later(room, event.acknowledge(await _told_by(room, self._on_verdict(room, event))))
            case Press():
                self._later(room, take_choice(room, event))
            # In a group there is no telling whether it was meant for the bot.
            case UnreadableMessage() if room.chat.private and is_known:
                self._later(room, room.say("I could not read that message. Try it as plain text or a file."))
            case ChatMessage() if is_known:
                await self._on_message(room, event, came)
            case ChatMessage() if event.addressed and self._traffic.is_news(room, "refused"):
                self._later(
                    room,
                    room.say(f"This bot is private. Its owner can add {room.chat.id} to the chats that it allows."),
                )

    async def _on_message(self, room: Room, message: ChatMessage, came: float) -> None:
        chats, key = self._chats, self._chats.moved.key_of(message)
        first, rest = _first_word(message.text)
        command, is_for_approvals = first.lower(), chats.is_for_approvals(room.chat)
        if await inbox.is_known(room, key):
            return
        if command == "/pending" and not rest:
            await self._add(room, key, Command(name=command, by=ChatUser(message.sender.id, "")), came)
        elif command == "/stop" and not rest:
            await self._at_once(room, key, self._stop(room))
        elif command == "/approve" and (is_for_approvals or message.addressed or approvals.CODE.match(rest)):
            await self._at_once(room, key, self._on_approve(room, message.sender, rest))
        elif is_for_approvals and command in takeovers.COMMANDS:
            await self._on_takeover_command(room, message, command, rest, came)
        elif not chats.serves(room.chat):
            if message.addressed and await inbox.mark_done(room, key):
                self._later(room, room.say(takeovers.HELP))
        elif message.addressed or self._overhears:
            await self._keep(room, message, key, came)

    async def _keep(self, room: Room, message: ChatMessage, key: str, came: float) -> None:
        question = await PostedQuestion.of(room) if message.addressed else None
        waiting = await inbox.entries(room)
        if question and question.asker == message.sender.id:
            # A reply to the bot is most likely one to the question, which the model need not read again.
            if message.replies_to and message.replies_to.sender.id == room.service.identity.id:
                message = evolve(message, replies_to=None)
        elif message.addressed:
            ahead = [bundle.item for bundle in bundles_of(waiting, room.service)]
            most = self._chats.runtime.config.sessions.max_queued_turns
            if sum(isinstance(one, KeptMessage) and one.addressed for one in ahead) > most + message.in_series:
                if await inbox.mark_done(room, key):
                    busy = "Too many messages are waiting, so I skipped this one. Send it later, or send /stop."
                    self._later(room, room.say(busy))
                return
        await self._add(room, key, await self._screening.message(room, message, key), came, waiting)

    async def _on_takeover_command(self, room: Room, message: ChatMessage, name: str, rest: str, came: float) -> None:
        chats, key, by = self._chats, self._chats.moved.key_of(message), message.sender
        chat, text = _first_word(rest)
        try:
            if not chats.is_approver(by, room.chat):
                raise EthosError("Only one of this bot's approvers can do that.")
            if message.all_files:
                raise EthosError("I can pass on only text, so nothing was sent.")
            if (name == "/reply") != bool(text) or (name == "/handback" and not chat):
                raise EthosError(takeovers.HELP)
            theirs = await takeovers.room_named(chats, chat) if chat else None
            session, turn_key = (theirs or room).session, takeovers.turn_key(room, key)
            screen = await self._screening.screen_for(session, turn_key, sender=by.id, needs_deps=False)
            by, text = evolve(by, name=await screen(by.name)), text and await screen(text)
        except Exception as error:
            if await inbox.mark_done(room, key):
                self._later(room, room.report(error))
        else:
            command = Command(name=name, by=by, session=theirs.session.id if theirs else None, text=text)
            await self._add(evolve(room, lane=command.session), key, command, came)

    async def _on_verdict(self, room: Room, press: Press) -> str | None:
        """Gives what the presser is to be told."""
        for prompt in await open_prompts(self._chats, room):
            if (approved := prompt.verdict_of(press.data)) is not None:
                refusal = prompt.refusal(self._chats, press.presser, room.chat, approved)
                return refusal or await self._decide(prompt, room, press.presser, approved, {})
        return _NOT_OPEN

    async def _on_approve(self, room: Room, by: ChatUser, rest: str) -> str | None:
        code, changes = _first_word(rest)
        if not (prompt := next((one for one in await open_prompts(self._chats, room) if one.code == code), None)):
            return "No open request has that code. Send /pending to see those that are open."
        if not self._chats.is_approver(by, room.chat, asker=prompt.asker):
            return prompt.refusal(self._chats, by, room.chat, True) or "Answer this request with its buttons."
        if not prompt.how_to_edit:  # or one that could not be shown might be approved unseen
            return "Answer this request with its buttons."
        return await self._decide(prompt, room, by, True, prompt.edited(changes))

    async def _decide(
        self, prompt: ApprovalPrompt, room: Room, by: ChatUser, approved: bool, args: Mapping[str, str]
    ) -> str | None:
        key, name = f"answer:{secrets.token_hex(8)}", by.id
        screen = await self._screening.screen_for(prompt.room.session, key, sender=prompt.asker)
        for edited in args.values():
            if await screen(Filtered(edited)) != edited:  # arguments meet `on_call`, and not `on_message`
                return "That holds a secret, which is never stored. Nothing was approved."
        with suppress(Halt, MiddlewareFailed):
            name = await screen(by.name)
        decision = Decision(
            turn=prompt.turn,
            calls=prompt.call_ids,
            approved=approved,
            args=dict(args),
            by=evolve(by, name=name),
            address=room.chat.address,
            asker=prompt.asker,
            key=key,
        )
        ahead = await inbox.entries(prompt.room)
        if not await self._add(prompt.room, f"answer:{prompt.code}", decision, time.time(), ahead):
            return _ANSWERED
        return "Noted. It takes effect after the current answer." if any(one.takes_a_turn for one in ahead) else None

    async def _stop(self, room: Room) -> str | None:
        # Storing an overheard message is a turn too, which a bare cancel could hit.
        is_running = (
            self._traffic.is_resuming(room)
            or any(entry.progress.tries and entry.takes_a_turn for entry in await inbox.entries(room))
            or any(job.state == "running" for job in await self._chats.runtime.schedules(session=room.session.id))
        )
        return None if is_running and await room.session.cancel() else "Nothing is running."

    async def _add(
        self, room: Room, key: str, item: inbox.Item, came: float, waiting: Sequence[Entry] | None = None
    ) -> bool:
        """`waiting` is what the inbox holds, if the caller has read that."""
        # A service may give each message to every worker. If a slower worker stored the previous one, that has a later
        # time than this one, which must still come after it.
        behind = [entry.came + _TICK_SECONDS for entry in (await inbox.entries(room) if waiting is None else waiting)]
        is_new = await inbox.add(room, key, item, came=max([came, *behind]))
        self._wake(room)
        return is_new

    async def _at_once(self, room: Room, key: str, work: Coroutine[Any, Any, str | None]) -> None:
        """For a command that does not wait in line. The chat is told what the work gives."""
        told = await _told_by(room, work)
        if await inbox.mark_done(room, key) and told:
            self._later(room, room.say(told))

    def _later(self, room: Room, work: Awaitable[object]) -> None:
        """The service may be slow, and the chat's next event does not wait for it."""

        async def do() -> None:
            await work

        self._traffic.start(room, do())


async def _told_by(room: Room, work: Awaitable[str | None]) -> str | None:
    try:
        return await work
    except Exception as error:
        return room.explain(error)


def _first_word(text: str) -> tuple[str, str]:
    first, rest = [*text.split(maxsplit=1), "", ""][:2]
    return first, rest.strip()
