"""The guest programs, in the form that the host sends into a new sandbox."""

import json
import marshal
import sys
from functools import cache
from pathlib import Path
from typing import Any

# Left alone, OpenBLAS starts a thread for each of the host's cores, and can fail at the process limit.
ENVIRONMENT = {"HOME": "/tmp", "LANG": "C.UTF-8", "OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "Agg"}

# Each comes after those that it imports.
_MODULES = (
    *("framing", "guest.api", "guest.local_tree", "guest.databases", "guest.questions", "guest.mirror"),
    *("guest.file_hooks", "guest.view_link", "guest.child", "guest.python_runner", "guest.cleanup"),
    *("guest.limits", "guest.supervisor"),
)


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
