"""The tool calls of one script: their cap, their record, and how they are kept in step with the script's files."""

from collections import Counter
from typing import Any

from attrs import evolve

from ..events import ToolProgress
from ..sandbox import SandboxError
from ..tools import Tool, ToolCall, ToolError, ToolResult
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.dispatch.guards import FromScript
from ..tools.held_calls import PENDING
from ..tools.scope import Scope
from . import RUN_CODE, limits
from .report import CallRecord
from .results import Results
from .signatures import function_name
from .view import ScriptView

_CAP, _BUDGET = "per_execution_cap", "turn_budget"
_NOT_FAILURES = ("", _CAP, _BUDGET, PENDING)
_CODES_NAMED = 8


class Calls:
    def __init__(
        self,
        dispatcher: Dispatcher,
        scope: Scope,
        origin: FromScript,
        view: ScriptView,
        results: Results,
        *,
        max_calls: int | None,
    ) -> None:
        self._dispatcher, self._scope, self._origin, self._results = dispatcher, scope, origin, results
        self._view = view
        self._ceiling = scope.policy.rules.max_calls_per_script
        wanted = limits.DEFAULT_MAX_CALLS if max_calls is None else max_calls
        self.cap = wanted if self._ceiling is None else min(wanted, self._ceiling)
        self.records: list[CallRecord] = []
        self.refused = 0
        self._ignored: dict[str, str] = {}
        # What calls that succeeded have said that they left undone.
        self._shortfalls: list[str] = []
        # The arguments of each send_file that waits for the script's changes to be applied.
        self._sends: list[dict[str, Any]] = []

    def count(self, request: dict[str, Any]) -> CallRecord:
        name = name[:100] if isinstance(name := request.get("name"), str) else ""
        if "positional" in request and name not in self._scope.policy.tools:
            # A function's name cannot hold a hyphen.
            name = next((tool for tool in self._scope.policy.tools if function_name(tool) == name), name)
        record = CallRecord(number=len(self.records) + 1, tool=name)
        self.records.append(record)
        self.refused += record.number > self.cap or self._scope.budget.spent
        if record.number == limits.PROGRESS_AT_CALLS:
            message = f"running {limits.PROGRESS_AT_CALLS}+ tool calls in code…"
            self._scope.recorder.emit(ToolProgress, call_id=self._origin.parent_id, tool=RUN_CODE, message=message)
        return record

    async def make(self, request: dict[str, Any], record: CallRecord) -> dict[str, Any]:
        args = {} if request.get("args") is None else request["args"]
        if (positional := request.get("positional")) and (tool := self._scope.policy.tools.get(record.tool)):
            args = _with_positional(tool, positional, args)
        if "problem" in request:
            args = ToolError("invalid_input", f"The arguments cannot be sent as JSON: {str(request['problem'])[:500]}")
        refusal = None
        if record.number > self.cap:
            refusal = ToolError(_CAP, f"This script may make {self.cap} tool calls. {self._advice}")
        elif not record.tool:
            refusal = args if isinstance(args, ToolError) else ToolError("invalid_input", "Name the tool as a string.")
        call: ToolCall | None = None
        # A failed script's report quotes its calls, and may do so only once middleware has seen their arguments.
        filtered = self._scope.middleware.has("on_call")

        async def intercept(checked: ToolCall) -> ToolResult | None:
            nonlocal call
            if filtered:
                record.note_start(checked.args, self._scope.masker.mask)
            return await self._against_files(call := checked)

        record.note_start(None if filtered else args, self._scope.masker.mask)
        scope, waits_instead = self._view.scope, self._view.waits_instead
        origin = evolve(
            self._origin, refusal=refusal, intercept=intercept, waits_instead=waits_instead, number=record.number
        )
        call_id = f"{origin.parent_id}#{record.number}"
        result = await self._dispatcher.dispatch(scope, record.tool, args, call_id, origin)
        record.end(result.code)
        if call and scope.on_script_result:
            scope.on_script_result(call_id, call.args, result)
        if ignored := result.meta.get("ignored_arguments"):
            self._ignored.setdefault(record.tool, ignored)
        if isinstance(shortfall := result.meta.get("shortfall"), str):
            self._shortfalls.append(f"#{record.number} {record.tool}: {shortfall[:400]}")
        if call and not call.read_only and not self._scope.halted.done():
            try:
                await self._view.check_again(call)
            except (SandboxError, ToolError) as error:
                result = ToolResult.failure("execution_failed", f"The call was made, but the view is stale: {error}")
        if "positional" in request:
            return self._results.for_function(call, result)
        return self._results.for_script(call, result)

    async def send_changed_files(self) -> list[str]:
        """Send the files that waited for the changes to be applied or held. Gives a note for each that failed."""
        notes = []
        for number, args in enumerate(self._sends, 1):
            self._scope.budget.used -= 1  # it was counted when the script asked
            call_id = f"{self._origin.parent_id}#{len(self.records) + number}"
            origin = evolve(self._origin, number=len(self.records) + 1 + number)  # after the files, if they are held
            result = await self._dispatcher.dispatch(self._view.scope, "send_file", args, call_id, origin)
            if result.is_error and result.code != PENDING:
                notes.append(f"{args['path'][:200]} was not sent: {(result.error or '')[:200]}")
        return notes[:5] + ([f"{len(notes) - 5} more files were not sent."] if notes[5:] else [])

    def notes(self) -> list[str]:
        """What fell short, whether or not the script noticed."""
        if not self.records:
            return []
        codes, notes = Counter(record.code for record in self.records), []
        if refused := codes[_CAP]:
            total, budget = len(self.records), self._scope.budget
            left = f"The turn's budget has {max(0, budget.limit - budget.used)} of its {budget.limit} calls left."
            advice = f"{self._advice} {left}"
            notes.append(f"{refused} of {total} tool calls were refused by the cap of {self.cap}. {advice}")
        if refused := codes[_BUDGET]:
            notes.append(f"{refused} tool calls were refused by the turn's budget of {self._scope.budget.limit}.")
        if cut := self._results.cut:
            which = ", ".join(f"{number} of {tool}" for tool, number in cut.most_common(_CODES_NAMED))
            advice = "Read files with open(), or ask for less at a time."
            notes.append(f"Results were truncated before the script saw them: {which}. {advice}")
        notes += self._shortfalls[:3]
        if more := len(self._shortfalls[3:]):
            notes.append(f"{more} more calls were done only in part.")
        return notes + [f"In a call of {tool}: {note.strip('[]')[:300]}" for tool, note in self._ignored.items()][:3]

    def held_notes(self, *, failed: bool) -> list[str]:
        """What becomes of the calls that gave `pending`."""
        if not (held := self._scope.held.made_by(self._origin.parent_id)):
            return []
        tools = ", ".join(f"{n} {tool}" for tool, n in Counter(call.tool for call in held).most_common(_CODES_NAMED))
        if failed:
            advice = "The code `pending` is no error: catch its ethos.ToolError, and let the script go on to its end."
            return [f"A script that fails holds nothing, so its pending calls ({tools}) are dropped. {advice}"]
        advice = "Do not make them again: a later message will give their outcomes."
        return [f"These calls are pending, and wait for an answer: {tools}. {advice}"]

    def failures(self) -> dict[str, int]:
        """How many calls failed with each code, but for those that `notes` has."""
        if not self.records:
            return {}
        codes = Counter(record.code[:40] for record in self.records if record.code not in _NOT_FAILURES)
        named = dict(codes.most_common(_CODES_NAMED))
        return named | ({"other": others} if (others := codes.total() - sum(named.values())) else {})

    @property
    def _advice(self) -> str:
        if self.cap == self._ceiling:
            return "That is the operator's ceiling, so do more in each call, or split the work across scripts."
        return "Pass a higher max_calls to run_code."

    async def _against_files(self, call: ToolCall) -> ToolResult | None:
        """A tool cannot see into the sandbox, so it must not be asked about a file that was changed there."""
        self._results.refuse_write_back(call)
        if not (changed := await self._view.unapplied_change(call)):
            return None
        if call.effect.sends_file:
            self._sends.append(call.args)
            return ToolResult(text=f"{call.args['path']} will be sent once the script has succeeded.")
        advice = "Use open() and pathlib for it, or call the tool before the change or in the next script."
        raise ToolError("unapplied_change", f"The script's change to {changed} is not applied yet. {advice}")


def _with_positional(tool: Tool, positional: object, keywords: object) -> object:
    """A function's arguments by name, or the ToolError for them. One mapping by itself holds them all."""
    parameters = tool.input_schema.get("properties", {})
    if not isinstance(positional, list) or not isinstance(keywords, dict) or len(positional) > max(1, len(parameters)):
        return ToolError("invalid_input", f"Give the arguments of {tool.name} by name.")
    named = dict(zip(parameters, positional, strict=False))
    if len(positional) == 1 and isinstance(only := positional[0], dict):
        first = next(iter(parameters.values()), None)
        is_first = isinstance(first, dict) and first.get("type") == "object" and not only.keys() <= parameters.keys()
        named = named if is_first else only
    elif not parameters:
        return ToolError("invalid_input", f"Give the arguments of {tool.name} by name.")
    if twice := named.keys() & keywords.keys():
        return ToolError("invalid_input", f"{tool.name} was given {min(twice)[:100]} twice.")
    return named | keywords
