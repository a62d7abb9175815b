"""Runs Python scripts, in a process that the supervisor forked ahead of need.

The process serves one script, or with `keep` every script of one namespace.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import json
import linecache
import os
import sys
import traceback
from functools import partial, update_wrapper
from types import CodeType, ModuleType
from typing import Any, Callable, Container

from .. import framing
from . import api, file_hooks, listing_hooks
from .child import set_time_zone
from .file_hooks import ROOT
from .import_hooks import Finder

FILENAME = "script.py"
# The classes that are no files but hold one, and the attribute that has it.
_ARCHIVES = {"ZipFile": "fp", "TarFile": "fileobj"}

# Made once, in the supervisor, since the same work costs far more in a process that was just forked.
# The streams are unbuffered, so that what was printed before a hang or a kill has already left.
_STREAMS = [
    io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
    for fd in (1, 2)
]
_MODULE = ModuleType("__main__")
vars(_MODULE).update(ethos=api.MODULE, __file__=FILENAME)
_REHEARSAL: dict[str, Any] = {"code": "[f'{n}' for n in range(2)]", "args": [], "keep": False, "view": None}


def _wrappers(module: ModuleType, hooks: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    wrappers: dict[str, Callable[..., Any]] = {}
    for name, hook in hooks.items():
        original = getattr(module, name)
        # A partial, as a built-in is, and unlike a function: pathlib stores some of these on a class.
        wrappers[name] = update_wrapper(partial(hook, original), original)
        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in supporting:
                supporting.add(wrappers[name])
    return wrappers


_OS_WRAPPERS = _wrappers(os, {**file_hooks.hooks(), **listing_hooks.hooks()})
_PATH_WRAPPERS = _wrappers(os.path, listing_hooks.path_hooks())


class _Forking(ModuleType):
    """Makes each of multiprocessing's start methods fork. A fresh process would have no script and no hooks."""

    def Popen(self, process: Any) -> object:
        from multiprocessing.popen_fork import Popen

        return Popen(process)


_START_METHODS = {
    name: _Forking(name) for name in ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")
}


def main() -> int:
    sys.stdout, sys.stderr = _STREAMS
    api._owner = os.getpid()
    sys.modules.update(__main__=_MODULE, ethos=api.MODULE)
    sys.modules.update(_START_METHODS)
    sys.path.insert(0, "/tmp")
    sys.path.append(ROOT)
    sys.path_hooks.insert(0, Finder)
    sys.addaudithook(file_hooks.audit)
    vars(os).update(_OS_WRAPPERS)
    vars(os.path).update(_PATH_WRAPPERS)
    _rehearse()

    while True:
        script = json.loads(api._reply(0).decode())
        os.chdir(ROOT)
        set_time_zone(script["zone"])
        status = _execute(script, vars(_MODULE))
        if not script["keep"] or os.getpid() != api._owner:
            _exit_as_python_would(vars(_MODULE))
            if os.getpid() == api._owner:
                with contextlib.suppress(OSError):  # the script has closed the channel, so the status must tell
                    _report_exit(status, [])
            return status
        _flush_files()
        _report_exit(status, _leave_the_view())


def _rehearse() -> None:
    """A forked process pays for each page that it first writes to. Pay for those that most scripts use while idle."""
    ((_, _, order),) = api._reader.feed(api._frame(0, _REHEARSAL))
    _execute(json.loads(order.decode()), {})
    _flush_files()


def _report_exit(status: int, left_open: list[str]) -> None:
    report = api._encoder.encode({"status": status, "left_open": left_open}).encode(errors="backslashreplace")
    with api._sending:
        os.write(api.CHANNEL, framing.encode(framing.EXIT, 0, report))


def _execute(script: dict[str, Any], namespace: dict[str, Any]) -> int:
    code = script["code"]
    linecache.cache[FILENAME] = len(code), None, [line + "\n" for line in code.split("\n")], FILENAME
    sys.argv = [FILENAME, *script["args"]]
    try:
        parts = _as_in_a_notebook(code) if script["keep"] else [compile(code, FILENAME, "exec", dont_inherit=True)]
        file_hooks.begin(script["view"])
        for part in parts:
            exec(part, namespace)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith("<_ethos")]
        sys.stderr.write("".join(report.format()))
        return 1
    return 0


def _as_in_a_notebook(code: str) -> list[CodeType]:
    """The code in two parts if it ends with an expression, whose value the second part prints."""
    import _ast

    tree: Any = compile(code, FILENAME, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    parts = [(tree, "exec")]
    if tree.body and isinstance(tree.body[-1], _ast.Expr):
        parts.append((_ast.Interactive([tree.body.pop()]), "single"))
    return [compile(part, FILENAME, mode, dont_inherit=True) for part, mode in parts]


def _exit_as_python_would(namespace: dict[str, Any]) -> None:
    """But without the cost of its full shutdown."""
    with contextlib.suppress(Exception):
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
    if file_hooks.has_written:
        _flush_files()
        namespace.clear()  # an archive that was never closed writes its index now
        gc.collect()
    _flush_files()


def _flush_files() -> None:
    files = [one for one in gc.get_objects() if issubclass(type(one), io.IOBase)] if file_hooks.has_written else []
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            file.flush()


def _leave_the_view() -> list[str]:
    """The next script gets a new view. Gives the files that are still open in this one, and makes their use fail."""
    file_hooks.active = False
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and str(vars(module).get("__file__")).startswith(f"{ROOT}/"):
            del sys.modules[name]
    if left_open := _open_in_view():
        _close_files(left_open)
        useless = os.open("/", os.O_PATH)
        for descriptor in _open_in_view():
            os.dup2(useless, descriptor)
        os.close(useless)
    return list(left_open.values())[:5]


def _open_in_view() -> dict[int, str]:
    names = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if (path := os.readlink(f"/proc/self/fd/{descriptor}")).startswith(f"{ROOT}/"):
                names[int(descriptor)] = path[len(ROOT) + 1 :]
    return names


def _close_files(descriptors: Container[int]) -> None:
    """From the outermost layer in, so that an archive gets its ending. A later write then fails at once."""
    files = [one for one in gc.get_objects() if issubclass(type(one), io.IOBase) or type(one).__name__ in _ARCHIVES]
    for file in sorted(files, key=_layer):
        with contextlib.suppress(Exception):
            inner = getattr(file, _ARCHIVES[type(file).__name__]) if type(file).__name__ in _ARCHIVES else file
            if inner.fileno() in descriptors:
                file.close()


def _layer(file: object) -> int:
    """Archives, then text, then compression, then buffers, then the file itself."""
    layers = {io.TextIOBase: 1, io.BufferedWriter: 3, io.BufferedRandom: 3, io.FileIO: 4, io.IOBase: 2}
    return next((layer for kind, layer in layers.items() if isinstance(file, kind)), 0)
