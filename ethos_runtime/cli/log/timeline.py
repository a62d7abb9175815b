"""Puts events back together as turns and calls. Any event may be missing: a filter or a crash leaves gaps."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from datetime import datetime, timedelta
from typing import Any

from attrs import define, field

from ... import events
from ...eventlog.usage import UsageSum
from ...events import Event, ToolEnd, ToolStart, TurnEnd, TurnStart, UsageEvent
from ...runtime import Runtime
from .totals import is_upkeep

_MAX_DEPTH = 20


@define(kw_only=True)
class LoggedCall:
    tool: str
    turn: str
    began: datetime
    depth: int
    args: dict[str, Any] = field(factory=dict)
    end: ToolEnd | None = None
    inner: list[LoggedCall] = field(factory=list)
    # Its progress, approvals, questions and attachments.
    remarks: list[Event] = field(factory=list)
    delegated: list[LoggedTurn] = field(factory=list)

    @property
    def inner_chars(self) -> int:
        return sum(call.end.result_chars for call in self.inner if call.end)

    @property
    def kept_out_chars(self) -> int:
        """What the inner calls returned, less what the script passed on to the model."""
        return max(0, self.inner_chars - self.end.result_chars) if self.end else 0


@define(kw_only=True)
class LoggedTurn:
    id: str
    session: str
    tenant: str | None
    began: datetime
    latest: datetime
    depth: int = 0
    start: TurnStart | None = None
    end: TurnEnd | None = None
    # None until it has an event.
    is_upkeep: bool | None = None
    # A person, if one answered in the model's place.
    answerer: str = "ethos"
    steps: list[LoggedCall | Event] = field(factory=list)
    # By step, the markup that opens from the row of its request.
    requests: dict[int, str] = field(factory=dict)
    # One sum for all the turns of a session, and those that they delegated.
    session_usage: UsageSum = field(factory=UsageSum)

    @property
    def status(self) -> str:
        return self.end.status if self.end else "unfinished"

    @property
    def duration_ms(self) -> float:
        return (self.latest - self.began) / timedelta(milliseconds=1)


class Timeline:
    def __init__(self, source: Iterable[Event] = ()) -> None:
        # A delegated turn is not here, but under the call that it worked for.
        self.sessions: dict[str, list[LoggedTurn]] = {}
        self.turns: dict[str, LoggedTurn] = {}
        self._calls: dict[tuple[str, str], LoggedCall] = {}
        for event in source:
            self.add(event)

    def add(self, event: Event) -> None:
        turn = self.turns.get(event.turn) or self._open_turn(event)
        turn.latest = max(turn.latest, event.time)
        turn.is_upkeep = is_upkeep(event, turn.is_upkeep)
        match event:
            case TurnStart():
                turn.start = event
            case TurnEnd():
                turn.end = event
            case ToolStart():
                self._open_call(turn, event, event.time).args = event.args
            case ToolEnd():
                self._close_call(turn, event)
            case UsageEvent():
                turn.began = min(turn.began, began(event))
                turn.steps.append(event)
                turn.session_usage.add(event)
            case events.MessageEvent(final=True):  # the turn's end has its text
                turn.answerer = event.sender or event.sender_name or turn.answerer
            case events.TextDelta() | events.ThinkingDelta():
                pass
            case events.PendingEnd():
                turn.steps.append(event)  # its call may be only in the paused turn
            case _:
                call = self._calls.get((event.session, getattr(event, "call_id", "")))
                (call.remarks if call else turn.steps).append(event)

    def add_request(self, turn: str, step: int, markup: str) -> None:
        self.turns[turn].requests[step] = markup

    def _open_turn(self, event: Event) -> LoggedTurn:
        turn = LoggedTurn(
            id=event.turn, session=event.session, tenant=event.tenant, began=event.time, latest=event.time
        )
        if (caller := self._caller(event)) and caller.depth < _MAX_DEPTH:
            turn.depth, turn.session_usage = caller.depth + 1, self.turns[caller.turn].session_usage
            caller.delegated.append(turn)
        else:
            turns = self.sessions.setdefault(event.session, [])
            turns.append(turn)
            turn.session_usage = turns[0].session_usage
        self.turns[event.turn] = turn
        return turn

    def _caller(self, event: Event) -> LoggedCall | None:
        """A delegated turn's session is its parent's, a slash and a name."""
        session = event.session
        while isinstance(event, TurnStart) and event.parent and (session := session.rpartition("/")[0]):
            if call := self._calls.get((session, event.parent)):
                return call
        return None

    def _open_call(self, turn: LoggedTurn, event: ToolStart | ToolEnd, time: datetime) -> LoggedCall:
        # A call that a resume runs belongs to a script of the paused turn, and is shown in the turn that ran it.
        script = self._calls.get((event.session, event.parent_id or ""))
        script = script if script and script.turn == event.turn else None
        call = self._calls[event.session, event.call_id] = LoggedCall(
            tool=event.tool, turn=event.turn, began=time, depth=turn.depth
        )
        if script and script.depth < _MAX_DEPTH:
            call.depth = script.depth + 1
            script.inner.append(call)
        else:
            turn.steps.append(call)
        turn.began = min(turn.began, time)
        return call

    def _close_call(self, turn: LoggedTurn, end: ToolEnd) -> None:
        call = self._calls.get((end.session, end.call_id))
        if call is None or call.end:
            call = self._open_call(turn, end, began(end))
        call.end = end


def began(event: ToolEnd | UsageEvent) -> datetime:
    return event.time - timedelta(milliseconds=event.duration_ms)


async def family_events(runtime: Runtime, session: str, **filters: Any) -> AsyncIterator[Event]:
    """A session's events, then those of the sessions that it delegated to."""
    family = [session]
    for member in family:
        children = reversed(await runtime.sessions(parent=member))
        family += [child.id for child in children if child.id != session]
        async for event in runtime.events(session=member, **filters):
            yield event
