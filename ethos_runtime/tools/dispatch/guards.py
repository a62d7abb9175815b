"""What may stop a call: deny rules, watchers, approval and middleware. A file of a script's view meets the same."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any

from attrs import evolve, field, frozen

from ...errors import Halt
from ..approval import seek_approval
from ..catalog import ALIASES
from ..definition import Tool
from ..held_calls import BEHIND, PENDING, MustWait, defer
from ..middleware import MiddlewareFailed
from ..result import ToolError, ToolResult
from ..scope import Scope
from ..stopwatch import Stopwatch
from ..watchers import ToolCall, Watchers


@frozen(kw_only=True)
class FromScript:
    """Marks a call as a script's."""

    parent_id: str
    # Entered while the call waits for a person, which stops the script's clock.
    waiting: Callable[[], AbstractContextManager[None]]
    # That of the run_code call.
    stopwatch: Stopwatch | None = None
    # Set when the script has used up its own calls.
    refusal: ToolError | None = None
    # Sees the checked call before the guards do. It may raise ToolError, or give a result in place of the tool's.
    intercept: Callable[[ToolCall], Awaitable[ToolResult | None]] | None = None
    # Is given a call that must wait, and the reason. True if the script's changes to files will wait in its place.
    waits_instead: Callable[[ToolCall, str], bool] | None = None
    # The call's place among those of the script.
    number: int = 0
    # Set when a resume applies the script's held files, which a person has approved.
    approved: bool = False
    # Held while one of the script's calls has its bulky arguments walked in a thread.
    walking: asyncio.Lock = field(factory=asyncio.Lock)


class Blocked(Exception):
    """A call is refused. `by` is what the log gives as `blocked_by`."""

    def __init__(self, by: str, message: str, code: str = "tool_blocked") -> None:
        self.by, self.result = by, ToolResult.failure(code, message)


class Guards:
    """Decides whether a call may run, and tells the watchers how it ended."""

    def __init__(self, watchers: Watchers) -> None:
        self.watchers = watchers

    async def check(
        self,
        scope: Scope,
        tool: Tool,
        call: ToolCall,
        script: FromScript | None,
        stopwatch: Stopwatch,
        *,
        approved: bool,
    ) -> None:
        """Returns if the call may run now. One that is `approved` can still be refused, but nobody is asked again."""
        _refuse_if_halted(scope)
        if (rule := _denying_rule(scope, call)) is not None:
            raise Blocked("deny_rule", f"Blocked by the deny rule {rule!r}.")

        asks: dict[str, str] = {}
        for form in _forms(call):
            for objection in await self.watchers.consult(scope, "before_call", form):
                verdict = objection.verdict
                if verdict.action == "halt":
                    scope.halt(verdict.reason)
                if verdict.action != "ask":
                    raise Blocked(objection.name, verdict.reason)
                asks[objection.key] = verdict.reason
        asks |= _built_in_asks(scope, tool, call)
        if approved:
            asks.clear()
        elif (asks and scope.approve is defer) or scope.held.keeps_back(tool, from_script=script is not None):
            reason = "; ".join(asks.values()) or BEHIND
            if not (script and script.waits_instead and script.waits_instead(call, reason)):
                raise MustWait(reason)
            asks.clear()
        if asks:
            with stopwatch.paused(), script.waiting() if script else nullcontext():
                if refusal := await seek_approval(scope, call, asks):
                    raise Blocked("approval", refusal)

        if not tool.read_only:
            await scope.recorder.commit()  # after a crash, the log must show that this call began
        _refuse_if_halted(scope)

    def may_pass_unseen(self, scope: Scope) -> bool:
        """False if some guard must see every file of a script."""
        return self.watchers.may_ignore and not any(map(scope.middleware.has, ("on_call", "around_call")))

    def passes_unseen(self, scope: Scope, tool: Tool, args: dict[str, Any], script: FromScript) -> bool:
        """Whether `admit` and `review` would let a read through with no question, and no guard would take note of it.

        It has no effect itself, so it may be asked about a file that the script has not opened.
        """
        call = describe_call(scope, tool.name, args, f"{script.parent_id}#ahead", script, tool)
        if scope.halted.done() or not self.may_pass_unseen(scope):
            return False
        is_free = _denying_rule(scope, call) is None and not _built_in_asks(scope, tool, call)
        return is_free and self.watchers.all_ignore(call)

    async def confirm(self, scope: Scope, call: ToolCall, stopwatch: Stopwatch, reason: str) -> None:
        """Ask about a call that is running already. Raises ToolError or MustWait."""
        if not scope.policy.rules.approvals:
            return
        if scope.approve is defer:
            raise MustWait(reason)
        with stopwatch.paused():
            if refusal := await seek_approval(scope, call, {"while running": reason}):
                raise ToolError("tool_blocked", refusal)

    async def report(self, method: str, scope: Scope, call: ToolCall, result: ToolResult) -> str | None:
        """Tell the watchers how a call ended. If one of them fails, the turn halts, and this gives the reason."""
        failure = None
        for form in _forms(call):
            for objection in await self.watchers.consult(scope, method, form, result):
                if objection.verdict.action == "halt":
                    scope.halt(objection.verdict.reason)
                if objection.failed:
                    failure = objection.verdict.reason
        return failure

    async def admit(self, scope: Scope, tool: Tool, args: dict[str, Any], call_id: str, script: FromScript) -> ToolCall:
        """Put a file of a script's view before the guards, as a call of this tool. Raises ToolError.

        The caller does the work itself, and shows it to `review`. It is no call to the budget or the log.
        The code `pending` means that the change must be held, and its message is the reason.
        """
        name = tool.name
        call = describe_call(scope, name, args, call_id, script, tool)
        async with self._refusing_file(scope, call):
            if scope.middleware.has("on_call") and await scope.middleware.on_call(call) != args:
                raise Blocked("middleware", f"Middleware changes the arguments for this file. {_use_the_tool(name)}")
            try:
                await self.check(scope, tool, call, script, Stopwatch(script.stopwatch), approved=script.approved)
            except MustWait as wait:
                if not tool.read_only:
                    raise ToolError(PENDING, wait.reason) from None
                why = f"This needs approval ({wait.reason}), and a running script cannot wait for one."
                raise Blocked("approval", f"{why} {_use_the_tool(name)}") from None
        return call

    async def review(self, scope: Scope, call: ToolCall, result: ToolResult) -> None:
        """Show middleware and watchers what an admitted call gives, before the script gets it. Raises ToolError."""
        if scope.middleware.has("around_call"):
            async with self._refusing_file(scope, call):
                if not await _passes_unchanged(scope, call, result):
                    message = f"Middleware changes the result for this file. {_use_the_tool(call.tool)}"
                    raise Blocked("middleware", message)
        await self.report("after_call", scope, call, result)
        if scope.halted.done():
            raise ToolError("tool_blocked", f"The turn was halted: {scope.halted.result()}")

    @asynccontextmanager
    async def _refusing_file(self, scope: Scope, call: ToolCall) -> AsyncIterator[None]:
        try:
            with blocking_on_failure(scope):
                yield
        except Blocked as blocked:
            if not scope.halted.done():
                await self.report("after_refusal", scope, call, blocked.result)
            raise ToolError(blocked.result.code or "", blocked.result.error or "") from None


