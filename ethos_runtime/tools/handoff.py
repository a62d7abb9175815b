"""The tool with which a model passes its conversation to another personality. `session/turn/handoff.py` does that."""

from functools import lru_cache
from typing import Any

from .context import ToolContext, scope_of
from .definition import Tool
from .effects import Effect
from .result import ToolError

NAME = "handoff"


@lru_cache(maxsize=256)
def handoff_tool(targets: tuple[tuple[str, str], ...]) -> Tool:
    """`targets` are ids with their descriptions. Equal ones give the same tool, so that its spec stays cached."""
    listed = "".join(f"\n- {id}: {description}" if description else f"\n- {id}" for id, description in targets)
    return Tool(
        name=NAME,
        description=f"Pass this conversation to another agent, who sees all of it and answers from here on.{listed}",
        input_schema={
            "type": "object",
            "properties": {
                "to": {"type": "string", "enum": [id for id, _ in targets]},
                "note": {"type": "string", "description": "What they should know, and what is left to do."},
            },
            "required": ["to"],
        },
        function=_hand_off,
        toolset="delegation",
        # The labels carry over, so whatever the next personality does after untrusted text is asked about.
        effect=Effect(arguments="ours", never_in_scripts="delegation", harmless=True),
        audience="dashboard",
    )


async def _hand_off(context: ToolContext[Any], args: dict[str, Any]) -> str:
    scope = scope_of(context)
    if scope.hand_off is None:
        raise ToolError("not_available", "Only a Runtime's turn can hand off.")
    await scope.hand_off(scope, args["to"], args.get("note", ""))
    return f"The conversation is now with {args['to']}. As that agent, go on with the user's request."
