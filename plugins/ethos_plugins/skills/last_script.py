"""The session's latest script, kept whole in its stored state for `skill_save`. The event log has only a preview."""

from collections.abc import Mapping
from typing import Any

from ethos_runtime import ToolContext, ToolError

_KEY = "skills.last_script"
_MAX_CHARS = 50_000
# The arguments of run_code that a later run may need as well.
OPTIONS = ("args", "packages", "write", "files", "max_calls", "timeout_ms")


def record(ctx: ToolContext[Any], args: Mapping[str, Any], *, succeeded: bool) -> None:
    kept = {name: args[name] for name in ("runtime", "code", *OPTIONS) if args.get(name)}
    if obstacle := _obstacle(ctx, args, len(str(kept)), succeeded):
        kept = {"obstacle": obstacle}
    if kept != ctx.session_state.get(_KEY):  # a job that repeats its script need not store it, and the old one, again
        ctx.remember(_KEY, kept)


def recall(session_state: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments of the latest run_code call. Raises ToolError if it cannot be saved."""
    if (script := session_state.get(_KEY)) is None:
        raise ToolError("not_found", "No script has run in this session. Run one with run_code, and then save it.")
    if "obstacle" in script:
        raise ToolError("invalid_input", f"The latest script cannot be saved, as {script['obstacle']}.")
    return dict(script)


def _obstacle(ctx: ToolContext[Any], args: Mapping[str, Any], size: int, succeeded: bool) -> str | None:
    if args.get("script"):
        return "it is part of a skill already. To change it, run the new version as `code`"
    if not succeeded or not args.get("code"):
        return "it failed. Correct it and run it again"
    if args.get("keep"):
        return "it may depend on kept variables. Run it again without `keep`"
    if size > _MAX_CHARS:
        return f"it is over {_MAX_CHARS:,} characters with its arguments. Shorten it"
    if any(ctx.mask(text) != text for text in (args["code"], *(args.get("args") or ()))):
        return "it holds a secret. Take that out and run it again"
    return None
