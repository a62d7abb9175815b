"""What the tools that run commands have in common."""

import os
import subprocess
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from ...text import to_json
from ...tools import Tool, ToolError
from ...tools.files.confinement import require_directory
from ..arguments import Context, refuse_lookalike

# Nobody is there to answer a program that waits. Git's editor accepts the message that git proposes; others fail.
UNATTENDED = {
    **dict.fromkeys(("GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("EDITOR", "VISUAL", "HGEDITOR", "SVN_EDITOR", "GH_EDITOR", "KUBE_EDITOR"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "AWS_PAGER", "SYSTEMD_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # when it is empty, git tries neither core.askPass nor SSH_ASKPASS
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
}


def _find_shell() -> str:
    paths = (os.path.join(folder, "bash") for folder in (*os.get_exec_path(), "/bin") if os.path.isabs(folder))
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "/bin/sh")


SHELL = _find_shell()


def naming_the_shell(tool: Tool) -> Tool:
    """The tool, with the shell's name in place of `{shell}` in its description."""
    name = "bash" if SHELL.endswith("bash") else "POSIX sh (bash is not installed)"
    return evolve(tool, description=tool.description.replace("{shell}", name))


@frozen
class Launch:
    """How to start one command: the program with its arguments, and the keywords for `Popen`."""

    arguments: list[str]
    options: dict[str, Any]


def host_launch(ctx: Context, command: str, folder: str, variables: dict[str, str]) -> Launch:
    """The command gets the host's environment without its secrets."""
    environment = ctx.environment() | UNATTENDED | variables
    return Launch([SHELL, "-c", command], {"stdin": subprocess.DEVNULL, "cwd": folder, "env": environment})


def is_confined(ctx: Context) -> bool:
    return ctx.files.options.shell == "confined"


def working_folder(ctx: Context, command: str, cwd: str) -> str:
    """Where the command is to run, once it and the folder have been checked."""
    folder = ctx.files.confine(cwd)
    refuse_lookalike(ctx, folder, cwd)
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
