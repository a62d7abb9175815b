"""The watchers' contract. A watcher that fails or hangs denies the call, or halts the turn if the call is past."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import field, frozen
from msgspec import Struct

from ..errors import ConfigError, describe
from ..events import Notice
from .effects import Effect, NamedPath
from .result import ToolError

if TYPE_CHECKING:
    from ..eventlog.labels import Labels
    from ..providers import Request
    from .definition import Tool
    from .files.confinement import Workspace
    from .result import ToolResult
    from .scope import Scope

WATCHER_METHODS = ("before_call", "after_call", "after_refusal", "before_request")
_CHANGEABLE = (dict, list)
log = logging.getLogger("ethos_runtime")


@frozen(kw_only=True)
class ToolCall:
    """A checked call, as watchers and approvers see it. `state` lasts for the session and is never stored."""

    tool: str
    toolset: str
    args: dict[str, Any]
    id: str
    parent_id: str | None
    session: str
    turn: str
    sender: str | None
    tenant: str | None
    read_only: bool
    deps: Any = field(repr=False)
    state: dict[Any, Any] = field(repr=False)
    files: Workspace = field(repr=False)
    # As `ToolContext.session_state`.
    session_state: Mapping[str, Any] = field(factory=dict, repr=False)
    # At a resume, the reason that the approver was shown. What it described may have changed since.
    held_reason: str | None = field(default=None, repr=False)
    # None for a refused call of a tool that does not exist.
    definition: Tool | None = field(default=None, repr=False, eq=False)
    # For a file that another tool touches, which is shown as a call of its own: the name of that tool.
    part_of: str | None = field(default=None, repr=False)
    # For an approver, who asks: "tool", "always", "watcher", "file" or "untrusted".
    grounds: tuple[str, ...] = field(default=(), repr=False)
    # What the session has seen.
    labels: Labels | None = field(default=None, repr=False, eq=False)

    @property
    def paths(self) -> list[str]:
        """The absolute paths that its arguments name, with their links resolved."""
        found = []
        for named in self.named_paths:
            with suppress(ToolError):  # it is no path, as the tool will say
                found.append(self.files.real(self.files.absolute(named.path)))
        return list(dict.fromkeys(found))

    @property
    def effect(self) -> Effect:
        return self.definition.effect if self.definition else Effect()

    @property
    def named_paths(self) -> list[NamedPath]:
        """The paths among its arguments, as they were given."""
        return self.definition.paths_in(self.args) if self.definition else []


@frozen(kw_only=True)
class Verdict:
    """A watcher's objection to a call. Make one with `ask`, `deny` or `halt`."""

    action: Literal["ask", "deny", "halt"]
    reason: str

    @classmethod
    def ask(cls, reason: str) -> Verdict:
        """Run the call only if it is approved."""
        return cls(action="ask", reason=reason)

    @classmethod
    def deny(cls, reason: str) -> Verdict:
        """Refuse this call; the turn goes on."""
        return cls(action="deny", reason=reason)

    @classmethod
    def halt(cls, reason: str) -> Verdict:
        """Refuse this call, kill any script and end the turn."""
        return cls(action="halt", reason=reason)


class Watcher(Protocol):
    """Sees each call before it runs.

    It may also have a `name`, `after_call(call, result)`, `after_refusal(call, result)` and
    `before_request(request)`. Those methods can only halt the turn. A refused call never ran: its tool may not
    exist, and its arguments are unchecked.

    With `ignores(call)` it says of a script's file that it would neither object to the call nor take note of it. Only
    what every watcher ignores is sent to a sandbox before the script asks.
    """

    def before_call(self, call: ToolCall) -> Awaitable[Verdict | None] | Verdict | None:
        """None allows the call. A plain `def` runs on the event loop with no deadline, so it must not block."""


class _AfterCall(Protocol):
    def after_call(self, call: ToolCall, result: ToolResult, /) -> Awaitable[Verdict | None] | Verdict | None: ...


class _AfterRefusal(Protocol):
    def after_refusal(self, call: ToolCall, result: ToolResult, /) -> Awaitable[Verdict | None] | Verdict | None: ...


class _BeforeRequest(Protocol):
    def before_request(self, request: Request, /) -> Awaitable[Verdict | None] | Verdict | None: ...


# Any one of the four methods makes a watcher.
AnyWatcher = Watcher | _AfterCall | _AfterRefusal | _BeforeRequest


