"""Events: their classes, their JSON form and their consumers."""

from .codec import event_from_dict, event_to_dict
from .reading import read_jsonl
from .schema import event_schema
from .sinks import Sink
from .types import (
    Answer,
    ApprovalRequest,
    ApprovalResult,
    AttachmentEvent,
    Audience,
    Event,
    MessageEvent,
    Notice,
    Question,
    Status,
    Steer,
    TextDelta,
    ThinkingDelta,
    ToolEnd,
    ToolProgress,
    ToolStart,
    TurnEnd,
    TurnStart,
    UnknownEvent,
    UsageEvent,
    audiences_within,
)

__all__ = [
    "Answer",
    "ApprovalRequest",
    "ApprovalResult",
    "AttachmentEvent",
    "Audience",
    "Event",
    "MessageEvent",
    "Notice",
    "Question",
    "Sink",
    "Status",
    "Steer",
    "TextDelta",
    "ThinkingDelta",
    "ToolEnd",
    "ToolProgress",
    "ToolStart",
    "TurnEnd",
    "TurnStart",
    "UnknownEvent",
    "UsageEvent",
    "audiences_within",
    "event_from_dict",
    "event_schema",
    "event_to_dict",
    "read_jsonl",
]
