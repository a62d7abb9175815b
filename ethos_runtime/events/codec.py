"""The JSON form of events."""

import re
from collections.abc import Mapping
from datetime import datetime
from operator import attrgetter
from typing import Any

import attrs

from ..errors import Cause
from . import types
from .types import Event, UnknownEvent

EVENT_TYPES: dict[str, type[Event]] = {
    attrs.fields(cls).type.default: cls
    for cls in vars(types).values()
    if isinstance(cls, type) and issubclass(cls, Event) and cls not in (Event, UnknownEvent)
}
_PLUGIN_TYPE = re.compile(r"(?=.{3,100}\Z)[A-Za-z][\w-]*(?:\.[\w-]+)+", re.ASCII)
_COMMON = tuple(attrs.fields_dict(Event))
_NAMES: dict[type[Event], tuple[str, ...]] = {
    cls: _COMMON + tuple(name for name in attrs.fields_dict(cls) if name not in _COMMON) for cls in EVENT_TYPES.values()
}
_NAMES[UnknownEvent] = _COMMON
_VALUES = {cls: attrgetter(*names) for cls, names in _NAMES.items()}
_OLD_REASONS: dict[Cause, str] = {
    "cut_off": "The turn was cut off",
    "shutdown": "The runtime was closed|The scheduler was stopped",
    "refusal": "Stopped: the model refused",
    "output_limit": "Stopped: the model reached its output limit",
    "no_answer": "Stopped: the model (gave a blank|wrote a tool call)",
    "step_limit": r"Stopped: hit \d+-step",
    "call_limit": r"Stopped: hit \d+-tool-call",
    "cost_limit": "Stopped: hit the .* cost cap",
}
_CAUSE_BY_STATUS: dict[str, Cause] = {
    "paused": "held_calls",
    "halted": "guard",
    "cancelled": "cancelled",
    "failed": "error",
}


def is_plugin_type(name: object) -> bool:
    """A plugin's types have a dot in them, and the runtime's own never will."""
    return isinstance(name, str) and _PLUGIN_TYPE.fullmatch(name) is not None


def event_to_dict(event: Event) -> dict[str, Any]:
    """The JSON form of an event, as stores, sinks and the server give it."""
    cls = type(event) if type(event) in _NAMES else UnknownEvent
    record = dict(zip(_NAMES[cls], _VALUES[cls](event), strict=False))
    record["time"] = event.time.isoformat("T", "microseconds").replace("+00:00", "Z")
    for name in ("tenant", "seq", "cursor"):
        if record[name] is None:
            del record[name]
    return record | event.fields if isinstance(event, UnknownEvent) else record


def event_from_dict(record: Mapping[str, Any]) -> Event:
    """Unknown fields are dropped, and an unknown type becomes an UnknownEvent."""
    cls = EVENT_TYPES.get(record["type"], UnknownEvent)
    known = {name: record[name] for name in _NAMES[cls] if name in record}
    known["time"] = datetime.fromisoformat(record["time"])
    if cls is UnknownEvent:
        known["fields"] = {name: value for name, value in record.items() if name not in _COMMON}
    elif record["type"] == "turn_end" and "cause" not in record:
        known["cause"] = _cause_in_old_event(record["status"], record.get("reason") or "")
    return cls(**known)


def _cause_in_old_event(status: str, reason: str) -> Cause | None:
    """Before 0.3, only the reason's words said why a turn had ended."""
    for cause, words in _OLD_REASONS.items():
        if re.match(words, reason):
            return cause
    return _CAUSE_BY_STATUS.get(status)
