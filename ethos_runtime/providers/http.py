"""Streaming HTTP for providers, with every failure turned into a ProviderError that says what to do."""

from __future__ import annotations

import asyncio
import io
import json
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from ..errors import describe
from .contract import ProviderError
from .failures import http_error, stream_error
from .sse import MAX_EVENT_BYTES, SseParser

if TYPE_CHECKING:
    import ssl

    import aiohttp

MAX_STREAM_BYTES = 256 * 1024 * 1024
_MAX_ERROR_BYTES = 16 * 1024
_PIECE_BYTES = 4096
_CLOSING_SECONDS = 0.5
_decode = msgspec.json.Decoder().decode


class HttpClient:
    """One connection pool, opened on first use. Hand it to `ethos_lifespan` to have it closed."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._proxies: dict[str, str | None] = {}

    async def __aenter__(self) -> HttpClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def events(
        self,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        *,
        key_name: str,
        last: Collection[str] = (),
        unstreamed: Callable[[dict[str, Any]], list[dict[str, Any]]] = lambda _: [],
    ) -> AsyncGenerator[list[dict[str, Any]], None]:
        """POST JSON, and yield the reply's events in the groups in which they arrive.

        `key_name` tells the user what to set when the server refuses the key. The stream ends at `[DONE]`, or
        after an event whose `type` is in `last`. `unstreamed` makes events of a reply that came as one JSON object.
        """
        import aiohttp

        if self._session is None:
            self._session = _open_session()
        try:
            if url not in self._proxies:
                self._proxies[url] = _proxy_for(url)
            async with await _post(self._session, url, body, headers, self._proxies[url]) as response:
                if response.status != 200:
                    said = await _head(response)
                    raise http_error(response.status, said, response.headers, host=_host(url), key_name=key_name)
                stream = _EventStream(last)
                while not stream.ended:
                    for piece in _in_pieces(await response.content.readany()):
                        if not stream.ended and (events := stream.feed(piece)):
                            yield events
                if isinstance(whole := stream.stray and _lenient(stream.stray), dict) and whole.get("error"):
                    raise stream_error(whole["error"])
                if isinstance(whole, dict) and (events := unstreamed(whole)):
                    yield events
                elif stream.stray.strip() and response.content_type != "text/event-stream":
                    message = f"{_host(url)} did not answer with a model's reply. Check the base URL and the API."
                    raise ProviderError("protocol", message=message)
                if not response.content.at_eof():
                    # Only a connection that was read to its end is used again.
                    with suppress(TimeoutError, aiohttp.ClientError):
                        async with asyncio.timeout(_CLOSING_SECONDS):
                            await _head(response)
        except aiohttp.ClientConnectorCertificateError as error:
            # It is a ValueError too, so it must be caught first.
            message = (
                f"The certificate of {error.host} is not trusted ({describe(error.certificate_error)}). "
                "For a private authority, set SSL_CERT_FILE to its certificate."
            )
            raise ProviderError("network", message=message) from None
        except aiohttp.ClientProxyConnectionError as error:
            message = f"The proxy at {error.host}:{error.port} cannot be reached. Check the proxy variables."
            raise ProviderError("network", message=message) from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, ValueError) as error:
            # Its text is left out, as it may quote a password or a key.
            message = (
                f"The request to {_host(url)} cannot be sent ({type(error).__name__}). "
                f"Check the base URL, the headers, the proxy variables and {key_name}."
            )
            raise ProviderError("config", message=message) from None
        except aiohttp.ClientHttpProxyError as error:
            message = f"The proxy answered {error.status} for {_host(url)}. Check HTTPS_PROXY and NO_PROXY."
            raise ProviderError("network" if error.status >= 500 else "config", message=message) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            message = f"The connection to {_host(url)} failed ({describe(error)}). Check the address and the server."
            raise ProviderError("network", message=message) from None


def trusted_authorities() -> ssl.SSLContext | bool:
    """The `ssl` argument for aiohttp: Python's own authorities, or the system's for a Python that has none.

    That of python.org has none on a Mac. The system's are not used everywhere, since on Linux truststore reads them
    all again for each connection, and on a Mac it knows nothing of SSL_CERT_FILE.
    """
    import ssl

    paths = ssl.get_default_verify_paths()
    if paths.cafile or paths.capath:
        return True
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _open_session() -> aiohttp.ClientSession:
    import aiohttp

    from .descriptors import PatientConnector

    return aiohttp.ClientSession(
        connector=PatientConnector(trusted_authorities()),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json", "Accept": "text/event-stream"},
    )


async def _post(
    session: aiohttp.ClientSession, url: str, body: bytes, headers: Mapping[str, str], proxy: str | None
) -> aiohttp.ClientResponse:
    """A server may close a kept connection at any time. That is no failure, so the request goes out on another."""
    import aiohttp

    while True:
        # aiohttp wants a large body as a file, so that it can be written in pieces.
        payload = aiohttp.BytesPayload(body) if len(body) < 2**20 else aiohttp.BytesIOPayload(io.BytesIO(body))
        try:
            # A redirect would carry the key to a host that the user never named.
            return await session.post(url, data=payload, headers=headers, proxy=proxy, allow_redirects=False)
        except aiohttp.ClientConnectionError:
            from .descriptors import got_kept_connection

            if not got_kept_connection.get():
                raise


class _EventStream:
    """From bytes to JSON events. `stray` is the start of a body in which no event has been found."""

    def __init__(self, last: Collection[str]) -> None:
        self.ended = False
        self.stray = bytearray()
        self._last, self._parser = last, SseParser()
        self._size = 0
        self._found = False

    def feed(self, received: bytes) -> list[dict[str, Any]]:
        """No bytes means the end of the body, which also ends an event that lacks its blank line."""
        self._size += len(received)
        if self._size > MAX_STREAM_BYTES:
            raise ProviderError("protocol", message=f"The server sent a reply of over {MAX_STREAM_BYTES:,} bytes.")
        self.ended = not received
        events = []
        for name, data in self._parser.feed(received or b"\n\n"):
            try:
                event = _decode(data)
            except (ValueError, RecursionError):
                if data.strip() == b"[DONE]":
                    self.ended = True
                    break
                event = _lenient(data)
            if type(event) is dict:
                if name:
                    event.setdefault("type", name.decode(errors="replace"))
                events.append(event)
            elif name == b"error":
                raise stream_error(data.decode(errors="replace"))
            elif received and data.strip() and name != b"ping":
                raise ProviderError("server", message="The server sent an event that is not a JSON object.")
        if self._last and any(str(event.get("type")) in self._last for event in events[-2:]):
            self.ended = True
        if events:
            self._found = True
            self.stray.clear()
        elif not self._found and len(self.stray) < MAX_EVENT_BYTES:
            self.stray += received
        return events


def _in_pieces(received: bytes) -> list[bytes]:
    """Hundreds of events that are decoded at once would each time set off Python's cycle collector."""
    return [received[at : at + _PIECE_BYTES] for at in range(0, len(received), _PIECE_BYTES)] or [b""]


def _lenient(data: bytes | bytearray) -> Any:
    """The slower parser takes what the fast one refuses: broken UTF-8 and lone surrogates."""
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


async def _head(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while len(body) < _MAX_ERROR_BYTES and (received := await response.content.read(_MAX_ERROR_BYTES)):
        body += received
    return body


def _host(url: str) -> str:
    """Without the password or the query that an address may hold."""
    return url.partition("://")[2].partition("/")[0].partition("?")[0].rpartition("@")[2]


def _proxy_for(url: str) -> str | None:
    """Decided once per address. aiohttp's own `trust_env` costs two threads a request, and also reads ~/.netrc."""
    from urllib import request

    proxies = request.getproxies_environment()
    proxy = proxies.get(urlsplit(url).scheme) or proxies.get("all")
    if not proxy or request.proxy_bypass_environment(_host(url), proxies):  # type: ignore[attr-defined]
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        message = f"Only HTTP proxies are supported. Change the proxy variables, or add {_host(url)} to NO_PROXY."
        raise ProviderError("config", message=message)
    return proxy
