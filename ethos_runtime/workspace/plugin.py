"""Hands the workspace tools to the runtime, as any plugin would."""

from ..hookspecs import hookimpl
from ..tools import Tool
from .finding import glob
from .reading import read_file
from .shell import bash
from .writing import write_file


@hookimpl
def ethos_tools() -> list[Tool]:
    return [read_file, glob, write_file, bash]
