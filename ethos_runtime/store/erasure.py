"""What erasing takes and what it leaves."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import attrs
from attrs import evolve

from ..events import Event, Steer, TurnStart
from ..providers import Message, Text
from .contract import NotePiece
from .kinds import STATE
from .records import StoredRecord

ERASED = "[erased]"
_REST_ERASED = "[The rest of that turn was erased. It was dealt with, so do not act on it again.]"
# These describe the run, not what was said in it. A text field that is not listed goes, so a new one is safe.
_KEPT = frozenset(
    {*attrs.fields_dict(Event), "blocked_by", "call_id", "cause", "code", "kind", "media_type", "model"}
    | {
        "action",
        "continues",
        "expires",
        "origin",
        "outcome",
        "parent",
        "parent_id",
        "personality",
        "resumes",
        "scope",
        "status",
        "target",
        "to",
        "tool",
        "traceparent",
        "finish_reason",
        "next_model",
    }
)
_PEOPLE = ("sender", "by")


def erase_event(event: Event) -> Event:
    """The event without its content. Its place in the log, its ids and its numbers stay."""
    blanks: dict[str, Any] = {}
    for name, value in attrs.asdict(event, recurse=False).items():
        if name in _PEOPLE:
            blanks[name] = None
        elif name not in _KEPT and isinstance(value, str | dict | list):
            blanks[name] = ERASED if isinstance(value, str) else type(value)()
    return evolve(event, **blanks)


def turns_to_erase(events: Iterable[Event], sender: str, speakers: Iterable[StoredRecord] = ()) -> set[str] | None:
    """The turns of one session that hold the sender's words, or None if nobody else's would be left.

    Only the session's `turn_start` and `steer` events are needed, and its `speaker` records.
    """
    said = [(event.turn, event.sender) for event in what_was_said(events)]
    said += [(record.turn, record.sender) for record in speakers if record.turn]
    theirs = {turn for turn, speaker in said if speaker == sender}
    return theirs if any(turn not in theirs or speaker not in (None, sender) for turn, speaker in said) else None


def is_anothers(said: Event | Message, sender: str | None) -> bool:
    """Whether this is what someone else wrote, in a turn that is erased for the sender's sake."""
    is_written = said.role == "user" if isinstance(said, Message) else isinstance(said, TurnStart | Steer)
    return sender is not None and is_written and getattr(said, "sender", None) not in (None, sender)


def messages_left(messages: Sequence[Message], sender: str | None) -> list[Message | None]:
    """What stands in the place of each message of the erased turns, if anything does.

    A request that seemed to have had no answer might be acted on again, so a turn that keeps one ends with a note.
    """
    left = [message if is_anothers(message, sender) else None for message in messages]
    last_of = {message.turn: index for index, message in enumerate(messages)}
    for turn in {message.turn for message in left if message}:
        if left[last_of[turn]] is None:
            left[last_of[turn]] = Message(role="user", origin="runtime", parts=(Text(text=_REST_ERASED),), turn=turn)
    return left


def what_was_said(events: Iterable[Event]) -> list[TurnStart | Steer]:
    """The events in which someone spoke, but for those that are erased."""
    return [
        event for event in events if isinstance(event, TurnStart | Steer) and (event.sender or event.text != ERASED)
    ]


def erase_state(state: Mapping[str, Any], sender: str) -> dict[str, Any]:
    """What is left of a session's state once a sender is forgotten. A key that is not known goes."""
    kept = {}
    for name, value in state.items():
        match STATE[name].erasure if name in STATE else "erased":
            case "stays":
                kept[name] = value
            case "name_erased":
                kept[name] = [ERASED if person == sender else person for person in value]
            case "values_erased":
                kept[name] = dict.fromkeys(value, ERASED)
    return kept


def revise_note(old: Iterable[NotePiece], new: NotePiece) -> list[NotePiece]:
    """The pieces of a note that is replaced by `new`. A line that it had already keeps its origin."""
    origins = {line.strip(): (piece.session, piece.turn) for piece in old for line in piece.text.splitlines()}
    runs = groupby(new.text.splitlines(keepends=True), lambda line: origins.get(line.strip(), (new.session, new.turn)))
    return [evolve(new, text="".join(lines), session=session, turn=turn) for (session, turn), lines in runs]
