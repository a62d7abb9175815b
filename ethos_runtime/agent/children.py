"""Turns that work for a call of another turn."""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from ..tools.policy import Policy
from ..tools.scope import Scope
from .running import Parent, RunningTurn
from .services import PersonalityChoice
from .turn import Turn, TurnOptions, TurnResult
from .work import Conversation


async def run_child(
    outer: RunningTurn,
    scope: Scope,
    *,
    call_id: str,
    name: str,
    prompt: str,
    personality: PersonalityChoice | None,
    narrow: Callable[[Policy], Policy],
) -> TurnResult:
    """The child has a session of its own, and its parent's budget, deps, approver and cancel."""
    place = evolve(outer.place, session=f"{scope.session}/{name}", personality=personality or outer.place.personality)
    options = TurnOptions(deps=scope.deps, sender=scope.sender, approve=scope.approve, clarify=scope.clarify)
    options["model"] = outer.options.get("model")
    parent = Parent(scope=scope, call_id=call_id, narrow=narrow)
    async with Turn(lambda: RunningTurn(outer.services, place, Conversation(prompt), options, parent)) as turn:
        return await turn.wait()
