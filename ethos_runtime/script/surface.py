"""The tools that a script may call: the toolset, less six fixed categories, and the look-ups that show them."""

from typing import Any

from ..errors import did_you_mean
from ..tools import Policy, Tool
from ..tools.effects import TERMINAL
from .signatures import signature

CATEGORIES = ("code", "delegation", "MCP", "plugins", "clarify", TERMINAL)


def excluded_category(tool: Tool, *, builtin: bool) -> str | None:
    if tool.effect.never_in_scripts or tool.script_safe or (builtin and tool.effect.arguments != "remote"):
        return tool.effect.never_in_scripts
    return "MCP" if tool.effect.arguments == "remote" else "plugins"


def find_tools(policy: Policy, query: str) -> list[dict[str, str]]:
    from .tool_search import rank_tools

    return [
        {
            "name": tool.name,
            "description": tool.description.partition("\n")[0][:200],
            "signature": signature(tool),
        }
        for tool in rank_tools(policy.script_tools.values(), query)
    ]


def describe_tool(policy: Policy, name: str) -> dict[str, Any]:
    if (tool := policy.script_tools.get(name)) is None:
        error = f"Tool {name[:100]} is not callable from scripts.{did_you_mean(name, policy.script_tools)}"
        return {"ok": False, "error": error, "code": "not_available"}
    return {
        "ok": True,
        "name": tool.name,
        "description": tool.description,
        "signature": signature(tool),
        "input_schema": dict(tool.input_schema),
        "data_schema": tool.data_schema and dict(tool.data_schema),
    }
