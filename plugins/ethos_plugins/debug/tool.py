"""The `get_session_events` tool: the caller's own event log."""

import json
from collections import deque
from typing import Annotated, Any

from msgspec import Meta

from ethos_runtime import ToolContext, ToolResult, tool
from ethos_runtime.events import Event, event_to_dict

_SAME_FOR_ALL = ("v", "session", "tenant", "cursor")
_STRING_CHARS = 2_000
_PAGE_CHARS = 30_000


@tool(toolset="debug", read_only=True, data=list[dict[str, Any]])
async def get_session_events(
    ctx: ToolContext[Any],
    types: Annotated[list[Annotated[str, Meta(max_length=64)]], Meta(max_length=20)] | None = None,
    after_seq: Annotated[int, Meta(ge=0, lt=2**31)] | None = None,
    limit: Annotated[int, Meta(ge=1, le=500)] = 50,
) -> ToolResult:
    """This session's event log as JSON Lines, with the calls that scripts made. By default, the latest events.

    Args:
        types: Only these, such as tool_start, tool_end, usage, notice or turn_end.
        after_seq: Read forwards from this seq instead; 0 is the start.
    """
    forwards = after_seq is not None
    found: deque[Event] = deque(maxlen=limit + 1)  # the extra one shows that there are more
    async for event in ctx.events(after_seq=after_seq or 0, types=types or None):
        found.append(event)
        if forwards and len(found) > limit:
            break

    records: list[dict[str, Any]] = []
    room = _PAGE_CHARS
    for event in list(found if forwards else reversed(found))[:limit]:
        record = _record(event)
        if (room := room - len(_line(record))) < 0 and records:
            break
        records.append(record)
    records.sort(key=lambda record: record["seq"])
    value = text = "\n".join(map(_line, records))
    if len(records) < len(found):
        more = f"after_seq={records[-1]['seq']} continues" if forwards else "after_seq=0 reads from the start"
        text += f"\n[There are more events; {more}.]"
    return ToolResult(text=text or "(no events)", value=value, data=records)


def _record(event: Event) -> dict[str, Any]:
    return {
        name: f"{value[:_STRING_CHARS]}[truncated]" if isinstance(value, str) and len(value) > _STRING_CHARS else value
        for name, value in event_to_dict(event).items()
        if name not in _SAME_FOR_ALL and value is not None
    }


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False, separators=(",", ":"))
