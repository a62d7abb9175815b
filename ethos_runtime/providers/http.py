"""Streaming HTTP for providers, with every failure turned into a ProviderError that says what to do."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import describe
from .contract import ProviderError
from .sse import SseParser

if TYPE_CHECKING:
    import aiohttp


class HttpClient:
    """One connection pool, opened on first use. Hand it to `ethos_lifespan` to have it closed."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> HttpClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def events(
        self, url: str, body: bytes, headers: Mapping[str, str], *, key_name: str
    ) -> AsyncGenerator[list[dict[str, Any]], None]:
        """POST JSON, and yield the reply's events in the groups in which they arrive.

        `key_name` tells the user what to set when the server refuses the key.
        """
        import aiohttp

        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(sock_connect=30),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream", **headers}
        try:
            async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                if response.status != 200:
                    raise await _refusal(response, key_name)
                parser = SseParser()
                async for received in response.content.iter_any():
                    yield [_parse(data) for data in parser.feed(received) if data not in (b"[DONE]", b"")]
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise ProviderError("config", message=f"{url} is not an HTTP address. Correct the base URL.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            message = f"The connection to {url} failed ({describe(error)}). Check the address and the server."
            raise ProviderError("network", message=message) from None


def _parse(data: bytes) -> dict[str, Any]:
    try:
        if isinstance(event := json.loads(data.decode(errors="replace")), dict):
            return event
    except (ValueError, RecursionError):
        pass
    raise ProviderError("server", message="The server sent an event that is not a JSON object.")


async def _refusal(response: aiohttp.ClientResponse, key_name: str) -> ProviderError:
    detail = (await response.content.read(8192)).decode(errors="replace")
    try:
        detail = str(json.loads(detail)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        detail = " ".join(detail.split())
    status = response.status
    said = f"{response.url.host} answered {status}: {detail.rstrip('.') or response.reason}."
    if status in (401, 403):
        return ProviderError("auth", message=f"{said} Set {key_name} to a valid key.")
    if status == 404:
        return ProviderError("bad_request", message=f"{said} Check the model's name and the base URL.")
    if status == 429 or status == 408 or status >= 500:
        wait = response.headers.get("Retry-After", "")
        kind = "rate_limit" if status == 429 else "server"
        return ProviderError(kind, float(wait) if wait.isdecimal() else None, message=said)
    return ProviderError("bad_request", message=said)
