"""Turns a finished script into the one result that enters the conversation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import define, evolve

from ..text import TRUNCATED, clip
from ..tools import ToolResult
from .limits import MAX_RESULT_CHARS

_NOTE_CHARS = 4_500


@define(kw_only=True)
class CallRecord:
    """One call of a script's. `code` is empty unless the call has failed."""

    number: int
    tool: str
    subject: str = ""
    outcome: str = "not run"
    code: str = ""

    def note_start(self, args: object, mask: Callable[[str], str]) -> None:
        self.outcome = "interrupted, outcome unknown"
        if isinstance(args, dict):
            first = next((value for value in args.values() if isinstance(value, str)), "")
            self.subject = mask(first[:4000])[:40]

    def end(self, code: str | None) -> None:
        self.outcome, self.code = code or "ok", code or ""

    def __str__(self) -> str:
        return f"#{self.number} {self.tool[:64]}({self.subject}): {self.outcome}"


class Failure(NamedTuple):
    code: str
    message: str


@define(kw_only=True)
class ScriptOutcome:
    """All that there is to say of a finished script. The output and the notes are already masked."""

    failure: Failure | None
    stdout: str
    stderr: str
    calls: Sequence[CallRecord]
    # How many calls failed with each code.
    failed_calls: Mapping[str, int]
    notes: list[str]
    # The paths that were created, changed, removed and moved, and a sentence on them if that was applied.
    changes: dict[str, Any] | None = None
    summary: str | None = None


def report(outcome: ScriptOutcome) -> ToolResult:
    shortfalls = list(outcome.notes)
    if failed := outcome.failed_calls:
        counts = ", ".join(f"{number} {code}" for code, number in failed.items())
        shortfalls.append(f"{sum(failed.values())} of the script's tool calls failed: {counts}.")
    if outcome.failure:
        notes = _fitting(shortfalls)
        return evolve(_envelope(outcome, outcome.failure, notes), meta={"notes": notes})
    notes = _fitting([outcome.summary, *shortfalls] if outcome.summary else shortfalls)
    ending = _as_lines(notes)
    meta = {"notes": notes, "ending": ending, "fell_short": bool(shortfalls)}
    stdout, stderr = outcome.stdout.rstrip("\n"), outcome.stderr.rstrip("\n")
    room = MAX_RESULT_CHARS - len(ending) - (len("\n[stderr]\n") if stderr else 0)
    out, err = _share(stdout, stderr, room)
    text = "\n".join(part for part in (out, err and f"[stderr]\n{err}") if part)
    text = (text if text.strip() else "(no output)") + ending
    return ToolResult(text=text, value=outcome.stdout, data=outcome.changes, meta=meta)


def _as_lines(notes: Sequence[str]) -> str:
    return "".join(f"\n[note] {note}" for note in notes)


def _fitting(notes: Sequence[str]) -> list[str]:
    if sum(map(len, notes)) <= _NOTE_CHARS:
        return list(notes)
    return [clip(note, _NOTE_CHARS // len(notes)) for note in notes]


def _envelope(outcome: ScriptOutcome, failure: Failure, notes: Sequence[str]) -> ToolResult:
    stdout, stderr = outcome.stdout.rstrip("\n"), outcome.stderr.rstrip("\n")
    # Which calls ran matters most here: the model must not repeat a write that already happened.
    calls = "; ".join(map(str, outcome.calls))
    room = MAX_RESULT_CHARS
    while True:  # JSON escapes take room too, so shrink until the envelope fits
        listed, noted = _shorten(calls, room // 2), _shorten(" ".join(notes), room // 2)
        out, err = _share(stdout, stderr, room - len(listed) - len(noted))
        details = {"stdout": out, "stderr": err, "calls": listed, "notes": noted}
        message = clip(failure.message, 1000)
        result = ToolResult.failure(failure.code, message, **{key: text for key, text in details.items() if text})
        if len(result.text) <= MAX_RESULT_CHARS:
            return result
        room = min(room - 1, room * MAX_RESULT_CHARS // len(result.text))


def _share(stdout: str, stderr: str, room: int) -> tuple[str, str]:
    """Each stream gets half of the room, and whatever the other does not need."""
    stderr = _shorten(stderr, max(room // 2, room - len(stdout)))
    return _shorten(stdout, room - len(stderr)), stderr


def _shorten(text: str, limit: int) -> str:
    """The head and the tail: totals and tracebacks come last."""
    if len(text) <= limit:
        return text

    def marker(cut: int) -> str:
        return f"\n{TRUNCATED} {cut} characters cut\n"

    kept = max(0, limit - len(marker(len(text))))
    head = kept * 2 // 3
    return text[:head] + marker(len(text) - kept) + text[len(text) - (kept - head) :]
