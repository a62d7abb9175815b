"""ethos mcp"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import click

from ethos_runtime import ConfigError, EthosError, Runtime
from ethos_runtime.commands import chosen_session, note, options, say, say_json, with_runtime
from ethos_runtime.config import find_home, load_config

from .client.source import ServerTools
from .import_command import accept, import_servers
from .sdk import load_sdk

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth


@click.group()
def command() -> None:
    """Serve a personality's tools to an MCP client, or import, check and log in to other servers."""


command.add_command(import_servers)
command.add_command(accept)


@command.command()
@click.option("--http", is_flag=True, help="Serve over HTTP, to clients that send the token in ETHOS_SERVER_TOKEN.")
@click.option("--host", metavar="ADDRESS", help="With --http. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="With --http. Default: 8766. 0 picks one.")
@click.option("--allow-host", "names", metavar="NAME", multiple=True, help="With --http. Another name of this server.")
@options("personality workspace session sandbox config yes")
async def serve(
    http: bool,
    host: str | None,
    port: int | None,
    names: tuple[str, ...],
    session: str | None,
    yes: bool,
    **arguments: Any,
) -> None:
    """Serve the personality's tools, run_code included, on stdin and stdout or over HTTP."""
    if not http and (host or port is not None or names):
        raise click.UsageError("--host, --port and --allow-host go with --http.")
    if http and session is not None:
        raise click.UsageError("--session cannot go with --http, since clients would share its kept variables.")
    await load_sdk()
    from .server.http import serve_http
    from .server.stdio import serve_stdio
    from .server.tokens import provide_tokens
    from .server.tools import ToolServer

    home = find_home(None)
    tokens = provide_tokens(load_config(arguments["config"], home)[0], home) if http else []
    async with Runtime(**arguments) as runtime:
        if session is not None:
            await _check_session(runtime, session)
        tools = ToolServer(runtime, session=session, approve_all=yes, is_local=not http)
        if http:
            await runtime.policy()  # a setup problem stops the server now, rather than failing every call
            port = 8766 if port is None else port
            await serve_http(tools, host=host or "127.0.0.1", port=port, names=names, tokens=tokens)
        else:
            await serve_stdio(tools)


async def _check_session(runtime: Runtime, session: str) -> None:
    """The client is offered the tools of the runtime's personality, so the session must not be another's."""
    own = await chosen_session(runtime, session).profile()
    if (own.personality, own.workspace) != (runtime.personality(), runtime.workspace):
        raise ConfigError(
            f"The session {session} runs as {own.personality.id} in {own.workspace}. Say with -p and -w what to serve."
        )


@command.command("list")
@click.argument("names", metavar="[SERVER]...", nargs=-1)
@with_runtime("config json", store="memory")
async def list_servers(runtime: Runtime, names: tuple[str, ...], as_json: bool) -> int:
    """Start the configured servers and list their tools. Those that a script can call have a star."""
    sources = _sources(runtime, names)
    if not sources:
        note(
            "No MCP server is configured. Run `ethos mcp import FILE`, or add [plugins.mcp.servers.NAME] to ethos.toml."
        )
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


@command.command()
@click.argument("name", metavar="SERVER")
@with_runtime("config", store="memory")
async def login(runtime: Runtime, name: str) -> int:
    """Log in to a remote server with OAuth, in the browser. The tokens are kept in the home."""
    async with _login_to(runtime, name) as auth:
        await auth.authorize()
    row = await _describe(_sources(runtime, [name])[name])
    say(f"Logged in to {name}." + ("" if row["error"] else f" Its tools: {len(row['tools'])}."))
    return int(bool(row["error"]))


@command.command()
@click.argument("name", metavar="SERVER")
@with_runtime("config", store="memory")
async def logout(runtime: Runtime, name: str) -> None:
    """Delete a server's tokens, and ask it to revoke them."""
    async with _login_to(runtime, name) as auth:
        if await auth.get_tokens() is None:
            note(f"ethos: there was no login to {name}.")
        elif not await auth.delete_tokens():
            note("ethos: the tokens are deleted here, but the server did not revoke them.")
    say(f"Logged out of {name}.")


@asynccontextmanager
async def _login_to(runtime: Runtime, name: str) -> AsyncIterator["UserAuth"]:
    source = _sources(runtime, [name])[name]
    source.check_accepted()
    if not (settings := source.settings).may_log_in:
        why = "its settings already give credentials. Remove them to use OAuth" if settings.url else "it is local"
        raise ConfigError(f"The MCP server {name} has no login, because {why}.")
    await load_sdk()
    from mcp.client.oauth import OAuthError

    from .client.oauth import explain_login, user_auth

    try:
        yield user_auth(name, settings.full_url(), settings.oauth, runtime.home, may_ask=True)
    except OAuthError as error:
        raise EthosError(f"OAuth with {name} failed: {settings.mask(explain_login(error, name))}.") from None


def _sources(runtime: Runtime, wanted: Sequence[str]) -> dict[str, ServerTools]:
    sources = {source.name: source for source in runtime.plugins["mcp"].provides.get("ethos_tools", ())}
    for name in set(wanted) - sources.keys():
        raise ConfigError(f"There is no MCP server {name!r}. Add a [plugins.mcp.servers.{name}] table to ethos.toml.")
    return sources


async def _describe(source: ServerTools) -> dict[str, Any]:
    try:
        tools = await source.tools()
    except Exception as error:  # the source has logged it
        return {"name": source.name, "error": str(error), "tools": []}
    fields = ("name", "description", "script_safe", "advertised", "needs_approval")
    return {"name": source.name, "error": None, "tools": [{key: getattr(one, key) for key in fields} for one in tools]}
