"""Middleware: objects that may change what passes through a turn. One that fails or hangs lets nothing through."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from attrs import evolve, field, frozen
from msgspec import Struct

from ..concurrency import resolved
from ..errors import ConfigError, EthosError, Halt
from ..text import from_json, to_json
from .result import ToolError, ToolResult, as_result
from .watchers import ToolCall, copy_of

if TYPE_CHECKING:
    from ..providers import Request

T = TypeVar("T")
Proceed = Callable[[], Awaitable[ToolResult]]
MIDDLEWARE_METHODS = ("on_message", "on_request", "on_call", "around_call", "on_answer")


@frozen(kw_only=True)
class TurnContext:
    """Whose turn it is, as middleware sees it. For a steer, `sender` is the person who steers."""

    session: str
    turn: str
    sender: str | None
    tenant: str | None
    deps: Any = field(repr=False)


class _OnMessage(Protocol):
    async def on_message(self, ctx: TurnContext, text: str, /) -> str | None: ...


class _OnRequest(Protocol):
    async def on_request(self, ctx: TurnContext, request: Request, /) -> Request | None: ...


class _OnCall(Protocol):
    async def on_call(self, call: ToolCall, /) -> Mapping[str, Any] | None: ...


class _AroundCall(Protocol):
    async def around_call(self, call: ToolCall, proceed: Proceed, /) -> ToolResult | None: ...


class _OnAnswer(Protocol):
    async def on_answer(self, ctx: TurnContext, text: str, /) -> str | None: ...


# An object with any of these methods. One that gives None changes nothing.
Middleware = _OnMessage | _OnRequest | _OnCall | _AroundCall | _OnAnswer


class MiddlewareFailed(EthosError):
    """A middleware raised, hung or gave the wrong kind of value."""


class Filtered(str):
    """Text that has been through `on_message` already, in the process that sent it."""


class Refused(str):
    """Stands for a text that `on_message` has not let through, so that its turn ends as it would have."""

    error: EthosError

    def __new__(cls, error: EthosError) -> Self:
        refused = super().__new__(cls, "(refused)")
        refused.error = error
        return refused


class _Method(Struct, frozen=True):
    """One method of one middleware."""

    label: str
    function: Callable[..., Any]

    @contextmanager
    def failing_closed(self, passing: type[Exception] = Halt) -> Iterator[None]:
        """An exception's own message may quote the very text that was to be filtered, so it is never passed on."""
        try:
            yield
        except (Halt, MiddlewareFailed, passing):
            raise
        except TimeoutError:
            raise MiddlewareFailed(f"The middleware {self.label} gave no answer in time.") from None
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            frame = traceback.extract_tb(error.__traceback__)[-1]
            what = f"The middleware {self.label} failed with {type(error).__name__}"
            failure = MiddlewareFailed(f"{what} at {Path(frame.filename).name}:{frame.lineno}.")
            failure.public = f"{what}."
            raise failure from None

    def checked(self, value: Any, kind: type[T]) -> T | None:
        if value is None or isinstance(value, kind):
            return value
        wanted, given = kind.__name__, type(value).__name__
        raise MiddlewareFailed(f"The middleware {self.label} must return a {wanted} or None, not a {given}.")


