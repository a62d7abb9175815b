"""Serving over streamable HTTP, to clients that send a token."""

import asyncio
import hmac
import ipaddress
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ethos_runtime import ConfigError
from ethos_runtime.commands import note, on_stop

from .stdio import MAX_MESSAGE_BYTES
from .tools import ToolServer

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
_SECONDS_TO_HANG_UP = 5


async def serve_http(tools: ToolServer, *, host: str, port: int, names: Sequence[str], tokens: Sequence[str]) -> None:
    """Returns at SIGINT or SIGTERM. `names` are the other host names by which clients may address us."""
    security = _only_addressed_as([*_LOOPBACK_NAMES, host, *names])
    app = tools.server.streamable_http_app(transport_security=security, max_request_body_size=MAX_MESSAGE_BYTES)
    config = uvicorn.Config(
        _behind(tokens, app), lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=_SECONDS_TO_HANG_UP
    )
    web, stopping = _WebServer(config), asyncio.Event()
    on_stop(stopping.set)

    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            note("ethos: this address is not loopback, and the token travels in plain HTTP. Put TLS in front.")
            note(f"ethos: requests must be addressed to {', '.join([host, *names])}. Add names with --allow-host.")
        # The clients' sessions end first, since their open streams would hold up the web server.
        async with asyncio.TaskGroup() as group, tools.server.session_manager.run():
            group.create_task(web.serve([listener]))
            note(f"ethos: listening on http://{_bracketed(address)}:{port}/mcp")
            await stopping.wait()
            web.should_exit = True
            await tools.aclose()


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again when it has stopped, and so kill us before the runtime closes."""
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None


def _only_addressed_as(names: Sequence[str]) -> TransportSecuritySettings:
    """Stops a web page that points its own name at us. The SDK does this unasked only on loopback."""
    hosts = [_bracketed(name) + port for name in names for port in ("", ":*")]
    origins = [f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")]
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


def _bracketed(host: str) -> str:
    return f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host


def _behind(tokens: Sequence[str], app: ASGIApp) -> ASGIApp:
    refusal = PlainTextResponse(
        "Send the server's token in the header `Authorization: Bearer TOKEN`.", 401, {"WWW-Authenticate": "Bearer"}
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        known = any(hmac.compare_digest(given.strip().encode(), token.encode()) for token in tokens)
        await (app if known and scheme.lower() == "bearer" else refusal)(scope, receive, send)

    return guarded
