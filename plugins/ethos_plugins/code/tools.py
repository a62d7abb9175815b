"""`run_tests` and `lint`: the project's own commands, run as `bash` would run them."""

import math
import os
import shlex
from functools import partial
from pathlib import Path
from typing import Any

from ethos_runtime import Tool, ToolCall, ToolContext, ToolError, ToolResult
from ethos_runtime.config import Config
from ethos_runtime.workspace import confined_tool, run_command

from .detection import Job, detect
from .settings import Settings

_INPUT = {
    "type": "object",
    "properties": {
        "args": {
            "type": "array",
            "items": {"type": "string", "maxLength": 1000},
            "maxItems": 100,
            "description": "Such as a file or a filter. No shell reads them.",
        },
        "cwd": {"type": "string", "description": "The project's folder."},
    },
    "required": [],
}
_TOOLS: dict[Job, tuple[str, str]] = {
    "test": ("run_tests", "Run the project's tests. Failing tests are no error."),
    "lint": ("lint", "Run the project's linter. Findings are no error."),
}


class ProjectCommands:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def tools(self, config: Config) -> list[Tool]:
        tools = [
            Tool.from_schema(
                name,
                description,
                _INPUT,
                partial(self._run, job),
                toolset="code",
                needs_approval=partial(self._reason, job),
                timeout=math.inf,
            )
            for job, (name, description) in _TOOLS.items()
        ]
        return list(map(confined_tool, tools)) if config.workspace.shell == "confined" else tools

    def _reason(self, job: Job, call: ToolCall) -> str:
        command = self._command(job, call.files.resolve(call.args.get("cwd", ".")), call.args)
        return f"{call.tool} runs `{command}` on the host"

    async def _run(self, job: Job, ctx: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
        folder = ctx.files.resolve(args.get("cwd", "."))
        command = self._command(job, folder, args)
        finished = await run_command(ctx, command, cwd=folder, timeout_s=self._settings.timeout_s)
        status, output = finished.exit_code, finished.output
        verdict = "passed" if status == 0 else f"failed with exit code {status}"
        return ToolResult(
            text=f"`{command}` {verdict}.\n{output}".rstrip(),
            data={"command": command, "passed": status == 0, "exit_code": status, "output": output},
        )

    def _command(self, job: Job, folder: str, args: dict[str, Any]) -> str:
        extra = args.get("args", [])
        if not os.path.isdir(folder):
            raise ToolError("not_found", f"{args.get('cwd')} is not a folder.")
        if any("\0" in argument for argument in extra):
            raise ToolError("invalid_input", "An argument cannot hold a NUL character.")
        configured = self._settings.test_command if job == "test" else self._settings.lint_command
        if not (command := configured or detect(job, Path(folder), with_arguments=bool(extra))):
            hint = " that takes arguments" if extra else ""
            raise ToolError(
                "not_configured",
                f"No {job} command{hint} was found here. Give the project's folder as cwd, "
                f"or have the operator set {job}_command under [plugins.code].",
            )
        return f"{command.strip()} {shlex.join(extra)}".rstrip()
