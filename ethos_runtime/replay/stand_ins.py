"""The tools of a replay. Each has the facts of the real one, today's or as recorded, and none has its code."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
from attrs import evolve
from cachetools import LRUCache

from ..eventlog.labels import marked_source
from ..script import RUN_CODE
from ..tools import Tool, ToolCall, ToolContext, ToolError, ToolResult
from ..tools.catalog import Catalog, Origin, Selection
from ..tools.context import scope_of
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.dispatch.guards import FromScript
from ..tools.effects import Effect
from ..tools.held_calls import HeldCall
from ..tools.order import is_change
from ..tools.scope import Scope
from .answers import Answers, RecordedCall
from .case import EndOfRecord, NotReplayable
from .own_checks import apply_own_checks

_REMEMBERED = 32
_TOOL_FIELDS = {one.name for one in attrs.fields(Tool)} - {"effect"}
NO_RESULT = "The record has no result for this call, so the replay ends here."


class StandIns:
    """Makes the tools of all the cases of one replay. A call finds its own case's `Answers` by its turn."""

    def __init__(self, today: Catalog) -> None:
        self.answers: dict[str, Answers] = {}
        self._today = today
        self._selections: LRUCache[object, Selection] = LRUCache(_REMEMBERED)
        self._catalogs: LRUCache[object, Catalog] = LRUCache(_REMEMBERED)

    def catalog(self, setting: Mapping[str, Any]) -> Catalog:
        """Today's tools, with those of this recording that the runtime does not have."""
        sources = [tuple(setting["personality"].get(name, ())) for name in ("plugins", "mcp_servers")]
        key = setting.get("tools_key") or json.dumps(setting["tools"]), *sources
        if key not in self._catalogs:
            self._catalogs[key] = _RecordedCatalog(self, setting["tools"], sources)
        return self._catalogs[key]

    async def select_today(self, *wanted: tuple[str, ...]) -> Selection:
        """Once for a replay, so that a server which is down is not waited for at every turn."""
        if wanted not in self._selections:
            selection = await self._today.select(*wanted)
            tools = {
                name: (evolve(tool, function=self._answer, signature=None), origin)
                for name, (tool, origin) in selection.tools.items()
            }
            self._selections[wanted] = evolve(selection, tools=tools)
        return self._selections[wanted]

    def from_record(self, facts: Mapping[str, Any]) -> Tool:
        fields = {name: value for name, value in facts["fields"].items() if name in _TOOL_FIELDS}
        if effect := facts["fields"].get("effect"):
            fields["effect"] = Effect(**{name: effect[name] for name in attrs.fields_dict(Effect) if name in effect})
        if "needs_approval" in facts["decided"]:
            fields["needs_approval"] = self._was_asked
        return Tool(function=self._answer, **fields)

    def _was_asked(self, call: ToolCall) -> str | None:
        """In the place of a tool's own rule, whose code is not here."""
        recorded = self.answers[call.turn].claim(call.id, call.tool, call.args)
        return recorded.asked_by_tool() if recorded else None

    async def _answer(self, context: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
        answers, scope = self.answers[context.turn], scope_of(context)
        recorded = answers.claim(context.call_id, context.tool, args)
        result = None if recorded is None or recorded.was_stopped else recorded.result
        is_in_place = answers.workspace == str(scope.workspace)
        is_lifted = await apply_own_checks(context, args, recorded, is_in_place=is_in_place)
        if recorded is None or recorded.was_stopped or is_lifted:
            answers.new_calls.add(context.call_id)
            answers.stop = answers.stop or EndOfRecord()
        elif result is None:
            answers.stop = NotReplayable("A script's results are not on record, since they were too many or too old.")
        else:
            if recorded.waits_for is not None:
                _keep_waiting(scope, context, recorded)
            # A delegated turn has its parent's labels, so whatever it read has reached this session too.
            if scope.policy.tools[context.tool].effect.on == "agents" and (source := marked_source(result.text)):
                scope.labels.add("untrusted", source)
            return result
        if context.parent_id:  # the other calls of a reply go on, so that all of them are reported
            scope.halt(NO_RESULT)
        raise ToolError("not_recorded", NO_RESULT)


class _RecordedCatalog(Catalog):
    def __init__(self, stand_ins: StandIns, facts: Sequence[Mapping[str, Any]], sources: list[tuple[str, ...]]) -> None:
        super().__init__()
        self._stand_ins, self._sources = stand_ins, sources
        self._recorded = {
            name: (stand_ins.from_record(one), one) for one in facts if (name := one["fields"]["name"]) != RUN_CODE
        }

    async def select(self, toolset: Sequence[str], plugins: Sequence[str], sources: Sequence[str]) -> Selection:
        today = await self._stand_ins.select_today(tuple(toolset), tuple(plugins), tuple(sources))
        has_same_sources = (plugins or sources) and [tuple(plugins), tuple(sources)] == self._sources
        tools = dict(today.tools)
        for name, (tool, facts) in self._recorded.items():
            is_allowed = name in toolset or (has_same_sources and not facts.get("listed"))
            # The program's own tool may have had the name of one of ours.
            is_here = name in tools and not (tools[name][1].builtin and facts.get("builtin") is False)
            if is_allowed and not is_here:
                tools[name] = tool, Origin(plugin="the record", builtin=bool(facts.get("builtin")))
        order = {name: place for place, name in enumerate(self._recorded)}
        return evolve(today, tools=dict(sorted(tools.items(), key=lambda item: order.get(item[0], len(order)))))


class AnsweringDispatcher(Dispatcher):
    """The real dispatcher. When a model's call fares as it did, the model reads the very words that it read then."""

    def __init__(self, real: Dispatcher, answers: Mapping[str, Answers]) -> None:
        super().__init__(real.watchers)
        self._answers = answers

    async def dispatch(
        self,
        scope: Scope,
        name: str,
        args: object,
        call_id: str,
        script: FromScript | None = None,
        *,
        on_end: Callable[[ToolResult], None] | None = None,
        **how: Any,
    ) -> ToolResult:
        answers = self._answers[scope.turn]

        def pass_on(result: ToolResult) -> None:
            recorded = answers.recorded.get(call_id) if answers.plays_replies else answers.claimed(call_id)
            is_same = call_id not in answers.changed_scripts
            if is_same and recorded and recorded.result and recorded.result.code == result.code:
                is_newly_marked = marked_source(result.text) and not marked_source(recorded.result.text)
                if result.is_error or not (is_newly_marked or scope.middleware.has("around_call")):
                    result = recorded.result
            elif answers.plays_replies:  # the next reply was to another result
                answers.stop = answers.stop or EndOfRecord()
            if on_end:
                on_end(result)

        return await super().dispatch(scope, name, args, call_id, script, on_end=on_end and pass_on, **how)


def _keep_waiting(scope: Scope, context: ToolContext[Any], recorded: RecordedCall) -> None:
    held = HeldCall(
        call_id=context.call_id,
        tool=context.tool,
        args_json="{}",
        reason=recorded.waits_for or "",
        kind="result",
        parent_id=context.parent_id,
        in_line=context.parent_id is not None or is_change(scope.policy.tools[context.tool]),
    )
    scope.held.add(held)
