"""A request for approval from its post to its end: where it goes, and what each chat is told.

A record of the session says which messages show it. Any worker can then take their buttons away, and none posts it or
tells of its end a second time.
"""

import logging
from collections import Counter
from collections.abc import Sequence

import msgspec
from attrs import evolve, frozen

from .. import Pending
from ..events import PendingEnd
from ..store import RecordKind, StoredRecord
from ..store.contract import all_records
from ..text import as_one_line, clip, printable, to_json
from .approvals import ApprovalPrompt, prompts_in
from .chats import Chats
from .inbox import Decision
from .messages import Chat, one_line
from .room import Room
from .traffic import uninterrupted

_WAITS = "Your request is waiting for approval. I will tell you how it ends."
_NOT_PASSED_ON = "Your request is waiting for approval, but I could not pass it on. Send /pending to have me try again."
_NO_APPROVERS = "It can be approved only from outside this chat, since the bot's owner has named no approvers."
_SHORTFALLS = {"failed": "failed", "unknown": "may or may not have taken effect", "not_run": "did not run"}
_ANSWERS = ("approved", "denied")
_FOR_THE_ASKER = {
    "approved": "Your request was approved",
    "denied": "Your request was denied",
    "expired": "Your request has expired, since nobody answered it in time",
    "dropped": "Your request was dropped, since an earlier step did not go through",
    "answered in part": "A part of your request was answered",
}
_EDIT_CHARS = 150
log = logging.getLogger("ethos_runtime")


@frozen(kw_only=True)
class _Post:
    """A message with a request's buttons. The fields of this and the next class are stored as JSON."""

    address: str
    message: str
    text: str


@frozen(kw_only=True)
class _Request:
    calls: list[str]
    posts: list[_Post]


async def show_pending(
    chats: Chats, room: Room, pending: Sequence[Pending], *, again: bool = False, is_retry: bool = False
) -> None:
    """Post what has not been posted. When asked `again`, the chat also gets all that it was told before."""
    for prompt in prompts_in(room, pending):
        is_new = await room.record(RecordKind.CHAT_REQUEST, prompt.code) is None
        if chats.approvals_room is None or prompt.is_for_asker or chats.is_for_approvals(room.chat):
            if is_new or again:
                await uninterrupted(post(chats, prompt, room))
        elif is_new:
            await uninterrupted(_pass_on(chats, prompt, chats.approvals_room))
        elif again or is_retry:  # the worker that posted it may have died before it could say so
            await room.say(_WAITS)
    for reason in dict.fromkeys(call.reason for call in pending if call.kind == "result"):
        await room.say(f"Waiting: {reason}")


async def _pass_on(chats: Chats, prompt: ApprovalPrompt, approvers: Room) -> None:
    told = _NOT_PASSED_ON
    with approvers.logging_failure("post a request for approval"):
        await post(chats, prompt, approvers)
        told = _WAITS
    await prompt.room.say(told)


async def post(chats: Chats, prompt: ApprovalPrompt, to: Room) -> None:
    room, remarks = prompt.room, []
    if to.session.id != room.session.id:
        remarks.append(f"Asked by {await _asker(prompt)} in the chat {room.chat.name}.")
    if not prompt.is_for_asker:
        remarks += prompt.how_to_edit if chats.has_approvers else [_NO_APPROVERS]
    if not (can_approve := prompt.is_for_asker or chats.has_approvers):
        log.warning(
            "Nobody in %s can approve what waits there. Give the bot approvers or an approvals chat.", room.session.id
        )
    message, text = await prompt.post(to, remarks, can_approve=can_approve)
    await _note_post(prompt, to.chat, message, text)


async def _note_post(prompt: ApprovalPrompt, chat: Chat, message: str, text: str) -> None:
    room, kind = prompt.room, RecordKind.CHAT_REQUEST
    blank = StoredRecord(
        session=room.session.id, kind=kind, key=prompt.code, tenant=room.tenant, turn=prompt.turn, sender=prompt.asker
    )
    while True:
        record = await room.record(kind, prompt.code) or blank
        posts = msgspec.convert(record.data, _Request).posts if record.data else []
        request = _Request(
            calls=prompt.call_ids, posts=[*posts, _Post(address=chat.address, message=message, text=text)]
        )
        if await room.store.put_record(evolve(record, data=msgspec.to_builtins(request))):
            return


