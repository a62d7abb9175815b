"""Shows a turn's progress on stderr, and asks for approvals there."""

import asyncio
import sys

from ..events import Event, MessageEvent, Notice, ToolEnd, ToolProgress, ToolStart
from ..text import to_json
from ..tools import Approval, Approver, ToolCall
from .output import note


class Progress:
    """One chip per call. A script's inner calls show only when `verbose` is on."""

    def __init__(self, *, verbose: bool = False, chips: bool = True) -> None:
        self.verbose, self._chips = verbose, chips
        self._labels: dict[str, str] = {}

    def show(self, event: Event) -> None:
        if line := self.line(event):
            note(line)

    def line(self, event: Event) -> str | None:
        if event.audience == "internal" and not self.verbose:
            return None
        match event:
            case ToolStart(tool="run_code"):
                self._labels[event.call_id] = f"run_code ({event.args.get('runtime', 'python')})"
            case ToolEnd() if self._chips or event.parent_id:
                label = self._labels.pop(event.call_id, event.tool)
                indent = f"    #{event.call_id.rpartition('#')[2]} " if event.parent_id else "  "
                outcome = "" if event.ok else f" {event.code}"
                return f"{indent}{'✓' if event.ok else '✗'} {label} {event.duration_ms / 1000:.1f}s{outcome}"
            case ToolProgress():
                return f"  · {event.tool}: {event.message}"
            case MessageEvent(final=False):
                return event.text
            case Notice():
                return f"  · {event.message}"
        return None


def approver(yes: bool) -> Approver | None:
    if yes:
        return lambda call, reason: Approval(True, by="--yes")
    return _ask if sys.stdin.isatty() and sys.stderr.isatty() else None


async def _ask(call: ToolCall, reason: str) -> Approval:
    note(f"{reason}: {to_json(call.args)}\nAllow? [y]es, [n]o, [a]ll {call.tool} calls this turn")
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)  # unlike input() in a thread, this can be cancelled
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    answer = sys.stdin.readline().strip().lower()
    everything = answer in ("a", "all")
    return Approval(everything or answer in ("y", "yes"), by="terminal", scope="turn" if everything else "call")
