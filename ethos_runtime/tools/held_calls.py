"""Calls that are held for a later answer, in the place of running now. `session/pauses/` stores and resumes them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from attrs import frozen
from msgspec import Struct

from ..errors import EthosError
from ..events.types import PendingKind
from ..masking import Masker
from ..text import clip, map_strings
from .approval import Approval
from .order import is_change
from .preview import preview_args
from .result import ToolError, ToolResult

if TYPE_CHECKING:
    from .definition import Tool
    from .scope import Scope
    from .watchers import ToolCall

PENDING = "pending"
CANNOT_HOLD = "cannot_hold"
BEHIND = "it comes after a call that is held"
# An approver must see all of what they are asked about, such as the script that skill_save would keep.
_REASON_CHARS = 64_000
_REASON_CHARS_FOR_MODEL = 2_000
# For all the calls of a turn together. A resume writes those that are left once for each call that it runs.
_MAX_ARGUMENT_CHARS = 8_000_000


def defer(*_: object) -> Approval:
    """As a turn's `approve`: hold each call that needs approval in the store, and pause for `session.resume`."""
    # The dispatcher knows this function by its identity, and never calls it.
    return Approval(False, message="`defer` cannot be called. Pass it as it is, with approve=defer.")


class Deferred(EthosError):
    """Raise this in a tool whose result will come later, as from a webhook. The turn pauses for `session.resume`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = str(reason)


class MustWait(Exception):
    """The guards allow the call only once a pause has been answered."""

    def __init__(self, reason: str, grounds: tuple[str, ...] = ("tool",)) -> None:
        self.reason, self.grounds = reason, grounds


@frozen(kw_only=True)
class Pending:
    """A held call, from `result.pending` or `runtime.pending()`. `args` are whole, and are exactly what would run.

    `turn` is the paused turn, and `sender` is whose it was. The `state` is "approved" while a call waits only for an
    earlier one, and "started" once a resume has begun to run it.
    """

    call_id: str
    tool: str
    args: dict[str, Any]
    reason: str
    expires: datetime
    kind: PendingKind
    state: Literal["waiting", "approved", "started"]
    session: str
    turn: str
    tenant: str | None
    sender: str | None
    # The script's call, or the one that delegated.
    parent_id: str | None
    # As in `ToolCall`.
    grounds: tuple[str, ...] = ()


@frozen(kw_only=True)
class HeldCall:
    """What is kept of a call until it is answered. The fields are stored as JSON, so none can be renamed."""

    call_id: str
    tool: str
    # As text, since a database may reorder the keys or change the numbers of a JSON value.
    args_json: str
    reason: str
    kind: PendingKind = "approval"
    parent_id: str | None = None
    # Its place among the calls of its script. A direct call has none.
    number: int | None = None
    # Whether the changes that come after it must wait for it.
    in_line: bool = False
    # The rights of the delegated turn that made it, if one did.
    rights: dict[str, Any] | None = None
    # For a script's changes to files, which are held as one call: what `workspace/view/held_changes.py` needs of each.
    files: list[dict[str, Any]] | None = None
    grounds: tuple[str, ...] = ()

    @property
    def args(self) -> dict[str, Any]:
        return dict(json.loads(self.args_json))


class Released(Struct, frozen=True):
    """Marks a held call that a resume sends through the dispatcher: approved, or with the result that it waited for."""

    result: ToolResult | None = None
    reason: str | None = None
    # That of its approval.
    scope: str = "call"
    # Whether its arguments are the approver's own.
    is_edited: bool = False


class HeldCalls(Struct, kw_only=True):
    """The calls that a turn has held so far. They are stored only if the turn goes on to pause."""

    calls: list[HeldCall] = []
    # The bytes of held files, by call id.
    contents: dict[str, bytes] = {}
    # For a delegated turn whose parent had held a change already.
    starts_behind: bool = False

    @property
    def holds_changes(self) -> bool:
        """Whether a change to be made now would overtake one that is held."""
        return self.starts_behind or any(call.in_line for call in self.calls)

    def keeps_back(self, tool: Tool, *, from_script: bool) -> bool:
        """A direct call that leaves the workspace alone runs beside the others, and has no place to keep."""
        if not self.holds_changes:
            return False
        if tool.effect.sends_file:  # it would send the file as it was before the held changes
            return True
        return not tool.read_only and (from_script or is_change(tool))

    def add(self, call: HeldCall) -> None:
        if len(call.args_json) + sum(len(held.args_json) for held in self.calls) > _MAX_ARGUMENT_CHARS:
            message = f"One turn may hold {_MAX_ARGUMENT_CHARS:,} characters of arguments. Split the work."
            raise ToolError(CANNOT_HOLD, message)
        self.calls.append(call)

    def made_by(self, parent_id: str) -> list[HeldCall]:
        return [call for call in self.calls if call.parent_id == parent_id]

    def drop(self, parent_id: str) -> None:
        for call in self.made_by(parent_id):
            self.contents.pop(call.call_id, None)
        self.calls = [call for call in self.calls if call.parent_id != parent_id]

    def put_in_order(self, call_ids: Sequence[str]) -> None:
        """As the model and its scripts made them: calls that run side by side may reach their guards in any order."""
        places = {call_id: place for place, call_id in enumerate(call_ids)}
        self.calls.sort(
            key=lambda call: (places.get(call.parent_id or call.call_id, 0), 0 if call.rights else call.number or 0)
        )


def hold(scope: Scope, tool: Tool, call: ToolCall, reason: str, kind: PendingKind, number: int | None) -> ToolResult:
    """Add the call to those that the turn holds, and give the result that stands in for its own. Raises ToolError."""
    require_store(scope)
    if kind == "approval":
        args_json = json_to_hold(call.args, scope.masker)
    else:  # it has run, so its arguments are only ever shown
        try:
            args_json = json_to_hold(call.args, scope.masker)
        except ToolError:
            args_json = json.dumps(preview_args(call.args, scope.masker))
    reason = clip(scope.masker.mask(reason), _REASON_CHARS)
    held = HeldCall(
        call_id=call.id,
        tool=call.tool,
        args_json=args_json,
        reason=reason,
        kind=kind,
        parent_id=call.parent_id,
        number=number,
        grounds=call.grounds,
        in_line=number is not None or is_change(tool),
    )
    scope.held.add(held)
    return pending_result(reason, kind)


def pending_result(reason: str, kind: PendingKind) -> ToolResult:
    state = "has not run: it is held for approval" if kind == "approval" else "has begun, and its result comes later"
    advice = "This is not a failure. Do not make the call again: a later message will give its outcome."
    return ToolResult.failure(PENDING, f"This call {state} ({clip(reason, _REASON_CHARS_FOR_MODEL)}). {advice}")


def require_store(scope: Scope) -> None:
    if scope.store is None:
        raise ToolError(CANNOT_HOLD, "A call can be held only in a session store. Call the tool through a Runtime.")


def json_to_hold(args: dict[str, Any], masker: Masker) -> str:
    """Raises ToolError unless the arguments can be stored, and read back exactly as they are."""
    try:
        encoded = json.dumps(args, allow_nan=False)
        exact = json.loads(encoded) == args
    except (TypeError, ValueError):
        exact = False
    if not exact:
        raise ToolError(CANNOT_HOLD, "The call was not held and has not run: JSON cannot hold its arguments exactly.")
    as_text = json.dumps(args, ensure_ascii=False)
    if masker.mask(as_text) != as_text or map_strings(args, masker.mask) != args:
        why = "its arguments hold a known secret or invalid Unicode, and neither is ever stored"
        raise ToolError(CANNOT_HOLD, f"The call was not held and has not run: {why}.")
    return encoded
