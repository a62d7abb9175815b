"""The parts of a runtime that its turns use."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from ...agent.requests import RequestLog
from ...agent.schema_checks import SchemaChecks
from ...checks import wrong_type
from ...config import Config
from ...errors import ConfigError
from ...events import Sink
from ...masking import Masker, Secret
from ...personality.loader import Personalities
from ...personality.model import Personality
from ...providers import Provider
from ...providers.models import Model, Models
from ...sandbox.choice import SandboxChoice
from ...store import Store
from ...tools import ContextContributor
from ...tools.dispatch.dispatcher import Dispatcher
from ...tools.middleware import MiddlewareChain, TurnContext
from ..policy import PolicyMaker
from ..program import GuardNames, Program
from .cache import SessionCache
from .queue import TurnQueue

DepsFactory = Callable[[TurnContext], Any]


@frozen(kw_only=True, eq=False, repr=False)
class Services:
    """What a Runtime has put together. It lasts as long as the runtime, and holds nothing of any one turn."""

    config: Config
    home: Path
    store: Store
    # Whether the sessions end with the runtime.
    is_store_transient: bool
    masker: Masker
    queue: TurnQueue
    cache: SessionCache
    requests: RequestLog
    personalities: Personalities
    policies: PolicyMaker
    dispatcher: Dispatcher
    middleware: MiddlewareChain
    sandbox: SandboxChoice
    models: Models
    contributors: Sequence[ContextContributor]
    sinks: Sequence[Sink]
    program: Program
    guard_names: GuardNames
    # From the Runtime's argument or the environment, both of which outrank a personality.
    model: str | Provider | None
    deps_factory: DepsFactory | None = None
    # A replay's turns leave the workspace as it is, even one that a process which died has left half changed.
    is_replay: bool = False
    schema_checks: SchemaChecks = field(factory=SchemaChecks)

    def choose_model(self, personality: Personality, wanted: str | Provider | None = None) -> Model:
        return self.models.resolve(wanted or self.model or personality.model or self.config.model)

    def with_key(self, model: str, key: str | Secret) -> Provider:
        if not isinstance(model, str):
            raise wrong_type("model", 'a name such as "openai:gpt-6.1-sol"', model)
        if not isinstance(key, str | Secret):
            raise wrong_type("key", "a string or a Secret", key)
        if isinstance(key, Secret) and key.command:
            return self.models.with_key(model, key)
        if not (revealed := (key if isinstance(key, Secret) else Secret(value=key)).reveal()):
            raise ConfigError("The key is empty. Give one, or name the model alone to use the runtime's own key.")
        return self.models.with_key(model, revealed)
