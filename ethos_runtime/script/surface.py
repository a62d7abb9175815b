"""Which tools a script may call: the toolset, less six fixed categories."""

from ..tools import Tool
from ..tools.effects import TERMINAL

CATEGORIES = ("code", "delegation", "MCP", "plugins", "clarify", TERMINAL)


def excluded_category(tool: Tool, *, builtin: bool) -> str | None:
    if tool.effect.never_in_scripts or tool.script_safe or (builtin and tool.effect.arguments != "remote"):
        return tool.effect.never_in_scripts
    return "MCP" if tool.effect.arguments == "remote" else "plugins"