@contextmanager
def blocking_on_failure(scope: Scope) -> Iterator[None]:
    """Middleware that halts or fails refuses the call, as a watcher's halt or failure does."""
    try:
        yield
    except Halt as halt:
        scope.halt(halt.reason)
        raise Blocked("middleware", f"The turn was halted: {halt.reason}") from None
    except MiddlewareFailed as failure:
        raise Blocked("middleware", str(failure)) from None


async def _passes_unchanged(scope: Scope, call: ToolCall, real: ToolResult) -> bool:
    """A script gets a file's own bytes or nothing. A cache may vouch for a read, but a write needs `proceed`."""
    proceeded = False

    async def proceed() -> ToolResult:
        nonlocal proceeded
        proceeded = True
        return real

    given = await scope.middleware.around_call(call, proceed)
    return not given.is_error and given.value == real.value and (proceeded or call.read_only)


def _denying_rule(scope: Scope, call: ToolCall) -> str | None:
    if not scope.policy.rules.deny_rules:
        return None
    names = [form.tool for form in _forms(call)]
    names += [alias for alias, name in ALIASES.items() if name == call.tool]
    return scope.policy.denying_rule(names, call.args)


def _built_in_asks(scope: Scope, tool: Tool, call: ToolCall) -> dict[str, str]:
    """The reasons to ask a person that come from no watcher, each under its asker."""
    asks = {}
    if (
        scope.policy.rules.approvals
        and (need := tool.needs_approval)
        and (why := need(call) if callable(need) else True)
    ):
        asks[""] = why if isinstance(why, str) else f"{tool.name} needs approval"
    if tool.always_asks and (why := tool.always_asks(call)):
        asks[f"always {call.id}"] = why  # an asker of its own, so that no earlier answer covers it
    return asks


def _use_the_tool(name: str) -> str:
    return f"Call the {name} tool instead."


def _forms(call: ToolCall) -> list[ToolCall]:
    """Sending a file gives away as much as reading it."""
    return [call, evolve(call, tool="read_file")] if call.effect.sends_file else [call]


def _refuse_if_halted(scope: Scope) -> None:
    if scope.halted.done():
        raise Blocked("halt", f"The turn was halted: {scope.halted.result()}")


def describe_call(
    scope: Scope, name: str, args: dict[str, Any], call_id: str, script: FromScript | None, tool: Tool | None = None
) -> ToolCall:
    tool = tool or scope.policy.tools.get(name)
    return ToolCall(
        tool=name,
        toolset=tool.toolset if tool else "",
        read_only=tool.read_only if tool else False,
        args=args,
        id=call_id,
        parent_id=script.parent_id if script else None,
        session=scope.session,
        turn=scope.turn,
        sender=scope.sender,
        tenant=scope.tenant,
        deps=scope.deps,
        state=scope.shared.watcher_state,
        files=scope.policy.files,
        definition=tool,
        session_state=scope.recorder.state.get("plugins", {}),
    )