class MiddlewareChain:
    """Every middleware of a runtime, in order. Each method raises Halt or MiddlewareFailed to let nothing through."""

    def __init__(self, middleware: Sequence[Middleware] = (), timeout: float = 10) -> None:
        for one in middleware:
            _check(one)
        self._timeout = timeout
        self._methods = {
            method: [
                _Method(f"{getattr(one, 'name', type(one).__name__)}.{method}", getattr(one, method))
                for one in middleware
                if hasattr(one, method)
            ]
            for method in MIDDLEWARE_METHODS
        }

    def has(self, method: str) -> bool:
        return bool(self._methods[method])

    async def on_message(self, ctx: TurnContext, text: str) -> str:
        if isinstance(text, Refused):
            raise text.error
        return str(text) if isinstance(text, Filtered) else await self._pass("on_message", ctx, text, str)

    async def on_request(self, ctx: TurnContext, request: Request) -> Request:
        return await self._pass("on_request", ctx, request, type(request))

    async def on_answer(self, ctx: TurnContext, text: str) -> str:
        return await self._pass("on_answer", ctx, text, str)

    async def on_call(self, call: ToolCall) -> dict[str, Any]:
        """The arguments to go on with. The caller's own are never changed."""
        call = evolve(call, args=copy_of(call.args))
        for method in self._methods["on_call"]:
            if (args := await self._ask(method, Mapping, call)) is not None:  # type: ignore[type-abstract]
                call = evolve(call, args=dict(args))
        return call.args

    async def around_call(self, call: ToolCall, run: Proceed) -> ToolResult:
        """`run` runs the tool. A middleware may also raise ToolError, to fail the call with a code of its own."""
        for method in reversed(self._methods["around_call"]):
            run = partial(self._around, method, call, run)
        return await run()

    async def _pass(self, name: str, ctx: TurnContext, value: T, kind: type[T]) -> T:
        for method in self._methods[name]:
            if (changed := await self._ask(method, kind, ctx, value)) is not None:
                value = changed
        return value

    async def _ask(self, method: _Method, kind: type[T], *args: object) -> T | None:
        with method.failing_closed():
            async with asyncio.timeout(self._timeout):
                return method.checked(await resolved(method.function(*args)), kind)

    async def _around(self, method: _Method, call: ToolCall, inner: Proceed) -> ToolResult:
        with method.failing_closed(ToolError):
            async with asyncio.timeout(self._timeout) as deadline:
                proceed = _Proceeding(inner, deadline, self._timeout)
                try:
                    given = await resolved(method.function(evolve(call, args=copy_of(call.args)), proceed))
                finally:
                    proceed.close()
            result = method.checked(given, ToolResult)
            # An outer middleware may make up for an inner one's failure, but it cannot take back a halt.
            if proceed.failure and (result is None or isinstance(proceed.failure, Halt)):
                raise proceed.failure
            if result is not None and result is not proceed.latest:
                return as_result(_changed_throughout(result, proceed.latest))
        return proceed.latest or await inner()


class _Proceeding:
    """The `proceed` that one middleware is given. The middleware's deadline does not run while the tool does."""

    def __init__(self, inner: Proceed, deadline: asyncio.Timeout, seconds: float) -> None:
        self._inner, self._deadline, self._seconds = inner, deadline, seconds
        self._running = 0
        self._closed = False
        self.latest: ToolResult | None = None
        self.failure: EthosError | None = None

    async def __call__(self) -> ToolResult:
        if self._closed or self._deadline.expired():
            raise EthosError("The call has ended, so its tool can no longer run. Await proceed() in around_call.")
        if isinstance(self.failure, Halt):
            raise self.failure
        self._running += 1
        self._deadline.reschedule(None)
        try:
            self.latest, self.failure = await self._inner(), None
            return self.latest
        except EthosError as error:
            self.failure = error
            raise
        finally:
            self._running -= 1
            if not (self._running or self._closed):
                self._deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)

    def close(self) -> None:
        self._closed = True


def _changed_throughout(result: ToolResult, real: ToolResult | None) -> ToolResult:
    """A middleware that rewrites one face of a result must not leave the original in another."""
    if real is None or (result.text == real.text and result.value == real.value):
        return result
    if result.is_error:
        changed = _failure_in(result, real)
    else:
        value = result.text if result.value == real.value else result.value
        changed = evolve(result, value=value, data=None if result.data is real.data else result.data)
    return evolve(changed, meta=_without_rewritten_notes(result, real))


def _failure_in(result: ToolResult, real: ToolResult) -> ToolResult:
    """A failure's text is made anew from its message and details, so those that were left are read from the text."""
    try:
        envelope = from_json(result.text)
    except ValueError:
        envelope = None
    if not (isinstance(envelope, dict) and isinstance(envelope.get("message"), str)):
        envelope = {"message": result.text}
    message = envelope["message"] if result.error in (None, real.error) else result.error
    details = result.data if isinstance(result.data, dict) and result.data is not real.data else envelope
    return ToolResult.failure(result.code or "execution_failed", message or "", **details)


def _without_rewritten_notes(result: ToolResult, real: ToolResult) -> Mapping[str, Any]:
    """The log repeats the notes that end a script's result, so one that middleware changed there is left out."""

    def shows(text: str, note: object) -> bool:
        return isinstance(note, str) and (note in text or to_json(note) in text)

    if not isinstance(notes := result.meta.get("notes"), list):
        return result.meta
    return {**result.meta, "notes": [one for one in notes if shows(result.text, one) or not shows(real.text, one)]}


def _check(middleware: object) -> None:
    """Accepting it would leave the caller with a filter that never runs."""
    if isinstance(middleware, type) or not any(hasattr(middleware, method) for method in MIDDLEWARE_METHODS):
        raise ConfigError(
            f"{middleware!r} is not middleware. Give an instance with one of {', '.join(MIDDLEWARE_METHODS)}."
        )
