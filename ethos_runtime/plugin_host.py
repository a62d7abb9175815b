"""Loads plugins, each on its own, and collects what their hooks hand over."""

import inspect
import logging
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy
from msgspec import Struct

from . import hookspecs
from .config import Config, structure
from .config.strict import is_settings_class
from .errors import ConfigError, describe, did_you_mean
from .masking import Masker, secrets_in
from .tools.schema.signature import resolve, signature_of

DISTRIBUTION = "ethos-runtime"
HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("ethos_"))
# Running without the bundled safety rules must never be the quiet result of a broken install.
_ESSENTIAL = "watchers"

log = logging.getLogger("ethos_runtime")


class Plugin(Struct, kw_only=True):
    """One plugin and what it handed over, by hook name. A broken one has an `error` and nothing else."""

    name: str
    distribution: str | None = None
    error: str | None = None
    # True for one that is in `disabled_plugins`, and so was never imported.
    disabled: bool = False
    provides: dict[str, list[Any]] = {}
    # By hook name, the hooks that are called later, with the open Runtime.
    deferred: dict[str, list[Callable[[object], list[Any]]]] = {}

    @property
    def builtin(self) -> bool:
        return self.distribution == DISTRIBUTION


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """Also refuses a hook that would never run. pluggy asks this of every name before it registers any."""
        if name.startswith("__"):  # most names are those of `object`, and pluggy takes its time over each
            return None
        options = super().parse_hookimpl_opts(plugin, name)
        found = inspect.getattr_static(plugin, name, None) if options is not None or name in HOOKS else None
        if inspect.isfunction(found):
            _check_hook(name, found, options)
        return options


