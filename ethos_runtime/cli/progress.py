"""Shows a turn's progress on stderr, and asks for approvals there."""

import asyncio
import sys
import termios
from collections.abc import Awaitable, Callable
from textwrap import indent
from typing import Literal

from ..concurrency import settle
from ..events import Event, MessageEvent, Notice, PendingEvent, ToolEnd, ToolProgress, ToolStart
from ..session.turn.handle import Turn
from ..tools import Approval, ToolCall
from ..tools.held_calls import Pending
from ..tools.result import failure_message
from .output import note
from .phrases import mark, one_line, subject
from .preview import preview
from .stdin import Lines

# An approver that can also ask about a held call.
AskApproval = Callable[[ToolCall | Pending, str], Awaitable[Approval]]

# The turn's end gives the reason of the first two, and the third is also a warning on stderr.
_TOLD_ELSEWHERE = ("request_failed", "failure", "files_recovered")
_SCOPES: dict[str, Literal["call", "turn", "session"]] = {"y": "call", "a": "turn", "s": "session"}


async def follow(turn: Turn, show: Callable[[Event], None]) -> None:
    """Show each event. After Ctrl-C that goes on until the turn has stopped, since it tells what was done by then."""

    async def show_all() -> None:
        async for event in turn:
            show(event)

    showing = asyncio.create_task(show_all())
    try:
        await asyncio.shield(showing)
    finally:
        turn.cancel()
        await settle([showing])


class Progress:
    """One chip per call. A script's inner calls show only when `verbose` is on."""

    def __init__(self, *, verbose: bool = False, chips: bool = True) -> None:
        self.verbose, self._chips = verbose, chips
        # The label of each call that has started and not ended.
        self.running: dict[str, str] = {}

    def show(self, event: Event) -> None:
        if line := self.line(event):
            note(line)

    def line(self, event: Event) -> str | None:
        if event.audience == "internal" and not self.verbose:
            return None
        match event:
            case ToolStart():
                tool, about = one_line(event.tool, 100), subject(event.tool, event.args, 48)
                self.running[event.call_id] = f"{tool} ({about})" if about else tool
            case ToolEnd():
                label = self.running.pop(event.call_id, event.tool)
                if self._chips or event.parent_id:
                    return _chip(event, label)
            case PendingEvent():
                return (
                    f"  · {one_line(event.tool, 100)} ({one_line(event.call_id, 100)}): {one_line(event.reason, 500)}"
                )
            case ToolProgress():
                return f"  · {event.tool}: {one_line(event.message, 500)}"
            case MessageEvent(final=False):
                return event.text
            case Notice() if event.kind not in _TOLD_ELSEWHERE:
                return f"  · {event.message}"
        return None


def _chip(end: ToolEnd, label: str) -> str:
    margin = f"    #{end.call_id.rpartition('#')[2]} " if end.parent_id else "  "
    chip = f"{margin}{mark(end)} {label} {end.duration_ms / 1000:.1f}s"
    notes = "".join(f"\n{' ' * len(margin)}  ! {one_line(text, 300)}" for text in end.notes)
    if end.ok:
        return chip + notes
    if end.code == "pending":  # the `pending` event gives the reason
        return f"{chip} pending{notes}"
    # The person who refused or cancelled a call needs no telling why, and a cut envelope is no sentence.
    why = "" if end.code == "interrupted" or end.blocked_by == "approval" else failure_message(end.result)
    return f"{chip} {end.code}" + (f": {one_line(why, 100)}" if why and why != end.result else "") + notes


def choices(call: ToolCall | Pending) -> str:
    lasting = "this command" if "command" in call.args else "them"
    return f"[y]es, [n]o, [a]ll {one_line(call.tool)} calls this turn, {lasting} all [s]ession, or say what to do"


def decision(typed: str) -> Approval:
    """Anything but a plain yes refuses, and other words go to the model as the reason."""
    word = typed.strip().lower()
    if word in ("y", "yes", "a", "all", "s", "session"):
        return Approval(True, by="terminal", scope=_SCOPES[word[0]])
    message = None if word in ("", "n", "no") else f"the user said: {typed.strip()}"
    return Approval(False, by="terminal", message=message)


async def _approve_all(call: ToolCall | Pending, reason: str) -> Approval:
    return Approval(True, by="--yes")


def approver(yes: bool) -> AskApproval | None:
    if yes:
        return _approve_all
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    one_at_a_time = asyncio.Lock()  # delegated turns ask side by side

    async def ask(call: ToolCall | Pending, reason: str) -> Approval:
        async with one_at_a_time:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
            shown = [indent(part.text, "  │ ", lambda _: True) for part in preview(call)]
            note("\n".join([f"  ? {reason}", *shown, f"  Allow? {choices(call)}"]))
            return decision(await Lines().read() or "")

    return ask
