"""Hands the workspace tools to the runtime, as any plugin would. They are imported when a personality has one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..hookspecs import hookimpl
from ..tools import LazyTools, Tool
from .syntax.parser import is_installed

if TYPE_CHECKING:
    from ..config import Config


@hookimpl
def ethos_tools(config: Config) -> LazyTools:
    def make() -> list[Tool]:
        from .send_file import send_file
        from .toolset import workspace_tools

        return [*workspace_tools(config.workspace), send_file]

    names = [
        *("read_file", "read_files", "read_image", "file_stat", "diff", "list_dir", "tree", "glob", "grep"),
        *(("outline", "check_syntax") if is_installed() else ()),
        *("write_file", "edit_file", "multi_edit", "apply_patch", "replace", "move", "copy", "mkdir", "remove"),
        *("bash", "monitor_start", "monitor_poll", "monitor_stop", "monitor_list", "send_file"),
    ]
    return LazyTools(names, make)
