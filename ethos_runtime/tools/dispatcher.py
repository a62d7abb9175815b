"""The one path that every call takes, whoever makes it.

`on_call`, budget, allowlist, script surface, arguments, deny rules, watchers, approval, `around_call`, run, bound.
Every call gets one `tool_start` and one `tool_end`, even when it is refused or cancelled. A call that is held for a
pause stops at approval, and a resume sends it down the whole path again as `Released`.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

from attrs import define, evolve, field

from ..errors import Halt, describe, did_you_mean
from ..events import Audience, ToolEnd, ToolStart
from ..events.types import PendingKind
from ..text import clip
from .arguments import UnknownKey, out_of_string
from .bulk import is_bulky, off_the_loop
from .context import ToolContext
from .definition import Tool
from .execution import execute
from .finishing import finish, notes_of, tell_of
from .guards import Blocked, FromScript, Guards, blocking_on_failure, describe_call
from .holding import Deferred, MustWait, Released, hold, pending_result
from .ordering import Earlier
from .preview import preview_args, preview_result
from .result import ToolError, ToolResult
from .scope import Scope
from .stopwatch import Stopwatch
from .watchers import ToolCall, Watchers, copy_of

INTERRUPTED = ToolResult.failure("interrupted", "The call was interrupted, outcome unknown.")
NEVER_RAN = ToolResult.failure("interrupted", "The call was interrupted before it ran.")


class _Header(TypedDict):
    """What a call's two events have in common."""

    call_id: str
    parent_id: str | None
    tool: str
    audience: Audience


@define(kw_only=True)
class _Passage:
    """One call on its way through. `result` is what it would end with, were it cancelled now."""

    scope: Scope
    name: str
    call_id: str
    script: FromScript | None
    stopwatch: Stopwatch
    released: Released | None
    # The reason and the kind of the hold, once the running tool has asked for one.
    deferred: tuple[str, PendingKind] | None = None
    # As far as they may be logged: none until middleware has seen them.
    args: object = None
    started: bool = False
    result: ToolResult = NEVER_RAN
    blocked_by: str | None = None
    _header: _Header = field(init=False)

    @_header.default
    def _describe_events(self) -> _Header:
        tool = self.scope.policy.tools.get(self.name)
        return {
            "call_id": self.call_id,
            "parent_id": self.script.parent_id if self.script else None,
            "tool": clip(self.name, 100),
            "audience": "internal" if self.script else tool.audience if tool else "user",
        }

    @property
    def number(self) -> int | None:
        return self.script.number if self.script else None

    def log_start(self, preview: dict[str, Any] | None = None) -> None:
        if not self.started:
            self.started = True
            preview = preview or preview_args(self.args, self.scope.masker)
            self.scope.recorder.emit(ToolStart, args=preview, **self._header)

    def log_end(self) -> None:
        result, masker = self.result, self.scope.masker
        seen = result.value if self.script and not result.is_error else result.text
        self.scope.recorder.emit(
            ToolEnd,
            ok=not result.is_error,
            code=result.code,
            blocked_by=self.blocked_by,
            duration_ms=round(self.stopwatch.seconds * 1000, 3),
            result=preview_result(seen, masker),
            result_chars=len(seen),
            notes=[masker.mask_event(note) for note in notes_of(self.name, result)],
            **self._header,
        )

    def describe(self, args: object) -> ToolCall:
        call = describe_call(self.scope, self.name, args if isinstance(args, dict) else {}, self.call_id, self.script)
        return evolve(call, held_reason=self.released.reason) if self.released else call


