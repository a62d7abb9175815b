"""Calls that a program makes itself, with no model."""

import hashlib
from itertools import count

from ..tools import ToolResult
from .options import TurnOptions
from .session import Session
from .turn.queue import TurnQueue


def idle_session(queue: TurnQueue, salt: bytes, sender: str | None) -> str:
    """One sender's calls share a session, and so a warm container, unless they run side by side."""
    tag = hashlib.sha256(salt + ascii(sender).encode()).hexdigest()[:12]
    names = (f"direct-{tag}-{number}" for number in count(1))
    return next(name for name in names if not queue.turns(name))


async def call(session: Session, tool: str, args: object, options: TurnOptions, *, is_alone: bool) -> ToolResult:
    """The call's result, or a failure that says why its turn ended without one."""
    async with session._call(tool, {} if args is None else args, options, is_alone=is_alone) as turn:
        end = await turn.wait()
    failed = "invalid_input" if end.cause == "key_reused" else "execution_failed"
    code = "interrupted" if end.status == "cancelled" else failed
    return end.output or ToolResult.failure(code, end.detail or "The call did not run.")


def script_arguments(code: str, runtime: str, timeout_ms: int | None, **extras: object) -> dict[str, object]:
    """Those of a run_code call, as JSON would hold them. An extra that is None is left out."""
    given = {name: value for name, value in extras.items() if value is not None}
    listed = {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
    return {"runtime": runtime, "code": code, "timeout_ms": timeout_ms, **listed}
