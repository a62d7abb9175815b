"""ethos mcp"""

import asyncio
from typing import Any

import click

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.commands import note, say, say_json, with_runtime

from .sdk import load_sdk


@click.group()
def command() -> None:
    """Serve a personality's tools to an MCP client, or check the configured servers."""


@command.command()
@with_runtime("personality workspace session sandbox config yes")
async def serve(runtime: Runtime, session: str | None, yes: bool) -> None:
    """Serve the personality's tools, run_code included, on stdin and stdout."""
    await load_sdk()
    from .server.tools import serve_stdio

    await serve_stdio(runtime, session=None if session is None else runtime.session(session), approve_all=yes)


@command.command("list")
@click.argument("names", metavar="[SERVER]...", nargs=-1)
@with_runtime("config json", store="memory")
async def list_servers(runtime: Runtime, names: tuple[str, ...], as_json: bool) -> int:
    """Start the configured servers and list their tools. Those that a script can call have a star."""
    sources = {source.name: source for source in runtime.plugins["mcp"].provides.get("ethos_tools", ())}
    for name in set(names) - sources.keys():
        raise ConfigError(f"There is no MCP server {name!r}. Add a [plugins.mcp.servers.{name}] table to ethos.toml.")
    if not sources:
        note("No MCP server is configured. Add a [plugins.mcp.servers.NAME] table to ethos.toml.")
    rows = await asyncio.gather(*(_describe(sources[name]) for name in names or sources))
    if as_json:
        say_json(rows)
    else:
        for row in rows:
            say(f"{row['name']}: unavailable" if row["error"] else f"{row['name']}:")
            for tool in row["tools"]:
                summary = tool["description"].strip().partition("\n")[0][:100]
                say(f"{'*' if tool['script_safe'] else ' '} {tool['name']}  {summary}")
    return int(any(row["error"] for row in rows))


async def _describe(source: Any) -> dict[str, Any]:
    try:
        tools = await source.tools()
    except Exception as error:  # the source has logged it
        return {"name": source.name, "error": str(error), "tools": []}
    fields = ("name", "description", "script_safe", "advertised", "needs_approval")
    return {"name": source.name, "error": None, "tools": [{key: getattr(one, key) for key in fields} for one in tools]}
