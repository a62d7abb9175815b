"""What happens to a result between the tool and whoever reads it: masking, bounds and notes."""

from collections.abc import Sequence

from attrs import evolve

from ..text import bound_bytes, clip, map_strings
from .arguments import UnknownKey, name_unknown
from .definition import Tool
from .result import ToolResult
from .scope import Scope

_ERROR_CHARS = 16_000


def tell_of(ignored: Sequence[UnknownKey], result: ToolResult, scope: Scope) -> ToolResult:
    """Name the ignored arguments. This follows the bound, which would cut the note off."""
    if not ignored:
        return result
    note = scope.masker.mask(f"[{name_unknown(ignored)}: ignored.]")
    meta = {**result.meta, "ignored_arguments": note}
    if result.is_error:  # the envelope must stay JSON
        failure = ToolResult.failure(result.code or "", f"{result.error} {note}", **(result.data or {}))
        return evolve(result, text=failure.text, meta=meta)
    return evolve(result, text=f"{result.text}\n{note}", meta=meta)


def finish(result: ToolResult, tool: Tool | None, scope: Scope) -> ToolResult:
    """Mask, then bound, what a model or a log will see. A script's `value` and `data` stay exact."""
    mask, chars = scope.masker.mask, tool.max_result_chars if tool else None
    limit = scope.policy.files.options.max_output_bytes
    if result.is_error:
        code, message = result.code or "execution_failed", mask(result.error or "")
        details = map_strings(result.data, mask) if isinstance(result.data, dict) else {}
        failure = ToolResult.failure(code, message, **details)
        # The envelope must stay JSON, so it is the message that gets cut.
        room = chars or min(limit, _ERROR_CHARS)
        kept = room
        while len(failure.text) > room and kept and not (tool and tool.bounds_itself and details):
            failure, kept = ToolResult.failure(code, clip(message, kept)), kept * 3 // 4
        return evolve(failure, meta=result.meta)
    text = mask(result.text)
    if chars:
        text = clip(text, chars)
    elif not (tool and tool.bounds_itself):
        text = bound_bytes(text, limit)
    return result if text == result.text else evolve(result, text=text)
