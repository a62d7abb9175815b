"""Which changes need approval."""

from ...tools import ToolCall
from ..arguments import named_paths


def touches_git(call: ToolCall) -> str | None:
    """Hooks and settings under .git run as commands on the host."""
    if call.args.get("dry_run"):
        return None
    files = call.files
    for path in [call.args["destination"]] if call.tool == "copy" else named_paths(call.tool, call.args):
        absolute = files.absolute(path)
        if any(".git" in files.display(form).casefold().split("/") for form in (absolute, files.real(absolute))):
            return f"{call.tool} would change a file under .git"
    return None
