"""ethos doctor"""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

import click

from ..errors import EthosError
from ..events import Notice
from ..personality.loader import Personalities
from ..runtime import Runtime
from ..sandbox.choice import BUILT_IN, open_sandbox
from ..sandbox.contract import Setup
from .options import options
from .output import say, say_json

_MARKS = {"ok": "✓", "warning": "!", "error": "✗"}
Finding = tuple[str, str, str]


@click.command()
@options("personality workspace model sandbox config json")
async def command(as_json: bool, **arguments: Any) -> int:
    """Check the config, store, plugins, personality, model and sandboxes. No model is contacted."""
    findings: list[Finding] = []
    try:
        async with Runtime(**arguments) as runtime:
            findings += _examine_settings(runtime)
            findings += _examine_mcp_servers(runtime)
        # The trial script should leave no session in the user's store.
        async with Runtime(store="memory", **arguments) as runtime:
            findings += [finding async for finding in _examine_personality(runtime)]
            findings += [await _examine_sandbox(name, runtime) for name in BUILT_IN]
    except EthosError as error:
        findings.append(("error", "setup", str(error)))
    if as_json:
        say_json([{"status": status, "check": check, "message": message} for status, check, message in findings])
    else:
        say("\n".join(f"{_MARKS[status]} {check}: {message}" for status, check, message in findings))
    return int(any(status == "error" for status, _, _ in findings))


def _examine_settings(runtime: Runtime) -> Iterator[Finding]:
    yield (
        "ok",
        "config",
        str(runtime.config_path or f"the defaults, since there is no {runtime.home / 'ethos.toml'}"),
    )
    yield "ok", "store", f"{type(runtime.store).__name__} opens"
    yield "ok", "plugins", ", ".join(name for name, one in runtime.plugins.items() if not (one.error or one.disabled))
    for name, plugin in runtime.plugins.items():
        if plugin.error:
            yield "error", "plugins", f"{name} cannot be loaded: {plugin.error}. Fix it, or add it to disabled_plugins."
    try:
        yield "ok", "model", runtime.model()
    except EthosError as error:
        yield "warning", "model", str(error)


def _examine_mcp_servers(runtime: Runtime) -> Iterator[Finding]:
    """A server that no personality names is never started."""
    personalities = [runtime.personality()]
    for choice in (*Personalities(runtime.home).directories(), *runtime.config.server.personalities):
        with suppress(EthosError):  # a broken personality uses no server
            personalities.append(runtime.personality(choice))
    for server in runtime.plugins["mcp"].provides.get("ethos_tools", ()):
        if not any(map(server.is_listed_by, personalities)):
            advice = f"Put `mcp_servers: {server.name}` in a personality's config.yaml."
            yield "warning", "mcp", f"The server {server.name} is in no personality. {advice}"


async def _examine_personality(runtime: Runtime) -> AsyncIterator[Finding]:
    policy = await runtime.policy()
    yield "ok", "personality", f"{policy.personality}, with {len(policy.tools)} tools"
    for line in policy.not_in_effect:
        yield "warning", "personality", line
    if "run_code" in policy.tools:
        async with runtime.session().call("run_code", {"code": "import sys\nprint(sys.version)"}) as turn:
            notices = [event.message async for event in turn if isinstance(event, Notice)]
        result = turn.result.output
        if not result or result.is_error:
            yield "error", "sandbox", result.error if result else str(turn.result.detail)
        else:
            sandbox = await runtime._services.sandbox.get()
            yield "ok", "sandbox", f"ran a script in the {sandbox.name} sandbox, on Python {result.text}"
        for message in notices:
            yield "warning", "sandbox", message


async def _examine_sandbox(name: str, runtime: Runtime) -> Finding:
    """Whether it really starts. One that does not is only a warning, since the trial script tells of the chosen one."""
    try:
        sandbox = await open_sandbox(name, runtime.config.docker, runtime.config.scripts.packages, build=False)
        try:
            await sandbox.prove(Setup())
        finally:
            await sandbox.aclose()
    except EthosError as error:
        return "warning", name, f"not usable. {error}"
    usable = f"usable, for {'a subset of Python' if name == 'embedded' else ', '.join(sandbox.runtimes)}"
    if sandbox.shortfall:
        return "warning", name, f"{usable}. {sandbox.shortfall}"
    return "ok", name, usable
