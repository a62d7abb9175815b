"""Matches what `session.resume` was given to a pause and its calls."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from ...checks import wrong_type
from ...errors import Mistake, did_you_mean
from ...tools import Approval, ToolError, ToolResult
from ...tools.result import as_result
from ..keys import digest_of
from .record import Pause

Answers = bool | Approval | Mapping[str, Any]


class Matched(Struct, frozen=True):
    """The answers by call id."""

    approvals: dict[str, Approval] = {}
    results: dict[str, ToolResult] = {}


def check_answers(answers: object) -> None:
    if isinstance(answers, Mapping) and all(isinstance(call_id, str) for call_id in answers):
        return
    if _as_approval(answers) is None:
        raise wrong_type("answers", "True, False, an Approval, or a dict from call ids to answers", answers)


def fingerprint_of(answers: Answers, turn: str | None) -> str:
    """What a resume decides, so that its key cannot stand for another decision. Who decides is left out."""

    def decision(answer: object) -> object:
        approval = _as_approval(answer)
        return approval and [approval.approved, approval.args and dict(approval.args)]

    decided = {id: decision(one) for id, one in answers.items()} if isinstance(answers, Mapping) else decision(answers)
    return digest_of(json.dumps([turn, decided], sort_keys=True, skipkeys=True, default=str))


def choose_pause(pauses: Sequence[Pause], answers: Answers, turn: str | None) -> Pause | None:
    """None if the answers are for no pause, as when they come a second time. Raises Mistake if it is unclear."""
    if turn is not None:
        pauses = [pause for pause in pauses if pause.is_named(turn)]
    if len(still_open := [pause.turn for pause in pauses if not pause.is_expired]) > 1:
        raise Mistake(f"This session has several open pauses. Name one with turn=: {', '.join(still_open[:20])}.")
    if isinstance(answers, Mapping) and answers:
        pauses = [pause for pause in pauses if any(entry.call.call_id in answers for entry in pause.entries)]
    return pauses[-1] if pauses else None  # an open one expires last


def match(pause: Pause, answers: Answers) -> Matched:
    """An answer to a call that has ended is left out. Raises Mistake for one that fits no call."""
    unsettled, matched = {entry.call.call_id: entry.call for entry in pause.unsettled}, Matched()
    if not isinstance(answers, Mapping):
        is_edit = isinstance(answers, Approval) and answers.args is not None
        answers = {call_id: answers for call_id, call in unsettled.items() if call.kind == "approval"}
        if is_edit and len(answers) > 1:
            raise Mistake(f"{len(answers)} calls are held, and `args` are for one. Answer with a dict by call id.")
    known = {entry.call.call_id for entry in pause.entries}
    for call_id, answer in answers.items():
        if call_id not in known:
            hint = did_you_mean(call_id, unsettled)
            raise Mistake(f"The pause of {pause.turn} has no call {call_id[:200]!r}, so nothing was run.{hint}")
        if call_id not in unsettled:
            continue
        if unsettled[call_id].kind == "result":
            matched.results[call_id] = _as_result(call_id, answer)
        elif (approval := _as_approval(answer)) is not None:
            if approval.args is not None and unsettled[call_id].files is not None:
                raise Mistake(f"The call {call_id} is a script's changes to files, which take no other `args`.")
            matched.approvals[call_id] = approval
        else:
            given = type(answer).__name__
            raise Mistake(f"The call {call_id} waits for True, False or an Approval, and was given a {given}.")
    return matched


def _as_approval(answer: object) -> Approval | None:
    """Only a real True approves: the string "no" is truthy too."""
    if isinstance(answer, bool):
        return Approval(answer)
    return answer if isinstance(answer, Approval) and isinstance(answer.approved, bool) else None


def _as_result(call_id: str, answer: object) -> ToolResult:
    if isinstance(answer, ToolError):
        return ToolResult.failure(answer.code, answer.message, **answer.details)
    if isinstance(answer, Approval):
        raise Mistake(f"The call {call_id} waits for its result, not an approval. To fail it, give a ToolError.")
    try:
        return as_result(answer)
    except TypeError as error:
        raise Mistake(f"The result for {call_id} cannot be used: {error}.") from None
