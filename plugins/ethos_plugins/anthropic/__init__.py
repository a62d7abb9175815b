"""Models behind Anthropic's Messages API, and behind the servers that copy it."""

import os
from collections.abc import Iterator

from attrs import evolve

from ethos_runtime import Provider, Secret, hookimpl
from ethos_runtime.config import Config
from ethos_runtime.providers import Endpoint, HttpClient

from .messages import Messages

_KEY, _TOKEN = Secret(env="ANTHROPIC_API_KEY"), Secret(env="ANTHROPIC_AUTH_TOKEN")
_PRESET = Endpoint(base_url="https://api.anthropic.com", api_key=_KEY)
_DEFAULT_MODEL = "claude-sonnet-4-6"


class Plugin:
    def __init__(self) -> None:
        self._http = HttpClient()

    @hookimpl
    def ethos_providers(self, config: Config) -> Iterator[Provider]:
        url = os.environ.get("ANTHROPIC_BASE_URL", "").strip() or _PRESET.base_url
        own = config.providers.get("anthropic") or Endpoint(base_url=url)
        if own.api in (None, "anthropic"):
            # As in Anthropic's SDK, the key wins when both are set.
            by_token = _TOKEN.reveal() and not _KEY.reveal()
            preset = evolve(_PRESET, api_key=_TOKEN, key_header="Authorization") if by_token else _PRESET
            provider = Messages("anthropic", own, self._http, preset=preset, default_model=_DEFAULT_MODEL)
            provider.secrets += [_KEY, _TOKEN]
            yield provider
        for name, endpoint in config.providers.items():
            if name != "anthropic" and endpoint.api == "anthropic":
                yield Messages(name, endpoint, self._http)

    @hookimpl
    def ethos_lifespan(self) -> HttpClient:
        return self._http
