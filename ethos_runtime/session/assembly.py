"""Makes the parts that a runtime's turns use, out of its settings, its plugins and its arguments, and opens them."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..agent.requests import RequestLog
from ..config import Config
from ..errors import ConfigError
from ..eventlog.sinks import deliver
from ..masking import Masker
from ..personality.loader import Personalities, PersonalityChoice
from ..personality.model import Personality
from ..plugin_host import PluginHost
from ..providers import Provider
from ..providers.models import Models
from ..sandbox import Sandbox
from ..sandbox.choice import SandboxChoice
from ..script import RUN_CODE
from ..store import Store
from ..store.choice import choose_store
from ..tools import Tool
from ..tools.catalog import Catalog, Origin
from ..tools.dispatch.dispatcher import Dispatcher
from ..tools.middleware import Middleware, MiddlewareChain
from ..tools.watchers import AnyWatcher, Watchers
from .cleanup import retaining
from .kept_changes import discard_all, records_of
from .kinds.expire import expiring_pauses
from .policy import PolicyMaker
from .program import guard_names, this_program
from .turn.cache import SessionCache
from .turn.queue import TurnQueue
from .turn.recovery import closing_abandoned_turns
from .turn.services import DepsFactory, Services

if TYPE_CHECKING:
    from ..script.run_code import Scripts


def make_services(
    host: PluginHost,
    masker: Masker,
    *,
    home: Path,
    config: Config,
    config_path: Path | None,
    model: str | Provider | None,
    personality: PersonalityChoice | None,
    personalities: Iterable[Personality],
    tools: Sequence[Tool],
    watchers: Iterable[AnyWatcher],
    middleware: Iterable[Middleware],
    deps_factory: DepsFactory | None,
    store: str | Store | None,
    sandbox: str | Sandbox | None,
) -> Services:
    """Nothing is opened or contacted yet. The arguments from `model` on are those of `Runtime`."""
    catalog, watchers, middleware = _catalog(host, tools), list(watchers), list(middleware)
    providers = host.named("ethos_providers")
    for provider in (*providers.values(), model):
        for secret in getattr(provider, "secrets", ()):
            masker.add(secret)
    guard_seconds = config.limits.watcher_timeout_s
    dispatcher = Dispatcher(Watchers([*host.provided("ethos_watchers"), *watchers], guard_seconds))
    sandbox = sandbox or os.environ.get("ETHOS_SANDBOX") or config.sandbox
    sandboxes = SandboxChoice(sandbox, config.docker, host.named("ethos_sandboxes"), config.scripts)
    is_store_transient = (store or config.store) == "memory"
    store = choose_store(store or config.store, host.named("ethos_stores"), home, masker)
    known = Personalities(home, host.provided("ethos_personalities"), personalities, personality)
    return Services(
        config=config,
        home=home,
        store=store,
        is_store_transient=is_store_transient,
        masker=masker,
        queue=TurnQueue(config.sessions),
        cache=SessionCache(config.sessions),
        requests=RequestLog(store, enabled=config.sessions.record_requests),
        personalities=known,
        dispatcher=dispatcher,
        middleware=MiddlewareChain([*host.provided("ethos_middleware"), *middleware], guard_seconds),
        sandbox=sandboxes,
        policies=PolicyMaker(
            config=config,
            private=_private_paths(home, config_path, store),
            home=home,
            catalog=catalog,
            personalities=known,
            plugins=host.plugins,
            mask=masker.mask,
            make_scripts=partial(_scripts, sandboxes, dispatcher, home),
        ),
        model=model or os.environ.get("ETHOS_MODEL") or None,
        models=Models(
            providers=providers, settings=config.models, retries=config.retries, fallbacks=config.fallback_models
        ),
        deps_factory=deps_factory,
        contributors=host.provided("ethos_context"),
        sinks=host.provided("ethos_sinks"),
        program=this_program(host.plugins.values(), tools, watchers, middleware),
        guard_names=guard_names(host.plugins.values(), [*watchers, *middleware]),
    )


async def open_services(services: Services, host: PluginHost) -> AsyncExitStack:
    """Open the store, and start all that runs beside the turns. Closing the stack ends them, the store last."""
    async with AsyncExitStack() as resources:
        await services.store.open()
        resources.push_async_callback(services.store.aclose)
        if services.is_store_transient:
            resources.push_async_callback(_discard_old_contents, services.store)
        for plugin in host.plugins.values():
            for lifespan in plugin.provides.get("ethos_lifespan", ()):
                with host.starting(plugin):
                    await resources.enter_async_context(lifespan)
        await resources.enter_async_context(deliver(services.sinks, services.store, services.masker))
        resources.push_async_callback(services.sandbox.aclose)
        await resources.enter_async_context(closing_abandoned_turns(services.store))
        await resources.enter_async_context(expiring_pauses(services))
        await resources.enter_async_context(retaining(services))
        return resources.pop_all()


async def _discard_old_contents(store: Store) -> None:
    await discard_all(await records_of(store, None))


def _scripts(sandboxes: SandboxChoice, dispatcher: Dispatcher, home: Path) -> "Scripts":
    """An agent without run_code never loads it."""
    from ..script.run_code import Scripts
    from ..workspace.view import open_view

    return Scripts(sandboxes, dispatcher, open_view, home)


def _catalog(host: PluginHost, own_tools: Sequence[Tool]) -> Catalog:
    catalog = Catalog()
    for plugin in host.plugins.values():
        origin = Origin(plugin=plugin.name, builtin=plugin.builtin, installed=plugin.distribution is not None)
        catalog.add(plugin.provides.get("ethos_tools", ()), origin)
    catalog.add(own_tools, Origin(plugin="Runtime(tools=...)", replaces_installed=True))
    if RUN_CODE in catalog.tools:
        raise ConfigError(f"{catalog.tools[RUN_CODE][1].plugin} gives a tool named run_code. Rename it.")
    return catalog


def _private_paths(home: Path, config: Path | None, store: Store) -> tuple[str, ...]:
    paths: list[Path | str | None] = [home, config]
    if database := getattr(store, "path", None):
        paths += [os.path.realpath(database) + suffix for suffix in ("", "-wal", "-shm", "-journal", "-reserve")]
    if certificates := os.environ.get("DOCKER_CERT_PATH"):  # this key is as good as root on the engine's host
        paths.append(Path(certificates, "key.pem").expanduser())
    return tuple(os.path.realpath(path) for path in paths if path)
