"""The two events of a call."""

from typing import Any, TypedDict

from ...events import Audience, ToolEnd, ToolStart
from ...text import clip
from ..preview import preview_args, preview_result
from ..result import ToolResult
from ..scope import Scope


class _Header(TypedDict):
    """What a call's two events have in common."""

    call_id: str
    parent_id: str | None
    tool: str
    audience: Audience


class CallLog:
    """Gives one call exactly one `tool_start` and one `tool_end`. `parent_id` is for the call of a script."""

    def __init__(self, scope: Scope, name: str, call_id: str, parent_id: str | None, args: object) -> None:
        self._scope, self._tool, self._started = scope, scope.policy.tools.get(name), False
        audience = "internal" if parent_id else self._tool.audience if self._tool else "user"
        self._header = _Header(call_id=call_id, parent_id=parent_id, tool=clip(name, 100), audience=audience)
        # As far as they may be logged.
        self.args = args

    def start(self, args: object, preview: dict[str, Any] | None = None) -> None:
        self.args, self._started = args, True
        self._scope.recorder.emit(ToolStart, args=preview or preview_args(args, self._scope.masker), **self._header)

    def end(self, result: ToolResult, blocked_by: str | None, seconds: float) -> None:
        if not self._started:
            self.start(self.args)
        masker = self._scope.masker
        seen = result.value if self._header["parent_id"] and not result.is_error else result.text
        # Any other tool's `meta` is its author's own.
        notes = result.meta.get("notes", ()) if self._tool and self._tool.effect.runs_script else ()
        self._scope.recorder.emit(
            ToolEnd,
            ok=not result.is_error,
            code=result.code,
            blocked_by=blocked_by,
            duration_ms=round(seconds * 1000, 3),
            result=preview_result(seen, masker),
            result_chars=len(seen),
            notes=[masker.mask_event(note) for note in notes],
            **self._header,
        )
