"""Runs one Python script, in a process that the supervisor forked ahead of need and uses only once."""

from __future__ import annotations

import atexit
import contextlib
import io
import json
import linecache
import os
import sys
import threading
import traceback
from types import ModuleType

from .. import framing
from . import api

FILENAME = "script.py"


def main() -> int:
    # Unbuffered, so that what was printed before a hang or a kill has already left.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for fd in (1, 2)
    )
    api._owner = os.getpid()
    module = ModuleType("__main__")
    vars(module).update(ethos=api, __file__=FILENAME)
    sys.modules.update(__main__=module, ethos=api)
    sys.argv = [FILENAME]
    sys.path.insert(0, os.getcwd())
    # A forked process pays for each page that it first writes to. Pay for those that most scripts use while idle.
    exec(compile("[f'{n}' for n in range(2)]", FILENAME, "exec"), {})
    json.loads(api._frame(0, {"op": "call", "args": {"n": 1}})[framing.HEADER.size :])

    code = json.loads(api._reply(0))["code"]
    linecache.cache[FILENAME] = len(code), None, [line + "\n" for line in code.split("\n")], FILENAME

    status = 0
    try:
        exec(compile(code, FILENAME, "exec", dont_inherit=True), vars(module))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            status = (request.code or 0) & 0xFF
        else:
            status = 1
            print(request.code, file=sys.stderr)
    except BaseException as error:
        status = 1
        own_frame = error.__traceback__
        traceback.print_exception(type(error), error, own_frame and own_frame.tb_next)

    # What the interpreter would do at exit, without the cost of its full shutdown.
    with contextlib.suppress(Exception):
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    return status
