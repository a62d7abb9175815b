"""The host's side of one running script: its requests, its output and the reasons to stop it."""

import asyncio
import codecs
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from ..concurrency import stop
from ..events import Notice
from ..sandbox import Exit, Sandbox, SandboxError, Script
from ..sandbox.pacing import Pacer
from ..sandbox.queue import Caller, ScriptQueue
from ..threads import in_thread
from ..tools.scope import Scope
from . import limits
from .calls import Calls
from .clock import Clock
from .report import CallRecord, Failure
from .surface import describe_tool, find_tools

_LONG_WAIT_SECONDS = 3
# Output is decoded in pieces of this size, and off the event loop if there is more than one.
_OUTPUT_PIECE_BYTES = 1 << 18


class Bridge:
    def __init__(self, scope: Scope, timeout_ms: int | None) -> None:
        self._scope = scope
        self._loop = asyncio.get_running_loop()
        self._extends = timeout_ms is None
        limit_ms = min(timeout_ms or limits.DEFAULT_TIMEOUT_MS, limits.MAX_TIMEOUT_MS)
        self.clock = Clock(limit_ms, self._time_out, self._step_aside)
        self._queue: ScriptQueue | None = None
        self._long_wait: asyncio.TimerHandle | None = None
        self._pacer = Pacer()
        self._printed = {"stdout": "", "stderr": ""}
        self._stopped: asyncio.Future[Failure] = self._loop.create_future()
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._room = limits.MAX_OUTPUT_BYTES
        self._lookups = 0
        self._in_flight: set[asyncio.Future[Any]] = set()
        # None if the script did not get to end by itself.
        self.exit: Exit | None = None

    async def run(self, sandbox: Sandbox, queue: ScriptQueue | None, script: Script, calls: Calls) -> Failure | None:
        self._calls, self._queue = calls, queue
        if queue:
            message = "The script is waiting for a sandbox. Its time limit has not begun."
            self._long_wait = self._loop.call_later(_LONG_WAIT_SECONDS, self._notify, "sandbox_wait", message)
        failure = await self._run_until_stopped(sandbox, script)
        if limits.MAX_OUTPUT_BYTES - self._room > _OUTPUT_PIECE_BYTES:
            await in_thread(self._decode_output)
        elif self._room < limits.MAX_OUTPUT_BYTES:
            self._decode_output()
        return failure

    async def _run_until_stopped(self, sandbox: Sandbox, script: Script) -> Failure | None:
        running = asyncio.create_task(self._run_in_turn(sandbox, script))
        halted = self._scope.halted
        try:
            endings: list[asyncio.Future[Any]] = [running, self._stopped, halted]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if halted.done():
                return Failure("watcher_halt", f"A watcher halted the script: {halted.result()}")
            return self._stopped.result() if self._stopped.done() else self._failure_of(running)
        finally:
            self._stopped.cancel()
            self._end_wait()
            self.clock.hold()
            # Calls and script are cancelled together: no call may go on while a sandbox is being removed.
            await stop([*self._in_flight, running])

    async def _run_in_turn(self, sandbox: Sandbox, script: Script) -> Exit:
        caller = Caller(self._scope.session, self._scope.tenant, self._scope.sender)
        async with self._queue.place(caller) if self._queue else nullcontext():
            return await sandbox.run(script, self)

    def printed(self, stream: Literal["stdout", "stderr"]) -> str:
        """Once the script has run: its output, masked."""
        return self._printed[stream]

    def allow_more_time(self) -> None:
        """A script that was given no limit, and that calls tools or uses files, may take the longest time."""
        if self._extends:
            self._extends = False
            self.clock.extend(limits.MAX_TIMEOUT_MS)

    def allow_time_to_collect(self) -> None:
        """The script has ended in time, and its changes are still to come over."""
        self.clock.extend(2 * limits.MAX_TIMEOUT_MS)

    def started(self) -> None:
        self._end_wait()
        self.clock.release()

    def output(self, stream: Literal["stdout", "stderr"], data: bytes) -> None:
        self._output[stream] += data[: self._room]
        if len(data) > self._room:
            self._stop(f"The script was stopped for printing over {limits.MAX_OUTPUT_BYTES:,} bytes. Print a summary.")
        self._room = max(0, self._room - len(data))

    def request(self, message: object) -> asyncio.Future[Any]:
        request = message if isinstance(message, dict) else {"problem": "the request is not an object"}
        answer: asyncio.Future[Any] = self._loop.create_future()
        if self._stopped.done():
            pass
        elif request.get("op") in ("tools", "describe"):
            answer.set_result(self._look_up(request))
            return answer
        elif self._calls.refused >= limits.MAX_CALLS_PAST_CAP:
            self._stop(f"The script was stopped for making {limits.MAX_CALLS_PAST_CAP:,} calls past its cap.")
        else:
            self.allow_more_time()
            answer = asyncio.create_task(self._call(request, self._calls.count(request)))
        self._in_flight.add(answer)
        answer.add_done_callback(self._in_flight.discard)
        return answer

    def _look_up(self, request: dict[str, Any]) -> Any:
        self._lookups += 1
        if self._lookups > limits.MAX_LOOKUPS:
            self._stop(f"The script was stopped for looking tools up over {limits.MAX_LOOKUPS:,} times.")
        if request["op"] == "tools":
            return find_tools(self._scope.policy, str(request.get("query") or ""))
        return describe_tool(self._scope.policy, str(request.get("name")))

    async def _call(self, request: dict[str, Any], record: CallRecord) -> dict[str, Any]:
        reply = await self._pacer.run(self._calls.make(request, record))
        if self._scope.halted.done():
            await self._loop.create_future()  # the script is about to be killed, and must not get one step further
        return reply

    def _failure_of(self, running: asyncio.Task[Exit]) -> Failure | None:
        try:
            end = self.exit = running.result()
        except SandboxError as error:
            return Failure("execution_failed", str(error))
        if end.status == 0:
            return None
        return Failure("execution_failed", f"The script {end.cause or f'exited with status {end.status}'}.")

    def _decode_output(self) -> None:
        for stream, data in self._output.items():
            pieces = (bytes(data[at : at + _OUTPUT_PIECE_BYTES]) for at in range(0, len(data), _OUTPUT_PIECE_BYTES))
            self._printed[stream] = self._scope.masker.mask("".join(codecs.iterdecode(pieces, "utf-8", "replace")))

    def _step_aside(self) -> AbstractContextManager[None]:
        return self._queue.aside() if self._queue else nullcontext()

    def _end_wait(self) -> None:
        if self._long_wait:
            self._long_wait.cancel()

    def _notify(self, kind: str, message: str) -> None:
        self._scope.recorder.emit(Notice, kind=kind, message=message, audience="user")

    def _time_out(self) -> None:
        limit = self.clock.limit_ms
        advice = "Raise timeout_ms or do less." if limit < limits.MAX_TIMEOUT_MS else "Split the work."
        self._stop(f"The script was killed at its {limit} ms limit. {advice}", "timeout")

    def _stop(self, message: str, code: str = "execution_failed") -> None:
        if not self._stopped.done():
            self._stopped.set_result(Failure(code, message))
