"""The embedded sandbox: Monty, an isolated interpreter for a subset of Python, in a worker process."""

import asyncio
import math
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import AsyncExitStack, contextmanager
from datetime import timezone, tzinfo
from types import FrameType
from typing import Any, NamedTuple

import pydantic_monty as monty
from attrs import evolve

from ...config.sandbox import DockerSettings
from ...errors import describe
from ...text import map_strings, valid_unicode
from ...threads import in_thread
from ..contract import Exit, SandboxError, Script, ScriptHost, Setup
from ..framing import MAX_PAYLOAD
from ..guest.api import call_request, function_request, pair_request
from ..messages import copy_request
from ..pacing import MANY_CALLS, TimeSlice
from ..queue import ScriptQueue, host_memory
from .files import OPERATIONS, EmbeddedFiles
from .program import Program
from .refusals import Unsupported
from .syntax import FILENAME

# Every standard module that Monty has. A test holds this to the installed version.
MODULES = (
    "asyncio, base64, binascii, bisect, collections, colorsys, copy, csv, dataclasses, datetime, decimal, fnmatch, "
    "functools, hashlib, itertools, json, keyword, math, os, pathlib, posixpath, random, re, stat, statistics, sys, "
    "time, tomllib, typing, unicodedata"
)

_MEMORY_MB = 256
_SPARE_WORKERS = 2
# Results with more text than this are made ready for Monty off the event loop.
_SMALL_RESULT_CHARS = 100_000
# For the kept variables of all sessions together.
_KEPT_MB = 512
# The functions of the `ethos` module, each with the name of its first parameter.
_API = {"call": "name", "call_many": "calls", "tools": "query", "describe": "name", "call_function": "name"}


class _Variables(NamedTuple):
    name: str
    # Only a worker ever decodes it.
    dump: bytes
    expiry: asyncio.TimerHandle


