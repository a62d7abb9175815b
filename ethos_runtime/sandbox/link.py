"""The host's end of the stream to one supervisor. Everything that comes over it is untrusted."""

import asyncio
import contextvars
import json
import signal
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import Any, Protocol

import msgspec

from ..concurrency import stop
from ..config.sandbox import DockerSettings
from ..threads import in_thread
from . import framing
from .bundle import bundle
from .contract import Exit, SandboxError, Script, ScriptHost, Setup
from .kept_pieces import KeptPieces
from .messages import SHORT_BYTES, decode, failed_request, parse
from .pacing import MANY_CALLS
from .stream import FrameStream, Rest
from .view_relay import ViewRelay

_START_SECONDS = 60
_ACKNOWLEDGE_SECONDS = 10
_KILL_SECONDS = 1
_SILENT = "The sandbox stopped answering. Run the script again."
_ABOUT_FILES = (framing.ASK, framing.ANSWER)


class Box(Protocol):
    """An isolated place whose first process waits for the bundle: a container, or a bubblewrap process.

    That process starts in the folder for the view, which is a mount of its own and belongs to the process's user.
    """

    @property
    def guest_options(self) -> dict[str, Any]:
        """Arguments for the supervisor's `main`."""

    @property
    def lost(self) -> str:
        """What to say when the stream ends by itself."""

    async def start(self, stream: asyncio.Protocol) -> None:
        """Connect `stream` to the first process's input and output. Raises SandboxError, or StartAgain."""

    def has_started(self) -> None:
        """The supervisor has answered, so `why_not_started` will not be asked."""

    async def why_not_started(self) -> str:
        """Once the stream has ended with no word from the supervisor. May raise StartAgain."""

    async def destroy(self) -> None: ...


class NotStarted(SandboxError):
    """The sandbox was gone before the script began, so the script can safely run elsewhere."""


class StartAgain(SandboxError):
    """The box could not start, but has learned why, and the next one should."""


class _ExitReport(msgspec.Struct):
    status: int
    kept: bool = False
    resumed: bool = False
    left_open: list[str] = []
    problem: str | None = None


