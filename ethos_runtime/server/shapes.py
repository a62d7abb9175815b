"""What requests and responses hold. Validation and the OpenAPI document both come from these."""

from datetime import MAXYEAR, MINYEAR, datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from ..errors import Cause
from ..events import Audience, Status

Name = Annotated[str, Meta(min_length=1, max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]
Text = Annotated[str, Meta(pattern=r"\S")]
Opaque = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[ -~]*$")]
LastEventId = Annotated[str, Meta(max_length=255, pattern=r"^[ -~]*$", description="The last `id` received, if any.")]
Sender = Annotated[Name | None, Meta(description="Who wrote it, in the client's own terms.")]
SenderName = Annotated[Name | None, Meta(description="What the model is told that the sender is called.")]
Tenant = Annotated[Name | None, Meta(description="Scopes memory. A session keeps its first tenant.")]
Personality = Annotated[Name | None, Meta(description="The id of one that the operator offers.")]
SteerableBy = Annotated[
    Literal["anyone", "sender"] | None,
    Meta(description="Whose steers it takes. By default its sender's, if it has one."),
]
Time = Annotated[datetime, Meta(tz=True)]
Since = Annotated[Time | None, Meta(description="A time with its offset, such as 2026-01-31T00:00:00Z.")]
Defer = Annotated[bool, Meta(description="Hold a call that needs approval and pause, rather than wait for an answer.")]
OtherArguments = Annotated[dict[str, Any] | None, Meta(description="Approves with these in the place of its own.")]
DenialMessage = Annotated[str | None, Meta(description="What the model is told about a refusal.")]
Objects = Annotated[list[dict[str, Any]], Meta(max_length=20_000)]
_FewObjects = Annotated[list[dict[str, Any]], Meta(max_length=2000)]
Metadata = Annotated[dict[str, Any], Meta(description="A small object to find the turn by.")]
WantedAudience = Annotated[Audience | None, Meta(description="By default, the widest that the token may see.")]
Stream = Annotated[bool, Meta(description="With false, the response is the turn's result, as JSON.")]


class Strict(Struct, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        """A time at either end of the calendar cannot be moved to another zone."""
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), datetime) and not MINYEAR < value.year < MAXYEAR:
                raise ValueError(f"`{name}` must be between the years {MINYEAR + 1} and {MAXYEAR - 1}")


class File(Strict):
    media_type: Name
    data: Annotated[bytes, Meta(description="In base64.")]
    name: Name | None = None


class Words(Strict):
    text: Annotated[str, Meta(description="May be blank only when there are attachments.")]
    sender: Sender = None
    sender_name: SenderName = None
    attachments: Annotated[list[File], Meta(max_length=20)] = field(default_factory=list)
    tenant: Tenant = None


class MessageBody(Words):
    metadata: Metadata | None = None
    personality: Personality = None
    private: Annotated[bool | None, Meta(description="Whether only its sender reads the session. It is stored.")] = None
    steerable_by: SteerableBy = None
    defer: Defer = False
    stream: Stream = True


class RetryBody(Strict):
    sender: Annotated[Name | None, Meta(description="If given, it must be the message's own.")] = None
    personality: Personality = None
    steerable_by: SteerableBy = None
    defer: Defer = False
    stream: Stream = True


class RewindBody(Strict):
    turn: Annotated[Name, Meta(description="The first turn to take out of the model's view.")]


class AnnotationBody(Strict):
    metadata: Metadata
    sender: Sender = None


class CallAnswer(Strict):
    """One of `approved`, for an approval, and `result` or `error`, for a call that waits for its result."""

    approved: bool | None = None
    message: DenialMessage = None
    args: OtherArguments = None
    result: Any = UNSET
    error: Text | None = None


class ResumeBody(Strict):
    answers: Annotated[bool | dict[str, bool | CallAnswer], Meta(description="For all approvals, or by call id.")]
    turn: Annotated[Name | None, Meta(description="The paused turn. It is needed when several are open.")] = None
    by: Annotated[Name | None, Meta(description="Who answered, for the log.")] = None
    stream: Stream = True


