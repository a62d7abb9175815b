"""The run_code tool."""

import math
from collections.abc import Sequence
from typing import Any

from ..sandbox import Sandbox, Script
from ..tools import Tool, ToolContext, ToolError, ToolResult
from ..tools.dispatcher import Dispatcher
from . import limits
from .bridge import Bridge
from .description import describe_run_code
from .report import report

NAME = "run_code"


def make_run_code(sandbox: Sandbox, dispatcher: Dispatcher, callable_tools: Sequence[Tool]) -> Tool:
    """The tool as one personality sees it: its description lists that personality's callable tools."""

    async def run_code(context: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
        if args["runtime"] not in sandbox.runtimes:
            raise ToolError(
                "invalid_input",
                f"The {sandbox.name} sandbox runs only {', '.join(sandbox.runtimes)}, not {args['runtime'][:20]!r}."
                + (" js and bash need Docker: see `ethos doctor`." if sandbox.name == "embedded" else ""),
            )
        # Checked here, since a large maxLength in the schema breaks servers that compile it to a grammar.
        if len(args["code"]) > limits.MAX_CODE_CHARS:
            raise ToolError("invalid_input", f"The script is over {limits.MAX_CODE_CHARS:,} characters. Shorten it.")
        owner = (context.session, context.policy.personality)
        script = Script(runtime=args["runtime"], code=args["code"], owner=owner)
        bridge = Bridge(dispatcher, context._scope, context.call_id, args.get("timeout_ms"))
        return report(await bridge.run(sandbox, script))

    timeout = (
        f"At most {limits.MAX_TIMEOUT_MS}. If left out it is {limits.DEFAULT_TIMEOUT_MS}, "
        "and rises to the maximum at the script's first tool call."
    )
    properties = {
        "runtime": {"type": "string", "description": " or ".join(sandbox.runtimes), "default": "python"},
        "code": {"type": "string"},
        "timeout_ms": {"type": "integer", "minimum": 1, "description": timeout},
    }
    return Tool.from_schema(
        NAME,
        describe_run_code(sandbox, callable_tools),
        {"type": "object", "properties": properties, "required": ["code"]},
        run_code,
        toolset="code",
        # The script itself can change nothing; each of its calls answers for itself.
        read_only=True,
        timeout=math.inf,  # the bridge keeps the clock, since it must be able to stop it
        max_result_chars=limits.MAX_RESULT_CHARS,
        bounds_itself=True,
    )
