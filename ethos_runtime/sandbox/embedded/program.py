"""A script as Monty runs it: the rewritten code, the mends that it needs, and tracebacks in the script's own lines."""

import builtins
import collections
import datetime
import decimal
import re
import sys
from functools import cache, partial
from importlib.resources import files
from pathlib import PosixPath
from typing import Any

import pydantic_monty as monty

from ...threads import in_thread
from ..contract import Script
from .rewriter import STAND_INS, Rewritten, rewrite
from .syntax import FILENAME

_MENDS = frozenset({"iterators", "regexes", "dates", "gaps", "functions"})
# Longer scripts are rewritten off the event loop.
_SHORT_CHARS = 500
_SHOWN_FRAMES = 20


class Program:
    def __init__(self, script: Script, rewritten: Rewritten) -> None:
        self._script, self._rewritten, self.code = script, rewritten, rewritten.code

    @classmethod
    async def of(cls, script: Script) -> "Program":
        """Raises SyntaxError or Unsupported."""
        job = partial(rewrite, script.code, script.args, prints_last=script.keep is not None)
        return cls(script, job() if len(script.code) <= _SHORT_CHARS else await in_thread(job))

    async def prepare(self, session: Any) -> None:
        """Give a new session what the code needs. One whose variables are kept gets what any later script may need."""
        mends = _MENDS if self._script.keep else self._rewritten.mends
        lines = ["import ethos", *(f"import _ethos.{module}" for module in sorted(mends))]
        lines += [f"{name} = _ethos.{module}.{mend}" for name, (module, mend) in STAND_INS.items() if module in mends]
        if "gaps" in mends:
            lines.append(f"_ethos.gaps.CPYTHON.update({_cpython_names()})")
        await session.feed_run("\n".join(lines), cwd="/", os=_serve_mends if mends else None)

    async def traceback(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> str:
        frames = [frame for frame in error.traceback() if not frame.filename.startswith("/_ethos/")]
        shown = frames[-_SHOWN_FRAMES:]
        numbers = await in_thread(partial(self._rewritten.original_lines, [(at.line, at.column - 1) for at in shown]))
        source, lines = self._script.code.split("\n"), ["Traceback (most recent call last):"]
        for frame, number in zip(shown, numbers, strict=True):
            function = frame.function_name or "<module>"
            if frame.filename == frames[0].filename:
                lines.append(f'  File "{FILENAME}", line {number}, in {function}')
                lines += [f"    {line.strip()}" for line in source[number - 1 : number]]
            else:
                lines.append(f"  In {function}, which is not in this script")
        return "\n".join([*lines, re.sub(r"^binascii.Incomplete", "ethos.ToolError", error.display("type-msg"))])


def _serve_mends(*, args: tuple[Any, ...], **_: Any) -> str:
    """Answers Monty's search for the modules of `_ethos`, before any code of the script's has run."""
    if (source := _sources().get(str(args[0]))) is None:
        raise FileNotFoundError(str(args[0]))
    return source


@cache
def _sources() -> dict[str, str]:
    mends = [file for file in (files(__package__) / "mends").iterdir() if file.name.endswith(".py")]
    # Monty has no relative imports.
    return {f"/_ethos/{file.name}": file.read_text("utf-8").replace("\nfrom .", "\nfrom _ethos.") for file in mends}


@cache
def _cpython_names() -> str:
    """The code of `gaps.CPYTHON`."""
    types = (
        *(type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset, PosixPath, decimal.Decimal),
        *(datetime.date, datetime.datetime, collections.Counter, collections.defaultdict, collections.deque),
    )
    names = {kind.__name__: dir(kind) for kind in types}
    names |= {"instance": dir(type("Plain", (), {})()), "built-ins": dir(builtins)}
    names["modules"] = sorted(sys.stdlib_module_names)
    return repr({owner: f" {' '.join(members)} " for owner, members in names.items()})
