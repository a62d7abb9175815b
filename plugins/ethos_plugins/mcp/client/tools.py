"""A server's tools as ours."""

import hashlib
import math
import re
import time
from collections.abc import Sequence
from typing import Any

import jsonschema_rs
from mcp import types

from ethos_runtime import ConfigError, Tool, ToolContext, ToolResult

from .link import Progress, ServerLink
from .results import convert_result

_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 10_000
_SECONDS_BETWEEN_PROGRESS = 0.5


def wrap_tools(prefix: str, listed: Sequence[types.Tool], link: ServerLink) -> tuple[list[Tool], list[str]]:
    """The tools, and a sentence for each tool or setting that is not in effect."""
    tools, notes = {}, []
    for remote in listed:
        name = local_name(prefix, remote.name)
        if link.settings.disabled_tools.includes(remote.name, name):
            continue
        try:
            tools[name] = _wrap(name, remote, link)
        except ConfigError as error:  # one broken schema must not cost the server its other tools
            notes.append(f"Left out {remote.name[:100]!r}. {link.settings.mask(str(error))[:500]}")
    for setting in ("script_safe", "needs_approval", "auto_approve", "disabled_tools"):
        names = [name for remote in listed for name in (remote.name, local_name(prefix, remote.name))]
        for pattern in getattr(link.settings, setting).unmatched(names):
            notes.append(f"The server has no tool {pattern!r}. Correct its `{setting}`.")
    return [tools[name] for name in sorted(tools)], notes


def local_name(prefix: str, remote: str) -> str:
    """A name that every provider accepts. It depends on no other tool, so `a.b` never takes the place of `a_b`."""
    name = prefix + re.sub(r"[^A-Za-z0-9_-]", "_", remote)
    if name == prefix + remote and len(name) <= _MAX_NAME_CHARS:
        return name
    mark = "_" + hashlib.sha256(remote.encode(errors="replace")).hexdigest()[:8]
    return name[: _MAX_NAME_CHARS - len(mark)] + mark


def _wrap(name: str, remote: types.Tool, link: ServerLink) -> Tool:
    async def call(ctx: ToolContext[Any], args: dict[str, Any]) -> ToolResult:
        result = await link.call(remote.name, args, _reporter(ctx))
        return convert_result(result, ctx, None if settings.trusted else f"MCP server {link.name}")

    settings, hints = link.settings, remote.annotations or types.ToolAnnotations()
    may_run_unasked = hints.read_only_hint or settings.auto_approve.includes(remote.name, name)
    return Tool.from_schema(
        name,
        settings.mask(remote.description or remote.title or remote.name)[:_MAX_DESCRIPTION_CHARS],
        remote.input_schema,
        call,
        data_schema=remote.output_schema if _is_schema(remote.output_schema) else None,
        toolset="mcp",
        read_only=bool(hints.read_only_hint),
        untrusted=not settings.trusted,
        outward=bool(hints.open_world_hint),
        script_safe=settings.script_safe.includes(remote.name, name),
        advertised=settings.advertised.includes(remote.name, name),
        needs_approval=settings.needs_approval.includes(remote.name, name) or not may_run_unasked,
        timeout=math.inf,  # the link keeps the deadlines, since only it knows whether the call was sent
    )


def _is_schema(schema: Any) -> bool:
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except Exception:
        return False
    return True


def _reporter(ctx: ToolContext[Any]) -> Progress:
    next_at = 0.0

    async def report(done: float, total: float | None, message: str | None) -> None:
        nonlocal next_at
        if time.monotonic() >= next_at:
            next_at = time.monotonic() + _SECONDS_BETWEEN_PROGRESS
            ctx.progress(message or (f"{done:g} of {total:g}" if total else f"{done:g}"))

    return report