async def _asker(prompt: ApprovalPrompt) -> str:
    """People choose their own names, so the id comes with it."""
    room, turn = prompt.room, prompt.turn
    while start := await room.start_of(turn):
        if start.origin == "job":
            return f"a scheduled job of {prompt.asker}" if prompt.asker else "a scheduled job"
        if start.sender_name:
            return f"{one_line(start.sender_name)} ({prompt.asker})"
        if not (earlier := start.continues or start.resumes):
            break
        turn = earlier
    return prompt.asker or "the bot's owner"


class Outcomes:
    """Closes a chat's requests as one turn ends their calls. `decision` is what that turn carries out, if anything."""

    def __init__(self, chats: Chats, room: Room, decision: Decision | None = None) -> None:
        self._chats, self._room, self._decision = chats, room, decision
        self.ended: dict[str, PendingEnd] = {}
        # By code, the calls of each request that have yet to end.
        self._open: dict[str, set[str]] | None = None
        # Whether any of the calls that ended was part of a request.
        self.has_any = False

    async def note(self, end: PendingEnd) -> None:
        room = self._room
        if self._open is None:
            records = await all_records(room.store, RecordKind.CHAT_REQUEST, session=room.session.id)
            self._open = {record.key: set(record.data["calls"]) for record in records}
        self.ended[end.call_id] = end
        for code, calls in self._open.items():
            if end.call_id in calls:
                self.has_any = True
                calls.remove(end.call_id)
                if not calls:
                    await uninterrupted(self._close(code))

    async def finish(self) -> None:
        """The buttons of a request that was answered in part no longer work. The rest of it is a new request."""
        for code in [code for code, calls in (self._open or {}).items() if calls]:
            await uninterrupted(self._close(code))

    async def _close(self, code: str) -> None:
        room, decision = self._room, self._decision
        if (record := await room.record(RecordKind.CHAT_REQUEST, code)) is None:
            return
        request = msgspec.convert(record.data, _Request)
        if not (ends := [self.ended[call] for call in request.calls if call in self.ended]):
            return
        verdict, details = _verdict(ends, len(request.calls))
        decider = next(filter(None, (end.by for end in ends)), None)
        if decision and decision.by.id == decider:
            decider = decision.by.name
        edits = clip(", ".join(as_one_line(to_json(end.args)) for end in ends if end.args is not None), _EDIT_CHARS)
        line = verdict.capitalize() + (f" by {one_line(decider)}" if decider and verdict in _ANSWERS else "")
        line = room.service.literal(printable(f"{line}{f', as {edits}' if edits else ''}.{details}"))
        for one in request.posts:
            with room.logging_failure("take away the buttons"):  # someone may have deleted the message
                await room.service.edit(Chat.at(one.address), one.message, f"{one.text}\n\n{line}")
        # An edit alerts nobody, so only those who pressed the button need no message.
        if not (decision and decision.calls == request.calls and decision.address == room.chat.address):
            with room.logging_failure("tell how a request ended"):
                await room.say(f"{_FOR_THE_ASKER[verdict]}{' with changes' if edits else ''}.{details}", about=code)
        await room.store.delete_record(record)


def _verdict(ends: Sequence[PendingEnd], calls: int) -> tuple[str, str]:
    """A key of `_FOR_THE_ASKER`, and sentences on the approved calls that did not go well."""
    counts = Counter(end.outcome for end in ends)
    tried = counts["ran"] + counts["failed"] + counts["unknown"]
    if len(ends) < calls or (tried and (counts["denied"] or counts["expired"])):
        verdict = "answered in part"
    else:
        verdict = (
            "approved" if tried else "denied" if counts["denied"] else "expired" if counts["expired"] else "dropped"
        )
    subject = "It" if calls == 1 else "{} of its steps"
    shortfalls = [(count, _SHORTFALLS[kind]) for kind, count in counts.items() if tried and kind in _SHORTFALLS]
    return verdict, "".join(f" {subject.format(count)} {words}." for count, words in shortfalls)