class Link:
    """Runs scripts in one box, one at a time, from `start` to `destroy`."""

    def __init__(self, box: Box, settings: DockerSettings, setup: Setup) -> None:
        self._box, self._settings, self.setup = box, settings, setup
        self._stream = FrameStream(self._take, self._stream_ended)
        self._kept = KeptPieces()
        self._renewing: asyncio.Task[None] | None = None
        # The script that is running. Its host is None before it starts and from its exit on.
        self._host: ScriptHost | None = None
        self._view: ViewRelay | None = None
        # Its calls must see the context variables of its own turn, and not of the turn that started the sandbox.
        self._context = contextvars.Context()
        self._takes_requests = False
        self._open_calls = 0
        # READY, STARTED and EXIT frames in order, then an error once the stream is lost.
        self._milestones: asyncio.Queue[tuple[int, bytes] | SandboxError] = asyncio.Queue(3)
        self._killing = False
        self._killed = asyncio.Event()
        self._is_lost = False
        self._is_idle = False
        # The name under which the supervisor keeps a script's variables, if it does.
        self.namespace: str | None = None

    @property
    def reusable(self) -> bool:
        return self._is_idle and not self._is_lost

    async def start(self) -> None:
        await self._box.start(self._stream)
        self._stream.send(await in_thread(partial(bundle, lease=self._settings.lease_s, **self._box.guest_options)))
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._expect(framing.READY)
        except TimeoutError:
            raise SandboxError(f"The sandbox did not start in {_START_SECONDS} s. Is the machine overloaded?") from None
        except SandboxError:
            raise SandboxError(await self._box.why_not_started()) from None
        self._box.has_started()
        self._renewing = asyncio.create_task(self._renew_lease())
        self._is_idle = True

    async def run(self, script: Script, host: ScriptHost) -> Exit:
        self._is_idle, self._takes_requests = False, script.runtime != "bash"
        self._host, self._context, self.namespace = host, contextvars.copy_context(), None
        self._view = view = ViewRelay(script.view, self._stream.send_paced, self._kept) if script.view else None
        try:
            order = framing.encode(framing.RUN, 0, _encode(_order(script)))
            self._stream.send(lambda: self._kept.start_script() + order)
            silence = asyncio.get_running_loop().call_later(_ACKNOWLEDGE_SECONDS, self._lose, _SILENT)
            try:
                await self._expect(framing.STARTED)
            except SandboxError:
                raise NotStarted(_SILENT) from None
            finally:
                silence.cancel()
            host.started()
            payload = await self._expect(framing.EXIT)
        finally:
            self._host, self._view, self._context = None, None, contextvars.Context()
            if view:
                await view.aclose()
        try:
            report = msgspec.convert(await decode(payload), _ExitReport)
        except ValueError:
            raise SandboxError("The sandbox sent an exit report that is not valid.") from None
        self._is_idle = True
        if report.kept and script.keep:
            self.namespace = script.keep.keep_as
        return Exit(
            status=1 if report.problem else report.status,
            cause=self._cause(report),
            resumed=report.resumed,
            kept=self.namespace is not None,
            left_open=report.left_open[:5],
        )

    def forget_files(self) -> None:
        if self._kept:
            self._stream.send(self._kept.forget)

    async def kill_script(self) -> bool:
        """Much quicker than `destroy`, which must still follow. False if the supervisor did not confirm it."""
        self._killing = True
        self._stream.drop_unsent()
        self._stream.send(framing.encode(framing.KILL))
        if not self._is_lost:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._killed.wait(), _KILL_SECONDS)
        return self._killed.is_set()

    async def destroy(self) -> None:
        self._lose("The sandbox was closed.")
        await self._stream.aclose()
        if self._renewing:
            await stop([self._renewing])
        await self._box.destroy()

    def _cause(self, report: _ExitReport) -> str | None:
        if report.problem:
            return f"could not get or hand back its files: {report.problem[:1000]}"
        if report.status == -signal.SIGKILL:
            return f"was killed, most likely for going over its {self._settings.memory_mb} MB of memory"
        if -signal.NSIG < report.status < 0:
            return f"was killed by signal {-report.status} ({signal.strsignal(-report.status)})"
        return None

    async def _expect(self, kind: int) -> bytes:
        milestone = await self._milestones.get()
        if isinstance(milestone, SandboxError):
            raise milestone
        if milestone[0] != kind:
            raise SandboxError("The sandbox broke the protocol: a frame came out of order.")
        return milestone[1]

    async def _renew_lease(self) -> None:
        while not self._is_lost:
            await asyncio.sleep(self._settings.lease_s / 4)
            self._stream.send(framing.encode(framing.RENEW))

    def _stream_ended(self, fault: framing.FrameError | None) -> None:
        problem = f"The sandbox broke the protocol: {fault}." if fault else self._box.lost
        self._lose(f"{problem} The next script gets a new one.")

    def _lose(self, message: str) -> None:
        if not self._is_lost:
            self._is_lost = True
            self._milestones.put_nowait(SandboxError(message))

    def _take(self, kind: int, request_id: int, payload: bytes) -> Rest | None:
        """It never waits for a call, so output and exit always get through. Raises FrameError."""
        host = self._host
        if self._killing:
            if kind == framing.KILL:
                self._killed.set()
        elif kind in (framing.READY, framing.STARTED, framing.EXIT) and self._milestones.qsize() < 2:
            self._milestones.put_nowait((kind, payload))
            if kind == framing.EXIT:
                self._host = None  # the teardown is still to come, and nothing may speak for the script meanwhile
        elif host and kind in (framing.STDOUT, framing.STDERR):
            host.output("stdout" if kind == framing.STDOUT else "stderr", payload)
        elif host and self._view and kind == framing.DATA:
            self._view.take(kind, request_id, payload)
        elif host and (self._takes_requests if kind == framing.REQUEST else self._view and kind in _ABOUT_FILES):
            if len(payload) > SHORT_BYTES or (kind == framing.REQUEST and self._open_calls >= MANY_CALLS):
                return partial(self._take_slowly, host, kind, request_id, payload)
            try:
                message = parse(payload)
            except ValueError as error:
                message = _undecodable(kind, payload, error)
            self._context.run(self._hand_over, host, kind, request_id, message)
        else:
            raise framing.FrameError(f"a frame of kind {kind} was not expected")
        return None

    async def _take_slowly(self, host: ScriptHost, kind: int, request_id: int, payload: bytes) -> None:
        try:
            message = await decode(payload)
        except ValueError as error:
            message = _undecodable(kind, payload, error)
        await asyncio.sleep(0)
        if host is self._host:
            self._context.run(self._hand_over, host, kind, request_id, message)

    def _hand_over(self, host: ScriptHost, kind: int, request_id: int, message: object) -> None:
        if kind == framing.REQUEST:
            self._open_calls += 1
            host.request(message).add_done_callback(partial(self._reply, host, request_id))
        elif self._view:
            self._view.take(kind, request_id, message)

    def _reply(self, host: ScriptHost, request_id: int, answer: asyncio.Future[Any]) -> None:
        self._open_calls -= 1
        if host is self._host and not answer.cancelled():
            self._stream.send(partial(_reply_frame, request_id, answer.result()), more=self._open_calls > 0)


def _undecodable(kind: int, payload: bytes, error: ValueError) -> dict[str, Any]:
    """A script writes its own requests, so a bad one is only a failed call. The supervisor writes the rest."""
    if kind != framing.REQUEST:
        raise framing.FrameError(f"a message about files is not valid: {error}")
    return failed_request(payload, error)


def _reply_frame(request_id: int, reply: object) -> bytes:
    try:
        return framing.encode(framing.REPLY, request_id, _encode(reply))
    except (framing.FrameError, TypeError, ValueError, RecursionError) as error:
        failure = {"ok": False, "code": "execution_failed", "error": f"The result cannot be sent: {error}"}
        return framing.encode(framing.REPLY, request_id, _encode(failure))


def _order(script: Script) -> dict[str, Any]:
    view = script.view
    return {
        "runtime": script.runtime,
        "code": script.code,
        "args": script.args,
        "folder": script.folder,
        "keep": script.keep is not None,
        "zone": script.timezone and _zone_settings(script.timezone),
        "view": view and {name: getattr(view, name) for name in ("write", "blind", "looks_ahead", "files")},
    }


def _zone_settings(zone: tzinfo) -> tuple[str, str]:
    """Two values for TZ: the zone's name, and its present offset for a sandbox that has no data on that zone."""
    now = datetime.now(zone)
    west = -(now.utcoffset() or timedelta()) // timedelta(minutes=1)
    return str(zone), f"<{now:%z}>{'-' if west < 0 else '+'}{abs(west) // 60}:{abs(west) % 60:02}"


def _encode(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:  # the slower encoder can spell a lone surrogate
        return json.dumps(message).encode()
