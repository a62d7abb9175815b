"""What `ethos script` and `ethos tools call` share: one call, printed as the model would get it."""

import shlex
import sys

from ..runtime import Runtime
from ..text import from_json
from ..tools import ToolResult
from ..tools.files.confinement import STATE_DIRECTORY
from .options import chosen_session
from .output import note, say, say_json
from .phrases import why_unfinished
from .progress import Progress, approver, follow


async def call_and_print(
    runtime: Runtime,
    name: str,
    args: object,
    *,
    session: str | None,
    yes: bool,
    as_json: bool,
    verbose: bool = False,
) -> int:
    handle = chosen_session(runtime, session)
    # Asked for first, so that a setup problem is exit status 2 and not a failed call.
    policy = await runtime.policy((await handle.profile()).personality)
    progress = Progress(verbose=verbose, chips=False)
    async with handle.call(name, args, approve=approver(yes)) as turn:
        await follow(turn, progress.show)
    result: ToolResult | None = turn.result.output
    notes = result.meta.get("notes", ()) if result and name == "run_code" else ()
    if result and as_json:
        say_json({key: getattr(result, key) for key in ("is_error", "code", "text", "value", "data")})
    elif result and result.is_error and name == "run_code" and sys.stdout.isatty():
        say(_failure_in_lines(result.text))
    elif result:
        say(result.text.removesuffix(result.meta.get("ending", "") if notes else ""))
    if result and result.is_error and name == "run_code" and not (as_json or sys.stdout.isatty()):
        note(_failure_in_lines(result.text, with_output=False))  # or only the file or the pipe would know why
    if result and result.code == "not_available" and name not in policy.tools:
        note(f"ethos: Add the tool to the toolset of {policy.personality}, or choose another personality with -p.")
    for text in notes:
        note(f"ethos: {text}")
    if notes and result and isinstance(result.data, dict) and _has_changed_files(result.data):
        undo = f"ethos sessions undo {shlex.quote(handle.id)}"
        note(f"ethos: `{undo}` takes that back. The old contents are kept in {STATE_DIRECTORY}.")
    for file in turn.result.attachments:
        note(f"ethos: sent {file.name or 'a file'} ({file.media_type}, {len(file.data):,} bytes)")
    if turn.result.reason:
        note(f"ethos: {why_unfinished(turn.result, handle.id)}")
    return 0 if result and not result.is_error and turn.result.status == "completed" else 1


def _failure_in_lines(text: str, *, with_output: bool = True) -> str:
    """A failed script's JSON as a person reads it, with the traceback in lines. The notes are shown apart."""
    try:
        failure = from_json(text)
    except ValueError:  # middleware may have rewritten it
        return text
    if not isinstance(failure, dict) or "message" not in failure:
        return text
    calls = failure.get("calls") and f"Calls: {failure['calls']}"
    parts = (with_output and failure.get("stdout"), failure.get("stderr"), calls, failure["message"])
    return "\n".join(str(part) for part in parts if part)


def _has_changed_files(data: dict[str, object]) -> bool:
    return not data.get("dry_run") and any(map(data.get, ("created", "changed", "removed", "moved")))
