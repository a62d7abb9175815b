"""Runs one Python script, in a process freshly forked from the supervisor."""

from __future__ import annotations

import atexit
import contextlib
import io
import linecache
import os
import sys
import threading
import traceback
from types import ModuleType

from . import api

FILENAME = "script.py"


def run(code: str) -> int:
    # Unbuffered, so that what was printed before a hang or a kill has already left.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for fd in (1, 2)
    )
    api._owner = os.getpid()
    main = ModuleType("__main__")
    vars(main).update(ethos=api, __file__=FILENAME)
    sys.modules.update(__main__=main, ethos=api)
    sys.argv = [FILENAME]
    sys.path.insert(0, os.getcwd())
    linecache.cache[FILENAME] = len(code), None, [line + "\n" for line in code.split("\n")], FILENAME

    status = 0
    try:
        exec(compile(code, FILENAME, "exec", dont_inherit=True), vars(main))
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
