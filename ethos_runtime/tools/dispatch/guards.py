"""What may stop a call: deny rules, watchers, approval and middleware. Each file that is touched meets them too."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from itertools import count
from typing import Any, TypeVar

from attrs import define, field, frozen

from ...errors import Halt
from ..approval import Ask, Edited, grant, grounds_of, open_asks, reason_of, seek_approval
from ..catalog import ALIASES
from ..definition import Tool
from ..held_calls import BEHIND, PENDING, MustWait, Released, defer
from ..middleware import MiddlewareFailed
from ..result import ToolError, ToolResult
from ..scope import Scope
from ..stopwatch import Stopwatch
from ..watchers import ToolCall, Watchers
from .asks import file_asks, reads_credentials, tool_asks, untrusted_asks
from .counts import Counts
from .file_calls import FileUse, file_call, named_files

T = TypeVar("T")

_FILES_PER_BREATH = 50


@frozen(kw_only=True, eq=False, repr=False)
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


@define(eq=False, repr=False)
class Admission:
    """A call that is before the guards or has passed them, and what has been settled about it."""

    scope: Scope
    call: ToolCall
    script: FromScript | None
    stopwatch: Stopwatch
    # Set when a resume runs the call.
    released: Released | None = None
    # Set once an approver has given it the arguments that it now has.
    is_edited: bool = False
    # False for a script's file, which has no arguments of its own.
    may_edit: bool = False
    # The askers that have had their answer for this call, and are not to ask again about one of its files.
    answered: set[str] = field(factory=set)
    # The files that it names, as the watchers were shown them.
    named_files: list[ToolCall] = field(factory=list)
    # Set if the call may be held or edited, so that the watchers would see it again.
    counts: Counts | None = None
    _numbers: Iterator[int] = field(factory=lambda: count(1))

    def file_call(self, use: FileUse) -> ToolCall | None:
        return file_call(self.call, use, next(self._numbers))

    def counting(self, consulting: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """The watchers' state is copied at each wait, so give it a whole loop over files and not each file."""
        return self.counts.during(consulting) if self.counts else consulting

    def take_back_counts(self) -> None:
        if self.counts:
            self.counts.take_back()


