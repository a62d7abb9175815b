"""Asking a person. No approver, a failure or a missed deadline all deny."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from attrs import evolve, field, frozen

from ..concurrency import resolved, stop
from ..errors import Halt, describe
from ..events import ApprovalRequest, ApprovalResult
from .middleware import MiddlewareFailed
from .preview import preview_args

if TYPE_CHECKING:
    from .scope import Scope
    from .watchers import ToolCall


@frozen
class Approval:
    """An answer. With `scope="turn"`, it covers that tool's later calls in this turn, whatever their arguments."""

    approved: bool
    by: str | None = field(default=None, kw_only=True)
    message: str | None = field(default=None, kw_only=True)
    scope: Literal["call", "turn"] = field(default="call", kw_only=True)


Approver = Callable[["ToolCall", str], Awaitable[bool | Approval] | bool | Approval]
Clarifier = Callable[[str, Sequence[str]], Awaitable[str] | str]


async def wait_for_answer(*_: object) -> Any:
    """An `approve` or `clarify` callback that leaves the answer to `session.answer`, from any process."""
    await asyncio.get_running_loop().create_future()


async def first_answer(scope: Scope, call_id: str, ask: Callable[[], Any], timeout: float) -> Any:
    """What the callback returns or `session.answer` gives, whichever is first. Raises TimeoutError."""

    async def from_callback() -> Any:
        return await resolved(ask())

    posted = scope.shared.waiting[call_id] = asyncio.get_running_loop().create_future()
    racers = [posted, asyncio.create_task(from_callback())]
    try:
        done, _ = await asyncio.wait(racers, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            raise TimeoutError
        if (winner := done.pop()).cancelled():
            raise RuntimeError("the callback was cancelled")
        return winner.result()
    finally:
        del scope.shared.waiting[call_id]
        await stop(racers, timeout=1)


async def filtered_answer(scope: Scope, text: str) -> str | None:
    """A person's words, after middleware. None if that halts or fails, which halts the turn."""
    try:
        return await scope.middleware.on_message(scope.context, text)
    except (Halt, MiddlewareFailed) as error:
        scope.halt(str(error))
        return None


async def seek_approval(scope: Scope, call: ToolCall, reasons: Mapping[str, str]) -> str | None:
    """None if the call may run, or else why not. `reasons` holds each asker's reason."""
    # One question at a time, so that an answer for the whole turn spares the calls behind it.
    async with scope.shared.asking:
        open_reasons = {asker: why for asker, why in reasons.items() if (call.tool, asker) not in scope.shared.granted}
        if not open_reasons:
            return None
        reason = scope.masker.mask("; ".join(open_reasons.values()))
        args = preview_args(call.args, scope.masker)
        scope.recorder.emit(ApprovalRequest, call_id=call.id, tool=call.tool, args=args, reason=reason)
        answer, cause = Approval(False), "cancelled"
        try:
            answer, cause = await _ask(scope, call, reason)
        finally:
            scope.recorder.emit(
                ApprovalResult, call_id=call.id, approved=answer.approved, by=answer.by, cause=cause, scope=answer.scope
            )
        if not answer.approved:
            if answer.by and answer.message:
                scope.recorder.note_speaker(answer.by)
            return f"Not approved ({reason}): {answer.message or 'the user said no.'}"
        if answer.scope == "turn":
            scope.shared.granted.update((call.tool, asker) for asker in open_reasons)
        return None


async def _ask(scope: Scope, call: ToolCall, reason: str) -> tuple[Approval, str]:
    if (approve := scope.approve) is None:
        advice = "there is nobody to ask. Pass approve= to the turn, or --yes on the command line."
        return Approval(False, message=advice), "no_approver"
    timeout = scope.policy.approval_timeout_s
    try:
        answer = await first_answer(scope, call.id, lambda: approve(call, reason), timeout)
    except TimeoutError:
        return Approval(False, message=f"no answer came within {timeout:g} s."), "timeout"
    except Exception as error:
        return Approval(False, message=f"the approver failed with {describe(error)}"), "error"
    # Only a real True approves: the string "no" is truthy too.
    if isinstance(answer, bool):
        return Approval(answer), "answered"
    if isinstance(answer, Approval) and isinstance(answer.approved, bool):
        if answer.message:
            answer = evolve(answer, message=await filtered_answer(scope, answer.message))
        return answer, "answered"
    return Approval(False, message="the approver must return True, False or an Approval."), "error"