class EmbeddedSandbox:
    name = "embedded"
    runtimes = ("python",)
    shortfall = None
    summary = (
        f"a subset of Python with no network and {_MEMORY_MB} MB. Its only modules are "
        f"{MODULES}. It has no yield, del, eval, sys.exit or special methods like __len__. Only open() takes an "
        "encoding. A sort key cannot call tools or open files"
    )

    def __init__(self, settings: DockerSettings | None = None) -> None:
        self._settings = settings or DockerSettings()
        self.queue = ScriptQueue(self._settings, host_memory())
        self._resources = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._pool: monty.AsyncMonty | None = None
        # Those of other libraries, which may never end.
        self._earlier_native_calls = _native_calls()
        # The functions are never called: each call suspends the script, and `_answer` takes it from there.
        self._ethos = monty.ExternalModule({name: lambda *_, **__: None for name in _API})
        # By owner, longest unused first.
        self._kept: dict[tuple[str, ...], _Variables] = {}

    async def prove(self, setup: Setup) -> None:
        """Start a worker. Raises SandboxError."""
        await self._open()

    async def run(self, script: Script, host: ScriptHost) -> Exit:
        try:
            program = await Program.of(script)
        except (SyntaxError, Unsupported) as error:
            return self._refuse(script, host, error)
        name, dump = self._take_variables(script.owner) if script.keep else ("", b"")
        resumed = script.keep is not None and name == script.keep.resume
        files = EmbeddedFiles(script.view, script.folder) if script.view else None
        try:
            async with (await self._open()).checkout(
                script_name=FILENAME,
                assert_message_annotations=False,
                limits={"max_memory": _MEMORY_MB << 20, "max_suspensions": 10_000_000},
                os_policy={
                    "sleep_system_max": math.inf,
                    "process_time": "elapsed",
                    "timezone": _zone_for_monty(script.timezone),
                },
                external_modules={"ethos": self._ethos},
            ) as session:
                await (session.load_session(dump) if resumed else program.prepare(session))
                host.started()
                end = await _execute(session, program, script.folder, host, files)
                return evolve(end, resumed=resumed, kept=await self._keep(script, session))
        except monty.MontyCrashedError as error:
            cause = f"crashed the interpreter ({error}), perhaps by going over {_MEMORY_MB} MB"
        except monty.MontyError as error:
            cause = f"failed: {error}"
        finally:
            if files:
                await files.aclose()
        return Exit(status=1, cause=cause, resumed=resumed)

    async def drop_namespaces(self, sessions: Collection[str] | None) -> None:
        for owner in [owner for owner in self._kept if sessions is None or owner[0] in sessions]:
            self._take_variables(owner)

    async def aclose(self) -> None:
        await self.drop_namespaces(None)
        if self._pool:
            await self._resources.aclose()
            # Monty wakes the loop from a native thread. If Python exits while that is under way, the process aborts.
            for _ in range(200):
                await asyncio.sleep(0.005)
                if _native_calls() <= self._earlier_native_calls:
                    return

    def _refuse(self, script: Script, host: ScriptHost, error: SyntaxError | Unsupported) -> Exit:
        """The end of a script that does not start. Any kept variables stay as they are."""
        name, dump = self._take_variables(script.owner) if script.keep else ("", b"")
        if resumed := script.keep is not None and name == script.keep.resume:
            self._put_variables(script.owner, script.keep.keep_as, dump)
        if isinstance(error, SyntaxError):
            host.output("stderr", valid_unicode("".join(traceback.format_exception_only(error))).encode())
            return Exit(status=1, resumed=resumed, kept=resumed)
        cause = f"was not run, because the embedded sandbox would get it wrong: {error}"
        return Exit(status=1, cause=cause, resumed=resumed, kept=resumed)

    async def _keep(self, script: Script, session: Any) -> bool:
        if script.keep is None:
            return False
        try:
            self._put_variables(script.owner, script.keep.keep_as, await session.dump())
        except monty.MontyError:  # the variables are too large to leave the worker
            return False
        return script.owner in self._kept

    def _put_variables(self, owner: tuple[str, ...], name: str, dump: bytes) -> None:
        self._take_variables(owner)
        expiry = asyncio.get_running_loop().call_later(self._settings.kept_timeout_s, self._take_variables, owner)
        self._kept[owner] = _Variables(name, dump, expiry)
        while sum(len(kept.dump) for kept in self._kept.values()) > _KEPT_MB << 20:
            self._take_variables(next(iter(self._kept)))

    def _take_variables(self, owner: tuple[str, ...]) -> tuple[str, bytes]:
        """Their name and their dump, which are empty if the owner has none."""
        if (kept := self._kept.pop(owner, None)) is None:
            return "", b""
        kept.expiry.cancel()
        return kept.name, kept.dump

    async def _open(self) -> monty.AsyncMonty:
        async with self._opening:
            if self._pool is None:
                try:
                    pool = monty.AsyncMonty(
                        max_processes=self.queue.cap + self.queue.most_aside + _SPARE_WORKERS,
                        max_checkouts_per_worker=1,  # so no process ever holds what two sessions have seen
                        pre_warm=_SPARE_WORKERS,
                    )
                    self._pool = await self._resources.enter_async_context(pool)
                except Exception as error:
                    raise SandboxError(f"Monty cannot start: {describe(error)}. Reinstall pydantic-monty.") from None
        return self._pool


def _zone_for_monty(zone: tzinfo | None) -> str | monty.TimeZone:
    if isinstance(zone, timezone):
        return {"offset_seconds": int(zone.utcoffset(None).total_seconds())}
    return str(zone or "utc")


def _native_calls() -> set[FrameType]:
    """The outermost frame of each thread that runs Python just now, and that `threading` did not start."""
    ours = {thread.ident for thread in threading.enumerate()}
    frames = [frame for ident, frame in sys._current_frames().items() if ident not in ours]
    return {list(traceback.walk_stack(frame))[-1][0] for frame in frames}


