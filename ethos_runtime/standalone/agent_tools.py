"""`create_agent_tools`: the runtime's dispatcher, with no model, store, home or plugins around it."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from attrs import evolve, fields_dict, frozen

from ..concurrency import stop
from ..config.workspace import WorkspaceOptions
from ..errors import ConfigError, did_you_mean
from ..eventlog.labels import Labels
from ..masking import Masker, Secret
from ..script import RUN_CODE
from ..script.surface import excluded_category
from ..text import clip, from_json
from ..threads import in_thread
from ..tools import Policy, Tool, ToolError, ToolResult
from ..tools.catalog import Catalog, Origin
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.effects import usual_paths
from ..tools.files.confinement import Workspace
from ..tools.rules import Rules
from ..tools.scope import Budget, Scope, SharedState
from ..tools.watchers import Watchers
from ..workspace.changes.vault import Vault
from ..workspace.shell.bash import output_on_cancel
from ..workspace.shell.state import sweep_spills
from ..workspace.toolset import workspace_tools
from .guard import Elicit, Guard, GuardWatcher, approver

if TYPE_CHECKING:
    from ..sandbox import Sandbox
    from ..sandbox.choice import SandboxChoice
    from ..store.kinds import SessionState

log = logging.getLogger("ethos_runtime")

_GUARD_SECONDS = 300
_MODEL_KEYS = (
    "OPENAI_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "OPENROUTER_API_KEY",
    "OLLAMA_API_KEY",
)


@frozen(kw_only=True)
class ToolInfo:
    name: str
    description: str
    input_schema: dict[str, Any]


def create_agent_tools(
    workspace_root: str | os.PathLike[str],
    *,
    read_only: bool = False,
    guard: Guard | None = None,
    elicit: Elicit | None = None,
    tools: Iterable[Tool] = (),
    code_mode: bool = False,
    sandbox: str | Sandbox | None = None,
    on_warning: Callable[[str], object] = log.warning,
    **options: int | bool | str,
) -> AgentTools:
    """The workspace tools over one directory. `options` are the keys of the `[workspace]` table.

    With `code_mode`, which adds run_code, use the result in `async with`. Bad options raise ConfigError.
    """
    if not (isinstance(workspace_root, str | os.PathLike) and os.path.isdir(workspace_root)):
        raise ConfigError(f"The workspace {workspace_root!r} is not a directory. Create it, or name another.")
    if not (isinstance(read_only, bool) and isinstance(code_mode, bool)):
        raise ConfigError("read_only and code_mode must be True or False.")
    if not all(hook is None or callable(hook) for hook in (guard, elicit, on_warning)):
        raise ConfigError("guard, elicit and on_warning must be functions.")
    files = Workspace(root=Path(os.path.abspath(workspace_root)), options=_checked(options))
    _ = files.ripgrep  # looked for now, and not again

    catalog = Catalog()
    bundled = [_unasked(tool) for tool in workspace_tools(files.options) if tool.read_only or not read_only]
    catalog.add(bundled, Origin(plugin="the workspace tools", builtin=True))
    catalog.add(map(_with_paths, tools), Origin(plugin="tools=..."))
    if catalog.sources or (code_mode and RUN_CODE in catalog.tools):
        raise ConfigError("Each of `tools` must be made with @tool or Tool.from_schema, and none be named run_code.")
    known = catalog.all_tools()
    policy = Policy(
        personality="standalone",
        files=files,
        rules=Rules.of(known, files),
        tools={name: tool for name, (tool, _) in known.items()},
        builtin_tools=frozenset(name for name, (_, origin) in known.items() if origin.builtin),
        script_excluded={
            name: category
            for name, (tool, origin) in known.items()
            if (category := excluded_category(tool, builtin=origin.builtin))
        },
    )
    return AgentTools(policy, guard, elicit, _sandbox_choice(sandbox) if code_mode else None, on_warning)


def _with_paths(tool: Tool) -> Tool:
    """A guard is told of the paths that any tool names, whatever its toolset."""
    if isinstance(tool, Tool) and not tool.paths:
        return evolve(tool, paths=usual_paths(read_only=tool.read_only))
    return tool


def _checked(options: dict[str, Any]) -> WorkspaceOptions:
    known = fields_dict(WorkspaceOptions)
    for name, value in options.items():
        if name not in known:
            raise ConfigError(f"There is no option {name!r}.{did_you_mean(name, [*known, 'read_only', 'code_mode'])}")
        if type(value) is not (kind := type(known[name].default)):
            raise ConfigError(f"The option {name} must be of type {kind.__name__}, not {value!r}.")
    try:
        return WorkspaceOptions(**options)
    except ValueError as error:
        raise ConfigError(f"An option is out of range: {error}.") from None


@cache
def _unasked(tool: Tool) -> Tool:
    """Here the guard alone decides which of our tools need approval."""
    return evolve(tool, needs_approval=False)


def _sandbox_choice(wanted: str | Sandbox | None) -> SandboxChoice:
    from ..config.sandbox import DockerSettings
    from ..sandbox.choice import SandboxChoice

    return SandboxChoice(wanted or os.environ.get("ETHOS_SANDBOX") or "auto", DockerSettings(), {})


class _Unrecorded:
    """No event is kept, and the state lasts as long as the tools do."""

    def __init__(self) -> None:
        self.state: SessionState = {}

    def remember(self, **changes: Unpack[SessionState]) -> None:
        self.state |= changes

    def keep_for_rewind(self, key: str) -> None:
        pass

    def note_speaker(self, person: str) -> None:
        pass

    def emit(self, kind: object, /, *args: Any, **fields: Any) -> None:
        pass

    async def commit(self) -> None:
        pass


class AgentTools:
    """Made by `create_agent_tools`. Calls are independent of each other, and may overlap."""

    def __init__(
        self,
        policy: Policy,
        guard: Guard | None,
        elicit: Elicit | None,
        sandbox: SandboxChoice | None,
        on_warning: Callable[[str], object],
    ) -> None:
        self._policy, self._sandbox, self._on_warning = policy, sandbox, on_warning
        self._masker = Masker(Secret(env=name) for name in _MODEL_KEYS)
        self._dispatcher = Dispatcher(Watchers([GuardWatcher(guard)] if guard else [], _GUARD_SECONDS))
        self._recorder = _Unrecorded()
        self._approve = approver(elicit)
        self._session = f"standalone-{os.urandom(4).hex()}"

    async def __aenter__(self) -> Self:
        if self._sandbox:
            from ..script.run_code import Scripts
            from ..workspace.view import open_view

            self._policy = await Scripts(self._sandbox, self._dispatcher, open_view).add_to(self._policy)
            if notice := self._sandbox.take_notice():
                self._warn(notice)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Release the sandbox. Monitors keep running."""
        if self._sandbox:
            await self._sandbox.aclose()

    def list_tools(self) -> list[ToolInfo]:
        if self._sandbox and RUN_CODE not in self._policy.tools:
            raise ConfigError("Code mode needs a sandbox. Use `async with create_agent_tools(...) as tools`.")
        return [
            ToolInfo(name=tool.name, description=tool.description, input_schema=deepcopy(dict(tool.input_schema)))
            for tool in self._policy.tools.values()
            if tool.advertised
        ]

    def openai_tools(self, *, responses: bool = False) -> list[Any]:
        """The `tools` of a Chat Completions request, or with `responses` of a Responses request."""
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in self.list_tools()
        ]
        if responses:  # strict, which is the default there, would make every argument required
            return [{"type": "function", **function, "strict": False} for function in functions]
        return [{"type": "function", "function": function} for function in functions]

    def anthropic_tools(self) -> list[Any]:
        """The `tools` of a Messages request."""
        return [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            for tool in self.list_tools()
        ]

    async def call_tool(
        self, name: str, args: object = None, *, deps: Any = None, cancel: asyncio.Event | None = None
    ) -> ToolResult:
        """Run one call. It never raises: a failure is a result with `is_error`.

        `args` is a mapping, or its JSON. Setting `cancel` stops the call, which then fails as `aborted`.
        """
        if not isinstance(name, str) or name not in self._policy.tools:
            return self._unknown(self._masker.mask(clip(str(name), 100)))
        scope = Scope(
            policy=self._policy,
            guards=self._dispatcher.guards,
            recorder=self._recorder,
            masker=self._masker,
            shared=SharedState(
                budget=Budget(self._policy.rules.max_tool_calls), session=self._recorder, labels=Labels(self._recorder)
            ),
            session=self._session,
            turn=(call_id := f"call_{os.urandom(8).hex()}"),
            deps=deps,
            approve=self._approve,
        )

        async def call() -> ToolResult:
            if (vault := Vault(self._policy.files)).may_need_recovery:
                from ..workspace.changes.stage import recover

                await in_thread(lambda: recover(vault))
            return self._translated(name, await self._dispatcher.dispatch(scope, name, _parsed(args), call_id))

        return await (call() if cancel is None else _unless(cancel, call))

    async def sweep_spills(self) -> int:
        """Delete saved shell output that is over 24 hours old. Gives the number of files."""
        return await in_thread(lambda: sweep_spills(self._policy.files))

    async def sweep_monitors(self) -> int:
        """Delete the files of monitors that have finished. Gives the number of monitors."""
        from ..workspace.shell.background import sweep_monitors

        return await in_thread(lambda: sweep_monitors(self._policy.files))

    def _unknown(self, name: str) -> ToolResult:
        if self._sandbox and name == RUN_CODE:
            return ToolResult.failure("not_found", "run_code exists only inside `async with create_agent_tools(...)`.")
        return ToolResult.failure("not_found", f"There is no tool {name}.{did_you_mean(name, self._policy.tools)}")

    def _translated(self, name: str, result: ToolResult) -> ToolResult:
        """The result under this front's error codes."""
        if result.code == "tool_blocked":
            return ToolResult.failure("denied", result.error or "")
        # A script that fails is no fault of ours, and the model needs its traceback.
        if result.code == "execution_failed" and (name != RUN_CODE or "traceback" in result.meta):
            self._warn(f"The tool {name} failed: {result.meta.get('traceback') or result.error}")
            return ToolResult.failure("internal", "The tool failed with an internal error.")
        return result

    def _warn(self, message: str) -> None:
        with suppress(Exception):  # a broken sink must not make a call raise
            self._on_warning(message)


def _parsed(args: object) -> object:
    if not isinstance(args, str):
        return {} if args is None else args
    try:
        return from_json(args.strip() or "{}")
    except ValueError as error:
        return ToolError("invalid_input", f"The arguments are not valid JSON: {error}. Send the call again.")


async def _unless(cancel: asyncio.Event, call: Callable[[], Any]) -> ToolResult:
    if cancel.is_set():
        return ToolResult.failure("aborted", "The call was cancelled before it began.")
    output: dict[str, str] = {}

    async def run() -> ToolResult:
        output_on_cancel.set(output)
        result: ToolResult = await call()
        return result

    tasks: list[asyncio.Task[Any]] = [running := asyncio.create_task(run()), asyncio.create_task(cancel.wait())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(tasks)
    if running.cancelled():
        return ToolResult.failure("aborted", "The call was cancelled. What it had done by then stays done.", **output)
    return running.result()
