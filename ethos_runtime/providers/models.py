"""From a name such as `openai:gpt-6.1-sol` to the provider that serves it."""

from collections.abc import Mapping
from functools import cached_property

from attrs import evolve, frozen

from ..errors import ConfigError, did_you_mean
from ..masking import Secret
from .contract import ModelInfo, Provider, Usage
from .settings import ModelSettings, RetrySettings


@frozen(kw_only=True)
class Model:
    provider: Provider
    name: str
    settings: ModelSettings

    @cached_property
    def id(self) -> str:
        return f"{self.provider.name}:{self.name}"

    @property
    def takes_pdfs(self) -> bool:
        """A provider that does not know of PDFs gets none, whatever the settings say."""
        if (declares := getattr(self.provider, "takes_pdfs", None)) is None:
            return False
        return bool(declares(self.name)) if self.settings.pdfs is None else self.settings.pdfs

    @property
    def info(self) -> ModelInfo:
        """What the provider knows of the model, with the operator's settings on top."""
        info, own = self.provider.info(self.name), self.settings
        if not (own.context_window or own.max_output_tokens or own.price):
            return info
        return ModelInfo(
            context_window=own.context_window or info.context_window,
            max_output_tokens=own.max_output_tokens or info.max_output_tokens,
            price=own.price or info.price,
            long_prices=() if own.price else info.long_prices,
        )

    def priced(self, usage: Usage) -> Usage:
        """The operator's price comes first, then the cost that the service reported, then the listed price."""
        if usage.cost_usd is not None and not self.settings.price:
            return usage
        info = self.info
        price = info.price
        if price is None or not (usage.input_tokens or usage.output_tokens):
            return usage
        for above, long_price in info.long_prices:
            if usage.input_tokens > above:
                price = long_price
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        millionths = (
            fresh * price.input
            + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
            + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        )
        return evolve(usage, cost_usd=round(millionths / 1e6 + price.per_request, 12))


@frozen(kw_only=True, eq=False, repr=False)
class Models:
    providers: Mapping[str, Provider]
    settings: Mapping[str, ModelSettings]
    retries: RetrySettings
    fallbacks: tuple[str, ...]

    def __attrs_post_init__(self) -> None:
        # Found now, and not in the middle of the outage that the fallback was meant for.
        for name in self.fallbacks:
            try:
                self._find(name)
            except ConfigError as error:
                raise ConfigError(f"fallback_models: {error}") from None
        for name in self.settings:
            if ":" not in name:
                raise ConfigError(f'[models.{name}] names no provider. Write it as [models."provider:{name}"].')
            # An unknown name may be a provider object's that a turn brings, so only a near miss is refused.
            if (prefix := name.partition(":")[0]) not in self.providers and (
                hint := did_you_mean(prefix, self.providers)
            ):
                raise ConfigError(f'[models."{name}"]: there is no provider {prefix!r}.{hint}')
            check = getattr(self.providers.get(prefix), "refused_setting", None)
            if check and (problem := check(name.partition(":")[2], self.settings[name])):
                raise ConfigError(f'[models."{name}"]: {problem}')

    def resolve(self, wanted: str | Provider | None) -> Model:
        if wanted is None:
            provider, name = self._default()
        elif isinstance(wanted, str):
            provider, name = self._find(wanted)
        else:
            provider, name = wanted, getattr(wanted, "default_model", None) or "default"
        settings = self.settings.get(f"{provider.name}:{name}", ModelSettings())
        return Model(provider=provider, name=name, settings=settings)

    def resolve_in_turn(self, wanted: str, own: Provider) -> Model:
        """A model that a turn moves to. A turn that brought its own provider, or its own key, stays on that."""
        prefix, _, name = wanted.partition(":")
        if name and prefix == own.name and (prefix not in self.providers or getattr(own, "has_own_key", False)):
            return Model(provider=own, name=name, settings=self.settings.get(wanted, ModelSettings()))
        return self.resolve(wanted)

    def with_key(self, wanted: str, key: str | Secret) -> Provider:
        provider, name = self._find(wanted)
        if not hasattr(provider, "with_key"):
            raise ConfigError(f"The provider {provider.name!r} takes no other key. Give it a `with_key` method.")
        keyed: Provider = provider.with_key(key, name)
        return keyed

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
            "No model is configured. Set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY, "
            "or name a model as provider:name with --model, ETHOS_MODEL or `model` in ethos.toml."
        )
