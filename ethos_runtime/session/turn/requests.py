"""A turn's way to a model: the one client of all its requests, and the prompts that its tools send."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attrs import evolve

from ...agent.client import Fallbacks, ModelClient
from ...agent.output import Output
from ...agent.requests import RequestRecorder
from ...agent.requests.setting import ScriptResults, Setting
from ...errors import ConfigError, Halt
from ...providers.models import Model
from ...tools import ToolError
from ...tools.middleware import MiddlewareFailed
from ...tools.scope import Prompts, Scope

if TYPE_CHECKING:
    from .state import RunningTurn


def client_of(turn: RunningTurn, scope: Scope, model: Model) -> ModelClient:
    """`model` is the one that the turn began with, or would have."""
    turn.client = turn.client or ModelClient(
        scope=scope,
        models=turn.services.models,
        watchers=turn.services.dispatcher.watchers,
        journal=turn.journal,
        spending=turn.spending,
        provider=model.provider,
        recorder=recorder_of(turn, scope),
    )
    return turn.client


def recorder_of(turn: RunningTurn, scope: Scope) -> RequestRecorder | None:
    """None if requests are not recorded."""
    if turn.client:
        return turn.client.recorder
    if turn.setting is None:
        return None
    return turn.services.requests.recorder(scope, turn.journal, turn.hold.cached.stored, turn.setting)


def with_setting(turn: RunningTurn, scope: Scope) -> Scope:
    """Note how things stand as the turn begins its work, for a replay. Gives the scope that its calls are to have."""
    if not (turn.services.requests.enabled and scope.personality):
        return scope
    shape = turn.options.get("output")
    turn.setting = Setting(
        personality=scope.personality,
        known_as=turn.services.personalities.ref(turn.binding.personality),
        offers_tools=turn.binding.offers_tools,
        policy=scope.policy,
        workspace=str(turn.binding.workspace),
        ceiling=turn.binding.ceiling,
        state={**scope.shared.session.state, "labels": scope.labels.all()},
        output_schema=shape and shape.schema,
        script_results=(results := ScriptResults()),
    )
    return evolve(scope, on_script_result=results.add)


async def ask_model(turn: RunningTurn, scope: Scope, prompts: Prompts) -> list[Any]:
    """For `ToolContext.ask_model`. Raises ToolError before anything is sent, or if a guard halts the turn."""
    from ...agent.batch import PromptBatch

    assert scope.personality
    services = turn.services
    try:
        own = turn.model or services.choose_model(scope.personality, turn.options.get("model"))
        model = _chosen(turn, prompts.model, own) if prompts.model else own
    except ConfigError as error:
        raise ToolError("not_available", str(error)) from None
    try:
        shape = None if prompts.schema is None else Output(await services.schema_checks.output_for(prompts.schema))
    except ConfigError as error:
        raise ToolError("invalid_input", str(error)) from None
    _take_from_budget(scope, len(prompts.texts))

    client = client_of(turn, scope, own)
    instructions = "\n\n".join(filter(None, [prompts.instructions, shape.instructions if shape else None]))
    batch = PromptBatch(
        client=client,
        model=model,
        fallbacks=Fallbacks([]) if prompts.model else client.fallbacks_for(model),
        instructions=scope.masker.mask(instructions),
        shape=shape,
        retries=services.config.sessions.output_retries,
        slots=scope.shared.model_slots,
    )
    try:
        return await batch.answers(list(prompts.texts), services.config.limits.max_model_calls_at_once)
    except (Halt, MiddlewareFailed) as error:
        scope.halt(str(error))
        raise ToolError("tool_blocked", f"The turn was halted: {error}") from None


def _chosen(turn: RunningTurn, name: str, own: Model) -> Model:
    """A key that merely lies in the environment is no leave to send a service the workspace's text."""
    config, model = turn.services.config, turn.services.models.resolve_in_turn(name, own.provider)
    named = {name.partition(":")[0] for name in (config.model or "", *config.fallback_models, *config.models)}
    provider = model.provider
    if getattr(provider, "secrets", ()) and provider.name not in {own.provider.name, *named, *config.providers}:
        advice = f'Leave `model` out, or have the operator add [models."{model.id}"] to ethos.toml.'
        raise ConfigError(f"{provider.name} is neither this turn's provider nor named in the config. {advice}")
    return model


def _take_from_budget(scope: Scope, count: int) -> None:
    budget = scope.shared.model_calls
    if count > (left := budget.limit - budget.used):
        raise ToolError(
            "model_budget",
            f"{count:,} prompts were not sent, since this turn has {left:,} of its {budget.limit:,} left. "
            "Put several items in one prompt, or have the operator raise max_model_calls_per_turn under [limits].",
        )
    budget.used += count
