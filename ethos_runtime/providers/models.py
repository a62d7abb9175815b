"""From a name such as `openai:gpt-5` to the provider that serves it."""

from collections.abc import Mapping

from attrs import frozen

from ..errors import ConfigError, did_you_mean
from .contract import ModelInfo, Provider
from .settings import ModelSettings, RetrySettings


@frozen(kw_only=True)
class Model:
    provider: Provider
    name: str
    settings: ModelSettings

    @property
    def id(self) -> str:
        return f"{self.provider.name}:{self.name}"

    @property
    def info(self) -> ModelInfo:
        return self.provider.info(self.name)


@frozen(kw_only=True)
class Models:
    providers: Mapping[str, Provider]
    settings: Mapping[str, ModelSettings]
    retries: RetrySettings
    fallbacks: tuple[str, ...]

    def resolve(self, wanted: str | Provider | None) -> Model:
        if wanted is None:
            provider, name = self._default()
        elif isinstance(wanted, str):
            provider, name = self._find(wanted)
        else:
            provider, name = wanted, getattr(wanted, "default_model", None) or "default"
        settings = self.settings.get(f"{provider.name}:{name}", ModelSettings())
        return Model(provider=provider, name=name, settings=settings)

    def _find(self, wanted: str) -> tuple[Provider, str]:
        prefix, _, name = wanted.partition(":")
        known = f"The providers are {', '.join(sorted(self.providers))}."
        if not name:
            raise ConfigError(f"The model {wanted!r} is not of the form provider:name. {known}")
        if prefix not in self.providers:
            raise ConfigError(f"There is no provider {prefix!r}.{did_you_mean(prefix, self.providers)} {known}")
        return self.providers[prefix], name

    def _default(self) -> tuple[Provider, str]:
        for provider in self.providers.values():
            if name := getattr(provider, "default_model", None):
                return provider, name
        raise ConfigError(
            "No model is configured. Set OPENAI_API_KEY, or name a model as provider:name with "
            "--model, ETHOS_MODEL or `model` in ethos.toml."
        )
