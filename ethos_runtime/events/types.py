"""The events, as frozen records.

They have no slots. A frozen class fills those at several times the cost, and a turn makes hundreds of events.
They inherit how they compare and print, since attrs would compile that for each class at every start.
"""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from attrs import field, frozen

from ..errors import Cause

Audience = Literal["user", "dashboard", "internal"]
Status = Literal["completed", "halted", "cancelled", "failed", "paused"]
PendingKind = Literal["approval", "result"]
PendingOutcome = Literal["ran", "failed", "denied", "expired", "not_run", "unknown"]
FileAction = Literal["read", "listed", "refused", "created", "changed", "removed"]

_SEES: dict[str, tuple[Audience, ...]] = {
    "user": ("user",),
    "dashboard": ("user", "dashboard"),
    "internal": ("user", "dashboard", "internal"),
}


def audiences_within(audience: str) -> tuple[Audience, ...]:
    """Audiences nest: each sees its own events and those of the narrower ones."""
    if audience not in _SEES:
        raise ValueError(f"Unknown audience {audience!r}. Use user, dashboard or internal.")
    return _SEES[audience]


_ADDED_LATER = {"added_later": True}


def _set_by_the_journal() -> Any:
    """A required field that a type checker takes for optional, so that it can check the others in `Journal.emit`."""
    return field()


