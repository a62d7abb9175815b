"""What a model is told about scripts: run_code's description, `ethos.tools` and `ethos.describe`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import did_you_mean
from ..sandbox import Sandbox
from ..text import to_json
from ..tools import Tool
from ..tools.policy import Policy
from . import limits

_MAX_SIGNATURES = 30
_MAX_NAME_CHARS = 4_000
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}

_INTRODUCTION = f"""\
Run a script that calls your tools. Only what it prints comes back (at most {limits.MAX_RESULT_CHARS:,} characters), \
so print a summary. Prefer one script when a task takes 3 or more tool calls with logic between them, such as \
looping, filtering or counting. For 1 or 2 calls, call the tools directly.

ethos.call(name, args) never raises. It gives {{ok: true, value, data, truncated}} or {{ok: false, error, code}}. \
`value` is the exact text, with no line numbers; `data` is the structured form, where a tool has one.
ethos.call_many([(name, args), ...]) runs calls side by side and gives their results in order.
ethos.tools(query) lists the callable tools; ethos.describe(name) gives one tool's schema and result shape."""

_FILES_EXAMPLE = """\
import ethos
paths = ethos.call("glob", {"pattern": "src/**/*.py"})["data"]["paths"][:40]
reads = ethos.call_many([("read_file", {"path": p}) for p in paths])
sizes = [(r["value"].count("\\n"), p) for p, r in zip(paths, reads) if r["ok"]]
print(sorted(sizes, reverse=True)[:5])"""

_GENERAL_EXAMPLE = """\
import ethos
ids = ["a", "b", "c"]
results = ethos.call_many([("some_tool", {"id": i}) for i in ids])
print({i: r["value"][:80] if r["ok"] else r["code"] for i, r in zip(ids, results)})"""


def describe_run_code(sandbox: Sandbox, callable_tools: Sequence[Tool]) -> str:
    names = [tool.name for tool in callable_tools]
    lines = [_INTRODUCTION]
    if "js" in sandbox.runtimes:
        lines.append("In js, `ethos` is a global: await ethos.call, callMany, tools or describe. bash has no tools.")
    lines += [
        "",
        f"Runtimes: {', '.join(sandbox.runtimes)}. Sandbox ({sandbox.name}): {sandbox.summary}. "
        "Reach the workspace through tools. Nothing is kept between scripts.",
        f"Limits: {limits.MAX_CALLS} calls per script, {limits.MAX_VALUE_CHARS:,} characters per result.",
        "",
        "Example:",
        _FILES_EXAMPLE if {"glob", "read_file"} <= set(names) else _GENERAL_EXAMPLE,
        "",
    ]
    if not names:
        lines.append("No tools are callable from scripts.")
    elif len(names) <= _MAX_SIGNATURES:
        lines += [
            "Callable tools (pass the arguments as one dict; ? is optional):",
            *map(signature, callable_tools),
        ]
    else:
        listed = ", ".join(names)
        if len(listed) > _MAX_NAME_CHARS:
            listed = listed[:_MAX_NAME_CHARS].rpartition(", ")[0] + " and more"
        lines.append(f"{len(names)} tools are callable; search them with ethos.tools(query): {listed}")
    return "\n".join(lines)


def find_tools(policy: Policy, query: str) -> list[dict[str, str]]:
    words = query[:1000].casefold().split()
    return [
        {
            "name": tool.name,
            "description": tool.description.partition("\n")[0][:200],
            "signature": signature(tool),
        }
        for tool in policy.script_tools.values()
        if all(word in f"{tool.name} {tool.description}".casefold() for word in words)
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


def signature(tool: Tool) -> str:
    result = f"data: {_shape(tool.data_schema)}" if tool.data_schema else "value: str"
    return f"{tool.name}({_members(tool.input_schema, 0)}) -> {result}"


def _members(schema: Mapping[str, Any], depth: int) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_shape(inner, depth + 1)}"
        for name, inner in schema.get("properties", {}).items()
    )


def _shape(schema: Any, depth: int = 0) -> str:
    if not isinstance(schema, Mapping) or depth > 5:
        return "any"
    if "enum" in schema:
        return " | ".join(map(to_json, schema["enum"]))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(_shape(option, depth + 1) for option in options)
    kind = schema.get("type")
    if isinstance(kind, list):
        return " | ".join(_shape({**schema, "type": one}, depth + 1) for one in kind)
    if kind == "array":
        return f"[{_shape(schema.get('items'), depth + 1)}]"
    if schema.get("properties"):
        return f"{{{_members(schema, depth)}}}"
    if kind == "object":
        return f"{{str: {_shape(schema.get('additionalProperties'), depth + 1)}}}"
    return _TYPE_NAMES.get(str(kind), "any")