@contextmanager
def _printer(host: ScriptHost) -> Iterator[Callable[[Any, str], None]]:
    """Monty may print from a thread of its own.

    It holds this function where the garbage collector cannot see it. So the function lets go of the host at the end, or
    a cancelled script's traceback would close a circle that keeps its whole turn in memory for good.
    """
    loop, output = asyncio.get_running_loop(), [host.output]

    def write(stream: Any, text: str) -> None:
        for take in output:
            loop.call_soon_threadsafe(take, stream, text[: MAX_PAYLOAD + 1].encode())

    try:
        yield write
    finally:
        output.clear()


async def _execute(session: Any, program: Program, folder: str, host: ScriptHost, files: EmbeddedFiles | None) -> Exit:
    # When each pending `asyncio.sleep` ends, by its call's id.
    alarms: dict[int, float] = {}
    try:
        with _printer(host) as write:
            step = await session.feed_start(program.code, cwd=folder, print_callback=write)
            while not isinstance(step, monty.MontyComplete):
                step = await _advance(step, host, files, alarms)
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        host.output("stderr", (await program.traceback(error)).encode())
        return Exit(status=1)
    try:
        if files:
            await files.report()
    except OSError as error:
        return Exit(status=1, cause=f"could not hand back its files: {error.strerror}")
    return Exit(status=0)


async def _advance(step: Any, host: ScriptHost, files: EmbeddedFiles | None, alarms: dict[int, float]) -> Any:
    name, now = getattr(step, "function_name", ""), asyncio.get_running_loop().time()
    if name == "system.async_sleep" and step.is_os_function:
        alarms[step.call_id] = now + step.args[0]
        return await step.resume({"future": ...})
    if isinstance(step, monty.AsyncFutureSnapshot) and alarms:
        first = min(alarms, key=alarms.__getitem__)
        await asyncio.sleep(alarms.pop(first) - now)
        return await step.resume({first: {"return_value": None}})
    if name == "system.sleep" and step.is_os_function:
        await asyncio.sleep(step.args[0])
        return await step.resume({"return_value": None})
    if files and name in OPERATIONS and step.is_os_function:
        try:
            outcome = {"return_value": await files.perform(name, step.args, step.kwargs)}
        except (OSError, ValueError, NotImplementedError) as error:
            outcome = {"exception": error}
        return await step.resume(outcome)
    if (function := name.removeprefix("ethos.")) != name and function in _API:
        answer = await _answer(function, step.args, step.kwargs, host)
        return await step.resume({"return_value": await _as_valid_unicode(answer)})
    return await step.resume_auto()  # no mounts and no handler, so whatever else would touch the host is refused


async def _answer(function: str, args: tuple[Any, ...], keywords: dict[str, Any], host: ScriptHost) -> Any:
    if function == "call":
        return await host.request(copy_request(call_request(args, keywords)))
    if function == "call_function" and [type(argument) for argument in args] == [str, tuple, dict]:
        return await host.request(copy_request(function_request(*args)))
    first = args[0] if args else keywords.get(_API[function])
    if function != "call_many":
        return await host.request(copy_request({"op": function, _API[function]: first}))
    answers, time_slice = [], TimeSlice()
    for pair in first if isinstance(first, list | tuple) else [None]:
        answers.append(host.request(copy_request(pair_request(pair))))
        await (asyncio.sleep(0) if len(answers) >= MANY_CALLS else time_slice.yield_if_spent())
    return await asyncio.gather(*answers)


async def _as_valid_unicode(answer: Any) -> Any:
    results = answer if isinstance(answer, list) else [answer]
    if sum(len(str(result.get("value", result.get("result")))) for result in results) <= _SMALL_RESULT_CHARS:
        return map_strings(answer, valid_unicode)
    return await in_thread(lambda: map_strings(answer, valid_unicode))
