"""The host's side of one running script: its requests, its output and the reasons to stop it."""

import asyncio
from typing import Any, Literal

from ..concurrency import stop
from ..events import ToolProgress
from ..sandbox import Exit, Sandbox, SandboxError, Script
from ..text import clip, to_json
from ..tools import ToolError, ToolResult
from ..tools.dispatcher import Dispatcher, FromScript
from ..tools.scope import Scope
from . import limits
from .clock import Clock
from .description import describe_tool, find_tools
from .report import CallRecord, Outcome


class Bridge:
    def __init__(self, dispatcher: Dispatcher, scope: Scope, call_id: str, timeout_ms: int | None) -> None:
        self._dispatcher, self._scope, self._call_id = dispatcher, scope, call_id
        self._loop = asyncio.get_running_loop()
        self._extends = timeout_ms is None
        self._clock = Clock(min(timeout_ms or limits.DEFAULT_TIMEOUT_MS, limits.MAX_TIMEOUT_MS), self._time_out)
        self._stopped: asyncio.Future[tuple[str, str]] = self._loop.create_future()
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._room = limits.MAX_OUTPUT_BYTES
        self._calls: list[CallRecord] = []
        self._lookups = 0
        self._in_flight: set[asyncio.Future[Any]] = set()

    async def run(self, sandbox: Sandbox, script: Script) -> Outcome:
        running = asyncio.create_task(sandbox.run(script, self))
        halted = self._scope.halted
        try:
            endings: list[asyncio.Future[Any]] = [running, self._stopped, halted]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if halted.done():
                failure: tuple[str, str] | None = (
                    "watcher_halt",
                    f"A watcher halted the script: {halted.result()}",
                )
            else:
                failure = self._stopped.result() if self._stopped.done() else _failure_of(running)
        finally:
            self._stopped.cancel()
            self._clock.hold()
            # Calls and script are cancelled together: no call may go on while a container is being removed.
            await stop([*self._in_flight, running])
        stdout, stderr = (self._scope.masker.mask(data.decode(errors="replace")) for data in self._output.values())
        return Outcome(failure=failure, stdout=stdout, stderr=stderr, calls=self._calls)

    def started(self) -> None:
        self._clock.release()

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
        elif len(self._calls) >= limits.MAX_CALLS + limits.MAX_CALLS_PAST_CAP:
            self._stop(f"The script was stopped for making {limits.MAX_CALLS_PAST_CAP:,} calls past its cap.")
        else:
            answer = asyncio.create_task(self._call(request, self._count(request)))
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

    def _count(self, request: dict[str, Any]) -> CallRecord:
        name = request.get("name")
        record = CallRecord(number=len(self._calls) + 1, tool=name[:100] if isinstance(name, str) else "")
        self._calls.append(record)
        if record.number == 1 and self._extends:
            self._clock.extend(limits.MAX_TIMEOUT_MS)
        if record.number == limits.PROGRESS_AT_CALLS:
            message = f"running {limits.PROGRESS_AT_CALLS}+ tool calls in code…"
            self._scope.recorder.emit(ToolProgress, call_id=self._call_id, tool="run_code", message=message)
        return record

    async def _call(self, request: dict[str, Any], record: CallRecord) -> dict[str, Any]:
        args = {} if request.get("args") is None else request["args"]
        if "problem" in request:
            args = ToolError("invalid_input", f"The arguments cannot be sent as JSON: {str(request['problem'])[:500]}")
        refusal = None
        if record.number > limits.MAX_CALLS:
            advice = "Do more in each call, or split the work across two run_code calls."
            refusal = ToolError("per_execution_cap", f"A script may make {limits.MAX_CALLS} tool calls. {advice}")
        elif not record.tool:
            refusal = args if isinstance(args, ToolError) else ToolError("invalid_input", "Name the tool as a string.")
        origin = FromScript(parent_id=self._call_id, waiting=self._clock.paused, refusal=refusal)
        record.note_start(args, self._scope.masker.mask)
        result = await self._dispatcher.dispatch(
            self._scope, record.tool, args, f"{self._call_id}#{record.number}", origin
        )
        record.outcome = result.code or "ok"
        if self._scope.halted.done():
            await self._loop.create_future()  # the script is about to be killed, and must not get one step further
        return self._for_script(result, record.tool)

    def _for_script(self, result: ToolResult, name: str) -> dict[str, Any]:
        if result.is_error:
            return {"ok": False, "error": result.error, "code": result.code}
        cap = min(self._scope.policy.tools[name].max_result_chars or limits.MAX_VALUE_CHARS, limits.MAX_VALUE_CHARS)
        if len(result.value) <= cap and (result.data is None or _size(result.data) <= limits.MAX_DATA_CHARS):
            return {"ok": True, "value": result.value, "data": result.data, "truncated": False}
        return {"ok": True, "value": clip(result.value, cap), "data": None, "truncated": True}

    def _time_out(self) -> None:
        limit = self._clock.limit_ms
        advice = "Raise timeout_ms or do less." if limit < limits.MAX_TIMEOUT_MS else "Split the work."
        self._stop(f"The script was killed at its {limit} ms limit. {advice}", "timeout")

    def _stop(self, message: str, code: str = "execution_failed") -> None:
        if not self._stopped.done():
            self._stopped.set_result((code, message))


def _size(data: object) -> int:
    try:
        return len(to_json(data))
    except ValueError:
        return 0  # not JSON at all, which the sandbox reports when it sends the result


def _failure_of(running: asyncio.Task[Exit]) -> tuple[str, str] | None:
    try:
        end = running.result()
    except SandboxError as error:
        return "execution_failed", str(error)
    if end.status == 0:
        return None
    return "execution_failed", f"The script {end.cause or f'exited with status {end.status}'}."
