"""The one path that every call takes, whoever makes it.

    Step      What it does                                                                    It gives
    prepare   `on_call`, budget, allowlist, script surface, arguments, deny rules, watchers,  Ready, Refused or Held
              approval
    run       `around_call`, the tool, masking and cutting its result                         Ran, Refused or Held
    report    shows the watchers how it ended                                                 Ran, Refused or Held

Every call gets one `tool_start` and one `tool_end`, even when it is refused or cancelled. A resume sends a held call
down the whole path again as `Released`.
"""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve, frozen
from msgspec import Struct

from ...errors import Halt, describe, did_you_mean
from ...text import clip
from ..approval import Edited, edit_note
from ..context import ToolContext
from ..definition import Tool, settled_args
from ..held_calls import Deferred, MustWait, Released, hold, pending_result
from ..order import Earlier
from ..preview import preview_args
from ..result import ToolError, ToolResult
from ..schema.arguments import UnknownKey, name_unknown, out_of_string
from ..scope import Scope
from ..stopwatch import Stopwatch
from ..watchers import ToolCall, Watchers, copy_of
from .bulk import is_bulky, off_the_loop
from .call_log import CallLog
from .execution import execute, finish, label, with_note
from .guards import Admission, Blocked, FromScript, Guards, blocking_on_failure, describe_call

INTERRUPTED = ToolResult.failure("interrupted", "The call was interrupted, outcome unknown.")
NEVER_RAN = ToolResult.failure("interrupted", "The call was interrupted before it ran.")
_IN_DOUBT = (
    "This very call had begun before the turn was cut off, so it is not made again. Its outcome is unknown: "
    "check it with another tool, or tell the user."
)
# How the two categories that can be opened to scripts are opened.
_OPT_INS = {
    "MCP": " The operator can open it to scripts with `script_safe` in its server's settings.",
    "plugins": " Its author can open it to scripts with `script_safe=True`.",
}


@frozen(eq=False, repr=False)
class _Attempt:
    """Who calls what."""

    scope: Scope
    name: str
    call_id: str
    script: FromScript | None
    released: Released | None
    stopwatch: Stopwatch
    # The source of the untrusted text that the caller had seen when it made the call.
    untrusted: str | None
    # Once an approver has just changed its arguments, what the model is told of that.
    edit: str | None = None

    def describe(self, args: object) -> ToolCall:
        call = describe_call(self.scope, self.name, args if isinstance(args, dict) else {}, self.call_id, self.script)
        return evolve(call, held_reason=self.released.reason) if self.released else call

    def hold(self, tool: Tool, call: ToolCall, wait: MustWait | Deferred) -> "_Held":
        number = self.script.number if self.script else None
        if isinstance(wait, Deferred):
            return _Held(hold(self.scope, tool, call, wait.reason, "result", number))
        call, reason = evolve(call, grounds=wait.grounds), wait.reason
        if self.released:  # it has met something that its approver was not told of, which makes it a new question
            call, reason = evolve(call, id=f"{call.id}+"), f"{self.released.reason}; {reason}"
        return _Held(hold(self.scope, tool, call, reason, "approval", number))


class _Ready(Struct, frozen=True):
    """The guards have let the call through. They saw a copy of the arguments."""

    tool: Tool
    admission: Admission
    args: dict[str, Any]
    ignored: Sequence[UnknownKey] = ()
    edit: str | None = None


class _Refused(Struct, frozen=True):
    """The call does not run. `blocked_by` is None if it was only faulty."""

    result: ToolResult
    blocked_by: str | None = None


class _Held(Struct, frozen=True):
    """The call waits, for a pause to be answered or for its script's changes. The result stands in for its own."""

    result: ToolResult
    blocked_by = None


class _Ran(Struct, frozen=True):
    """With `blocked_by`, a guard withholds the real result."""

    admission: Admission
    result: ToolResult
    blocked_by: str | None = None


