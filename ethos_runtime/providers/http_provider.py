"""What every provider of JSON events over HTTP has in common. A subclass adds one wire format."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from functools import cached_property
from typing import Any, ClassVar, Self

from attrs import evolve

from ..errors import ConfigError, describe
from ..masking import Secret
from .contract import Chunk, ModelInfo, ProviderError, Request, ToolSpec
from .http import HttpClient
from .prices import listed_info
from .schemas import unadaptable
from .settings import Endpoint

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class HttpProvider(ABC):
    """A provider for a service that streams JSON events. A subclass writes `path`, `body` and `reader`.

    It may also override `headers`, `unstreamed`, `exchange` and `last_events`, the types that end a stream.
    `preset` is the service that the name stands for, when `endpoint` may be a gateway to it or a stand-in.
    """

    last_events: ClassVar[tuple[str, ...]] = ()
    has_own_key = False

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        http: HttpClient,
        *,
        preset: Endpoint | None = None,
        default_model: str | None = None,
    ) -> None:
        self.name, self._http = name, http
        # A stand-in for a service often takes no key, and a header may carry one.
        stand_in = preset is not None and preset.base_url != endpoint.base_url.rstrip("/")
        in_header = any(name.lower() in _KEY_HEADERS for name in endpoint.headers)
        self._needs_key = endpoint.api_key is not None or not (stand_in or in_header)
        if preset and not endpoint.api_key:
            endpoint = evolve(endpoint, api_key=preset.api_key, key_header=endpoint.key_header or preset.key_header)
        self._use(endpoint)
        self.secrets += [preset.api_key] if preset and preset.api_key else []
        self._key_name = (endpoint.api_key and endpoint.api_key.env) or f"api_key under [providers.{name}]"
        has_key = self._key or (endpoint.api_key and endpoint.api_key.command)
        if not has_key and in_header:
            self._key_name = f"the header under [providers.{name}]"
        self._services = (endpoint.base_url, preset.base_url) if preset else (endpoint.base_url,)
        self.default_model = default_model if has_key else None

    def _use(self, endpoint: Endpoint) -> None:
        self.endpoint, key = endpoint, endpoint.api_key
        self._key = key.reveal() if key and not key.command else None
        # What must be fetched for each request, by the name of its header. None stands for the key.
        self._to_fetch: dict[str | None, Secret] = {None: key} if key and key.command else {}
        self._plain_headers: dict[str, str] = {}
        for name, value in endpoint.headers.items():
            if isinstance(value, Secret):
                self._to_fetch[name] = value
            else:
                self._plain_headers[name] = value
        self.secrets = [secret for secret in (key, *endpoint.headers.values()) if isinstance(secret, Secret)]

    def with_key(self, key: str | Secret, model: str) -> Self:
        """This provider under another API key, with `model` as its default. The two share their connections."""
        other, secret = copy(self), key if isinstance(key, Secret) else Secret(value=key)
        # A header in the settings would otherwise put the operator's own key back.
        sample = key if isinstance(key, str) else "key"
        carrying_key = {name.lower() for name in self._key_headers(sample).keys() - self._key_headers(None).keys()}
        headers = {name: value for name, value in self.endpoint.headers.items() if name.lower() not in carrying_key}
        other._use(evolve(self.endpoint, api_key=secret, headers=headers))
        other.default_model, other.has_own_key, other._key_name = model, True, "the key of runtime.provider(...)"
        return other

    @abstractmethod
    def path(self) -> str:
        """What follows the base URL."""

    @abstractmethod
    def body(self, request: Request) -> bytes:
        """The request in the service's format."""

    @abstractmethod
    def reader(self) -> Callable[[dict[str, Any] | None], Iterable[Chunk]]:
        """A new function from each event of one stream to its chunks. It is given None when the stream ends."""

    def unstreamed(self, reply: dict[str, Any]) -> list[dict[str, Any]]:
        """The events that stand for a reply that came as one JSON object. No events means that it is no reply."""
        return []

    def headers(self, key: str | None) -> dict[str, str]:
        """The headers that carry the key."""
        return {"Authorization": f"Bearer {key}"} if key else {}

    def unusable_tools(self, model: str, tools: Sequence[ToolSpec]) -> dict[str, str]:
        """By name, the tools that must be left out of a request, each with the reason."""
        return unadaptable(tools)

    def info(self, model: str) -> ModelInfo:
        return listed_info(self._services, model)

    def exchange(self, request: Request) -> tuple[bytes, Callable[[dict[str, Any] | None], Iterable[Chunk]]]:
        """The body and the reader of its reply, for a format in which reading depends on what was sent."""
        return self.body(request), self.reader()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        fetched = await self._fetch({}) if self._to_fetch else {}
        if self._needs_key and self.endpoint.api_key and not (self._key or None in fetched):
            raise ProviderError("auth", message=f"There is no API key. Set {self._key_name}.")
        base, query = self._around_path
        url = base + self.path() + query
        body, read = self.exchange(request)
        for may_fetch_again in (True, False):
            headers = self._key_headers(fetched.get(None, self._key)) | self._plain_headers
            if fetched:
                headers |= {name: value for name, value in fetched.items() if name}
            groups = self._http.events(
                url, body, headers, key_name=self._key_name, last=self.last_events, unstreamed=self.unstreamed
            )
            try:
                async with aclosing(groups):
                    async for events in groups:
                        for event in events:
                            for chunk in read(event):
                                yield chunk
                for chunk in read(None):
                    yield chunk
                return
            except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
                message = f"The server sent an event of an unexpected shape ({describe(error)})."
                raise ProviderError("server", message=message) from None
            except ProviderError as error:
                if error.http_status == 401 and may_fetch_again:
                    refused, fetched = fetched, await self._fetch(fetched)
                    if fetched != refused:
                        continue
                if error.kind == "auth" and self._key_name not in str(error):
                    raise ProviderError("auth", message=f"{error} Set {self._key_name} to a valid key.") from None
                raise

    @cached_property
    def _around_path(self) -> tuple[str, str]:
        """The parts of the base URL that go before a request's path and after it."""
        if not self.endpoint.base_url.lower().startswith(("http://", "https://")):
            message = f"The base URL of {self.name!r} does not start with http:// or https://. Correct it."
            raise ProviderError("config", message=message)
        base, mark, query = self.endpoint.base_url.partition("?")
        return base.rstrip("/"), mark + query

    def _key_headers(self, key: str | None) -> dict[str, str]:
        if not (key and (name := self.endpoint.key_header)):
            return self.headers(key)
        return self.headers(None) | {name: f"Bearer {key}" if name.lower() == "authorization" else key}

    async def _fetch(self, refused: Mapping[str | None, str]) -> dict[str | None, str]:
        """The present value of each secret in `_to_fetch`."""
        values = {}
        for name, secret in self._to_fetch.items():
            try:
                value = await secret.fetch(refused=refused.get(name))
            except ConfigError as error:
                raise ProviderError("auth", message=str(error)) from None
            if value is None:
                message = f"The header {name} of {self.name!r} is empty. Set {secret.env or 'its value'}."
                raise ProviderError("auth", message=message)
            values[name] = value
        return values
