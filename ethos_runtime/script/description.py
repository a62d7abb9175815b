"""What a model is told about scripts: run_code's description and arguments."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..sandbox import Sandbox
from ..tools import Tool
from ..tools.policy import Policy
from . import limits
from .signatures import Shapes, function_name

_MAX_BYTES = 4_990
_MAX_SIGNATURES = 30
_HEADING = "Functions (? is optional, no type is str):"

_INTRODUCTION = f"""\
Run a script in a sandbox. Only what it prints comes back (at most {limits.MAX_RESULT_CHARS:,} characters). Prefer one \
script for 3 or more tool calls with logic between them; for 1 or 2, call the tools directly."""

_CALLS = """\
Tools are functions: ethos.name(key=value) gives the result, or raises ethos.ToolError (.code) if it fails or is cut. \
Never skip a failure in silence. ethos.call(name, args) never raises: it gives {ok, value, data} or {ok, error, code}. \
ethos.call_many([(name, args), ...]) runs such calls side by side. ethos.describe(name) explains a tool."""

_FILES_EXAMPLE = """\
from pathlib import Path
sizes = {str(path): len(path.read_bytes().splitlines()) for path in Path("src").rglob("*.py")}
print(len(sizes), "files; longest:", max(sizes, key=lambda name: sizes[name]))"""

_CALLS_EXAMPLE = """\
import ethos
for id in ["a", "b", "c"]:
    print(id, ethos.some_tool(id=id))"""


def argument_schema(sandbox: Sandbox, policy: Policy, *, installs: bool) -> dict[str, Any]:
    timeout = f"At most {limits.MAX_TIMEOUT_MS}, as it is by default once a tool or file is used."
    ceiling = policy.rules.max_calls_per_script
    max_calls = f"Raises the cap of {limits.DEFAULT_MAX_CALLS} tool calls."
    if ceiling is not None:
        max_calls = f"The cap on tool calls: {min(ceiling, limits.DEFAULT_MAX_CALLS)} if left out, at most {ceiling}."
    write = "False lists its changes to files, and applies none."
    files = "Globs to copy in first, only if a note asks for it."
    keep = "Share variables with other Python scripts that set this."
    script = "In place of code: <skill>/scripts/x.py" if policy.skills else "Not available."
    packages = 'To install, such as ["pypdf"].' if installs else "Not available."
    properties = {
        "runtime": {"type": "string", "description": " or ".join(sandbox.runtimes), "default": "python"},
        "code": {"type": "string"},
        "script": {"type": "string", "description": script},
        "args": {"type": "array", "items": {"type": "string"}, "description": "sys.argv[1:]."},
        "packages": {"type": "array", "items": {"type": "string"}, "description": packages},
        "timeout_ms": {"type": "integer", "minimum": 1, "description": timeout},
        "max_calls": {"type": "integer", "minimum": 1, "description": max_calls},
        "write": {"type": "boolean", "description": write},
        "files": {"type": "array", "items": {"type": "string"}, "description": files},
        "keep": {"type": "boolean", "description": keep},
    }
    return {"type": "object", "properties": properties, "required": [] if policy.skills else ["code"]}


def describe_run_code(sandbox: Sandbox, policy: Policy) -> str:
    reads = "read_file" in policy.builtin_tools
    lists = not policy.builtin_tools.isdisjoint(("list_dir", "glob", "tree"))
    writes = "write_file" in policy.builtin_tools
    calls = _CALLS
    if "js" in sandbox.runtimes:
        calls += " In js: await ethos.name({key: value}). bash has no tools."
    paragraphs = [
        _INTRODUCTION,
        f"Sandbox ({sandbox.name}): {sandbox.summary}.",
        _describe_files(sandbox, policy.tools.values(), reads=reads, lists=lists, writes=writes),
        calls,
        f"Example:\n{_FILES_EXAMPLE if reads and lists else _CALLS_EXAMPLE}",
    ]
    text = "\n\n".join(paragraphs) + "\n\n"
    return text + _describe_tools(policy, _MAX_BYTES - len(text.encode()))


def _describe_files(sandbox: Sandbox, tools: Collection[Tool], *, reads: bool, lists: bool, writes: bool) -> str:
    sentences = ["It cannot read the workspace, except through tools."]
    if reads:
        sentences = [
            "It starts in a private view of the workspace, where open() takes any file and counts as no tool call."
        ]
        if not lists:
            sentences.append("It cannot list folders.")
        if "bash" in sandbox.runtimes:
            sentences.append("js, bash and programs such as git, rg and jq see it too.")
    if writes:
        sentences.append("If it succeeds, all its changes to files are applied.")
    elif any(tool.effect.sends_file for tool in tools):
        sentences.append("Files that it writes are scratch, but send_file can send them.")
    return " ".join(sentences)


def _describe_tools(policy: Policy, room: int) -> str:
    """As much about the callable tools as fits: with result shapes, with arguments alone, or by name."""
    if not (tools := list(policy.script_tools.values())):
        return "No tools are callable from scripts."
    for lines in _ways_to_list(tools, policy) if len(tools) <= _MAX_SIGNATURES else ():
        if len((text := "\n".join([_HEADING, *lines])).encode()) <= room:
            return text
    listed = ", ".join(tool.name for tool in tools)
    if len(listed) > (room := max(room - 100, 500)):
        listed = listed[:room].rpartition(", ")[0] + " and more"
    return f"{len(tools)} tools are callable; search them with ethos.tools(query): {listed}"


def _ways_to_list(tools: Sequence[Tool], policy: Policy) -> Iterator[list[str]]:
    """The listings to try, fullest first. Of a tool that is in its request, the model lacks only the result."""
    unlisted = [tool for tool in tools if not policy.is_listed(tool)]
    giving = [tool for tool in tools if tool.name not in policy.builtin_tools or _finds_things(tool, policy)]
    for with_results in (giving, []):
        shapes, lines, others = Shapes(with_results, unlisted, terse=True), [], []
        for tool in tools:
            name, result = function_name(tool.name), f" -> {shapes.result(tool)}" if tool in with_results else ""
            if tool in unlisted or result:
                lines.append(f"{name}({shapes.arguments(tool) if tool in unlisted else '...'}){result}")
            else:
                others.append(name)
        lines += [f"{name} = {shape}" for name, shape in shapes.definitions.items()]
        yield [*lines, f"Also: {', '.join(others)}"] if others else lines


def _finds_things(tool: Tool, policy: Policy) -> bool:
    """Whether a script may well loop over the result of one of our own tools. The others' shapes are not worth room."""
    if not tool.data_schema or tool.can_change or tool.effect.sends_file:
        return False
    return policy.is_listed(tool) or tool.effect.on == "files"
