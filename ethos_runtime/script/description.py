"""What a model is told about scripts: run_code's description, `ethos.tools` and `ethos.describe`."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..errors import did_you_mean
from ..sandbox import Sandbox
from ..tools import Tool
from ..tools.policy import Policy
from . import limits
from .signatures import Shapes, function_name, signature

_MAX_BYTES = 4_990
_MAX_SIGNATURES = 30
_HEADING = "Functions (? is optional, and no type is str):"

_INTRODUCTION = f"""\
Run a script in a sandbox. Only what it prints comes back (at most {limits.MAX_RESULT_CHARS:,} characters), so print \
a summary. Prefer one script when a task takes 3 or more tool calls with logic between them, such as looping, \
filtering or counting. For 1 or 2 calls, call the tools directly. Notes at the end of the result say what \
fell short."""

_CALLS = """\
Tools are functions: ethos.name(key=value) gives the result. It raises ethos.ToolError, with .code, if the call fails \
or its result is cut; report such a call, never skip it. ethos.call(name, args) never raises, and gives {ok, value, \
data, truncated} or {ok, error, code}; ethos.call_many([(name, args), ...]) runs such calls side by side. \
ethos.tools(query) searches the tools, and ethos.describe(name) gives one's schemas."""

_FILES_EXAMPLE = """\
from pathlib import Path
sizes = {str(path): len(path.read_bytes().splitlines()) for path in Path("src").rglob("*.py")}
print(len(sizes), "files; longest:", max(sizes, key=lambda name: sizes[name]))"""

_CALLS_EXAMPLE = """\
import ethos
for id in ["a", "b", "c"]:
    print(id, ethos.some_tool(id=id))"""


def argument_schema(sandbox: Sandbox, policy: Policy, *, installs: bool) -> dict[str, Any]:
    timeout = (
        f"At most {limits.MAX_TIMEOUT_MS}. If left out it is {limits.DEFAULT_TIMEOUT_MS}, "
        "and rises to the maximum at the script's first tool call or file."
    )
    ceiling = policy.rules.max_calls_per_script
    max_calls = f"Raises the cap of {limits.DEFAULT_MAX_CALLS} tool calls, within the turn's budget."
    if ceiling is not None:
        max_calls = f"The cap on tool calls: {min(ceiling, limits.DEFAULT_MAX_CALLS)} if left out, at most {ceiling}."
    write = "False makes it a dry run: its changes to files are listed, and not applied."
    files = "Globs to copy in first. Give it only if a note asks for it."
    keep = "Python only: share variables with the earlier and later scripts that set this."
    script = "In place of code, a skill's script: <skill>/scripts/x.py" if policy.skills else "Not available."
    packages = 'Python packages to install, such as ["pypdf"].' if installs else "Not available."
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
        calls += " In js: await ethos.name({key: value}), or callMany. bash has no tools."
    paragraphs = [
        _INTRODUCTION,
        f"Runtimes: {', '.join(sandbox.runtimes)}. Sandbox ({sandbox.name}): {sandbox.summary}.",
        _describe_files(sandbox, policy.builtin_tools, reads=reads, lists=lists, writes=writes),
        calls,
        f"Example:\n{_FILES_EXAMPLE if reads and lists else _CALLS_EXAMPLE}",
    ]
    text = "\n\n".join(paragraphs) + "\n\n"
    return text + _describe_tools(list(policy.script_tools.values()), _MAX_BYTES - len(text.encode()))


def _describe_files(sandbox: Sandbox, tools: Collection[str], *, reads: bool, lists: bool, writes: bool) -> str:
    sentences = ["Files: the script cannot read the workspace, except through tools."]
    if reads:
        sentences = [
            "Files: the script starts in a private view of the workspace. Use open() and ordinary Python with "
            "relative paths, on files of any size or kind; they do not count as tool calls."
        ]
        if not lists:
            sentences.append("It cannot list folders.")
        if "bash" in sandbox.runtimes:
            sentences.append("js, bash and programs such as git, rg and jq see it too.")
    if writes:
        sentences.append("If it succeeds, all its changes to files are applied. Use /tmp for scratch.")
    elif "send_file" in tools:
        sentences.append("Files that it writes are scratch, but send_file can send them.")
    return " ".join(sentences)


def _describe_tools(tools: Sequence[Tool], room: int) -> str:
    """As much about the callable tools as fits: with result shapes, with arguments alone, or by name."""
    if not tools:
        return "No tools are callable from scripts."
    for lines in _ways_to_list(tools) if len(tools) <= _MAX_SIGNATURES else ():
        if len((text := "\n".join([_HEADING, *lines])).encode()) <= room:
            return text
    listed = ", ".join(tool.name for tool in tools)
    if len(listed) > (room := max(room - 100, 500)):
        listed = listed[:room].rpartition(", ")[0] + " and more"
    return f"{len(tools)} tools are callable; search them with ethos.tools(query): {listed}"


def _ways_to_list(tools: Sequence[Tool]) -> Iterator[list[str]]:
    """The fullest first. The model has the arguments of advertised tools already, and lacks only their results."""
    shapes = Shapes(tools, terse=True)
    lines = [
        f"{function_name(tool.name)}({'...' if tool.advertised else shapes.arguments(tool)}) -> {shapes.result(tool)}"
        for tool in tools
    ]
    yield lines + [f"{name} = {shape}" for name, shape in shapes.definitions.items()]
    plain = Shapes([], terse=True)
    yield [f"{function_name(tool.name)}({'...' if tool.advertised else plain.arguments(tool)})" for tool in tools]


def find_tools(policy: Policy, query: str) -> list[dict[str, str]]:
    from .ranking import rank_tools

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
