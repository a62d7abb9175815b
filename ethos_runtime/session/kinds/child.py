"""Turns that work for a call of another turn. Delegating is never a way around a limit, a watcher or a rule."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import Unpack

from attrs import evolve
from msgspec import Struct

from ...errors import did_you_mean
from ...events import Answer, ApprovalRequest, ApprovalResult, AttachmentEvent, Event, Question
from ...personality.model import Personality
from ...store.kinds import SessionState
from ...tools import ToolError
from ...tools.held_calls import HeldCalls
from ...tools.scope import ChildTask, Fields, Recorder, Scope
from ...tools.turn_result import TurnResult
from ..options import only
from ..turn.handle import Turn
from ..turn.state import Parent, RunningTurn
from .ask import ask

# The user reads and answers the outermost turn, so these belong there.
_FOR_THE_USER = (ApprovalRequest, ApprovalResult, Question, Answer, AttachmentEvent)


async def run_child(outer: RunningTurn, scope: Scope, task: ChildTask) -> TurnResult:
    """The child has a session of its own, and its parent's budget, deps, approver and cancel."""
    own = outer.services.personalities.get(outer.binding.personality)
    chosen = _find(outer, own, task.personality)
    wanted = await outer.services.policies.derive(
        chosen, outer.binding.workspace, outer.binding.ceiling if chosen is own else None
    )
    tools = [
        name
        for name in wanted.tools
        if name in scope.policy.tools or any(fnmatchcase(name, pattern) for pattern in task.extra_tools)
    ]
    binding = evolve(
        outer.binding,
        session=task.session,
        handed_from=None,
        # Left to the default, the task of a parent on a local model could go to a hosted one.
        personality=evolve(chosen, model=chosen.model or own.model, handoffs=()),
        ceiling=evolve(scope.policy.rules, tools=tuple(tools)),
    )
    parent = Parent(turn=outer, scope=scope, call_id=task.call_id, adopt=lambda child: _adopt(scope, child, task))
    running = RunningTurn(outer.services, binding, only(outer.options, child="inherited"), run_child, parent)
    async with Turn(lambda: running.start(partial(ask, task.prompt, "model"), steerable=True)) as turn:
        return await turn.wait()


def _find(outer: RunningTurn, own: Personality, wanted: Personality | str | None) -> Personality:
    personalities = outer.services.personalities
    if isinstance(wanted, Personality):
        return wanted
    if wanted is None or wanted == own.id:
        return own
    # By id alone: a path could name a folder that the model has just written.
    if wanted not in (known := personalities.ids()):
        message = f"There is no personality {wanted[:100]!r}.{did_you_mean(wanted, known)} Known: {', '.join(known)}."
        raise ToolError("not_found", message)
    return personalities.get(wanted)


def _adopt(parent: Scope, child: Scope, task: ChildTask) -> Scope:
    return evolve(
        child,
        recorder=_ChildRecorder(child.recorder, parent.recorder),
        depth=parent.depth + 1,
        shared=parent.shared,
        held=HeldCalls(starts_behind=parent.held.holds_changes),
        outer_stopwatch=task.stopwatch,
    )


class _ChildRecorder(Struct, frozen=True):
    """Records a child's events in its own session, but those for the user in its parent's."""

    own: Recorder
    parent: Recorder

    @property
    def state(self) -> SessionState:
        return self.own.state

    def remember(self, **changes: Unpack[SessionState]) -> None:
        self.own.remember(**changes)

    def keep_for_rewind(self, key: str) -> None:
        """A child's session has one turn, so there is nothing to go back to."""

    def note_speaker(self, person: str) -> None:
        self.parent.note_speaker(person)  # a child's session is erased with any turn of its parent

    def emit(self, kind: Callable[Fields, Event], /, *args: Fields.args, **fields: Fields.kwargs) -> None:
        (self.parent if kind in _FOR_THE_USER else self.own).emit(kind, *args, **fields)

    async def commit(self) -> None:
        await self.parent.commit()
        await self.own.commit()
