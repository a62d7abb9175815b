"""What bash and the monitors have in common."""

import os
from contextlib import suppress

from ...text import to_json
from ...tools import ToolError
from ..arguments import Context
from ..files import require_directory


def working_folder(ctx: Context, command: str, cwd: str) -> str:
    """Where the command is to run, once it and the folder have been checked."""
    folder = ctx.files.confine(cwd)
    require_directory(folder, cwd)
    if "\0" in command:
        raise ToolError("invalid_input", "A command cannot hold a NUL character.")
    return folder


def signal_group(group: int, number: int) -> bool:
    """Whether the group still had a member to signal."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        return True
    return False


def escaped_size(text: str) -> int:
    """The bytes that a text takes inside a JSON string."""
    return len(to_json(text).encode()) - 2