_Ended = _Ran | _Refused | _Held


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
        may_be_logged = released or not scope.middleware.has("on_call")  # or else middleware must see them first
        log = CallLog(scope, name, call_id, script.parent_id if script else None, args if may_be_logged else None)
        stopwatch = Stopwatch(script.stopwatch if script else scope.outer_stopwatch)
        untrusted = scope.labels.get("untrusted")  # before the other calls of its reply can bring any
        run: _Run | None = None
        ended: _Ended | None = None
        try:
            if after:
                await asyncio.wait(after)
                stopwatch = Stopwatch(scope.outer_stopwatch)
            attempt = _Attempt(scope, name, call_id, script, released, stopwatch, untrusted)
            try:
                step = await self._prepare(attempt, args, log)
                ended = await (run := _Run(attempt, step, self.guards)).end() if isinstance(step, _Ready) else step
            except Exception as error:
                ended = _refusal(error, scope)
            ended = await self._report(attempt, ended, log)
            return ended.result
        finally:
            result = ended.result if ended else INTERRUPTED if run and run.has_begun else NEVER_RAN
            log.end(result, ended.blocked_by if ended else None, stopwatch.seconds)
            if on_end:
                on_end(result)

    async def _prepare(self, attempt: _Attempt, args: object, log: CallLog) -> _Ready | _Held:
        """Raises if the call is refused."""
        scope, script, released = attempt.scope, attempt.script, attempt.released
        scope.budget.used += 1
        over_budget = scope.budget.spent
        if scope.middleware.has("on_call") and isinstance(args := out_of_string(args), Mapping):
            with blocking_on_failure(scope):
                if released and not released.is_edited:  # it has been through here once, and may only be refused
                    await scope.middleware.on_call(attempt.describe(copy_of(dict(args))))
                else:
                    args = await scope.middleware.on_call(attempt.describe(dict(args)))
        # Only a script can send this much in no time. A model's calls keep the order of their events.
        if bulky := script.walking if script and is_bulky(args) else None:
            log.args = None  # or a cancel meanwhile would have them walked on the loop after all
            log.start(args, await off_the_loop(lambda: preview_args(args, scope.masker), bulky))
        else:
            log.start(args if isinstance(args, Mapping) else log.args)

        if over_budget:
            raise Blocked("budget", scope.budget.reason, "turn_budget")
        tool = _find(scope, attempt.name, script)
        if isinstance(args, ToolError):
            raise args
        if _is_in_doubt(scope, tool, args):
            raise Blocked("cut_off", _IN_DOUBT, "interrupted")
        if released and released.result:  # the tool has run, so there is nothing left to check or to guard
            return _Ready(tool, Admission(scope, attempt.describe(args), script, attempt.stopwatch, released), {})
        try:
            return await self._admit(attempt, tool, args, bulky)
        except Edited as edited:
            return await self._admit_edited(attempt, tool, args, edited.arguments)

    async def _admit_edited(self, attempt: _Attempt, tool: Tool, asked: object, args: dict[str, Any]) -> _Ready | _Held:
        """The approver's arguments meet all that the caller's own have met."""
        scope = attempt.scope
        edit = edit_note(asked, args, scope.masker)
        try:
            if scope.middleware.has("on_call"):
                with blocking_on_failure(scope):
                    args = dict(await scope.middleware.on_call(attempt.describe(args)))
            return await self._admit(evolve(attempt, edit=edit), tool, args, None)
        except Blocked as blocked:
            raise Blocked(blocked.by, f"{edit} {blocked.result.error}") from None
        except ToolError as error:
            raise ToolError(error.code, f"{edit} {error.message}") from None

    async def _admit(self, attempt: _Attempt, tool: Tool, args: object, bulky: asyncio.Lock | None) -> _Ready | _Held:
        """Check the arguments, and put the call to the guards. Raises if it is refused or edited."""
        scope, script, released = attempt.scope, attempt.script, attempt.released
        checked, ignored = await off_the_loop(lambda: tool.check(args), bulky) if bulky else tool.check(args)
        call = attempt.describe(await off_the_loop(lambda: copy_of(checked), bulky) if bulky else copy_of(checked))
        if script and script.intercept and (answer := await script.intercept(call)):
            return _Held(answer)
        held_args = args.items() if released and not released.is_edited and isinstance(args, dict) else ()
        if any(item not in checked.items() for item in held_args):
            raise ToolError("invalid_input", f"{tool.name} has changed, and no longer takes the held arguments as is.")
        try:
            admission = Admission(
                scope, call, script, attempt.stopwatch, released, is_edited=bool(attempt.edit), may_edit=True
            )
            await self.guards.check(admission, tool, attempt.untrusted)
        except MustWait as wait:
            return attempt.hold(tool, evolve(call, args=checked), wait)
        return _Ready(tool, admission, checked, ignored, attempt.edit)

    async def _report(self, attempt: _Attempt, ended: _Ended, log: CallLog) -> _Ended:
        scope = attempt.scope
        if isinstance(ended, _Ran):
            call, files = ended.admission.call, ended.admission.named_files
            if failure := await self.guards.report("after_call", scope, call, ended.result, files):
                return _withheld(ended.admission, failure, "halt")
        elif isinstance(ended, _Refused) and ended.blocked_by != "budget" and not scope.halted.done():
            await self.guards.report("after_refusal", scope, attempt.describe(log.args), ended.result)
        return ended


