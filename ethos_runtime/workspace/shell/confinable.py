"""What changes about a tool that runs commands when the shell is confined."""

from collections.abc import Callable
from typing import Any

from attrs import evolve, fields

from ...tools import Tool, ToolCall, ToolContext

_WHAT_HOLDS = (
    "The command is confined. It has no network and no Unix sockets. It sees the system's "
    "programs, toolchains and the folders that your file tools reach, and can write only where write_file can, if you "
    "have that tool. .git, hooks, editors' and agents' settings and virtual environments are read-only, and "
    "files with credentials are hidden. $HOME, /tmp and localhost are its own, "
    "and they and its child processes end with it."
)
_UNCONFINED = {
    "type": "boolean",
    "description": "Run on the host with the user's rights. The user is always asked, so set this only for a command "
    "that cannot work confined, such as a download, an install, a git commit or a server that others must reach.",
}


def confined_tool(tool: Tool) -> Tool:
    """A tool that uses `run_command`, as it should be offered when `config.workspace.shell` is "confined".

    It needs no approval, and its description says what holds. It gains the argument `unconfined`, which is always put
    to a person, with the reason that its `needs_approval` gives. The tool's function never sees that argument.
    """

    def reason(call: ToolCall) -> str | None:
        if not call.args.get("unconfined"):
            return None
        own = tool.needs_approval(call) if callable(tool.needs_approval) else None
        return f"{own if isinstance(own, str) else f'{call.tool} would run on the host'}, unconfined"

    properties = {**tool.input_schema.get("properties", {}), "unconfined": _UNCONFINED}
    return evolve(
        _ConfinedTool(**{str(field.alias): getattr(tool, field.name) for field in fields(Tool)}),
        description=f"{tool.description}\n\n{_WHAT_HOLDS}",
        input_schema={**tool.input_schema, "properties": properties},
        needs_approval=False,
        always_asks=reason,
    )


def confined_background_tool(tool: Tool) -> Tool:
    """As `confined_tool`, for a tool that leaves its command running, and so still needs approval.

    Such a command could make a hook long after its call has ended, when nothing would set that file aside.
    """

    def reason(call: ToolCall) -> str | bool:
        is_guarded = call.files.credentials is not None and not call.args.get("unconfined")
        return is_guarded and f"{call.tool} leaves a command running, and nothing checks the files that it makes"

    return evolve(confined_tool(tool), needs_approval=reason)


class _ConfinedTool(Tool):
    def bind(self, context: ToolContext[Any], args: dict[str, Any]) -> Callable[[], Any]:
        args = dict(args)
        if args.pop("unconfined", False):  # the context is this call's own
            files = evolve(context.files, options=evolve(context.files.options, shell="host"))
            context.policy = evolve(context.policy, files=files)
        return super().bind(context, args)
