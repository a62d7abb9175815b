"""The file and shell tools, as one list."""

from ..config.workspace import WorkspaceOptions
from ..tools import Tool
from .editing.move_tools import copy, mkdir, move, remove
from .editing.patch_tool import apply_patch
from .editing.replace_tool import replace
from .editing.write_tools import edit_file, multi_edit, write_file
from .inspect_tools import diff, file_stat, read_image
from .read_tools import read_file, read_files
from .search.grep import grep
from .search.list_tools import glob, list_dir, tree
from .shell.bash import bash
from .shell.confinable import confined_background_tool, confined_tool
from .shell.monitors import monitor_list, monitor_poll, monitor_start, monitor_stop
from .syntax.parser import is_installed
from .syntax.tools import check_syntax, outline

_STARTING_COMMANDS = {
    "host": (bash, monitor_start),
    "confined": (confined_tool(bash), confined_background_tool(monitor_start)),
}


def workspace_tools(options: WorkspaceOptions) -> list[Tool]:
    """Every tool but `send_file`, since `create_agent_tools` offers these too, and has no user to send a file to."""
    return [
        *(read_file, read_files, read_image, file_stat, diff),
        *(list_dir, tree, glob, grep),
        *((outline, check_syntax) if is_installed() else ()),
        *(write_file, edit_file, multi_edit, apply_patch, replace, move, copy, mkdir, remove),
        *_STARTING_COMMANDS[options.shell],
        *(monitor_poll, monitor_stop, monitor_list),
    ]
