"""One HTTP request, bounded in size. This module loads aiohttp, so it is imported on first use."""

import re
import socket
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
from attrs import frozen
from yarl import URL

from ethos_runtime import ToolError
from ethos_runtime.providers import trusted_authorities
from ethos_runtime.tools import NetworkRules

from .addresses import may_connect
from .settings import Settings

_MAX_REDIRECTS = 5
_ENCODED_QUERY = re.compile(r"(?:[\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})+", re.ASCII)
_PAGE_HEADERS = {"Accept": "text/html, text/markdown, text/plain;q=0.9, */*;q=0.5"}


@frozen(kw_only=True)
class Download:
    url: str
    status: int
    media_type: str
    charset: str | None
    location: str | None
    body: bytes
    truncated: bool


async def get_page(address: str, rules: NetworkRules, settings: Settings) -> Download:
    """Follows redirects itself, so that every hop meets the network rules and the address rule."""
    url = parse_url(address)
    for _ in range(_MAX_REDIRECTS + 1):
        if not rules.permits(url.raw_host or ""):
            raise ToolError("network_denied", f"This personality's network rules do not allow {url.raw_host}.")
        response = await _get_public(url, settings)
        if response.status not in (301, 302, 303, 307, 308) or not response.location:
            return response
        url = parse_url(response.location, url)
    raise ToolError("http_error", f"The page redirected more than {_MAX_REDIRECTS} times.")


def parse_url(address: str, base: URL | None = None) -> URL:
    try:
        url = base.join(URL(address)) if base else URL(address.strip())
        if url.scheme in ("http", "https") and url.host and len(url.raw_host or "") <= 253 and url.port:
            url, query = url.with_fragment(None), address.strip().partition("#")[0].partition("?")[2]
            if _ENCODED_QUERY.fullmatch(query):  # yarl respells escapes, which breaks a signed address
                return URL(f"{url.with_query(None)}?{query}", encoded=True)
            return url
    except ValueError:
        pass
    if base:
        raise ToolError("http_error", "The page redirected to something that is not an http or https address.")
    raise ToolError("invalid_input", "That is not a web address. Give one that starts with http:// or https://.")


async def _get_public(url: URL, settings: Settings) -> Download:
    host, refused = url.raw_host or "", []

    def open_socket(target: aiohttp.AddrInfoType) -> socket.socket:
        # The last step before connecting, so no spelling of a host and no second DNS answer gets around it.
        family, kind, protocol, _, (address, *_) = target
        if not may_connect(host, address, settings.allow_private):
            refused.append(address)
            raise PermissionError(f"{address} is not public")
        return socket.socket(family, kind, protocol)

    try:
        return await send("GET", url, _PAGE_HEADERS, settings.max_bytes, open_socket=open_socket)
    except ToolError:
        if not refused:
            raise
        advice = "The operator can list it in allow_private under [plugins.web]."
        raise ToolError("private_address", f"{host} leads to an address that is not public. {advice}") from None


async def send(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    max_bytes: int,
    *,
    json: Any = None,
    open_socket: Callable[[aiohttp.AddrInfoType], socket.socket] | None = None,
) -> Download:
    """Each request has a connection of its own, with no cookies and no proxy. The caller sets the deadline."""
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=open_socket, ssl=trusted_authorities()),
                headers={"User-Agent": "ethos-runtime"},
            ) as session,
            session.request(method, url, headers=headers, json=json, allow_redirects=False) as response,
        ):
            body = bytearray()
            while len(body) <= max_bytes and (chunk := await response.content.read(65_536)):
                body += chunk
            return Download(
                url=str(url.with_user(None)),
                status=response.status,
                media_type=response.content_type if "Content-Type" in response.headers else "text/html",
                charset=response.charset,
                location=response.headers.get("Location"),
                body=bytes(body[:max_bytes]),
                truncated=len(body) > max_bytes,
            )
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # Other errors quote what the server sent, which would reach the model unmarked.
        cause = str(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise ToolError("network_error", f"The request to {url.raw_host} failed: {cause}") from None
