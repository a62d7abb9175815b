"""The file and shell tools, and what a plugin needs to read files and run commands as they do.

The names load on first use, since every start imports some part of this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .content import read_text
    from .shell.confinable import confined_tool
    from .shell.plugin_commands import run_command

__all__ = ["confined_tool", "read_text", "run_command"]
_HOMES = {"confined_tool": ".shell.confinable", "read_text": ".content", "run_command": ".shell.plugin_commands"}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
