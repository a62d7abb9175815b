"""What a new sandbox is given: its environment, its folders, and the guest programs in the form that the host sends."""

import json
import marshal
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ..config.sandbox import DockerSettings

# The files in a view are copies, so git must not take a new inode or owner for a change, or record one.
_GIT_SETTINGS = {"core.checkStat": "minimal", "core.trustctime": "false", "core.fsmonitor": "false", "gc.auto": "0"}
ENVIRONMENT = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    # Left alone, OpenBLAS starts a thread for each of the host's cores, and can fail at the process limit.
    "OPENBLAS_NUM_THREADS": "1",
    "MPLBACKEND": "Agg",
    # A file that has not been copied in takes no room.
    "BASH_FUNC_du%%": '() { command du --apparent-size "$@"; }',
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_CONFIG_COUNT": str(len(_GIT_SETTINGS)),
    **{f"GIT_CONFIG_KEY_{number}": key for number, key in enumerate(_GIT_SETTINGS)},
    **{f"GIT_CONFIG_VALUE_{number}": value for number, value in enumerate(_GIT_SETTINGS.values())},
}

# Each comes after those that it imports.
_GUEST_MODULES = """api local_tree local_changes databases questions mirror traps file_hooks listing_hooks import_hooks
child view_link piece_store python_runner cleanup limits supervisor"""
_MODULES = ("framing", *(f"guest.{name}" for name in _GUEST_MODULES.split()))


def writable_folders(settings: DockerSettings, view: str) -> dict[str, int]:
    """Each is to be a tmpfs of so many megabytes. /sandbox and /node_modules are for the guest programs' own files."""
    return {"/tmp": settings.tmp_mb, "/sandbox": 32, "/node_modules": 1, view: settings.view_mb}


def python_arguments() -> list[str]:
    """What makes a sandbox's Python wait for the bundle, and run it."""
    return ["-I", "-B", "-X", "utf8", "-c", _source("guest/bootstrap.py")]


def bundle(**options: Any) -> bytes:
    """The options are those of the supervisor's `main`. `guest/bootstrap.py` reads the result."""
    modules, compiled = _programs()
    options["node_runner"] = _source("guest/node_runner.js")
    header = {"modules": modules, "options": options, "python": _python_version(), "compiled_bytes": len(compiled)}
    return json.dumps(header).encode() + b"\n" + compiled


@cache
def _programs() -> tuple[list[tuple[str, str]], bytes]:
    """Compiling is half of a start, so a sandbox that has our version of Python is spared it."""
    modules = [("_ethos", ""), ("_ethos.guest", "")]
    modules += [(f"_ethos.{name}", _source(f"{name.replace('.', '/')}.py")) for name in _MODULES]
    codes = [compile(source, f"<{name}>", "exec", dont_inherit=True, optimize=0) for name, source in modules]
    return modules, marshal.dumps(codes)


def _python_version() -> list[object]:
    return [sys.implementation.cache_tag, *sys.version_info[3:]]


@cache
def _source(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")
