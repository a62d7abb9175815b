"""Asks a chat to approve a paused turn's calls, with buttons that need no memory of the process that posted them.

A button's data is a signature of the session, the paused turn, its held calls and the verdict. A press is matched by
signing each open pause that can be answered in the chat that it came from. So data that is made up, changed or taken
from another chat matches nothing, and neither does a button whose calls are no longer the ones that were shown.
"""

import hashlib
import hmac
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from attrs import frozen

from .. import Pending
from ..errors import EthosError
from ..text import as_one_line, clip, from_json, printable, to_json
from ..tools import Attachment
from .chats import Chats
from .messages import ANONYMOUS, Chat, ChatUser
from .room import Room
from .service import Button
from .splitter import split_text

PREFIX = "pause:"
CODE = re.compile(r"[0-9a-f]{8}\b")
_LABELS = {True: "Approve", False: "Deny"}
_FILE = "calls.txt"
_SIGNATURE_BYTES = 20
_SUMMARY_CHARS = 500
# Room for the lines that say who asked, and who decided.
_SPARE = 900
# Phones put these in the place of the quotes that people type.
_PLAIN_QUOTES = str.maketrans("\u201c\u201d", '""')


@frozen
class ApprovalPrompt:
    """Calls of one paused turn in `room` that wait for approval, which one press answers together."""

    room: Room
    calls: Sequence[Pending]

    @property
    def turn(self) -> str:
        return self.calls[0].turn

    @property
    def asker(self) -> str | None:
        return self.calls[0].sender

    @property
    def call_ids(self) -> list[str]:
        return [call.call_id for call in self.calls]

    @property
    def code(self) -> str:
        """Its name in a command and in the store. It gives no right."""
        return hashlib.sha256(ascii([self.room.session.id, self.turn, self.call_ids]).encode()).hexdigest()[:8]

    @property
    def is_for_asker(self) -> bool:
        return _is_for_asker(self.calls[0])

    def verdict_of(self, data: str) -> bool | None:
        """What a button with this data says, or None if it is not one of this prompt's."""
        matches = (one for one in _LABELS if hmac.compare_digest(self._data(one).encode(), data.encode()))
        return next(matches, None)

    def refusal(self, chats: Chats, person: ChatUser, chat: Chat, approved: bool) -> str | None:
        """Why that person, in that chat, may not give this answer. Whoever asked may always take the request back."""
        if chats.is_approver(person, chat, asker=self.asker):
            return None
        if person.id == self.asker and not person.id.startswith(ANONYMOUS):
            return None if self.is_for_asker or not approved else "Nobody can approve their own request."
        if self.is_for_asker:
            return "Only the person who asked can answer this."
        return "Only one of this bot's approvers can answer this."

    def edited(self, changes: str) -> dict[str, str]:
        """By call id, the whole arguments as JSON after changes such as `dollars=20` or `2.note="Too late"`."""
        edited: dict[str, dict[str, Any]] = {}
        by_number = {str(number): call for number, call in enumerate(self.calls, 1)}
        try:
            words = shlex.split(changes.translate(_PLAIN_QUOTES))
        except ValueError:
            raise EthosError("A quote is not closed, so nothing was approved.") from None
        for word in words:
            name, equals, value = word.partition("=")
            number, _, name = name.partition(".") if len(self.calls) > 1 else ("1", "", name)
            if not (equals and name and number in by_number):
                raise EthosError(f"Nothing was approved. Write each change as {self._example}.")
            call = by_number[number]
            args = edited.setdefault(call.call_id, dict(call.args))
            try:
                args[name] = value if isinstance(call.args.get(name), str) else from_json(value)
            except ValueError:
                args[name] = value  # the schema says whether text will do
        return {call_id: to_json(args) for call_id, args in edited.items()}

    async def post(self, to: Room, remarks: Sequence[str], *, can_approve: bool) -> tuple[str, str]:
        """Gives the message's id, and its text. Nobody gets a button to approve what they could not be shown."""
        shown = self._fits() or await to.send_file(Attachment(self._listing().encode(), "text/plain", _FILE))
        verdicts = (True, False) if shown and can_approve else (False,)
        text = to.service.literal("\n".join([self._text(), *remarks]))
        buttons = [Button(_LABELS[verdict], self._data(verdict)) for verdict in verdicts]
        return await to.post(text, buttons), text

    @property
    def how_to_edit(self) -> list[str]:
        is_of_use = self._fits() and any(call.args for call in self.calls)
        return [f"To approve with a change: /approve {self.code} {self._example}"] * is_of_use

    @property
    def _example(self) -> str:
        return "NAME=VALUE" if len(self.calls) == 1 else "NUMBER.NAME=VALUE"

    def _data(self, verdict: bool) -> str:
        signed = to_json([self.room.session.id, self.turn, self.call_ids, verdict])
        signature = hmac.digest(self.room.service.token.encode(), signed.encode(), "sha256")
        return PREFIX + signature[:_SIGNATURE_BYTES].hex()

    def _text(self) -> str:
        if self._fits():
            return self._listing()
        counts = ", ".join(f"{count} of {tool}" for tool, count in Counter(call.tool for call in self.calls).items())
        return f"{self._heading()}\n{clip(counts, _SUMMARY_CHARS)}\nThe file {_FILE} above has each one in full."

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


def prompts_in(room: Room, pending: Sequence[Pending]) -> list[ApprovalPrompt]:
    """One for each paused turn, or two if some of its calls are for the asker to answer and some for an approver."""
    groups: dict[tuple[str, bool], list[Pending]] = {}
    is_for_asker: dict[str, bool] = {}
    for call in pending:
        if call.kind == "approval":
            # A call with no grounds of its own waits only for the one before it, and is answered with that one.
            if call.grounds or call.turn not in is_for_asker:
                is_for_asker[call.turn] = _is_for_asker(call)
            if call.state != "approved":
                groups.setdefault((call.turn, is_for_asker[call.turn]), []).append(call)
    return [ApprovalPrompt(room, calls) for calls in groups.values()]


async def open_prompts(chats: Chats, room: Room) -> list[ApprovalPrompt]:
    """Those that can be answered in this room."""
    if not chats.is_for_approvals(room.chat):
        return prompts_in(room, await chats.runtime.pending(session=room.session.id, tenant=chats.tenant))
    by_session: dict[str, list[Pending]] = {}
    for call in await chats.runtime.pending(tenant=chats.tenant):
        if call.tenant == chats.tenant:
            by_session.setdefault(call.session, []).append(call)
    return [
        prompt
        for session, pending in by_session.items()
        if (theirs := chats.room_of(session))
        for prompt in prompts_in(theirs, pending)
        if session == room.session.id or not prompt.is_for_asker
    ]


def _is_for_asker(call: Pending) -> bool:
    """Only the person who asked knows whether a stranger's text has led the model away from what they wanted."""
    return call.grounds == ("untrusted",) and call.sender is not None and not call.sender.startswith(ANONYMOUS)