class Guards:
    """Decides whether a call may run, and tells the watchers how it ended."""

    def __init__(self, watchers: Watchers) -> None:
        self.watchers = watchers

    async def check(self, admission: Admission, tool: Tool, untrusted: str | None = None) -> None:
        """Returns if the call may run now. Raises Blocked, MustWait or Edited.

        `untrusted` is the source of such text that the caller had seen. A call that is released or edited can still be
        refused, but nobody is asked again.
        """
        scope, call, script = admission.scope, admission.call, admission.script
        _refuse_if_halted(scope)
        admission.counts = Counts(scope, self.watchers.packages) if scope.approve else None
        asks = await admission.counting(self._consult(scope, call))
        uses = list(named_files(call))
        # Our own tools show each change as they make it, when its content is known.
        shows_changes = tool.effect.on == "files" and tool.name in scope.policy.builtin_tools
        for use in uses:
            if (use.access == "read" or not shows_changes) and (shown := admission.file_call(use)):
                asks += await admission.counting(self._consult(scope, shown))
                admission.named_files.append(shown)
        asks += tool_asks(scope, tool, call)
        asks += (ask for use in uses for ask in file_asks(scope, use))
        asks += untrusted_asks(scope, tool, call, untrusted)
        if admission.released or admission.is_edited or (script and script.approved):
            if admission.released:
                grant(scope, call, _shown_before(admission, asks), admission.released.scope)
            admission.answered.update(ask.asker for ask in asks)
        else:
            is_behind = scope.held.keeps_back(tool, from_script=script is not None)
            try:
                await self._settle(admission, asks, is_behind=is_behind, may_edit=admission.may_edit)
            except (MustWait, Edited):  # the watchers will see it again, and it is one call
                admission.take_back_counts()
                raise
        for use in uses:
            if reads_credentials(scope, use):
                scope.labels.add("credentials", scope.policy.files.display(use.real))
        if not tool.read_only:
            await scope.recorder.commit()  # after a crash, the log must show that this call began
        _refuse_if_halted(scope)

    async def check_changes(self, admission: Admission, changes: Sequence[FileUse]) -> None:
        """For the changes that a running file tool is about to make. Raises ToolError or MustWait."""
        scope, asks, shown = admission.scope, list[Ask](), list[ToolCall]()

        async def show_all() -> None:
            for number, use in enumerate(changes):
                if use.content or number % _FILES_PER_BREATH == 0:
                    await asyncio.sleep(0)  # the guards may never have to wait
                if one := admission.file_call(use):
                    asks.extend(await self._consult(scope, one))
                    shown.append(one)
                asks.extend(file_asks(scope, use))

        async with self._refusing_file(scope, None):
            await admission.counting(show_all())
            seen = _shown_before(admission, asks)
            await self._settle(
                admission, [ask for ask in asks if ask.asker not in admission.answered and ask not in seen]
            )
        admission.named_files += shown

    def may_refuse_reads(self, scope: Scope) -> bool:
        return bool(scope.policy.rules.deny_rules) or self.watchers.see_files

    async def refused_reads(self, scope: Scope, admission: Admission | None, paths: Iterable[str]) -> dict[str, str]:
        """Those of the files that may not be read without a question, each with the reason. Nobody is asked."""
        admission = admission or Admission(scope, describe_call(scope, "prompt", {}, "prompt", None), None, Stopwatch())
        return await admission.counting(self._refused_reads(scope, admission, paths))

    async def _refused_reads(self, scope: Scope, admission: Admission, paths: Iterable[str]) -> dict[str, str]:
        refused = {}
        for number, path in enumerate(paths):
            if number % _FILES_PER_BREATH == 0:
                await asyncio.sleep(0)
            try:
                _refuse_if_halted(scope)
                for name in dict.fromkeys((path, scope.policy.files.real(path))):
                    shown = admission.file_call(FileUse("read", name, name))
                    asks = open_asks(scope, admission.call, await self._consult(scope, shown)) if shown else []
                    if reasons := [ask.reason for ask in asks if ask.asker not in admission.answered]:
                        refused[path] = f"It needs approval: {'; '.join(reasons)}"
            except Blocked as blocked:
                refused[path] = blocked.result.error or ""
        return refused

    async def _consult(self, scope: Scope, call: ToolCall) -> list[Ask]:
        """Put a call to the deny rules and the watchers. Raises Blocked."""
        about = f"{call.args['path']}: " if call.part_of else ""
        if (rule := _denying_rule(scope, call)) is not None:
            raise Blocked("deny_rule", f"{about}Blocked by the deny rule {rule!r}.")
        asks = []
        for objection in await self.watchers.consult(scope, "before_call", call):
            verdict = objection.verdict
            if verdict.action == "halt":
                scope.halt(verdict.reason)
            if verdict.action != "ask":
                raise Blocked(objection.name, about + verdict.reason)
            asks.append(Ask(objection.key, "watcher", verdict.reason))
        return asks

    async def _settle(
        self, admission: Admission, asks: Sequence[Ask], *, is_behind: bool = False, may_edit: bool = False
    ) -> None:
        """Have these answered now, or else held. One that `is_behind` a held change waits even if nobody asks."""
        scope, call, script = admission.scope, admission.call, admission.script
        unanswered = open_asks(scope, call, asks)
        if (unanswered and scope.approve is defer) or is_behind:
            wait = MustWait(reason_of(unanswered) or BEHIND, grounds_of(unanswered))
            if not (script and script.waits_instead and script.waits_instead(call, wait.reason)):
                raise wait
        elif unanswered:
            with admission.stopwatch.paused(), script.waiting() if script else nullcontext():
                if refusal := await seek_approval(scope, call, unanswered, may_edit=may_edit):
                    raise Blocked("approval", refusal)
        admission.answered.update(ask.asker for ask in asks)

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
        if _denying_rule(scope, call) is not None or any(tool_asks(scope, tool, call)):
            return False
        is_secret = any(access == "read" and call.files.is_credential(path) for path, access in call.named_paths)
        return not is_secret and self.watchers.all_ignore(call)

    async def confirm(self, scope: Scope, call: ToolCall, stopwatch: Stopwatch, reason: str) -> None:
        """Ask about a call that is running already. Raises ToolError or MustWait."""
        if not scope.policy.rules.approvals:
            return
        if scope.approve is defer:
            raise MustWait(reason)
        with stopwatch.paused():
            if refusal := await seek_approval(scope, call, [Ask("while running", "tool", reason)]):
                raise ToolError("tool_blocked", refusal)

    async def report(
        self, method: str, scope: Scope, call: ToolCall, result: ToolResult, files: Sequence[ToolCall] = ()
    ) -> str | None:
        """Tell the watchers how a call and its files ended. If one fails, the turn halts, and this gives the reason."""
        failure = None
        for shown in (call, *files):
            for objection in await self.watchers.consult(scope, method, shown, result):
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
                await self.check(Admission(scope, call, script, Stopwatch(script.stopwatch)), tool)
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
    async def _refusing_file(self, scope: Scope, call: ToolCall | None) -> AsyncIterator[None]:
        try:
            with blocking_on_failure(scope):
                yield
        except Blocked as blocked:
            if call and not scope.halted.done():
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
    names = [call.tool, *(alias for alias, name in ALIASES.items() if name == call.tool)]
    # The rules have seen what the call itself brings. What else its file holds is no reason to refuse an edit.
    return scope.policy.denying_rule(names, {"path": call.args["path"]} if call.part_of else call.args)


def _shown_before(admission: Admission, asks: Sequence[Ask]) -> list[Ask]:
    """Those that the approver of a held call was shown."""
    held = admission.released.reason if admission.released else None
    return [ask for ask in asks if held and admission.scope.masker.mask(ask.reason) in held]


def _use_the_tool(name: str) -> str:
    return f"Call the {name} tool instead."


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
        labels=scope.labels,
        session_state=scope.recorder.state.get("plugins", {}),
    )
