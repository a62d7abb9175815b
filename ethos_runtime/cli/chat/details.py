"""What the chat shows beneath a call's chip: a short diff for an edit, and the list for a todo tool."""

from ...text import printable
from ...tools import ToolCall, ToolResult
from ..phrases import count
from ..preview import Preview

_DIFF_LINES = 12
_LINE_CHARS = 200


class Details:
    """A watcher, since events hold only a preview of a result. It keeps each detail until the chip is shown."""

    name = "chat"
    only_calls = True
    only_observes = True

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str], Preview] = {}

    def ignores(self, call: ToolCall) -> bool:
        return call.parent_id is not None

    def after_call(self, call: ToolCall, result: ToolResult) -> None:
        if call.parent_id or result.is_error:
            return
        if call.toolset == "todo":
            self._waiting[call.turn, call.id] = Preview("text", printable(result.text))
        elif call.effect.on == "files" and (diff := _diff_of(call, result)):
            self._waiting[call.turn, call.id] = Preview("diff", _shortened(diff))

    def take(self, turn: str, call_id: str) -> Preview | None:
        return self._waiting.pop((turn, call_id), None)

    def clear(self) -> None:
        """Those of delegated turns are never shown."""
        self._waiting.clear()


def _diff_of(call: ToolCall, result: ToolResult) -> str:
    if call.tool == "apply_patch":
        return str(call.args.get("patch", ""))
    if call.tool == "write_file" and isinstance(result.data, dict) and result.data.get("created"):
        return "\n".join(f"+{line}" for line in str(call.args["content"]).splitlines())
    diff = str(result.meta.get("diff", ""))
    # The chip has named the file already.
    return diff.split("\n", 2)[-1] if call.tool != "replace" else diff


def _shortened(diff: str) -> str:
    lines = diff.splitlines()
    shown = [line if len(line) <= _LINE_CHARS else f"{line[:_LINE_CHARS]}…" for line in lines[:_DIFF_LINES]]
    if hidden := len(lines) - len(shown):
        shown.append(f"… {count(hidden, 'more line')}; /diff shows all")
    return printable("\n".join(shown))
