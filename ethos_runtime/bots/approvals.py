"""Asks a chat to approve a paused turn's calls, with buttons that need no memory of the process that posted them.

A button's data is a signature of the session, the paused turn, its held calls and the verdict. A press is matched by
signing each open pause of the chat that it came from. So data that is made up, changed or taken from another chat
matches nothing, and neither does a button whose calls are no longer the ones that were shown.
"""

import hmac
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from attrs import frozen

from .. import Pending
from ..text import as_one_line, clip, printable, to_json
from ..tools import Attachment
from .messages import ChatUser
from .room import Room
from .service import Button
from .splitter import split_text

PREFIX = "pause:"
_LABELS = {True: "Approve", False: "Deny"}
_FILE = "calls.txt"
_SIGNATURE_BYTES = 20
_SUMMARY_CHARS = 500
_NAME_CHARS = 64
# Room for the line that says who decided.
_SPARE = 300


@frozen
class ApprovalPrompt:
    """The calls of one paused turn that wait for approval, which one press answers together."""

    room: Room
    calls: Sequence[Pending]

    @property
    def turn(self) -> str:
        return self.calls[0].turn

    @property
    def asker(self) -> str | None:
        return self.calls[0].sender

    def verdict_of(self, data: str) -> bool | None:
        """What a button with this data says, or None if it is not one of this prompt's."""
        matches = (one for one in _LABELS if hmac.compare_digest(self._data(one).encode(), data.encode()))
        return next(matches, None)

    async def post(self) -> None:
        """Nobody gets a button to approve what they could not be shown."""
        shown = self._fits() or await self.room.send_file(Attachment(self._listing().encode(), "text/plain", _FILE))
        buttons = [Button(label, self._data(verdict)) for verdict, label in _LABELS.items() if shown or not verdict]
        await self.room.service.send(self.room.chat, self._text(), buttons)

    async def mark_decided(self, message: str, approved: bool, by: ChatUser) -> None:
        room = self.room
        outcome = room.service.literal(f"{'Approved' if approved else 'Denied'} by {by.name[:_NAME_CHARS]}.")
        with room.logging_failure("take away the buttons"):  # someone may have deleted the message
            await room.service.edit(room.chat, message, f"{self._text()}\n\n{outcome}")

    def _data(self, verdict: bool) -> str:
        signed = to_json([self.room.session.id, self.turn, [call.call_id for call in self.calls], verdict])
        signature = hmac.digest(self.room.service.token.encode(), signed.encode(), "sha256")
        return PREFIX + signature[:_SIGNATURE_BYTES].hex()

    def _text(self) -> str:
        if self._fits():
            return self.room.service.literal(self._listing())
        counts = ", ".join(f"{count} of {tool}" for tool, count in Counter(call.tool for call in self.calls).items())
        summary = f"{self._heading()}\n{clip(counts, _SUMMARY_CHARS)}\nThe file {_FILE} above has each one in full."
        return self.room.service.literal(summary)

    def _fits(self) -> bool:
        service = self.room.service
        listing = self._listing()
        return len(listing) < service.limit and len(split_text(service.literal(listing), service.limit - _SPARE)) == 1

    def _heading(self) -> str:
        return "Approve this call?" if len(self.calls) == 1 else f"Approve these {len(self.calls)} calls?"

    def _listing(self) -> str:
        """Every call with its whole arguments. Codes that would reorder or hide text are spelled out."""
        lines = [self._heading()]
        for reason, calls in groupby(enumerate(self.calls, 1), key=lambda numbered: numbered[1].reason):
            lines += [f"{number}. {call.tool} {as_one_line(to_json(call.args))}" for number, call in calls]
            lines.append(f"Why: {reason}")
        return printable("\n".join(lines))


def prompts_in(room: Room, pending: Sequence[Pending]) -> Iterator[ApprovalPrompt]:
    turns: dict[str, list[Pending]] = {}
    for call in pending:
        if call.kind == "approval":
            turns.setdefault(call.turn, []).append(call)
    return (ApprovalPrompt(room, calls) for calls in turns.values())


async def show_pending(room: Room, pending: Sequence[Pending]) -> None:
    for prompt in prompts_in(room, pending):
        await prompt.post()
    for reason in dict.fromkeys(call.reason for call in pending if call.kind == "result"):
        await room.say(f"Waiting: {reason}")
