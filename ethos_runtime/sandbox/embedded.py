"""The embedded sandbox: Monty, an isolated interpreter for a subset of Python, in a worker process."""

import asyncio
import math
import re
import sys
import threading
from contextlib import AsyncExitStack
from typing import Any

import pydantic_monty as monty

from ..errors import describe
from ..text import from_json, map_strings, to_json, valid_unicode
from .contract import Exit, SandboxError, Script, ScriptHost
from .framing import MAX_PAYLOAD

_MEMORY_MB = 256
_MAX_WORKERS = 8
# The parameters of each function of the `ethos` module.
_API = {"call": ("name", "args"), "call_many": ("calls",), "tools": ("query",), "describe": ("name",)}


class EmbeddedSandbox:
    name = "embedded"
    runtimes = ("python",)
    summary = (
        f"Monty, a subset of Python with no network and no host files, and {_MEMORY_MB} MB of memory. It has json, "
        "re, math, datetime, collections and itertools, but not io, sqlite3, heapq, threads, yield or sys.exit. "
        "Call tools from loops or comprehensions, not from map() or a sort key"
    )

    def __init__(self) -> None:
        self._resources = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._pool: monty.AsyncMonty | None = None
        # The functions are never called: each call suspends the script, and `_answer` takes it from there.
        self._ethos = monty.ExternalModule({name: lambda *_, **__: None for name in _API})

    async def run(self, script: Script, host: ScriptHost) -> Exit:
        try:
            async with (await self._open()).checkout(
                limits={"max_memory": _MEMORY_MB << 20, "max_suspensions": 1_000_000},
                os_policy={"sleep_system_max": math.inf},
                external_modules={"ethos": self._ethos},
            ) as session:
                await session.feed_run("import ethos")
                host.started()
                step = await session.feed_start(script.code, print_callback=_printer(host))
                while not isinstance(step, monty.MontyComplete):
                    step = await _advance(step, host)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            host.output("stderr", re.sub(r"<python-input-\d+>", "script.py", error.display()).encode())
            return Exit(status=1)
        except monty.MontyCrashedError as error:
            return Exit(status=1, cause=f"crashed the interpreter ({error}), perhaps by going over {_MEMORY_MB} MB")
        except monty.MontyError as error:
            return Exit(status=1, cause=f"failed: {error}")
        return Exit(status=0)

    async def aclose(self) -> None:
        if self._pool:
            await self._resources.aclose()
            await _native_threads_gone()

    async def _open(self) -> monty.AsyncMonty:
        async with self._opening:
            if self._pool is None:
                try:
                    self._pool = await self._resources.enter_async_context(monty.AsyncMonty(max_processes=_MAX_WORKERS))
                except Exception as error:
                    raise SandboxError(f"Monty cannot start: {describe(error)}. Reinstall pydantic-monty.") from None
        return self._pool


async def _native_threads_gone() -> None:
    """Monty wakes the loop from a native thread. If Python exits before that thread has left it, the process aborts."""
    for _ in range(200):
        await asyncio.sleep(0.005)
        ours = {thread.ident for thread in threading.enumerate()}
        if sys._current_frames().keys() <= ours:
            return


def _printer(host: ScriptHost) -> Any:
    """Monty may print from a thread of its own."""
    loop = asyncio.get_running_loop()

    def write(stream: Any, text: str) -> None:
        loop.call_soon_threadsafe(host.output, stream, text.encode())

    return write


async def _advance(step: Any, host: ScriptHost) -> Any:
    name = getattr(step, "function_name", "")
    if name in ("system.sleep", "system.async_sleep") and step.is_os_function:
        await asyncio.sleep(step.args[0])
        return await step.resume({"return_value": None})
    if (function := name.removeprefix("ethos.")) != name and function in _API:
        given = dict(zip(_API[function], step.args, strict=False)) | step.kwargs
        return await step.resume({"return_value": map_strings(await _answer(function, given, host), valid_unicode)})
    return await step.resume_auto()  # no mounts and no handler, so whatever would touch the host is refused


async def _answer(function: str, given: dict[str, Any], host: ScriptHost) -> Any:
    if function != "call_many":
        return await host.request(_as_json({**given, "op": function}))
    calls = given.get("calls")
    requests = [
        _as_json({"op": "call", **dict(zip(_API["call"], pair, strict=False))})
        if isinstance(pair, list | tuple) and len(pair) in (1, 2)
        else {"op": "call", "problem": "each entry must be a (name, args) pair"}
        for pair in (calls if isinstance(calls, list | tuple) else [None])
    ]
    return await asyncio.gather(*map(host.request, requests))


def _as_json(request: dict[str, Any]) -> Any:
    """The same rules as for a request that crosses a container's wall."""
    try:
        if len(text := to_json(request)) > MAX_PAYLOAD:
            raise ValueError(f"they are over the limit of {MAX_PAYLOAD:,} bytes")
        return from_json(text)
    except (TypeError, ValueError, RecursionError) as error:
        return {"op": "call", "name": request.get("name"), "problem": str(error)}
