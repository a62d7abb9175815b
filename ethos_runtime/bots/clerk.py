"""Deals with the entries of a chat's inbox, for whoever holds that chat's floor.

An entry stays until the chat has been shown all that came of it. Each turn has a key that is stored with its entry, so
a worker that finds an entry begun simply runs it again: the turn is carried on, or gives the end that it had.
"""

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from .. import defer
from ..errors import INTERRUPTED_BY, EthosError, SessionBusy
from ..eventlog.reader import paged_events
from ..events import PendingEnd
from ..session.options import TurnOptions
from ..store import StoreError
from ..text import from_json
from ..tools import Approval, Attachment, wait_for_answer
from ..tools.middleware import Filtered
from ..tools.turn_result import TurnResult
from . import inbox, requests, takeovers
from .approvals import open_prompts
from .chats import Chats
from .inbox import Command, Decision, Entry, OutsideTurn
from .messages import Chat, ChatFile, KeptMessage
from .pieces import Bundle
from .relay import show_outside_turn
from .replies import TurnView
from .room import Room
from .screening import NextTurn, Screening
from .traffic import Postponed, Traffic, uninterrupted

# An entry that kills each worker which takes it, or whose answer is never taken, must not hold its chat up for ever.
_MOST_TRIES = 8
_SEND_AGAIN = "I was interrupted, and could not finish that. Check what has been done, and ask again if need be."
_NOT_SHOWN = "I could not post all that came of a job, an approval or a reply. Ask me about it if need be."


