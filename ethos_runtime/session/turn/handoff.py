"""Passes a conversation to another personality: the session at once, and the turn when its reply's calls have ended."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from attrs import evolve

from ...errors import ConfigError, Halt
from ...events import Handoff
from ...personality.loader import PersonalityChoice, PersonalityRef
from ...personality.model import Personality
from ...providers.models import Model
from ...tools import Policy, ToolError
from ...tools.rules import Rules, lowest
from ...tools.scope import Scope
from ..kept_changes import change_log, recover_workspace

if TYPE_CHECKING:
    from .state import RunningTurn

_LIMITS = ("max_tool_calls", "max_calls_per_script", "max_model_calls", "max_steps", "max_cost_usd")


async def hand_off(turn: RunningTurn, scope: Scope, to: str, note: str) -> None:
    """Raises ToolError, and then nothing has changed."""
    try:
        *_, model = await _prepare(turn, scope, to)
    except ConfigError as error:
        raise ToolError("not_available", f"{to} cannot take the conversation. {error}") from None
    if scope.handoffs:
        raise ToolError("conflict", f"This reply has handed the conversation to {scope.handoffs[0]} already.")
    scope.handoffs.append(to)
    state, giver = turn.journal.state, scope.policy.personality
    turn.journal.emit(Handoff, personality=giver, to=to, model=model.id, note=note)
    # A job may run as a personality that is not the session's, and then it moves only its own turn.
    own = state.get("personality", {}).get("id")
    if own and giver in (own, state.get("handed", {}).get("to")):
        turn.journal.remember(handed={} if to == own else {"from": own, "to": to})


async def become(turn: RunningTurn, scope: Scope) -> Scope:
    """The scope of the personality that was handed to. It has that one's tools, and what is left of the limits."""
    personality, policy, model = await _prepare(turn, scope, scope.handoffs.pop())
    shared, rules = scope.shared, policy.rules
    if policy.files.real_root != scope.policy.files.real_root:
        if shared.changes and shared.changes.record:  # an undo takes back a turn's changes in one folder
            raise Halt(f"Stopped: {personality.id} works in another folder, and answers from the next message on")
        if not turn.services.is_replay:
            await recover_workspace(policy.files, turn.journal)
        store = turn.services.store
        changes = change_log(store, turn.journal, policy.files, session=scope.session, turn=turn.id, has_model=True)
        shared = turn.inbox.shared = evolve(shared, changes=changes)
    shared.budget.limit, shared.model_calls.limit = rules.max_tool_calls, rules.max_model_calls
    turn.spending.cap, turn.model = rules.max_cost_usd, model
    turn.binding = evolve(turn.binding, personality=personality, ceiling=rules)
    turn.scope = scope = evolve(scope, policy=policy, personality=personality, shared=shared)
    if turn.setting:
        turn.setting.handed_to.append(policy)
    if turn.client:
        turn.client.scope = scope
    return scope


async def keep_limits_of(turn: RunningTurn, earlier: Iterable[str]) -> None:
    """Before the work of a turn that carries on one which has been these personalities. Raises ConfigError."""

    async def rules_of(choice: PersonalityChoice | PersonalityRef) -> Rules:
        personality = services.personalities.get(choice)
        return (await services.policies.derive(personality, binding.workspace, None, turn.attachments)).rules

    services, binding = turn.services, turn.binding
    # One that was made in code may be known only to the session's handle.
    own = {services.personalities.ref(one).id: one for one in (binding.handed_from, binding.personality) if one}
    for id in earlier:
        rules = turn.binding.ceiling or await rules_of(binding.personality)
        ceiling = _with_lower_limits(rules, await rules_of(own.get(id) or PersonalityRef(id=id)))
        turn.binding = evolve(binding, ceiling=ceiling)


def _with_lower_limits(rules: Rules, other: Rules) -> Rules:
    limits: dict[str, Any] = {name: lowest(getattr(other, name), getattr(rules, name)) for name in _LIMITS}
    return evolve(rules, **limits)


async def _prepare(turn: RunningTurn, scope: Scope, to: str) -> tuple[Personality, Policy, Model]:
    services, before = turn.services, scope.policy.rules
    personality = services.personalities.get(PersonalityRef(id=to))
    policy = await services.policies.derive(personality, turn.binding.workspace, None, turn.attachments)
    policy = evolve(policy, rules=_with_lower_limits(policy.rules, before), timezone=scope.policy.timezone)
    return personality, policy, services.choose_model(personality, turn.options.get("model"))
