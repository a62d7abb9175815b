"""What every request of a turn holds besides its messages."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from ..errors import describe
from ..events import Notice
from ..providers import EncodingCache, ToolSpec
from ..tools import ContextContributor, Tool, ToolContext
from ..tools.scope import Scope

_CONTEXT_TIMEOUT_SECONDS = 10
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


class Prompt(Struct, frozen=True, kw_only=True):
    """Providers cache `instructions` and `tools`, so whatever differs from turn to turn belongs in `context`."""

    instructions: str
    context: str
    tools: Sequence[ToolSpec]
    # Roughly the bytes of all three.
    size: int


async def build_prompt(
    scope: Scope, instructions: str, contributors: Sequence[ContextContributor], extras: Sequence[str | None]
) -> Prompt:
    """`extras` are the turn's own additions to the context, which follow those of the contributors."""
    stable = [await _contribution(contributor, "stable_context", scope) for contributor in contributors]
    contributed = [await _contribution(contributor, "context", scope) for contributor in contributors]
    instructions = scope.masker.mask("\n\n".join(filter(None, [instructions, *stable])))
    context = scope.masker.mask("\n\n".join(filter(None, [*contributed, *extras])))
    listed, ours = list(filter(scope.policy.is_listed, scope.policy.tools.values())), scope.policy.builtin_tools
    lean = iter(_lean_specs_and_sizes(tool for tool in listed if tool.name in ours))
    whole = iter(_specs_and_sizes(tool for tool in listed if tool.name not in ours))
    described = [next(lean if tool.name in ours else whole) for tool in listed]
    return Prompt(
        instructions=instructions,
        context=context,
        tools=[spec for spec, _ in described],
        size=len(instructions) + len(context) + sum(size for _, size in described),
    )


async def _contribution(contributor: ContextContributor, method: str, scope: Scope) -> str | None:
    # One that has neither method goes on to fail, so that a notice says so.
    if not hasattr(contributor, method) and (method == "stable_context" or hasattr(contributor, "stable_context")):
        return None
    try:
        if hasattr(contributor, "applies_under") and not contributor.applies_under(scope.policy):
            return None
        async with asyncio.timeout(_CONTEXT_TIMEOUT_SECONDS):
            text: str | None = await getattr(contributor, method)(ToolContext(scope))
            return text
    except Exception as error:
        message = f"{type(contributor).__name__} added nothing to the prompt: {describe(error)}"
        scope.recorder.emit(Notice, kind="context", message=message, audience="dashboard")
        return None


@EncodingCache
def _specs_and_sizes(tool: Tool) -> tuple[ToolSpec, int]:
    """A tool keeps one spec for life, so that providers can cache its bytes too."""
    return _spec_and_size(tool, tool.input_schema)


@EncodingCache
def _lean_specs_and_sizes(tool: Tool) -> tuple[ToolSpec, int]:
    return _spec_and_size(tool, _lean(tool.input_schema))


def _spec_and_size(tool: Tool, schema: Mapping[str, Any]) -> tuple[ToolSpec, int]:
    spec = ToolSpec(name=tool.name, description=tool.description, input_schema=schema)
    return spec, len(tool.description) + len(str(schema))


def _lean(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """The schema of one of our own tools, without what a model would not get wrong. Calls still meet all of it."""
    lean = {key: value for key, value in schema.items() if not _goes_without_saying(key, value)}
    if isinstance(members := lean.get("properties"), Mapping):
        lean["properties"] = {name: _lean(one) if isinstance(one, Mapping) else one for name, one in members.items()}
    if isinstance(items := lean.get("items"), Mapping):
        lean["items"] = _lean(items)
    return lean


def _goes_without_saying(key: str, value: object) -> bool:
    return key in _BOUNDS or (key in ("default", "required") and value in ("", ".", 0, []))
