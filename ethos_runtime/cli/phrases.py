"""How calls, times and amounts are put into words, the same in the terminal and on the page."""

import shlex
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from ..eventlog.usage import UsageSum
from ..events import ToolEnd
from ..providers import Message
from ..text import printable
from ..tools.turn_result import TurnResult

# The argument that best says what a call is about, most telling first.
_SUBJECTS = ("runtime", "command", "pattern", "query", "url", "path", "question", "prompt", "task", "name")


def one_line(text: str, limit: int = 60) -> str:
    line = printable(" ".join(text[: limit * 20].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def subject(tool: str, args: Mapping[str, Any], limit: int = 60) -> str:
    named = (args[name] for name in _SUBJECTS if isinstance(args.get(name), str))
    return one_line(next(named, "python" if tool == "run_code" else "").strip().replace("\n", " ↵ "), limit)


def has_failed(end: ToolEnd) -> bool:
    """A call that is held for a pause is not `ok`, and has not failed either."""
    return not end.ok and end.code != "pending"


def mark(end: ToolEnd) -> str:
    return "✓" if end.ok else "✗" if has_failed(end) else "…"


def why_unfinished(result: TurnResult, session: str) -> str:
    """Why a turn did not complete, and for a paused one how to go on."""
    if result.cause == "held_calls":
        return f"{result.reason} To answer, type /resume in `ethos chat -s {shlex.quote(session)}`."
    return result.detail or f"The turn {result.status}."


def speaker_of(message: Message) -> str:
    return f"{message.role} ({message.sender})" if message.sender else message.role


def duration(milliseconds: float) -> str:
    if milliseconds < 999.5:
        return f"{milliseconds:.1f} ms" if milliseconds < 9.95 else f"{milliseconds:.0f} ms"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{milliseconds / 1000:.1f} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 or cost == 0 else f"${cost:.4f}"


def cost_of(used: UsageSum, spell: Callable[[float], str] = dollars) -> str:
    """A plus sign says that some of the requests had no price."""
    if used.unpriced_requests and used.unpriced_requests == used.requests:
        return "unknown"
    return spell(used.priced_cost_usd) + "+" * bool(used.unpriced_requests)


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def no_changes(path: str | None) -> str:
    if path:
        return f"The latest turn that changed files changed nothing at {path}."
    return "No file has been changed by the file tools or a script. Shell commands are not covered."


def works_elsewhere(workspace: Path) -> str:
    return f"This session works in {workspace}. To move it here, add `-w .`."