class Dispatcher:
    """Checks, guards, runs and logs calls. It keeps nothing between them: each brings its turn's Scope."""

    def __init__(self, watchers: Watchers) -> None:
        self.watchers, self.guards = watchers, Guards(watchers)

    async def dispatch(
        self,
        scope: Scope,
        name: str,
        args: object,
        call_id: str,
        script: FromScript | None = None,
        *,
        after: Earlier = (),
        released: Released | None = None,
        on_end: Callable[[ToolResult], None] | None = None,
    ) -> ToolResult:
        """Raises nothing but a cancel. `args` may be a ToolError, for arguments that could not be parsed.

        The call starts once the tasks in `after` have ended. `on_end` is given the result, after a cancel too.
        """
        stopwatch = Stopwatch(script.stopwatch if script else scope.outer_stopwatch)
        passage = _Passage(
            scope=scope, name=name, call_id=call_id, script=script, stopwatch=stopwatch, released=released
        )
        if released or not scope.middleware.has("on_call"):
            passage.args = args
        try:
            if after:
                await asyncio.wait(after)
                passage.stopwatch = Stopwatch(scope.outer_stopwatch)
            try:
                await self._carry_out(passage, args)
                return passage.result
            except Blocked as blocked:
                refusal, passage.blocked_by = blocked.result, blocked.by
            except ToolError as error:
                refusal = ToolResult.failure(error.code, error.message)
            except Exception as error:  # a broken schema, approval rule or store
                refusal = ToolResult.failure("execution_failed", describe(error))
            passage.result = finish(refusal, None, scope)
            if passage.blocked_by != "budget" and not scope.halted.done():
                await self.guards.report("after_refusal", scope, passage.describe(passage.args), passage.result)
            return passage.result
        finally:
            passage.log_start()  # a call that ended before it was logged still gets both of its events
            passage.log_end()
            if on_end:
                on_end(passage.result)

    async def _carry_out(self, passage: _Passage, args: object) -> None:
        """Sets the passage's result, or raises if the call is refused."""
        scope, script, released = passage.scope, passage.script, passage.released
        scope.budget.used += 1
        over_budget = scope.budget.spent
        if scope.middleware.has("on_call") and isinstance(args := out_of_string(args), Mapping):
            with blocking_on_failure(scope):
                if released:  # its arguments have been through here once, so middleware may only refuse it
                    await scope.middleware.on_call(passage.describe(copy_of(dict(args))))
                else:
                    args = passage.args = await scope.middleware.on_call(passage.describe(dict(args)))
        # Only a script can send this much in no time. A model's calls keep the order of their events.
        bulky = script.walking if script and is_bulky(args) else None
        preview = None
        if bulky:
            passage.args = None  # or a cancel meanwhile would have them walked on the loop after all
            preview = await off_the_loop(lambda: preview_args(args, scope.masker), bulky)
            passage.args = args
        passage.log_start(preview)

        if over_budget:
            raise Blocked("budget", scope.budget.reason, "turn_budget")
        tool = self._find(scope, passage.name, script)
        if isinstance(args, ToolError):
            raise args
        if released and released.result:  # the tool has run, so there is nothing left to check or to guard
            return await self._complete(passage, tool, passage.describe(args), {}, ())
        checked, ignored = await off_the_loop(lambda: tool.check(args), bulky) if bulky else tool.check(args)
        # The guards get a copy, so that none can change what runs.
        call = passage.describe(await off_the_loop(lambda: copy_of(checked), bulky) if bulky else copy_of(checked))
        if script and script.intercept and (answer := await script.intercept(call)):
            passage.result = answer
            return None
        if released and isinstance(args, dict) and any(item not in checked.items() for item in args.items()):
            raise ToolError("invalid_input", f"{tool.name} has changed, and no longer takes the held arguments as is.")
        try:
            await self.guards.check(scope, tool, call, script, passage.stopwatch, approved=released is not None)
        except MustWait as wait:
            passage.result = hold(scope, tool, evolve(call, args=checked), wait.reason, "approval", passage.number)
            return None
        return await self._complete(passage, tool, call, checked, ignored)

    async def _complete(
        self, passage: _Passage, tool: Tool, call: ToolCall, args: dict[str, Any], ignored: Sequence[UnknownKey]
    ) -> None:
        """Runs a call that the guards have let through, and sets the passage's result."""
        scope = passage.scope
        result = await self._run(passage, tool, call, args)
        if passage.deferred is not None:
            passage.result = hold(scope, tool, call, *passage.deferred, passage.number)
            return
        result = tell_of(ignored, finish(result, tool, scope), scope)
        passage.result = result
        if failure := await self.guards.report("after_call", scope, call, result):
            passage.result = ToolResult.failure("tool_blocked", f"The call ran, but its result is withheld. {failure}")
            passage.blocked_by = "halt"

    async def _run(self, passage: _Passage, tool: Tool, call: ToolCall, args: dict[str, Any]) -> ToolResult:
        scope = passage.scope

        async def run_tool(args: dict[str, Any]) -> ToolResult:
            context: ToolContext[Any] = ToolContext(
                scope,
                tool=call.tool,
                call_id=call.id,
                parent_id=call.parent_id,
                stopwatch=passage.stopwatch,
                confirm=None if passage.released else partial(self.guards.confirm, scope, call, passage.stopwatch),
                held_reason=call.held_reason,
            )
            passage.result = INTERRUPTED
            if passage.released and passage.released.result:
                return passage.released.result
            try:
                return await execute(tool, context, args, passage.stopwatch)
            except Deferred as deferred:
                passage.deferred = deferred.reason, "result"
                return pending_result(deferred.reason, "result")
            except MustWait as wait:
                passage.deferred = wait.reason, "approval"
                return pending_result(wait.reason, "approval")

        latest: ToolResult | None = None

        async def proceed() -> ToolResult:
            """Middleware may run a call again, but not one that was approved to run once or waits for its result."""
            nonlocal latest
            if scope.halted.done():
                raise Halt(scope.halted.result())
            if latest and (passage.released or passage.deferred is not None):
                return latest
            latest = INTERRUPTED
            latest = await run_tool(copy_of(args))
            return latest

        if not scope.middleware.has("around_call"):
            return await run_tool(args)
        try:
            with blocking_on_failure(scope):
                # A script is not read-only here: caching or repeating one would skip or repeat what its calls change.
                return await scope.middleware.around_call(evolve(call, read_only=not tool.can_change), proceed)
        except Blocked as blocked:
            if passage.result is NEVER_RAN:
                raise
            passage.blocked_by = blocked.by
            return ToolResult.failure(
                "tool_blocked", f"The call ran, but its result is withheld. {blocked.result.error}"
            )
        except ToolError as error:
            return ToolResult.failure(error.code, error.message, **error.details)

    def _find(self, scope: Scope, name: str, script: FromScript | None) -> Tool:
        policy = scope.policy
        if script and script.refusal:
            raise Blocked("budget", script.refusal.message, script.refusal.code)
        if name not in policy.tools:
            message = f"Tool {clip(name, 100)} is not permitted for this personality"
            hint = did_you_mean(name, policy.tools)
            raise Blocked("toolset", f"{message}.{hint}" if hint else message, "not_available")
        if script and (category := policy.script_excluded.get(name)):
            message = f"Tool {name} is not script-callable (excluded category: {category}). Call it directly."
            raise Blocked("script_surface", message, "not_available")
        return policy.tools[name]
