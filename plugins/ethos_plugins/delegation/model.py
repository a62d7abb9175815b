"""`ask_model`: the same question about many texts, which would not fit in a conversation."""

import json
from typing import Annotated, Any

from msgspec import Meta

from ethos_runtime import ToolContext, ToolError, ToolResult, tool
from ethos_runtime.tools import effect_of

_NAMED_FAILURES = 10
# A script is sent no longer `value` whole, and a result that is cut has no `data`.
_VALUE_CHARS = 250_000


@tool(toolset="model", effect=effect_of("model", repeats_model=True), read_only=True, timeout=1800, data=list[Any])
async def ask_model(
    ctx: ToolContext[Any],
    prompts: list[Annotated[str, Meta(min_length=1)]],
    schema: dict[str, Any] | None = None,
    instructions: str = "",
    model: str = "",
) -> ToolResult:
    """Have a model with no tools judge or sum up many texts. Gives each prompt's answer in order, or {ok: false}.

    Args:
        schema: A JSON Schema that each answer must fit. Without one, answers are text.
        instructions: What holds for every prompt.
        model: As provider:name. By default, your own.
    """
    answers = await ctx.ask_model(prompts, schema=schema, instructions=instructions, model=model or None)
    failed = {index: answer for index, answer in enumerate(answers) if isinstance(answer, ToolError)}
    for index, error in failed.items():
        answers[index] = {"ok": False, "error": error.message, "code": error.code}
    value = json.dumps(answers, ensure_ascii=False)
    text, meta = value, {}
    if failed:
        first = next(iter(failed.values()))
        if len(failed) == len(answers):
            raise ToolError(first.code, f"No prompt was answered. The first: {first.message}")
        indexes = ", ".join(map(str, list(failed)[:_NAMED_FAILURES])) + (" and more" * (len(failed) > _NAMED_FAILURES))
        meta["shortfall"] = f"{len(failed)} of {len(answers)} prompts failed, at index {indexes}. {first.message}"
        text = f"[{meta['shortfall']}]\n{value}"
    value = value if len(value) <= _VALUE_CHARS else "The answers are too long for `value`, and are in `data`."
    return ToolResult(text=text, value=value, data=answers, meta=meta)