class Objection(Struct, frozen=True, kw_only=True):
    """A verdict and whose it is. Two watchers may share a `name`, but never a `key`."""

    name: str
    key: str
    verdict: Verdict
    # The watcher did not choose this verdict: it raised or hung.
    failed: bool


def copy_of(value: dict[str, Any] | list[Any]) -> Any:
    """A copy of a call's arguments. Only dicts and lists are copied, since nothing else in JSON can change."""
    if isinstance(value, dict):
        return {key: copy_of(item) if isinstance(item, _CHANGEABLE) else item for key, item in value.items()}
    return [copy_of(item) if isinstance(item, _CHANGEABLE) else item for item in value]


class Watchers:
    """Every watcher of a runtime, asked in turn."""

    def __init__(self, watchers: Sequence[AnyWatcher], timeout: float) -> None:
        for watcher in watchers:
            # Accepting it would leave the caller with a guard that never runs.
            if isinstance(watcher, type) or not any(hasattr(watcher, method) for method in WATCHER_METHODS):
                raise ConfigError(
                    f"{watcher!r} is not a watcher. Give an instance with one of {', '.join(WATCHER_METHODS)}."
                )
        self._timeout = timeout
        self.packages = {package_of(type(watcher)) for watcher in watchers}
        self._ignores = [
            getattr(watcher, "ignores", None)
            for watcher in watchers
            if any(hasattr(watcher, method) for method in WATCHER_METHODS if method != "before_request")
        ]
        self.see_files = any(hasattr(watcher, "before_call") and _sees_files(watcher) for watcher in watchers)
        self._methods = {
            method: [
                (getattr(watcher, "name", type(watcher).__name__), getattr(watcher, method), _sees_files(watcher))
                for watcher in watchers
                if hasattr(watcher, method)
            ]
            for method in WATCHER_METHODS
        }

    @property
    def may_ignore(self) -> bool:
        return None not in self._ignores

    def all_ignore(self, call: ToolCall) -> bool:
        try:
            return all(ignores and ignores(call) is True for ignores in self._ignores)
        except Exception as error:  # the call then meets the watchers as any other does
            log.debug("A watcher's `ignores` failed: %s", describe(error))
            return False

    async def consult(self, scope: Scope, method: str, subject: ToolCall | Request, *more: object) -> list[Objection]:
        """Halts come first, then denials, then asks."""
        objections: list[Objection] = []
        next(scope.shared.consults)
        args = subject.args if method == "before_call" and isinstance(subject, ToolCall) else None
        original = None if args is None else copy_of(args)
        is_file = isinstance(subject, ToolCall) and subject.part_of
        for number, (name, function, sees_files) in enumerate(self._methods[method]):
            if is_file and not sees_files:
                continue
            failed = False
            try:
                if (verdict := function(subject, *more)) is not None and inspect.isawaitable(verdict):
                    async with asyncio.timeout(self._timeout):
                        verdict = await verdict
                    next(scope.shared.consults)
                if verdict is not None and not isinstance(verdict, Verdict):
                    raise TypeError(f"{method} must return a Verdict or None")
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                cause = "it gave no answer in time" if isinstance(error, TimeoutError) else describe(error)
                reason = scope.masker.mask(f"The watcher {name} failed: {cause}")
                # The error's own words may name a host or a path, and the verdict's reach the user.
                brief = cause if isinstance(error, TimeoutError) else type(error).__name__
                told = f"The watcher {name} failed: {brief}"
                failed, verdict = True, Verdict.deny(told) if method == "before_call" else Verdict.halt(told)
                log.warning("%s", reason)
            if args is not None and args != original:
                # The next watcher, and the approver, must see what is going to run.
                args.clear()
                args.update(copy_of(original or {}))
                message = f"The watcher {name} changed a call's arguments, which has no effect. Use on_call middleware."
                scope.recorder.emit(Notice, kind="watcher", message=message, audience="dashboard")
            if verdict:
                objections.append(Objection(name=name, key=f"watcher {number} {name}", verdict=verdict, failed=failed))
        objections.sort(key=_severity)
        return objections


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _sees_files(watcher: object) -> bool:
    return not getattr(watcher, "only_calls", False)


def _severity(objection: Objection) -> int:
    return ("halt", "deny", "ask").index(objection.verdict.action)
