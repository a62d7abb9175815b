"""Models behind OpenAI's APIs, and behind the servers that copy them."""

import os

from ethos_runtime import Provider, Secret, hookimpl
from ethos_runtime.config import Config
from ethos_runtime.providers import Endpoint, HttpClient

from .chat import ChatCompletions

_OPENAI_URL = "https://api.openai.com/v1"


class Plugin:
    def __init__(self) -> None:
        self._http = HttpClient()

    @hookimpl
    def ethos_providers(self, config: Config) -> list[Provider]:
        own = Endpoint(base_url=os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL, api_key=Secret(env="OPENAI_API_KEY"))
        endpoints = {"openai": own, "openai-chat": own, **config.providers}
        return [
            ChatCompletions(name, endpoint, self._http, official=endpoint.base_url.rstrip("/") == _OPENAI_URL)
            for name, endpoint in endpoints.items()
            if endpoint.api == "openai-chat"
        ]

    @hookimpl
    def ethos_lifespan(self) -> HttpClient:
        return self._http
