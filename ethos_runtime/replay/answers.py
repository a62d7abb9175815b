"""Answers one case's calls and questions with what the recorded turn got."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import define, evolve, field

from ..errors import EthosError
from ..events import ApprovalRequest, ApprovalResult, PendingEvent, ToolEnd
from ..masking import Masker
from ..providers import ToolReply
from ..text import TRUNCATED, from_json, map_strings, to_json
from ..tools import Approval, Approver, Tool, ToolCall, ToolResult
from ..tools.definition import settled_args
from ..tools.dispatch.dispatcher import identities_of
from ..tools.held_calls import Released, defer
from ..tools.preview import preview_args
from .calls import call_asked_about, calls_in
from .case import Call
from .recording import Recording


@define(kw_only=True, eq=False)
class RecordedCall:
    """A call of the recorded turn, with all that it got."""

    call: Call
    # Whole, unless the log's preview is all that is left.
    args: dict[str, Any]
    # None if the record has only a part of it.
    result: ToolResult | None
    # True if a guard kept it from its tool, so that its result is none of the tool's.
    was_stopped: bool = False
    questions: list[ApprovalRequest | PendingEvent] = field(factory=list)
    approvals: list[ApprovalResult] = field(factory=list)
    # Why it left the turn paused, if it waits for its own result or for a delegated turn's calls.
    waits_for: str | None = None

    def asked_by_tool(self) -> str | None:
        """Why its tool wanted an approval, if it did. 0.2 did not log who asked."""
        return next((one.reason for one in self.questions if one.grounds is None or "tool" in one.grounds), None)


class Answers:
    """The calls of a recording. Each answers at most one call of the replay."""

    def __init__(self, recording: Recording, masker: Masker, *, rewrites_calls: bool, plays_replies: bool) -> None:
        """With `rewrites_calls` there is middleware, so calls are known by the arguments that it left them."""
        self._recording, self._masker, self.plays_replies = recording, masker, plays_replies
        self.recorded = _recorded_calls(recording, masker, rewrites_calls)
        self.workspace: str | None = recording.setting.get("workspace")
        self.tools: Mapping[str, Tool] = {}
        self._unclaimed = dict(self.recorded)
        self._settled: dict[str, dict[str, Any]] = {}
        # By the id of the replay's call.
        self._claimed: dict[str, RecordedCall | None] = {}
        # The replay's calls that the record had no result for, and its scripts whose calls or files fared otherwise.
        self.new_calls: set[str] = set()
        self.changed_scripts: set[str] = set()
        # What ends the case once the calls that are under way have ended.
        self.stop: EthosError | None = None

    @property
    def approver(self) -> Approver | None:
        """One that acts as the recorded turn's did."""
        events = self._recording.events
        if any(isinstance(event, PendingEvent) and event.kind == "approval" for event in events):
            return defer
        if any(isinstance(event, ApprovalResult) and event.cause == "no_approver" for event in events):
            return None
        return self._approve

    @property
    def follows_kept_script(self) -> bool:
        history = self._recording.opening.messages if self._recording.opening else ()
        return any(call.args.get("keep") for message in history for call in message.calls)

    @property
    def in_doubt(self) -> set[str]:
        """The calls that were refused because an earlier try of the turn may have made them."""
        ends = (event for event in self._recording.events if isinstance(event, ToolEnd))
        calls = [self.recorded[end.call_id].call for end in ends if end.blocked_by == "cut_off"]
        return {one for call in calls for one in identities_of(call.tool, self.tools.get(call.tool), call.args)}

    def claim(self, call_id: str, tool: str, args: dict[str, Any]) -> RecordedCall | None:
        """The recorded call that this one repeats. `args` have been checked."""
        if call_id not in self._claimed:
            args = map_strings(args, self._masker.mask_event)
            # One with the same id comes first, since a turn may make the same call twice and get two results.
            candidates = [self._unclaimed.get(call_id), *self._unclaimed.values()]
            found = next((one for one in candidates if one and self._is_same(one, call_id, tool, args)), None)
            self._claimed[call_id] = found and self._unclaimed.pop(found.call.id)
        return self._claimed[call_id]

    def claimed(self, call_id: str) -> RecordedCall | None:
        return self._claimed.get(call_id)

    def released(self, recorded: RecordedCall) -> Released | None:
        """For a call that no reply asked for: how a resume let it go, if the turn is one."""
        if not self._recording.start.resumes:
            return None
        reason = self._recording.setting.get("held_reasons", {}).get(recorded.call.id)
        return Released(reason=reason, scope=self._likely_scope(recorded))

    def _is_same(self, recorded: RecordedCall, call_id: str, tool: str, args: dict[str, Any]) -> bool:
        call = recorded.call
        if call.tool != tool or (
            recorded.was_stopped and not (call.asked or call.outcome == "held") and call.id != call_id
        ):
            return False  # the same call may have been let through later
        if call.id not in self._settled:
            self._settled[call.id] = settled_args(self.tools.get(tool), recorded.args)
        return self._settled[call.id] == args

    def _approve(self, call: ToolCall, reason: str) -> Approval:
        """A question that nobody was asked then counts as approved, so that the case can show what follows."""
        owner, _, part = call.id.rpartition("#")
        is_about_file = bool(owner) and not part.isdigit()
        recorded = self.claimed(owner) if is_about_file else self.claim(call.id, call.tool, call.args)
        if not (recorded and recorded.approvals):
            return Approval(True)
        # A script's files that are as it left them are not asked about again, so only its last answer is sure to fit.
        answer = recorded.approvals[-1]
        scope: Any = answer.scope or self._likely_scope(recorded)
        return Approval(answer.approved, scope=scope)

    def _likely_scope(self, recorded: RecordedCall) -> str:
        """For an answer whose scope is not logged. One for the whole turn let the tool's next call run unasked."""
        calls = [one for one in self.recorded.values() if one.call.tool == recorded.call.tool]
        following = calls[calls.index(recorded) + 1 :]
        return "turn" if following and not following[0].questions and not following[0].was_stopped else "call"


