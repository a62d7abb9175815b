"""An event as one line for people. No text in it can start a second line or drive a terminal."""

from ... import events
from ...events import Event, event_to_dict
from ...text import to_json
from ...tools.result import failure_message
from ..phrases import count, dollars, duration, mark, one_line, subject

_TEXT_CHARS = 200
_PATHS_SHOWN = 5


def readable(event: Event) -> str:
    position = one_line(event.cursor or "-", 200)
    time = event.time.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    about = one_line(summary(event), _TEXT_CHARS)
    return f"{position:>5}  {time}  {one_line(event.session, 512)}  {one_line(event.type):<16}  {about}".rstrip()


def summary(event: Event) -> str:
    match event:
        case events.TurnStart():
            who = ", ".join(filter(None, [event.personality, event.model, event.sender and f"from {event.sender}"]))
            return f"[{who}] {event.text}"
        case events.MessageEvent() if event.sender or event.sender_name:
            return f"[from {event.sender or event.sender_name}] {event.text}"
        case events.MessageEvent() | events.Steer() | events.TextDelta() | events.ThinkingDelta():
            return event.text
        case events.ToolStart():
            return f"{_number(event)}{event.tool} {_about(event)}"
        case events.ToolEnd():
            outcome = (
                count(event.result_chars, "character") if event.ok else f"{event.code}: {failure_message(event.result)}"
            )
            outcome = ". ".join([outcome, *event.notes])
            return f"{_number(event)}{mark(event)} {event.tool} {duration(event.duration_ms)}, {outcome}"
        case events.FileAccess():
            others = f" and {len(event.paths) - _PATHS_SHOWN:,} more" if event.paths[_PATHS_SHOWN:] else ""
            return f"{event.action} {', '.join(event.paths[:_PATHS_SHOWN])}{others}"
        case events.ToolProgress():
            return f"{event.tool}: {event.message}"
        case events.ApprovalRequest():
            return f"{event.reason}: {_about(event)}"
        case events.ApprovalResult():
            return f"{'approved' if event.approved else 'denied'} ({event.by or event.cause}){_edit(event)}"
        case events.PendingEvent():
            return f"{event.tool} {_about(event)}: {event.reason} (until {event.expires})"
        case events.PendingEnd():
            by = f" ({event.by})" if event.by else ""
            return f"{event.tool}: {event.outcome.replace('_', ' ')}{by}{_edit(event)}"
        case events.Question():
            return f"{event.question} [{' / '.join(event.options)}]" if event.options else event.question
        case events.Answer():
            return f"none ({event.cause})" if event.text is None else event.text
        case events.AttachmentEvent():
            return f"{event.name or 'a file'} ({event.media_type}, {count(event.size, 'byte')})"
        case events.UsageEvent():
            cost = "" if event.cost_usd is None else f", {dollars(event.cost_usd)}"
            tokens = f"{event.input_tokens:,} in, {event.output_tokens:,} out"
            step = f" (step {event.step} of {event.turn})" if event.step else ""
            return f"{event.model} {duration(event.duration_ms)}, {tokens}{cost}{step}"
        case events.Notice():
            return f"{event.kind}: {event.message}"
        case events.Annotation():
            return f"{event.target}: {to_json(event.metadata)}"
        case events.Handoff():
            return f"{event.personality} to {event.to}{event.note and ': '}{event.note}"
        case events.TakeOver() | events.HandBack():
            return f"by {event.by or 'a person'}"
        case events.TurnEnd():
            return f"{event.status}: {event.reason}" if event.reason else event.status
    return to_json(event.fields if isinstance(event, events.UnknownEvent) else event_to_dict(event))


def _about(event: events.ToolStart | events.ApprovalRequest | events.PendingEvent) -> str:
    return subject(event.tool, event.args, _TEXT_CHARS) or to_json(event.args)


def _edit(event: events.ApprovalResult | events.PendingEnd) -> str:
    return "" if event.args is None else f" with {to_json(event.args)}"


def _number(event: events.ToolStart | events.ToolEnd) -> str:
    return f"#{event.call_id.rpartition('#')[2]} " if event.parent_id else ""
