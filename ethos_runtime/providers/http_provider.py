"""What every provider of JSON events over HTTP has in common. A subclass adds one wire format."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing
from copy import copy
from typing import Any, ClassVar, Self

from attrs import evolve

from ..errors import describe
from ..masking import Secret
from .contract import Chunk, ModelInfo, ProviderError, Request, ToolSpec
from .http import HttpClient
from .schemas import unadaptable
from .settings import Endpoint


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
        # A stand-in for a service often takes no key.
        stand_in = preset is not None and preset.base_url != endpoint.base_url.rstrip("/")
        self._needs_key = endpoint.api_key is not None or not stand_in
        if preset and not endpoint.api_key:
            endpoint = evolve(endpoint, api_key=preset.api_key)
        self.endpoint = endpoint
        self.secrets = [secret for secret in (endpoint.api_key, preset and preset.api_key) if secret]
        self._key = endpoint.api_key.reveal() if endpoint.api_key else None
        self._key_name = (endpoint.api_key and endpoint.api_key.env) or f"api_key under [providers.{name}]"
        self._services = (endpoint.base_url, preset.base_url) if preset else (endpoint.base_url,)
        self.default_model = default_model if self._key else None

    def with_key(self, key: str, model: str) -> Self:
        """This provider under another API key, with `model` as its default. The two share their connections."""
        other, secret = copy(self), Secret(value=key)
        # A header in the settings would otherwise put the operator's own key back.
        carrying_key = {name.lower() for name in self.headers(key).keys() - self.headers(None).keys()}
        headers = {name: value for name, value in self.endpoint.headers.items() if name.lower() not in carrying_key}
        other.endpoint = evolve(self.endpoint, api_key=secret, headers=headers)
        other.secrets, other.default_model, other.has_own_key = [secret], model, True
        other._key, other._key_name = key, "the key of runtime.provider(...)"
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
        from .prices import listed_info

        return listed_info(self._services, model)

    def exchange(self, request: Request) -> tuple[bytes, Callable[[dict[str, Any] | None], Iterable[Chunk]]]:
        """The body and the reader of its reply, for a format in which reading depends on what was sent."""
        return self.body(request), self.reader()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        if self._needs_key and self.endpoint.api_key and not self._key:
            raise ProviderError("auth", message=f"There is no API key. Set {self._key_name}.")
        if not self.endpoint.base_url.lower().startswith(("http://", "https://")):
            message = f"The base URL of {self.name!r} does not start with http:// or https://. Correct it."
            raise ProviderError("config", message=message)
        base, mark, query = self.endpoint.base_url.partition("?")
        url = f"{base.rstrip('/')}{self.path()}{mark}{query}"
        headers, (body, read) = self.headers(self._key) | self.endpoint.headers, self.exchange(request)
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
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            message = f"The server sent an event of an unexpected shape ({describe(error)})."
            raise ProviderError("server", message=message) from None
        except ProviderError as error:
            if error.kind == "auth" and self._key_name not in str(error):
                raise ProviderError("auth", message=f"{error} Set {self._key_name} to a valid key.") from None
            raise