def _check_hook(name: str, function: Callable[..., object], options: pluggy.HookimplOpts | None) -> None:
    if options is None:
        raise _BadHook(f"{name} lacks the @hookimpl decorator.")
    if (hook := options.get("specname") or name) not in HOOKS and not options.get("optionalhook"):
        raise _BadHook(f"there is no hook called {hook}.{did_you_mean(hook, HOOKS)}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise _BadHook(f"{name} is async. Make it a plain def that returns objects with async methods.")


class PluginHost:
    def __init__(
        self, given: Sequence[object], config: Config, home: Path, masker: Masker, *, only_listing: bool = False
    ) -> None:
        """With `only_listing`, a plugin's failure is recorded and no more, whoever needs that plugin."""
        self.plugins: dict[str, Plugin] = {}
        self._only_listing = only_listing
        self._config, self._home, self._masker = config, home, masker
        self._manager = _Manager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._settings: dict[tuple[str, type], object] = {}

        points = sorted(entry_points(group=hookspecs.PROJECT), key=lambda point: point.name)
        # Each reading of a distribution's name parses all of its metadata.
        distributions = {dist: dist.name if dist else None for dist in {point.dist for point in points}}
        for point in points:
            plugin = self._add(point.name, distributions[point.dist])
            if plugin.name in config.disabled_plugins:
                plugin.disabled = True
                continue
            try:
                with redirect_stdout(sys.stderr):  # stdout may be carrying JSON or MCP
                    self._load(plugin, point.load())
            except ConfigError as error:
                self._skip(plugin, error, needed=isinstance(error, _BadHook))
            except (Exception, SystemExit) as error:
                self._skip(plugin, error, needed=False)
        if not only_listing:
            self._check_disabled()
        for target in given:
            plugin = self._add(_name_of(target), None)
            try:
                self._load(plugin, target)
            except Exception as error:
                self._skip(plugin, error, needed=True)
        for name in config.plugins.keys() - self.plugins.keys():
            raise ConfigError(
                f"The config has a [plugins.{name}] table, but no such plugin is installed."
                f"{did_you_mean(name, self.plugins)} Install it or remove the table."
            )

    def provided(self, hook: str) -> list[Any]:
        return [item for plugin in self.plugins.values() for item in plugin.provides.get(hook, ())]

    @contextmanager
    def starting(self, plugin: Plugin) -> Iterator[None]:
        """Names the plugin in whatever goes wrong as it starts."""
        try:
            yield
        except Exception as error:
            cause = self._masker.mask(describe(error))
            raise ConfigError(f"The plugin {plugin.name!r} could not start: {cause}") from error

    def call_deferred(self, plugin: Plugin, hook: str, runtime: object) -> list[Any]:
        with self.starting(plugin):
            return [item for call in plugin.deferred.get(hook, ()) for item in call(runtime)]

    def named(self, hook: str) -> dict[str, Any]:
        """What a hook handed over, by each object's `name`, which must be unique."""
        owners: dict[str, str] = {}
        for plugin in self.plugins.values():
            for item in plugin.provides.get(hook, ()):
                if item.name in owners:
                    raise ConfigError(
                        f"The plugins {owners[item.name]!r} and {plugin.name!r} both hand {item.name!r} "
                        f"to {hook}. Rename one, or add one to disabled_plugins."
                    )
                owners[item.name] = plugin.name
        return {item.name: item for item in self.provided(hook)}

    def _check_disabled(self) -> None:
        for name in self._config.disabled_plugins:
            if name not in self.plugins:
                raise ConfigError(
                    f"disabled_plugins names {name!r}, but no such plugin is installed."
                    f"{did_you_mean(name, self.plugins)} Take it out, or see `ethos plugin list` for the names."
                )
            if name == _ESSENTIAL:
                raise ConfigError(f"{name!r} cannot be disabled. Turn its rules off one by one in [plugins.{name}].")

    def _add(self, name: str, distribution: str | None) -> Plugin:
        if name in self.plugins and not self.plugins[name].disabled:
            first, second = (
                source or "Runtime(plugins=...)" for source in (self.plugins[name].distribution, distribution)
            )
            raise ConfigError(
                f"Both {first} and {second} give a plugin named {name!r}. "
                "Rename one, or add an installed one to disabled_plugins."
            )
        plugin = self.plugins[name] = Plugin(name=name, distribution=distribution)
        return plugin

    def _skip(self, plugin: Plugin, error: BaseException, *, needed: bool) -> None:
        plugin.provides.clear()
        plugin.deferred.clear()
        plugin.error = self._masker.mask(describe(error))
        if self._only_listing:
            return
        if needed or plugin.name in self._config.plugins or (plugin.builtin and plugin.name == _ESSENTIAL):
            raise ConfigError(f"The plugin {plugin.name!r} cannot be loaded: {plugin.error}") from error
        log.warning("Skipped the plugin %r: %s. Fix it, or add it to disabled_plugins.", plugin.name, plugin.error)

    def _load(self, plugin: Plugin, target: object) -> None:
        instance = target() if isinstance(target, type) else target
        try:
            self._manager.register(instance, plugin.name)
        except pluggy.PluginValidationError as error:
            raise _BadHook(" ".join(str(error).split())) from error
        for caller in self._manager.get_hookcallers(instance) or ():
            for hook in caller.get_hookimpls():
                if hook.plugin is not instance:
                    continue
                call = self._bind(plugin, hook)
                if "runtime" in hook.argnames or caller.name == "ethos_routes":
                    plugin.deferred.setdefault(caller.name, []).append(call)
                elif handed := call(None):
                    plugin.provides.setdefault(caller.name, []).extend(handed)
        takes_settings = any(name == plugin.name for name, _ in self._settings)
        if self._config.plugins.get(plugin.name) and not takes_settings:
            raise ConfigError(f"it takes no settings. Remove the [plugins.{plugin.name}] table.")

    def _bind(self, plugin: Plugin, hook: pluggy.HookImpl) -> Callable[[object], list[Any]]:
        """A function from the runtime to what the hook hands over. The plugin's settings are checked now."""
        arguments: dict[str, object] = {"config": self._config, "home": self._home}
        if "settings" in hook.argnames:
            arguments["settings"] = self._settings_for(plugin, hook.function)

        def call(runtime: object) -> list[Any]:
            handed = hook.function(*(runtime if name == "runtime" else arguments[name] for name in hook.argnames))
            if handed is None:
                return []
            return list(handed) if isinstance(handed, Iterable) and not isinstance(handed, str) else [handed]

        return call

    def _settings_for(self, plugin: Plugin, function: Any) -> object:
        cls = _settings_class(function)
        if (plugin.name, cls) not in self._settings:
            table = self._config.plugins.get(plugin.name, {})
            settings = dict(table) if cls is dict else structure(table, cls, f"plugins.{plugin.name}")
            self._settings[plugin.name, cls] = settings
            for secret in secrets_in(settings):
                self._masker.add(secret)
        return self._settings[plugin.name, cls]


class _BadHook(ConfigError):
    """A hook that would silently never run, which for a watcher means a guard that is not there."""


def _settings_class(hook: Callable[..., object]) -> type:
    """What the hook wants its settings as. `dict` stands for the table as it was written."""
    advice = "Annotate it with a module-level dataclass, attrs class or TypedDict"
    try:
        hint = resolve(signature_of(hook).parameters["settings"].annotation, hook)
    except NameError as error:
        raise _BadHook(f"the `settings` of {hook.__name__} has an unknown type: {error}. {advice}.") from None
    if typing.get_origin(hint) is typing.Annotated:
        hint = hint.__origin__
    if is_settings_class(hint):
        return typing.cast(type, hint)
    if hint in (Any, object) or (typing.get_origin(hint) or hint) in (dict, Mapping, MutableMapping):
        return dict
    raise _BadHook(f"the `settings` of {hook.__name__} cannot be built as {hint}. {advice}, or with dict.")


def _name_of(target: object) -> str:
    if isinstance(name := getattr(target, "name", None), str):
        return name
    named = target if isinstance(target, type | ModuleType) else type(target)
    return named.__name__.rpartition(".")[2]