class JobBody(Strict):
    """One of `text` and `script`, and one of `at` and `cron`."""

    id: Annotated[Name | None, Meta(description="The session's job with this id is kept, or else replaced.")] = None
    text: Text | None = None
    script: Annotated[Text | None, Meta(description="Python source. It needs a token for the internal audience.")] = (
        None
    )
    at: Annotated[datetime | None, Meta(description="With no offset, it needs `timezone`.")] = None
    cron: Name | None = None
    timezone: Annotated[Name | None, Meta(description="An IANA name.")] = None
    wake: Annotated[bool, Meta(description="Start a model's turn whenever the script prints or fails.")] = False
    sender: Sender = None
    personality: Personality = None
    tenant: Tenant = None


class AddBody(Words):
    role: Literal["user", "assistant"] = "user"


class TakeOverBody(Strict):
    by: Annotated[Name, Meta(description="The id of the person who answers from now on.")]


class SteerBody(Strict):
    text: Text
    sender: Sender = None
    sender_name: SenderName = None


class ApprovalBody(Strict):
    call_id: Name
    approved: bool
    by: Name | None = None
    message: DenialMessage = None
    scope: Literal["call", "turn", "session"] = "call"
    args: OtherArguments = None


class AnswerBody(Strict):
    call_id: Name
    text: Text


class AudienceQuery(Strict):
    audience: WantedAudience = None


class TenantQuery(Strict):
    tenant: Name | None = None


class TurnsQuery(TenantQuery):
    since: Since = None
    personality: Name | None = None
    status: Status | None = None
    cause: Cause | None = None
    metadata: Annotated[Text | None, Meta(description='A JSON object, such as {"rating": "down"}.')] = None


class EventsQuery(TurnsQuery):
    audience: WantedAudience = None
    after: Annotated[Opaque | None, Meta(description="A cursor. `Last-Event-ID` takes precedence.")] = None
    types: Annotated[Opaque | None, Meta(description="Event types, separated by commas.")] = None
    turn: Opaque | None = None
    follow: Annotated[bool, Meta(description="Stay open, and send new events as they are stored.")] = False


class UsageQuery(TurnsQuery):
    by: Annotated[Opaque | None, Meta(description="Any of tenant, model, day and personality, with commas.")] = None
    timezone: Annotated[Name, Meta(description="The IANA name of the zone whose days are meant.")] = "UTC"


class PruneBody(Strict):
    older_than_days: Annotated[float, Meta(ge=0, le=36_500)]
    ignore_sinks: Annotated[list[Name], Meta(description="Retired sinks, not to be waited for.")] = field(
        default_factory=list
    )


class ForgetBody(Strict):
    sender: Name
    tenant: Name | None = None


class RunBody(Struct):
    """AG-UI's RunAgentInput, which that protocol defines in full. It also needs `threadId` and `runId`."""

    messages: Objects
    run_id: Annotated[str, Meta(max_length=512)] = field(default="", name="runId")
    tools: _FewObjects | None = None
    context: _FewObjects | None = None
    resume: _FewObjects | None = None


class RunQuery(Strict):
    personality: Personality = None
    sender: Sender = None


class SessionsQuery(TenantQuery):
    personality: Annotated[Name | None, Meta(description="The one that answers now.")] = None
    sender: Annotated[Name | None, Meta(description="Someone who has started or steered one of its turns.")] = None
    parent: Annotated[Name | None, Meta(description="The session that delegated to it.")] = None
    since: Since = None
    after: Annotated[str | None, Meta(description="The `next` of the previous page.")] = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class TranscriptQuery(AudienceQuery):
    start: Annotated[int, Meta(ge=0, description="The `index` to begin at.")] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 200


class ResumeHeaders(Struct):
    after: LastEventId = field(default="", name="Last-Event-ID")


