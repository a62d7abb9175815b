"""A remote server's `token` and `headers`, which may rotate while a connection is open."""

from collections.abc import AsyncGenerator, Mapping

import httpx2

from ..placeholders import fetch
from ..server_settings import ServerSettings


class SecretHeaders(httpx2.Auth):
    """Gives each request the present values. A 401 means that a call did not run, so it is sent again with new ones."""

    def __init__(self, settings: ServerSettings) -> None:
        self._secrets = {f"headers.{name}": secret for name, secret in settings.headers.items()}
        if settings.token:
            self._secrets["token"] = settings.token

    @property
    def auth(self) -> httpx2.Auth | None:
        """None when nothing rotates, since httpx uses a password in the address only then."""
        return self if any(secret.command for secret in self._secrets.values()) else None

    async def present(self) -> dict[str, str]:
        return _headers(await self._fetch({}))

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        request.headers.update(_headers(sent := await self._fetch({})))
        response = yield request
        if response.status_code == 401 and (new := await self._fetch(sent)) != sent:
            request.headers.update(_headers(new))
            yield request

    async def _fetch(self, refused: Mapping[str, str]) -> dict[str, str]:
        """The values, by the names of their settings."""
        return {name: await fetch(secret, name, refused.get(name)) for name, secret in self._secrets.items()}


def _headers(values: Mapping[str, str]) -> dict[str, str]:
    headers = {name.removeprefix("headers."): value for name, value in values.items() if name != "token"}
    return headers | ({"Authorization": f"Bearer {values['token']}"} if "token" in values else {})
