"""Asking a person. No approver, a failure or a missed deadline all deny."""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from attrs import evolve, field, frozen
from attrs.validators import in_

from ..checks import wrong_type
from ..concurrency import resolved, stop
from ..errors import ConfigError, Halt, describe, public_reason
from ..events import ApprovalRequest, ApprovalResult
from ..masking import Masker
from ..text import clip, to_json
from .middleware import MiddlewareFailed
from .preview import preview_args

if TYPE_CHECKING:
    from .scope import Scope
    from .watchers import ToolCall

_MOST_REASONS = 20
_MOST_GRANTS = 500
_TOO_LATE_TO_EDIT = "the approver gave other arguments, but this call had begun and cannot take them."
_EDIT_CHARS = 1_000
log = logging.getLogger("ethos_runtime")


@frozen
class Approval:
    """An answer. Its `scope` can make it cover that tool's later calls that are asked about for the same reason.

    "turn" covers them whatever their arguments. So does "session", except that it covers only the same shell command.
    `args` replace all of the call's own, and must pass its schema and the guards.
    """

    approved: bool
    by: str | None = field(default=None, kw_only=True)
    message: str | None = field(default=None, kw_only=True)
    scope: Literal["call", "turn", "session"] = field(
        default="call", kw_only=True, validator=in_(("call", "turn", "session"))
    )
    args: Mapping[str, Any] | None = field(default=None, kw_only=True)

    @args.validator
    def _check_args(self, _: object, args: object) -> None:
        if args is not None and not isinstance(args, Mapping):
            raise wrong_type("args", "a dict of all the call's arguments", args)
        if args is not None and self.approved is not True:
            raise ConfigError("Only an approval can have `args`. Write Approval(True, args=...), or leave them out.")


class Edited(Exception):
    """A call has been approved with other arguments, which the guards have yet to see."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = dict(arguments)


class Ask(NamedTuple):
    """One reason to put a call to a person. An answer that lasts covers later asks of the same `asker`."""

    asker: str
    ground: Literal["tool", "always", "watcher", "file", "untrusted"]
    reason: str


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
        if isinstance(error, MiddlewareFailed):
            log.warning("%s", error)
        scope.halt(public_reason(error))
        return None


def open_asks(scope: Scope, call: ToolCall, asks: Sequence[Ask]) -> list[Ask]:
    """Those that no earlier answer covers."""
    for_session = scope.shared.session.state.get("approved", ()) if asks else ()
    return [
        ask
        for ask in dict.fromkeys(asks)
        if (call.tool, ask.asker) not in scope.shared.granted and _session_key(call, ask) not in for_session
    ]


def grant(scope: Scope, call: ToolCall, asks: Sequence[Ask], how_long: str) -> None:
    """Let an approval of these asks cover later calls, as its `scope` says."""
    if how_long == "turn":
        scope.shared.granted.update((call.tool, ask.asker) for ask in asks)
    elif how_long == "session" and (keys := [_session_key(call, ask) for ask in asks if ask.ground != "always"]):
        session = scope.shared.session
        session.remember(approved=list(dict.fromkeys([*session.state.get("approved", ()), *keys]))[-_MOST_GRANTS:])


def reason_of(asks: Sequence[Ask]) -> str:
    return joined_reasons(list(dict.fromkeys(ask.reason for ask in asks)))


def joined_reasons(reasons: Sequence[str]) -> str:
    more = [f"and {len(reasons) - _MOST_REASONS:,} more"] if len(reasons) > _MOST_REASONS else []
    return "; ".join([*reasons[:_MOST_REASONS], *more])


def grounds_of(asks: Sequence[Ask]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ask.ground for ask in asks))


def edit_note(asked: object, approved: object, masker: Masker) -> str:
    """What the model is told of an approval with other arguments."""
    before, after = (clip(to_json(preview_args(args, masker)), _EDIT_CHARS) for args in (asked, approved))
    return f"The approver changed the arguments from {before} to {after}."


def _session_key(call: ToolCall, ask: Ask) -> str:
    """A tool that runs commands can do anything, so it is approved for one command, in one place."""
    exact = [call.args.get(name) for name in ("command", "cwd", "unconfined")] if call.effect.on == "workspace" else []
    return hashlib.sha256(ascii([call.tool, ask.asker, exact]).encode()).hexdigest()[:32]


async def seek_approval(scope: Scope, call: ToolCall, asks: Sequence[Ask], *, may_edit: bool = False) -> str | None:
    """None if the call may run, or else why not. With `may_edit` it can raise Edited."""
    # One question at a time, so that an answer for the whole turn spares the calls behind it.
    async with scope.shared.asking:
        if not (asks := open_asks(scope, call, asks)):
            return None
        reason, call = scope.masker.mask(reason_of(asks)), evolve(call, grounds=grounds_of(asks))
        args = preview_args(call.args, scope.masker)
        scope.recorder.emit(
            ApprovalRequest, call_id=call.id, tool=call.tool, args=args, reason=reason, grounds=list(call.grounds)
        )
        answer, cause = Approval(False), "cancelled"
        try:
            answer, cause = await _ask(scope, call, reason)
            if answer.args == call.args:
                answer = evolve(answer, args=None)
            elif answer.args is not None and not may_edit:
                answer, cause = Approval(False, by=answer.by, message=_TOO_LATE_TO_EDIT), "error"
        finally:
            scope.recorder.emit(
                ApprovalResult,
                call_id=call.id,
                approved=answer.approved,
                by=answer.by,
                cause=cause,
                scope=answer.scope,
                args=None if answer.args is None else preview_args(answer.args, scope.masker),
            )
        if not answer.approved:
            if answer.by and answer.message:
                scope.recorder.note_speaker(answer.by)
            return f"Not approved ({reason}): {answer.message or 'the user said no.'}"
        grant(scope, call, asks, answer.scope)
        if answer.args is not None:
            raise Edited(answer.args)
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