class KeyHeaders(Struct):
    key: Annotated[Opaque | None, Meta(description="A message sent again with its key runs only once.")] = field(
        default=None, name="Idempotency-Key"
    )


class MessageHeaders(KeyHeaders):
    after: LastEventId = field(default="", name="Last-Event-ID")


class PendingCall(Struct):
    session: str
    tenant: str | None
    turn: str
    sender: str | None
    call_id: str
    parent_id: str | None
    tool: str
    args: dict[str, Any]
    reason: str
    expires: datetime
    kind: Literal["approval", "result"]
    state: Literal["waiting", "approved", "started"]


class PendingList(Struct):
    pending: list[PendingCall]


class LastFiring(Struct):
    due: datetime
    status: str
    reason: str | None
    turn: str | None


class Job(Struct):
    id: str
    session: str
    tenant: str | None
    sender: str | None
    personality: str
    text: str | None
    script: str | None
    wake: bool
    cron: str | None
    timezone: str
    due: datetime | None
    state: str
    created: datetime
    last: LastFiring | None
    fires_here: Annotated[
        bool, Meta(description="False for a job that this server leaves to a bot or to another program.")
    ]


class JobList(Struct):
    jobs: list[Job]


class Result(Struct):
    turn: str
    status: Status
    text: str
    reason: str | None
    cause: str | None
    files: list[File]
    pending: list[PendingCall]


class SentFile(Struct):
    index: int
    name: str | None
    media_type: str
    size: int


class SentFileList(Struct):
    files: list[SentFile]


class SessionSummary(Struct):
    id: str
    tenant: str | None
    parent: str | None
    personality: Annotated[str | None, Meta(description="The one that answers now.")]
    handed_from: Annotated[str | None, Meta(description="Its own personality, if hand-offs have led away from that.")]
    taken_over_by: Annotated[str | None, Meta(description="The person who answers in the model's place.")]
    created: datetime
    updated: datetime
    message_count: int


class SessionList(Struct):
    sessions: list[SessionSummary]
    next: Annotated[str | None, Meta(description="The `after` of the next page, if there is one.")]


class TranscriptMessage(Struct):
    index: int
    role: Literal["user", "assistant", "tool"]
    turn: str | None
    sender: str | None
    sender_name: str | None
    rewound: bool
    text: str
    parts: list[dict[str, Any]]
    files: list[dict[str, Any]]


class Transcript(Struct):
    messages: list[TranscriptMessage]
    next: Annotated[int | None, Meta(description="The `start` of the next page, if there is one.")]


class RecordedRequest(Struct):
    model: str
    session: str
    instructions: str
    context: str
    tools: list[dict[str, Any]]
    messages: list[dict[str, Any]]
    settings: dict[str, Any]


class UsageSum(Struct):
    requests: int
    unpriced_requests: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: Annotated[float | None, Meta(description="Null if the cost of any request is unknown.")]
    priced_cost_usd: Annotated[float, Meta(description="The cost of the requests that have a price.")]


class UsageGroup(UsageSum):
    """It has those of the last four that `by` names."""

    tenant: str | UnsetType | None = UNSET
    model: str | UnsetType = UNSET
    day: str | UnsetType = UNSET
    personality: str | UnsetType | None = UNSET


class UsageTotals(UsageSum):
    groups: Annotated[list[UsageGroup], Meta(description="Empty without `by`.")]


class Pruned(Struct):
    sessions: int
    events: int
    records: int
    spared: Annotated[dict[str, str], Meta(description="Why each of these sessions still has something old.")]
    sinks_behind: list[str]


class Forgotten(Struct):
    sessions: Annotated[list[str], Meta(description="Those that held the sender's words or name.")]
    files: Annotated[list[str], Meta(description="Those of sinks, which keep their copies. A tenant is told of none.")]


class Ok(Struct):
    status: Literal["ok"] = "ok"


class Error(Struct):
    error: str
    message: str
