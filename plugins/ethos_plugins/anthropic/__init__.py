"""Models behind Anthropic's Messages API, and behind the servers that copy it."""

import os
from collections.abc import Iterator

from ethos_runtime import Provider, Secret, hookimpl
from ethos_runtime.config import Config
from ethos_runtime.providers import Endpoint, HttpClient

from .messages import Messages

_PRESET = Endpoint(base_url="https://api.anthropic.com", api_key=Secret(env="ANTHROPIC_API_KEY"))
_DEFAULT_MODEL = "claude-sonnet-4-6"


class Plugin:
    def __init__(self) -> None:
        self._http = HttpClient()

    @hookimpl
    def ethos_providers(self, config: Config) -> Iterator[Provider]:
        url = os.environ.get("ANTHROPIC_BASE_URL", "").strip() or _PRESET.base_url
        own = config.providers.get("anthropic") or Endpoint(base_url=url)
        if own.api in (None, "anthropic"):
            yield Messages("anthropic", own, self._http, preset=_PRESET, default_model=_DEFAULT_MODEL)
        for name, endpoint in config.providers.items():
            if name != "anthropic" and endpoint.api == "anthropic":
                yield Messages(name, endpoint, self._http)

    @hookimpl
    def ethos_lifespan(self) -> HttpClient:
        return self._http
