"""Keeps a skill with `disable-model-invocation` from a model until a person has named it."""

import re
from typing import Any

from ethos_runtime import ToolContext, ToolError
from ethos_runtime.events import Steer, TurnStart
from ethos_runtime.tools import Skill


async def check_invited(ctx: ToolContext[Any], skill: Skill) -> None:
    """Raises ToolError unless a message of this session names the skill, or a program made the call.

    A job's script does not count as a program, since a model may have written it.
    """
    if not skill.only_when_named:
        return
    name = re.compile(rf"(?<![\w-]){re.escape(skill.name)}(?![\w-])", re.IGNORECASE)
    async for event in ctx.events(types=["turn_start", "steer"]):
        match event:
            case TurnStart(model=None) if event.turn == ctx.turn and event.origin != "job":
                return
            case TurnStart(origin="person" | None, parent=None) | Steer() if name.search(event.text):
                return
    raise ToolError("not_available", f"The skill {skill.name} is used only when the user asks for it by name.")
