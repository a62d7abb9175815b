"""The run_code tool: its arguments, and what happens before and after a script runs."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path
from types import MappingProxyType
from typing import Any

from attrs import evolve
from cachetools import LRUCache

from ..events import Notice
from ..sandbox import Sandbox, Script
from ..sandbox.choice import SandboxChoice
from ..sandbox.contract import Packages
from ..tools import Policy, Tool, ToolContext, ToolError, ToolResult
from ..tools.context import scope_of, stopwatch_of
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.dispatch.guards import FromScript
from ..tools.effects import effect_of
from ..tools.scope import Scope
from . import RUN_CODE, limits
from .bridge import Bridge
from .calls import Calls
from .clock import time_zone
from .description import argument_schema, describe_run_code
from .hints import hints
from .namespaces import Kept, Namespaces
from .packages import ScriptPackages
from .report import Failure, ScriptOutcome, report
from .results import Results
from .skills import PreparedCode, find_script, prepare_code
from .view import KeptListings, OpenView, ScriptView, ViewRequest, folder_under

_CACHED_TOOLS = 64


class Scripts:
    """Runs the scripts of one runtime, or of one set of standalone tools."""

    def __init__(
        self, sandbox: SandboxChoice, dispatcher: Dispatcher, open_view: OpenView, home: Path | None = None
    ) -> None:
        self.sandbox, self._dispatcher, self._open_view = sandbox, dispatcher, open_view
        self._packages = ScriptPackages(sandbox, home)
        self._namespaces, self._listings = Namespaces(), KeptListings()
        self._tools: LRUCache[tuple[object, ...], Tool] = LRUCache(_CACHED_TOOLS)

    async def add_to(self, policy: Policy) -> Policy:
        """The policy with run_code, described as it works under that policy."""
        sandbox = await self.sandbox.get(folder_under(policy))
        key = (
            sandbox.name,
            policy.rules.max_calls_per_script,
            policy.skills is None,
            policy.script_only,
            *policy.script_tools.values(),
        )
        if key not in self._tools:
            self._tools[key] = self._make_tool(sandbox, policy)
        return evolve(
            policy,
            tools=MappingProxyType({**policy.tools, RUN_CODE: self._tools[key]}),
            script_excluded=MappingProxyType({**policy.script_excluded, RUN_CODE: "code"}),
        )

    async def drop_namespaces(self) -> None:
        """After an erasure: any kept variable or file may hold what was erased."""
        self.forget_files()
        self._namespaces.outdate_all()
        await self.sandbox.drop_namespaces(None)

    async def drop_namespaces_of(self, is_gone: Callable[[str], Awaitable[bool]]) -> None:
        """After pruning: the sessions that are left keep their variables."""
        self.forget_files()
        if gone := {session for session in self._namespaces.sessions() if await is_gone(session)}:
            self._namespaces.forget(gone)
            await self.sandbox.drop_namespaces(gone)

    def forget_files(self, session: str | None = None) -> None:
        """Drop the listings and the bytes that are kept for a session's next scripts, or for anyone's."""
        self._listings.forget(session)
        self.sandbox.forget_files(session)

    def _owner(self, scope: Scope, kept: Kept | None) -> tuple[str, ...]:
        """Scripts share a sandbox only if this is the same. A replay overrides it.

        The sender counts, since a script's process inherits scraps of the files that its supervisor has relayed.
        """
        return kept.owner if kept else (scope.session, scope.policy.personality, f"from {scope.sender or ''}")

    def _make_tool(self, sandbox: Sandbox, policy: Policy) -> Tool:
        async def run_code(context: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
            scope, succeeded = scope_of(context), False
            scope.held.drop(context.call_id)  # middleware may be running the script a second time
            try:
                sandbox, packages, prepared = await self._prepare(context, args)
                async with AsyncExitStack() as held:
                    kept = await held.enter_async_context(self._namespaces.hold(scope)) if args.get("keep") else None
                    outcome = await self._run(sandbox, context, args, prepared, packages, kept, held)
                succeeded = outcome.failure is None
                return report(outcome)
            finally:
                if not succeeded:
                    scope.held.drop(context.call_id)
                if library := scope.policy.skills:
                    library.script_ended(context, args, succeeded=succeeded)

        return Tool.from_schema(
            RUN_CODE,
            describe_run_code(sandbox, policy),
            argument_schema(sandbox, policy, installs=self.sandbox.installs_packages),
            run_code,
            toolset="code",
            effect=effect_of("code", runs_script=True),
            paths={},
            # The script itself can change nothing; each of its calls and files answers for itself.
            read_only=True,
            timeout=math.inf,  # the bridge keeps the clock, since it must be able to stop it
            max_result_chars=limits.MAX_RESULT_CHARS,
            bounds_itself=True,
        )

    async def _prepare(
        self, context: ToolContext[Any], args: dict[str, Any]
    ) -> tuple[Sandbox, Packages | None, PreparedCode]:
        """Check the arguments, and give the sandbox, the packages and the code to run. Raises ToolError."""
        scope, skill_script, spelled_out = scope_of(context), None, args
        if args.get("script"):
            skill_script, runtime = await find_script(context, args)
            spelled_out = {**args, "runtime": runtime, "code": skill_script.code}
        try:
            _check(spelled_out, expected := await self.sandbox.get(), context.policy)
            if skill_script:
                # The guards have seen only a name. Code that they would refuse must not pass by being in a skill.
                origin = FromScript(parent_id=context.call_id, waiting=nullcontext, stopwatch=stopwatch_of(context))
                tool = context.policy.tools[RUN_CODE]
                await self._dispatcher.guards.admit(scope, tool, spelled_out, f"{context.call_id}#script", origin)
            sandbox, packages, notes = await self._packages.provide(context, args, spelled_out["code"])
        finally:
            if notice := self.sandbox.take_notice():
                scope.recorder.emit(Notice, kind="sandbox", message=notice, audience="dashboard")
        if sandbox is not expected:  # `auto` has settled on another just now
            _check(spelled_out, sandbox, context.policy)
        runtime = spelled_out["runtime"]
        if not skill_script:
            return sandbox, packages, PreparedCode(runtime=runtime, code=args["code"], notes=notes)
        prepared, own = prepare_code(skill_script, runtime, sandbox), [*skill_script.beside, *skill_script.left_out]
        return sandbox, packages, evolve(prepared, notes=[*prepared.notes, *notes], skill_files=own)

    async def _run(
        self,
        sandbox: Sandbox,
        context: ToolContext[Any],
        args: dict[str, Any],
        prepared: PreparedCode,
        packages: Packages | None,
        kept: Kept | None,
        held: AsyncExitStack,
    ) -> ScriptOutcome:
        scope = scope_of(context)
        bridge = Bridge(scope, args.get("timeout_ms"))
        origin = FromScript(parent_id=context.call_id, waiting=bridge.clock.paused, stopwatch=stopwatch_of(context))
        if kept:
            scope.labels.recall_earlier_turns()
        request = ViewRequest(
            scope=scope,
            guards=self._dispatcher.guards,
            origin=origin,
            listings=self._listings,
            source="\n".join([prepared.code, *(args.get("args") or ()), *(args.get("files") or ())]),
            write=args.get("write"),
            on_use=bridge.allow_more_time,
            on_end=bridge.allow_time_to_collect,
        )
        view = self._open_view(request)
        held.push_async_callback(view.aclose)
        if args.get("files"):
            await view.choose_files(args["files"])
        results = Results(scope.policy, kept.damaged if kept else set())
        calls = Calls(self._dispatcher, scope, origin, view, results, max_calls=args.get("max_calls"))
        script = Script(
            runtime=prepared.runtime,
            code=prepared.code,
            args=args.get("args") or (),
            owner=self._owner(scope, kept),
            view=view,
            folder=folder_under(scope.policy),
            keep=kept.namespace if kept else None,
            timezone=time_zone(scope.policy.timezone),
            packages=packages,
        )

        outcome = ScriptOutcome(
            failure=await bridge.run(sandbox, self.sandbox.queue, script, calls),
            stdout=bridge.printed("stdout"),
            stderr=bridge.printed("stderr"),
            calls=calls.records[: calls.cap],
            failed_calls=calls.failures(),
            notes=[*prepared.notes, *calls.notes()],
        )
        await _finish_files(view, calls, results.damaged, outcome)
        outcome.notes += calls.held_notes(failed=outcome.failure is not None)
        if kept:
            outcome.notes += kept.notes(bridge.exit)
        outcome.notes += await hints(outcome, sandbox, scope.policy, prepared, installs=self.sandbox.installs_packages)
        outcome.notes = [scope.masker.mask(note) for note in outcome.notes]
        outcome.summary = outcome.summary and scope.masker.mask(outcome.summary)
        return outcome


async def _finish_files(view: ScriptView, calls: Calls, damaged: set[str], outcome: ScriptOutcome) -> None:
    view.stop()
    if outcome.failure is None:
        try:
            outcome.changes = await view.finish(damaged)
        except ToolError as error:
            outcome.failure = Failure(error.code, error.message)
        else:
            outcome.notes += await calls.send_changed_files()
    outcome.notes += view.notes()
    outcome.summary = view.summary
    if outcome.failure and view.may_have_changes:
        outcome.notes.append("None of the script's changes to files were applied.")


def _check(args: dict[str, Any], sandbox: Sandbox, policy: Policy) -> None:
    if "code" not in args:
        raise ToolError("invalid_input", "Give `code`, or a skill's script as `script`.")
    if args["runtime"] not in sandbox.runtimes:
        raise ToolError(
            "invalid_input",
            f"The {sandbox.name} sandbox runs only {', '.join(sandbox.runtimes)}, not {args['runtime'][:20]!r}."
            + (" js and bash need Docker or bubblewrap: see `ethos doctor`." if sandbox.name == "embedded" else ""),
        )
    # Checked here, since a large maxLength in the schema breaks servers that compile it to a grammar.
    if len(args["code"]) > limits.MAX_CODE_CHARS:
        raise ToolError("invalid_input", f"The script is over {limits.MAX_CODE_CHARS:,} characters. Shorten it.")
    if args.get("keep") and args["runtime"] != "python":
        raise ToolError("invalid_input", "Only Python scripts can keep their variables. Leave `keep` out.")
    if args.get("write") and policy.builtin_tools.isdisjoint(("write_file", "remove", "mkdir")):
        raise ToolError("not_available", "`write` needs write_file, which is not permitted for this personality.")
    argv: Sequence[str] = args.get("args") or ()
    if len(argv) > limits.MAX_ARGUMENTS or sum(map(len, argv)) > limits.MAX_ARGUMENT_CHARS or "\0" in "".join(argv):
        most = f"{limits.MAX_ARGUMENTS:,} strings and {limits.MAX_ARGUMENT_CHARS:,} characters"
        raise ToolError("invalid_input", f"`args` takes {most}, with no NUL. Put more than that in a file.")
    patterns: Sequence[str] = args.get("files") or ()
    if len(patterns) > limits.MAX_FILE_PATTERNS:
        raise ToolError("invalid_input", f"`files` takes {limits.MAX_FILE_PATTERNS:,} patterns. Use wider globs.")
