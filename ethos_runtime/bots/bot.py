"""The bot: decides what each message and press means, and runs each chat's turns in order."""

import logging
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from .. import Firing, Pending, Personality, defer
from ..errors import ConfigError, EthosError
from ..personality.loader import FOR_STRANGERS, FOR_THE_OPERATOR
from ..runtime import Runtime, default_personality
from ..session.binding import PersonalityChoice
from ..session.options import TurnOptions
from ..session.turn.handle import Turn
from ..tools import Approval, Attachment, wait_for_answer
from ..tools.turn_result import TurnResult
from . import approvals
from .claim import claim_sessions
from .messages import ANONYMOUS, Chat, ChatEvent, ChatFile, ChatMessage, ChatMove, ChatUser, Press, UnreadableMessage
from .moves import MovedChats
from .pieces import PieceJoiner
from .questions import Questions
from .replies import show_firing, show_turn
from .room import Room
from .service import Service, describe_without_token
from .traffic import Traffic

log = logging.getLogger("ethos_runtime")

EVERYONE = "*"


class Bot:
    """An agent in the chats of one service. Make one for an open Runtime, and await `run`.

    Args:
        service: A `Telegram`, a `Slack` or a `Discord`.
        allow: The ids of the chats and servers that it serves, and of the people who may write to it in private.
            "*" lets everyone in.
        approvers: The ids of the only people who may answer an approval. By default, the person who asked.
        overhear: Whether group messages that are not addressed to it are stored, for the model to see.
        personality: By default the one that the Runtime was given in code, or else `assistant`.
        tenant: The tenant of its sessions, whose ids then start with it.
        deps: What tools get as `ctx.deps`.
        grace: The seconds that turns get to finish once `run` is cancelled.
    """

    def __init__(
        self,
        runtime: Runtime,
        service: Service,
        *,
        allow: Collection[str | int],
        approvers: Collection[str | int] | None = None,
        overhear: bool = True,
        personality: PersonalityChoice | None = None,
        tenant: str | None = None,
        deps: Any = None,
        grace: float = 10,
    ) -> None:
        self._runtime, self._service = runtime, service
        self._allowed = _ids("allow", allow)
        self._approvers = None if approvers is None else _ids("approvers", approvers)
        self._overhears = overhear
        self._personality = personality or _default_personality(runtime)
        self._tenant, self._deps, self._grace = tenant, deps, grace
        self._most_mb = runtime.config.sessions.max_attachments_mb
        self._session_prefix = f"{tenant}:{service.name}:" if tenant else f"{service.name}:"
        self._name: str | None = None

        self._moved = MovedChats(self._session_prefix, tenant)
        self._pieces = PieceJoiner(service, self._on_whole_message)
        self._questions = Questions()
        self._deciding: set[str] = set()
        self._traffic = Traffic(runtime.config.sessions.max_queued_turns)

    async def run(self) -> None:
        """Serve until cancelled. A missing model or a refused token raises ConfigError at once."""
        self._runtime.model(self._personality)
        policy = await self._runtime.policy(self._personality)
        await self._moved.load(self._runtime.store)
        self._traffic.reopen()
        try:
            await self._serve(policy.personality)
        except EthosError:
            raise
        except Exception as error:
            cause = describe_without_token(self._service, error)
            raise EthosError(f"The connection to {self._service.name} failed: {cause}") from None

    async def resume(self, session: str, answers: Any, *, turn: str | None = None) -> TurnResult:
        """Answer a pause from outside the chat, which is shown what follows.

        The arguments are those of `Session.resume`, but answers that do not fit the pause give a failed turn.
        """
        if (room := self._room_of(session)) is None:
            raise ConfigError(f"{session} is not the session of a chat that this bot serves.")
        async with self._traffic.floor(room.chat):
            pending = await self._pending(room)
            asker = next((call.sender for call in pending if turn in (None, call.turn)), None)
            return await self._run_turn(room, room.session.turn(resume=answers, turn=turn, **self._options()), asker)

    async def _serve(self, personality: str) -> None:
        async with self._service.connect():
            self._name = await claim_sessions(self._runtime.store, self._service, self._session_prefix, self._tenant)
            log.info("The %s bot is up, with the personality %s.", self._service.name, personality)
            try:
                async with self._scheduler():
                    await self._service.listen(self._receive)
            finally:
                self._pieces.flush()
                await self._traffic.drain(self._grace)

    def _scheduler(self) -> AbstractAsyncContextManager[object]:
        """Fires the jobs of this bot's chats, and leaves those of any other session to other workers."""
        return self._runtime.scheduler(
            deps=self._deps,
            approve=defer,
            personalities=[self._personality] if isinstance(self._personality, Personality) else [],
            only=lambda job: job.tenant == self._tenant and self._room_of(job.session) is not None,
            on_firing=self._on_firing,
            grace=self._grace,
        )

    def _on_firing(self, firing: Firing) -> None:
        async def show(room: Room) -> None:
            async with self._traffic.floor(room.chat):
                await show_firing(room, firing)

        if room := self._room_of(firing.session):
            self._traffic.start(room, show(room))

    def _receive(self, event: ChatEvent) -> None:
        if isinstance(event, ChatMove):
            self._on_move(event)
            return
        room = self._room(event.chat)
        match event:
            case Press():
                self._traffic.start(room, self._on_press(room, event))
            # In a group there is no telling whether it was meant for the bot.
            case UnreadableMessage() if room.chat.private and self._allows(room.chat):
                self._traffic.start(room, room.say("I could not read that message. Try it as plain text or a file."))
            case ChatMessage() if self._traffic.is_new(event.chat, event.id):
                self._on_message(room, event)

    def _on_move(self, move: ChatMove) -> None:
        old, new = Chat((move.old_id,)), Chat((move.new_id,))
        if (self._allows(old) or self._allows(new)) and self._moved.current(old) != new:
            log.info("The chat %s now has the id %s. Allow that one too.", move.old_id, move.new_id)
            self._moved.add(move)
            self._traffic.start(self._room(new), self._moved.save(self._runtime.store, move))

    def _on_message(self, room: Room, message: ChatMessage) -> None:
        command = message.text.strip().lower()
        if not self._allows(room.chat):
            if message.addressed and self._traffic.is_new(room.chat, "refused"):
                refusal = f"This bot is private. Its owner can add {room.chat.id} to the chats that it allows."
                self._traffic.start(room, room.say(refusal))
        elif command in ("/stop", "/pending"):
            self._pieces.flush(room.chat)
            self._traffic.start(room, self._stop(room) if command == "/stop" else self._repeat_pending(room))
        else:
            self._pieces.add(message)

    def _on_whole_message(self, message: ChatMessage) -> None:
        room = self._room(message.chat)
        if message.addressed:
            self._traffic.start(room, self._answer(room, message))
        elif self._overhears:
            self._traffic.start(room, self._overhear(room, message))

    async def _on_press(self, room: Room, press: Press) -> None:
        if not self._allows(room.chat):
            await press.acknowledge("This bot no longer serves this chat.")
        elif not press.data.startswith(approvals.PREFIX):
            await self._questions.take_press(room, press)
        else:
            for prompt in approvals.prompts_in(room, await self._pending(room)):
                if (approved := prompt.verdict_of(press.data)) is not None:
                    await self._decide(prompt, press, approved)
                    return
            await press.acknowledge("This request is no longer open. Send /pending to see those that are.")

    async def _answer(self, room: Room, message: ChatMessage) -> None:
        if await self._questions.take_message(room, message):
            return
        whole = message.with_reply(self._service.identity)
        if not whole.for_model():
            raise EthosError("I found no text and no file in that message.")
        async with self._traffic.in_line(room.chat):
            await self._keep_thread_opener(room)
            files = await room.download(whole.all_files, self._most_mb, needed=message.files)
            if missing := [file.name for file in whole.all_files if file not in files]:
                await room.say(f"I could not take in {', '.join(missing)}, so I answer from the rest.")
            options = self._options()
            options["sender"], options["sender_name"] = message.sender.id, message.sender.name
            options["key"], options["attachments"] = self._key(message), list(files.values())
            await self._run_turn(room, room.session.turn(whole.for_model(files), **options), message.sender.id)

    async def _overhear(self, room: Room, message: ChatMessage) -> None:
        with room.logging_failure("keep an overheard message"):
            async with self._traffic.floor(room.chat):
                await self._keep_thread_opener(room)
                await self._keep(room, message, files={})

    async def _keep_thread_opener(self, room: Room) -> None:
        """A thread is about the message that it hangs from, which was said in the session of the chat around it."""
        if room.chat.thread and not await self._runtime.session_info(room.session.id):
            with room.logging_failure("read the start of a thread"):
                if opener := await self._service.thread_opener(room.chat):
                    await self._keep(room, opener, await room.download(opener.all_files, self._most_mb))

    async def _keep(self, room: Room, message: ChatMessage, files: Mapping[ChatFile, Attachment]) -> None:
        if (text := message.for_model(files)) or files:
            kept = await room.session.add(
                text,
                sender=message.sender.id,
                sender_name=message.sender.name,
                attachments=list(files.values()),
                key=self._key(message),
                deps=self._deps,
            )
            if kept.status == "failed" and kept.cause != "key_reused":
                raise EthosError(kept.reason)

    def _key(self, message: ChatMessage) -> str:
        """A chat that has moved numbers its messages anew, and its session knows the old numbers."""
        has_moved = self._moved.original(message.chat) != message.chat
        return f"{message.chat.id}:{message.id}" if has_moved else message.id

    async def _decide(self, prompt: approvals.ApprovalPrompt, press: Press, approved: bool) -> None:
        room, floor = prompt.room, self._traffic.floor(prompt.room.chat)
        if refusal := self._refusal(prompt, press.presser):
            await press.acknowledge(refusal)
            return
        self._deciding.add(prompt.turn)
        try:
            # A press that waited through a restart is too old to acknowledge, and still counts.
            with room.logging_failure("acknowledge a press"):
                await press.acknowledge("Noted. It takes effect after the current answer." if floor.locked() else None)
            async with floor:
                self._traffic.check_open()
                await prompt.mark_decided(press.message, approved, press.presser)
                answer = Approval(approved, by=press.presser.id)
                turn = room.session.turn(resume=answer, turn=prompt.turn, **self._options())
                await self._run_turn(room, turn, prompt.asker)
        finally:
            self._deciding.discard(prompt.turn)

    def _refusal(self, prompt: approvals.ApprovalPrompt, presser: ChatUser) -> str | None:
        if self._approvers is None and prompt.asker is None:  # a job that the host scheduled with no sender
            return "No person asked for this, so only an approver can answer it. The bot's owner has named none."
        if self._approvers is None and str(prompt.asker).startswith(ANONYMOUS):
            return "This was asked anonymously, so nobody can answer it. Ask again under your own name."
        if self._approvers is None and presser.id != prompt.asker:
            return "Only the person who asked can answer this."
        if self._approvers is not None and presser.id not in self._approvers:
            return "Only one of this bot's approvers can answer this."
        return "This request has already been answered." if prompt.turn in self._deciding else None

    async def _stop(self, room: Room) -> None:
        # Storing an overheard message is a turn too, which a bare cancel could hit.
        running = self._traffic.has_turn(room.chat) or any(
            job.state == "running" for job in await self._runtime.schedules(session=room.session.id)
        )
        if not (running and await room.session.cancel()):
            await room.say("Nothing is running.")

    async def _repeat_pending(self, room: Room) -> None:
        """For a request whose message was lost or deleted, or whose buttons an older token signed."""
        async with self._traffic.in_line(room.chat):
            if pending := await self._pending(room):
                await approvals.show_pending(room, pending)
            else:
                await room.say("Nothing is waiting.")

    async def _pending(self, room: Room) -> list[Pending]:
        return await self._runtime.pending(session=room.session.id, tenant=self._tenant)

    def _options(self) -> TurnOptions:
        return {"deps": self._deps, "approve": defer, "clarify": wait_for_answer, "steerable_by": "sender"}

    async def _run_turn(self, room: Room, turn: Turn, asker: str | None) -> TurnResult:
        async with self._traffic.running(room.chat, turn):
            return await show_turn(room, turn, self._questions, asker)

    def _room(self, chat: Chat) -> Room:
        id = self._session_prefix + self._moved.original(chat).address
        session = self._runtime.session(
            id, personality=self._personality, tenant=self._tenant, bot=self._name, private=chat.private
        )
        return Room(self._service, chat, session)

    def _room_of(self, session: str) -> Room | None:
        chat = self._moved.current(Chat.at(session.removeprefix(self._session_prefix)))
        return self._room(chat) if session.startswith(self._session_prefix) and self._allows(chat) else None

    def _allows(self, chat: Chat) -> bool:
        return not self._allowed.isdisjoint((EVERYONE, *self._moved.original(chat).path, self._moved.current(chat).id))


def _ids(name: str, given: Collection[str | int]) -> frozenset[str]:
    if isinstance(given, str | int):
        raise ConfigError(f"`{name}` takes a list of ids. Write {name}=[{given!r}].")
    return frozenset(map(str, given))


def _default_personality(runtime: Runtime) -> PersonalityChoice:
    """The personality in the settings is the owner's own, and can usually write files and run commands."""
    from_settings = runtime.personality() == runtime.personality(runtime.config.personality or FOR_THE_OPERATOR)
    return FOR_STRANGERS if from_settings else default_personality(runtime)