class Clerk:
    """Runs the turns of one bot."""

    def __init__(self, chats: Chats, traffic: Traffic, screening: Screening) -> None:
        self._chats, self._traffic, self._screening = chats, traffic, screening
        self._most_mb = chats.runtime.config.sessions.max_attachments_mb

    def wake(self, room: Room) -> None:
        self._traffic.wake(room, self._deal_with)

    async def resume(self, room: Room, answers: Any, turn: str | None) -> TurnResult:
        async with self._traffic.floor(room):
            pending = await self._chats.runtime.pending(session=room.session.id, tenant=room.tenant)
            asker = next((call.sender for call in pending if turn in (None, call.turn)), None)
            session = NextTurn(room.session, deps=self._screening.deps)
            resumption = session.turn(resume=answers, turn=turn, **self._options())
            entry = await inbox.add_begun(room, OutsideTurn(turn=session.running.id, is_ours=True))
            with entry.ledger().in_use():
                view = TurnView(self._chats, self._traffic, room, entry, asker)
                with self._traffic.resuming(room):
                    result = await view.run(resumption)
                # If no call has ended, nothing has changed for the chat, and the caller has the reason.
                await self._conclude(room, view, result, reason_to=room if view.outcomes.ended else None)
            if not view.is_reply_unsent:
                await entry.finish()
            return result

    async def _deal_with(self, room: Room, bundle: Bundle) -> None:
        """Raises StoreError or Postponed if the entry is left for a later try."""
        if await bundle.begin():
            with bundle.entries[0].ledger().in_use():
                await self._try(room, bundle.entries[0])

    async def _try(self, room: Room, entry: Entry) -> None:
        item = entry.item
        if isinstance(item, KeptMessage):
            room = self._chats.room(Chat(room.chat.path, room.chat.thread, private=item.private))
        is_outside, is_given_up = isinstance(item, OutsideTurn), entry.progress.tries > _MOST_TRIES
        is_silent = (is_outside and not is_given_up) or (isinstance(item, KeptMessage) and not item.addressed)
        try:
            entry.turns = await _turns_so_far(room, entry)
            if is_given_up:
                raise EthosError(_NOT_SHOWN if is_outside else _SEND_AGAIN)
            await self._do(room, entry)
        except SessionBusy:  # the runtime is closing, or a program has filled the session's line
            entry.progress.tries = min(entry.progress.tries, 1)
            await entry.save()
            raise Postponed from None
        except (StoreError, Postponed):
            raise
        except Exception as error:
            if isinstance(error, EthosError) and not is_silent:
                await uninterrupted(_refuse(room, entry, error))
            else:
                room.log_failure("answer", error)
                # The service may be down, and the turn's key and the ledger make another try safe.
                if (entry.takes_a_turn or is_outside) and not is_given_up:
                    raise Postponed from None
        await entry.finish()

    async def _do(self, room: Room, entry: Entry) -> None:
        match item := entry.item:
            case KeptMessage() if item.addressed:
                await self._answer(room, entry, item)
            case KeptMessage():
                await self._keep_thread_opener(room)
                await self._keep(room, item, files={})
            case Decision():
                await self._carry_out(room, entry, item)
            case Command(name="/pending"):
                await self._repeat_pending(room)
            case Command():
                await takeovers.obey(self._chats, room, item, takeovers.turn_key(room, entry.key), self._screening)
            case OutsideTurn():
                await show_outside_turn(self._chats, self._traffic, room, entry, item)

    async def _answer(self, room: Room, entry: Entry, message: KeptMessage) -> None:
        if not (message.text or message.files or message.refusal):
            raise EthosError("I found no text and no file in that message.")
        await self._keep_thread_opener(room)
        files = {} if message.refusal else await room.download(message.files, self._most_mb)
        missing = [file.name for file in message.files if file not in files]
        if missing and entry.progress.tries == 1 and not message.refusal:
            await room.say(f"I could not take in {', '.join(missing)}, so I answer from the rest.")
        view = await self._view(room, entry, message.sender.id)
        options = self._options() | _options_of(message, files)
        session = self._screening.session_for(room.session, message.key)
        result = await view.run(session.turn(message.for_turn(files), **options))

        async def conclude() -> None:
            if result.cause == "taken_over" and view.is_news(result):
                await takeovers.pass_on(self._chats, room, message, list(files.values()))
            await self._conclude(room, view, result, reason_to=room)
            await entry.finish()

        await self._postpone_if_unfinished(entry, view, result)
        await uninterrupted(conclude())

    async def _carry_out(self, room: Room, entry: Entry, decision: Decision) -> None:
        args = {call: from_json(edited) for call, edited in decision.args.items()}
        answers = {call: Approval(decision.approved, by=decision.by.id, args=args.get(call)) for call in decision.calls}
        view = await self._view(room, entry, decision.asker)
        options = self._options() | {"key": decision.key}
        session = self._screening.session_for(room.session, decision.key)
        result = await view.run(session.turn(resume=answers, turn=decision.turn, **options))

        async def conclude() -> None:
            deciders = self._chats.room(Chat.at(decision.address))
            # If no call has ended, the request is as open as it was, and only whoever answered it needs to know why.
            await self._conclude(room, view, result, reason_to=room if view.outcomes.ended else deciders)
            if any(call.call_id in answers for call in result.pending if call.state == "approved"):
                await deciders.say("Noted. It takes effect once the request before it is answered.")
            await entry.finish()

        await self._postpone_if_unfinished(entry, view, result)
        await uninterrupted(conclude())

    async def _view(self, room: Room, entry: Entry, asker: str | None) -> TurnView:
        """On a later try, it first makes up for what the earlier worker may not have shown."""
        view, session = TurnView(self._chats, self._traffic, room, entry, asker), room.session.id
        for latest in entry.turns[-1:]:
            async for event in paged_events(room.store, None, session=session, turn=latest, types=("pending_end",)):
                assert isinstance(event, PendingEnd)
                await view.outcomes.note(event)
        return view

    async def _postpone_if_unfinished(self, entry: Entry, view: TurnView, result: TurnResult) -> None:
        if view.is_reply_unsent and result.status == "completed":
            raise Postponed
        # An earlier turn's end says that the runtime will not carry that turn on.
        if result.turn != view.turn or not (result.store_failed or result.cause in INTERRUPTED_BY):
            return
        if result.store_failed and await entry.save():  # or else it was erased, or another worker has it
            raise StoreError(result.detail)
        raise Postponed

    async def _conclude(self, room: Room, view: TurnView, result: TurnResult, *, reason_to: Room | None) -> None:
        if view.is_retry:
            await view.questions.close(None)
        if not view.is_news(result):
            return
        await view.send_files(result)
        await requests.show_pending(self._chats, room, result.pending, is_retry=view.is_retry)
        if reason_to and result.reason and result.status != "paused":
            await reason_to.say(_SEND_AGAIN if result.cause == "key_reused" else result.reason)

    async def _keep_thread_opener(self, room: Room) -> None:
        """A thread is about the message that it hangs from, which was said in the session of the chat around it."""
        if room.chat.thread and not await self._chats.runtime.session_info(room.session.id):
            with room.logging_failure("read the start of a thread"):
                if opener := await room.service.thread_opener(room.chat):
                    kept = await self._screening.message(room, opener, self._chats.moved.key_of(opener))
                    files = [evolve(file, needed=False) for file in kept.files]
                    await self._keep(room, evolve(kept, files=files), await room.download(files, self._most_mb))

    async def _keep(self, room: Room, message: KeptMessage, files: Mapping[ChatFile, Attachment]) -> None:
        if (text := message.for_turn(files)) or files:
            session = self._screening.session_for(room.session, message.key)
            kept = await session.add(text, deps=self._screening.deps, **_options_of(message, files))
            if kept.cause in INTERRUPTED_BY or kept.store_failed:
                raise Postponed
            if kept.status == "failed" and kept.cause != "key_reused":
                raise EthosError(kept.reason)

    async def _repeat_pending(self, room: Room) -> None:
        """For a request whose message was lost or deleted, or whose buttons an older token signed."""
        chats = self._chats
        own = await chats.runtime.pending(session=room.session.id, tenant=room.tenant)
        others = [one for one in await open_prompts(chats, room) if one.room.session.id != room.session.id]
        await requests.show_pending(chats, room, own, again=True)
        for prompt in others:
            await requests.post(chats, prompt, room)
        if not (own or others):
            await room.say("Nothing is waiting.")

    def _options(self) -> TurnOptions:
        return {"deps": self._screening.deps, "approve": defer, "clarify": wait_for_answer, "steerable_by": "sender"}


async def _turns_so_far(room: Room, entry: Entry) -> list[str]:
    """Those that the bot has run for the entry before this try, oldest first."""
    turns: list[str] = []
    match item := entry.item:
        case OutsideTurn() if item.is_a_job or item.is_ours:
            turns.append(item.turn)
        case KeptMessage() | Decision() if entry.progress.tries > 1:
            turn = await room.store.turn_for_key(room.session.id, item.key)
            while turn and (start := await room.start_of(turn)):
                turns.insert(0, turn)
                turn = start.continues
    return turns


def _options_of(message: KeptMessage, files: Mapping[ChatFile, Attachment]) -> Any:
    name = Filtered(message.sender.name) if message.sender.name.strip() else None
    return {"sender": message.sender.id, "sender_name": name, "key": message.key, "attachments": list(files.values())}


async def _refuse(room: Room, entry: Entry, error: EthosError) -> None:
    with room.logging_failure("answer"):
        await room.report(error)
    await entry.finish()