def _added_later() -> Any:
    """A field that events from an earlier version lack, so the JSON Schema cannot require it."""
    return field(default=None, metadata=_ADDED_LATER)


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Event:
    """What every event has. Deltas have no `seq`; only events read from a store have a `cursor`."""

    v: int = 1
    type: str
    session: str = _set_by_the_journal()
    turn: str = _set_by_the_journal()
    time: datetime = field(factory=partial(datetime.now, UTC))
    audience: Audience = "user"
    tenant: str | None = None
    seq: int | None = None
    cursor: str | None = None

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TurnStart(Event):
    """The first event of every turn. A child turn has the call that it works for as its `parent`."""

    type: Literal["turn_start"] = "turn_start"
    audience: Audience = "dashboard"
    text: str
    sender: str | None = None
    personality: str | None = None
    model: str | None = None
    parent: str | None = None
    # The paused turn that this one answers.
    resumes: str | None = _added_later()
    # The turn that was cut off, and that this one carries on.
    continues: str | None = _added_later()
    # Who began the turn: "person", "job", "runtime", or for a child turn "model".
    origin: str | None = _added_later()
    sender_name: str | None = _added_later()
    # The host's span that the turn ran under, in the W3C's form.
    traceparent: str | None = _added_later()
    metadata: dict[str, Any] = field(factory=dict, metadata=_ADDED_LATER)


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TextDelta(Event):
    """The next piece of a reply's text. It is shown live and never stored."""

    type: Literal["text_delta"] = "text_delta"
    text: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ThinkingDelta(Event):
    """The next piece of a model's reasoning. It is shown live and never stored."""

    type: Literal["thinking_delta"] = "thinking_delta"
    audience: Audience = "internal"
    text: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class MessageEvent(Event):
    """The whole text of one reply. The `final` one is the turn's answer."""

    type: Literal["message"] = "message"
    text: str
    final: bool
    # Set when a person wrote it in the model's place.
    sender: str | None = _added_later()
    sender_name: str | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolStart(Event):
    """A call has begun. One that a script makes has that script's call as its `parent_id`."""

    type: Literal["tool_start"] = "tool_start"
    call_id: str
    parent_id: str | None = None
    tool: str
    args: dict[str, Any]


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolProgress(Event):
    """What a running tool reports of its work."""

    type: Literal["tool_progress"] = "tool_progress"
    call_id: str
    tool: str
    message: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolEnd(Event):
    """A call has ended. `result` is a preview, and `blocked_by` names the guard that refused it, if one did."""

    type: Literal["tool_end"] = "tool_end"
    call_id: str
    parent_id: str | None = None
    tool: str
    ok: bool
    code: str | None = None
    blocked_by: str | None = None
    duration_ms: float
    result: str
    result_chars: int = 0
    # What fell short or was applied, a sentence each. The preview in `result` may be cut before them.
    notes: list[str] = field(factory=list, metadata=_ADDED_LATER)


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class FileAccess(Event):
    """Some of the files that a script has touched through its view of the workspace."""

    type: Literal["file_access"] = "file_access"
    audience: Audience = "internal"
    call_id: str
    action: FileAction
    paths: list[str]


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ApprovalRequest(Event):
    """A call waits for a person to allow it."""

    type: Literal["approval_request"] = "approval_request"
    call_id: str
    tool: str
    args: dict[str, Any]
    reason: str
    # Who asks: "tool", "always", "watcher", "file" or "untrusted".
    grounds: list[str] | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class ApprovalResult(Event):
    """How an `approval_request` ended."""

    type: Literal["approval_result"] = "approval_result"
    call_id: str
    approved: bool
    by: str | None = None
    cause: str
    # How far the answer reaches, as in `Approval`.
    scope: str | None = _added_later()
    # A preview of the arguments that the approver put in the place of the call's own.
    args: dict[str, Any] | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class PendingEvent(Event):
    """A call is held in the store, and its turn is about to pause. `args` is a preview."""

    type: Literal["pending"] = "pending"
    call_id: str
    parent_id: str | None = None
    tool: str
    args: dict[str, Any]
    reason: str
    kind: PendingKind
    expires: str
    # As in an `approval_request`.
    grounds: list[str] | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class PendingEnd(Event):
    """How a `pending` call of an earlier turn ended, and who answered it."""

    type: Literal["pending_end"] = "pending_end"
    call_id: str
    tool: str
    outcome: PendingOutcome
    by: str | None = None
    # As in an `approval_result`.
    args: dict[str, Any] | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Question(Event):
    """A tool waits for a person to answer."""

    type: Literal["question"] = "question"
    call_id: str
    question: str
    options: list[str] = field(factory=list)


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Answer(Event):
    """How a `question` ended. `text` is None unless it was answered."""

    type: Literal["answer"] = "answer"
    call_id: str
    text: str | None
    cause: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Steer(Event):
    """A person has added a message to the running turn."""

    type: Literal["steer"] = "steer"
    text: str
    sender: str | None = None
    sender_name: str | None = _added_later()
    # One that came from another process has an id, by which its sender learns that it was taken.
    id: str | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class AttachmentEvent(Event):
    """A tool has sent the user a file. Its bytes are in the turn's result, not in the log."""

    type: Literal["attachment"] = "attachment"
    call_id: str
    name: str | None
    media_type: str
    size: int


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class UsageEvent(Event):
    """What one model request used, and which model served it."""

    type: Literal["usage"] = "usage"
    audience: Audience = "dashboard"
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None
    duration_ms: float = 0
    # Which of the turn's requests it was, from 1.
    step: int | None = _added_later()
    # None for a try that broke off.
    finish_reason: str | None = _added_later()
    first_token_ms: float | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Notice(Event):
    """Something that the runtime did or could not do, such as a retry or a compaction."""

    type: Literal["notice"] = "notice"
    kind: str
    message: str
    # Only for the kinds `retry`, `fallback` and `request_failed`: the request that failed, and what comes next.
    step: int | None = _added_later()
    model: str | None = _added_later()
    http_status: int | None = _added_later()
    retry_in_s: float | None = _added_later()
    next_model: str | None = _added_later()
    # The `id` of a steer that was refused.
    steer: str | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Annotation(Event):
    """Keys that are added to the metadata of the earlier turn `target`, or that replace its own."""

    type: Literal["annotation"] = "annotation"
    audience: Audience = "dashboard"
    target: str
    metadata: dict[str, Any]


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class Handoff(Event):
    """The model has passed the conversation from `personality` to another, as which the turn goes on."""

    type: Literal["handoff"] = "handoff"
    audience: Audience = "dashboard"
    personality: str
    to: str
    # The one that answers from here on.
    model: str
    note: str


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TakeOver(Event):
    """A person has taken the conversation over, and the model is silent until a `hand_back`."""

    type: Literal["take_over"] = "take_over"
    by: str | None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class HandBack(Event):
    """The take-over of the person `by` has ended."""

    type: Literal["hand_back"] = "hand_back"
    by: str | None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class TurnEnd(Event):
    """The last event of every turn."""

    type: Literal["turn_end"] = "turn_end"
    status: Status
    text: str
    reason: str | None = None
    cause: Cause | None = _added_later()


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class UnknownEvent(Event):
    """An event of a plugin's own type, or of one from a later version. Its `fields` can be read as attributes."""

    fields: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name != "fields" and name in self.fields:
            return self.fields[name]
        if name == "data" and "." in self.type:  # it has been erased
            return None
        raise AttributeError(name)


if TYPE_CHECKING:

    class _Unknown(UnknownEvent):
        """A checker narrows a union by `type` only if every member's is a literal, so this one stands for the rest."""

        type: Literal["plugin.event"]

else:
    _Unknown = UnknownEvent

# What a stream of events holds. Unlike the base class, it lets a type checker narrow an event by its `type`.
AnyEvent = (
    TurnStart
    | TextDelta
    | ThinkingDelta
    | MessageEvent
    | ToolStart
    | ToolProgress
    | ToolEnd
    | FileAccess
    | ApprovalRequest
    | ApprovalResult
    | PendingEvent
    | PendingEnd
    | Question
    | Answer
    | Steer
    | AttachmentEvent
    | UsageEvent
    | Notice
    | Annotation
    | Handoff
    | TakeOver
    | HandBack
    | TurnEnd
    | _Unknown
)
