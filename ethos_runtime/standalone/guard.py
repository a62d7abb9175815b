"""`guard` and `elicit`, as a watcher and an approver."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from attrs import frozen

from ..concurrency import resolved
from ..tools import Approval, Approver, ToolCall, ToolError, Verdict
from ..tools.files.confinement import within


@frozen(kw_only=True)
class GuardedPath:
    raw: str
    resolved: str
    within_workspace: bool


@frozen(kw_only=True)
class GuardContext:
    """A checked call, with every path that it names."""

    tool: str
    args: dict[str, Any]
    paths: list[GuardedPath]


@frozen(kw_only=True)
class Question:
    tool: str
    args: dict[str, Any]
    reason: str


Answer = str | tuple[str, str | None] | Verdict
Guard = Callable[[GuardContext], Answer | Awaitable[Answer]]
Elicit = Callable[[Question], bool | Awaitable[bool]]


class GuardWatcher:
    name = "guard"

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def before_call(self, call: ToolCall) -> Verdict | None:
        files, paths = call.files, []
        for raw in dict.fromkeys(named.path for named in call.named_paths):
            with suppress(ToolError):  # it is no path, as the tool will say
                absolute = files.absolute(raw)
                inside = within(files.real(absolute), files.real_root)
                paths.append(GuardedPath(raw=raw, resolved=absolute, within_workspace=inside))
        answer: Answer = await resolved(
            self._guard(GuardContext(tool=call.tool, args=deepcopy(call.args), paths=paths))
        )
        match (answer, None) if isinstance(answer, str) else answer:
            case Verdict() as verdict:
                return verdict
            case ("allow", _):
                return None
            case ("deny", str() | None as reason):
                return Verdict.deny(reason or "The guard denied this call.")
            case ("ask", str() | None as reason):
                return Verdict.ask(reason or f"{call.tool} needs approval")
        raise TypeError('a guard must answer "allow", "deny" or "ask", alone or paired with a reason')


def approver(elicit: Elicit | None) -> Approver:
    async def approve(call: ToolCall, reason: str) -> bool | Approval:
        if elicit is None:
            return Approval(False, message="there is nobody to ask, as the tools were made without `elicit`.")
        return await resolved(elicit(Question(tool=call.tool, args=deepcopy(call.args), reason=reason))) is True

    return approve