class _Run:
    """Runs one call that is ready, inside any `around_call` middleware."""

    def __init__(self, attempt: _Attempt, ready: _Ready, guards: Guards) -> None:
        self._attempt, self._ready, self._guards = attempt, ready, guards
        self.has_begun = False
        self._latest = INTERRUPTED
        # Set once the running tool has asked to be held.
        self._deferred: Deferred | MustWait | None = None

    async def end(self) -> _Ran | _Held:
        """Raises if middleware refuses the call."""
        scope, ready, sightings = self._attempt.scope, self._ready, self._attempt.scope.labels.sightings
        try:
            if scope.middleware.has("around_call"):
                # A script is not read-only here: caching or repeating one would skip or repeat what its calls change.
                shown = evolve(ready.admission.call, read_only=not ready.tool.can_change)
                with blocking_on_failure(scope):
                    ran = _Ran(ready.admission, await scope.middleware.around_call(shown, self._proceed))
            else:
                ran = _Ran(ready.admission, await self._run_tool(ready.args))
        except Blocked as blocked:
            if not self.has_begun:
                raise
            ran = _withheld(ready.admission, blocked.result.error, blocked.by)
        except ToolError as error:
            ran = _Ran(ready.admission, ToolResult.failure(error.code, error.message, **error.details))
        if self._deferred:
            if isinstance(self._deferred, MustWait):  # it will meet the watchers again
                ready.admission.take_back_counts()
            return self._attempt.hold(ready.tool, ready.admission.call, self._deferred)
        result = label(finish(ran.result, ready.tool, scope), ready.tool, ready.args, scope, sightings_before=sightings)
        if ready.ignored:
            result = with_note(result, f"[{name_unknown(ready.ignored)}: ignored.]", "ignored_arguments", scope)
        if ready.edit:
            result = with_note(result, f"[{ready.edit}]", "shortfall", scope)
        return _Ran(ready.admission, result, ran.blocked_by)

    async def _proceed(self) -> ToolResult:
        """Middleware may run a call again, but not one that was approved to run once or waits for its result."""
        if (halted := self._attempt.scope.halted).done():
            raise Halt(halted.result())
        if not (self.has_begun and (self._attempt.released or self._deferred)):
            self._latest = await self._run_tool(copy_of(self._ready.args))
        return self._latest

    async def _run_tool(self, args: dict[str, Any]) -> ToolResult:
        attempt, call, self.has_begun = self._attempt, self._ready.admission.call, True
        if attempt.released and attempt.released.result:
            return attempt.released.result
        context: ToolContext[Any] = ToolContext(
            attempt.scope,
            tool=call.tool,
            call_id=call.id,
            parent_id=call.parent_id,
            stopwatch=attempt.stopwatch,
            confirm=None if attempt.released else partial(self._guards.confirm, attempt.scope, call, attempt.stopwatch),
            admission=self._ready.admission,
        )
        try:
            return await execute(self._ready.tool, context, args, attempt.stopwatch)
        except (Deferred, MustWait) as wait:
            self._deferred = wait
            return pending_result(wait.reason, "result" if isinstance(wait, Deferred) else "approval")


def identities_of(name: str, tool: Tool | None, preview: dict[str, Any]) -> set[str]:
    """Two calls have one of these in common if one repeats the other, as far as the log can tell."""
    forms = json.loads(json.dumps([preview, settled_args(tool, preview)]), parse_int=float)
    return {json.dumps([name, args], sort_keys=True) for args in forms}


def is_safe_to_repeat(tool: Tool) -> bool:
    """A hand-off and a delegation are, since whatever they lead to is judged call by call."""
    return not tool.can_change or tool.effect.harmless is True


def _is_in_doubt(scope: Scope, tool: Tool, args: object) -> bool:
    if not scope.shared.in_doubt or is_safe_to_repeat(tool):
        return False
    return not scope.shared.in_doubt.isdisjoint(identities_of(tool.name, tool, preview_args(args, scope.masker)))


def _find(scope: Scope, name: str, script: FromScript | None) -> Tool:
    policy = scope.policy
    if script and script.refusal:
        raise Blocked("budget", script.refusal.message, script.refusal.code)
    if name not in policy.tools:
        message = f"Tool {clip(name, 100)} is not permitted for this personality"
        hint = did_you_mean(name, policy.tools)
        raise Blocked("toolset", f"{message}.{hint}" if hint else message, "not_available")
    if script and (category := policy.script_excluded.get(name)):
        message = f"Tool {name} is not script-callable (excluded category: {category}). Call it directly."
        raise Blocked("script_surface", message + _OPT_INS.get(category, ""), "not_available")
    return policy.tools[name]


def _refusal(error: Exception, scope: Scope) -> _Refused:
    if isinstance(error, Blocked):
        return _Refused(finish(error.result, None, scope), error.by)
    # Any other error is that of a broken schema, approval rule or store.
    code, message = (
        (error.code, error.message) if isinstance(error, ToolError) else ("execution_failed", describe(error))
    )
    return _Refused(finish(ToolResult.failure(code, message), None, scope))


def _withheld(admission: Admission, why: str | None, by: str) -> _Ran:
    return _Ran(admission, ToolResult.failure("tool_blocked", f"The call ran, but its result is withheld. {why}"), by)