def _recorded_calls(recording: Recording, masker: Masker, rewrites_calls: bool) -> dict[str, RecordedCall]:
    messages = [*(recording.opening.messages if recording.opening else ()), *recording.later]
    made = {call.id: call.args for message in messages for call in message.calls}
    replies = {part.call_id: part for one in recording.later for part in one.parts if isinstance(part, ToolReply)}
    in_scripts = {entry["id"]: entry for entry in recording.setting.get("script_results", ())}
    ends = {event.call_id: event for event in recording.events if isinstance(event, ToolEnd)}

    recorded = {}
    for call in calls_in(recording.events, recording.asides):
        args, entry = call.args, in_scripts.get(call.id)
        if entry:
            args = entry["args"]
        elif call.id in made and (not rewrites_calls or is_cut(call.args)):
            args = made[call.id]
        result = _result(ends[call.id], replies.get(call.id), entry) if call.id in ends else None
        was_stopped = call.outcome == "held" or (call.id in ends and ends[call.id].blocked_by is not None)
        call = evolve(call, args=preview_args(args, masker))
        recorded[call.id] = RecordedCall(call=call, args=args, result=result, was_stopped=was_stopped)

    calls = {id: one.call for id, one in recorded.items()}
    asked: dict[str, RecordedCall] = {}
    for event in recording.events:
        if isinstance(event, ApprovalRequest | PendingEvent) and (call_asked := call_asked_about(event, calls)):
            asked[event.call_id] = recorded[call_asked.id]
            asked[event.call_id].questions.append(event)
        elif isinstance(event, ApprovalResult) and event.call_id in asked:
            asked.pop(event.call_id).approvals.append(event)
        elif isinstance(event, PendingEvent):
            for waiting in _kept_waiting_by(event, recorded):
                waiting.waits_for, waiting.was_stopped = event.reason, False
    return recorded


def _kept_waiting_by(held: PendingEvent, recorded: Mapping[str, RecordedCall]) -> list[RecordedCall]:
    if "/" not in held.call_id or held.parent_id in recorded:
        found = recorded.get(held.call_id) or recorded.get(held.parent_id or "")
        return [found] if found else []
    # The log does not say which of a delegated turn's calls led to those of a turn further down.
    return [one for one in recorded.values() if one.call.outcome == "held" and not one.call.asked]


def is_cut(args: Mapping[str, Any]) -> bool:
    """Whether these, from the log, may be only the start of a call's arguments."""
    return f'{TRUNCATED}"' in to_json(args)


def result_of(reply: ToolReply) -> ToolResult:
    """The conversation keeps only a result's text, which for a failure or for a tool that returns data is JSON."""
    data = _json_in(reply.text)
    if not reply.is_error:
        return ToolResult(text=reply.text, data=data, images=reply.images, pinned=reply.pinned)
    details = data if isinstance(data, dict) else {"message": reply.text}
    failure = ToolResult.failure(str(details.pop("error", "")), str(details.pop("message", "")), **details)
    return evolve(failure, text=reply.text)


def _result(end: ToolEnd, reply: ToolReply | None, in_script: Mapping[str, Any] | None) -> ToolResult | None:
    if in_script:
        text = in_script.get("text", in_script["value"])
        if end.ok:
            meta = {"is_none": True} if in_script.get("is_none") else {}
            return ToolResult(text=text, value=in_script["value"], data=in_script["data"], meta=meta)
    elif end.parent_id and end.result_chars > len(end.result):
        return None
    else:  # the log's preview is whole, or else only watchers saw the result
        text = end.result
    return evolve(result_of(reply or ToolReply(call_id=end.call_id, text=text, is_error=not end.ok)), code=end.code)


def _json_in(text: str) -> Any:
    with suppress(ValueError):
        return from_json(text)
    return None
