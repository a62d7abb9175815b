"""Which tools a script may call: the toolset, less six fixed categories."""

from ..tools import Tool

TERMINAL = "credential-bearing terminal/debug"
CATEGORIES = ("code", "delegation", "MCP", "plugins", "clarify", TERMINAL)

_EXCLUDED_FOR_GOOD = {
    "code": "code",  # a script cannot start a script
    "delegation": "delegation",  # nothing would bound the fan-out
    "clarify": "clarify",  # a script that waits for a person is a hung container
    "terminal": TERMINAL,  # results may hold the host's credentials
    "debug": TERMINAL,
}


def excluded_category(tool: Tool, *, builtin: bool) -> str | None:
    if category := _EXCLUDED_FOR_GOOD.get(tool.toolset):
        return category
    if tool.name == "clarify":
        return "clarify"
    if tool.script_safe:
        return None
    if tool.name.startswith("mcp__"):
        return "MCP"
    return None if builtin else "plugins"
