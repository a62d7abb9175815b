"""Which changes need approval."""

from ...tools import ToolCall


def touches_git(call: ToolCall) -> str | None:
    """Hooks and settings under .git run as commands on the host."""
    if call.args.get("dry_run"):
        return None
    files = call.files
    for path in [path for path, access in call.named_paths if access != "read"]:
        absolute = files.absolute(path)
        if any(".git" in files.display(form).casefold().split("/") for form in (absolute, files.real(absolute))):
            return f"{call.tool} would change a file under .git"
    return None
