"""The scripts of a replay. They do run, as dry runs on today's files, and their calls are answered from the record."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from ..sandbox import Sandbox
from ..script.namespaces import Kept
from ..script.run_code import Scripts
from ..script.view import ScriptView, ViewRequest
from ..tools import Policy, Tool, ToolContext, ToolResult
from ..tools.context import confirm_on_loop
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.scope import Scope
from .answers import Answers, RecordedCall
from .calls import calls_in
from .case import Call, EndOfRecord, NotReplayable
from .differences import paired
from .own_checks import asked_while_running

_ACTS_OTHERWISE = "A script acted otherwise, perhaps because of changed files, kept variables, the clock or luck."
_LACKS_VARIABLES = "A script failed, and may have needed the variables that an earlier turn's script kept."
_REFUSALS = ("tool_blocked", "watcher_halt", "path_escape", "not_available")


class RehearsedScripts(Scripts):
    """Uses the runtime's sandboxes, but never one that holds a real session's variables."""

    def __init__(self, real: Scripts, dispatcher: Dispatcher, answers: Mapping[str, Answers]) -> None:
        super().__init__(real.sandbox, dispatcher, self._open_rehearsal)
        self._packages, self._answers = real._packages, answers

    def _owner(self, scope: Scope, kept: Kept | None) -> tuple[str, ...]:
        return (*super()._owner(scope, kept), scope.turn if kept else "replay")

    def _open_rehearsal(self, request: ViewRequest) -> ScriptView:
        from ..workspace.view.rehearsal import RehearsedView

        answers = self._answers[request.scope.turn]
        recorded = answers.claimed(request.origin.parent_id)
        return RehearsedView(request, _changed_by_hand(recorded, answers) if recorded else ())

    def _make_tool(self, sandbox: Sandbox, policy: Policy) -> Tool:
        real = super()._make_tool(sandbox, policy)

        async def rehearse(context: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
            answers = self._answers[context.turn]
            recorded = answers.claim(context.call_id, context.tool, args)
            result: ToolResult = await real.function(context, args)
            await _ask_again(context, recorded, result)
            calls = calls_in([event async for event in context.events()])
            own = next(call for call in calls if call.id == context.call_id)
            inner = [
                evolve(call, outcome="new") if call.id in answers.new_calls else call
                for call in calls
                if call.parent_id == own.id
            ]
            if recorded and recorded.result and not (recorded.was_stopped or isinstance(answers.stop, NotReplayable)):
                return _repeated(recorded, own, inner, result, answers)
            if result.is_error and args.get("keep") and answers.follows_kept_script and not answers.stop:
                answers.stop = NotReplayable(_LACKS_VARIABLES)
            elif own.changed_files or (recorded and recorded.was_stopped and answers.plays_replies):
                answers.stop = answers.stop or EndOfRecord()  # nothing that follows could see those changes
            return result

        return evolve(real, function=rehearse)


async def _ask_again(context: ToolContext[Any], recorded: RecordedCall | None, result: ToolResult) -> None:
    """A dry run is not asked about risky changes, and packages that were approved then need no approval now."""
    if recorded and recorded.approvals and not result.is_error and (reason := asked_while_running(recorded)):
        await confirm_on_loop(context, reason)


def _repeated(
    recorded: RecordedCall, own: Call, inner: Sequence[Call], result: ToolResult, answers: Answers
) -> ToolResult:
    """The result of a script that has the recorded code. Only a guard can make it differ in a way that counts."""
    assert recorded.result
    earlier = [one.call for one in answers.recorded.values() if one.call.parent_id == recorded.call.id]
    pairs, dropped, added = paired(earlier, inner, answers.tools)
    is_guarded_otherwise = (
        any((old.outcome, old.code) != (new.outcome, new.code) for old, new in pairs)
        or set(own.refused_files) != set(recorded.call.refused_files)
        or (result.code != recorded.result.code and not answers.new_calls and _is_refusal(result, recorded.result))
    )
    if is_guarded_otherwise:
        answers.changed_scripts.add(own.id)
        return result
    if dropped or added or result.code != recorded.result.code:
        answers.stop = NotReplayable(_ACTS_OTHERWISE)
        return result
    return recorded.result


def _is_refusal(*results: ToolResult) -> bool:
    return any(result.code in _REFUSALS for result in results)


def _changed_by_hand(script: RecordedCall, answers: Answers) -> list[str]:
    """The files that a script changed, but for those that it changed through calls, which meet the guards as calls."""
    calls = [one for one in answers.recorded.values() if one.call.parent_id == script.call.id]
    tools = [(answers.tools.get(one.call.tool), one.args) for one in calls]
    through_calls = {named.path for tool, args in tools if tool and tool.can_change for named in tool.paths_in(args)}
    return [path for path in script.call.changed_files if path not in through_calls and not path.endswith("/")]
