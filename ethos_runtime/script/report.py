"""Turns a finished script into the one result that enters the conversation."""

from collections.abc import Callable

from attrs import define, frozen

from ..text import TRUNCATED, clip
from ..tools import ToolResult
from .limits import MAX_CALLS, MAX_RESULT_CHARS


@define(kw_only=True)
class CallRecord:
    number: int
    tool: str
    subject: str = ""
    outcome: str = "not run"

    def note_start(self, args: object, mask: Callable[[str], str]) -> None:
        self.outcome = "interrupted, outcome unknown"
        if isinstance(args, dict):
            first = next((value for value in args.values() if isinstance(value, str)), "")
            self.subject = mask(first[:4000])[:40]

    def __str__(self) -> str:
        return f"#{self.number} {self.tool[:64]}({self.subject}): {self.outcome}"


@frozen(kw_only=True)
class Outcome:
    """`failure` is a code and a message. The output is already masked."""

    failure: tuple[str, str] | None
    stdout: str
    stderr: str
    calls: list[CallRecord]


def report(outcome: Outcome) -> ToolResult:
    stdout, stderr = outcome.stdout.rstrip("\n"), outcome.stderr.rstrip("\n")
    if outcome.failure is None:
        out, err = _share(stdout, stderr, MAX_RESULT_CHARS - (len("\n[stderr]\n") if stderr else 0))
        text = "\n".join(part for part in (out, err and f"[stderr]\n{err}") if part)
        return ToolResult(text=text if text.strip() else "(no output)", value=outcome.stdout)

    # Which calls ran matters most here: the model must not repeat a write that already happened.
    calls = "; ".join(map(str, outcome.calls[:MAX_CALLS]))
    if (refused := len(outcome.calls) - MAX_CALLS) > 0:
        calls += f"; {refused} more past the cap"
    code, message = outcome.failure
    room = MAX_RESULT_CHARS
    while True:  # JSON escapes take room too, so shrink until the envelope fits
        listed = _shorten(calls, room // 2)
        out, err = _share(stdout, stderr, room - len(listed))
        details = {"stdout": out, "stderr": err, "calls": listed}
        result = ToolResult.failure(code, clip(message, 1000), **{key: text for key, text in details.items() if text})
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
