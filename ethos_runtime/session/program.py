"""The program that runs the turns, and what it adds to a runtime. A pause keeps this, to say who can answer it."""

import sys
from collections.abc import Iterable

from attrs import frozen
from msgspec import Struct

from ..plugin_host import Plugin
from ..text import valid_unicode
from ..tools import Tool
from ..tools.middleware import MIDDLEWARE_METHODS
from ..tools.watchers import WATCHER_METHODS


@frozen(kw_only=True)
class Program:
    """The fields are stored as JSON, so none can be renamed."""

    # Its file, or the module that `python -m` ran. Its arguments are left out, since they may hold a secret.
    name: str
    # The installed plugins, but for the bundled ones.
    plugins: tuple[str, ...] = ()
    # What it gives in code, which no settings file could, in words such as "the tool refund".
    own_parts: tuple[str, ...] = ()


def this_program(
    plugins: Iterable[Plugin], tools: Iterable[Tool], watchers: Iterable[object], middleware: Iterable[object]
) -> Program:
    added = [plugin for plugin in plugins if not (plugin.builtin or plugin.disabled or plugin.error)]
    return Program(
        name=valid_unicode(_own_name()),
        plugins=tuple(plugin.name for plugin in added if plugin.distribution),
        own_parts=(
            *(f"the tool {tool.name}" for tool in tools),
            *(f"the watcher {type(watcher).__name__}" for watcher in _guarding(watchers)),
            *(f"the middleware {type(part).__name__}" for part in _guarding(middleware)),
            *(f"the plugin {plugin.name}" for plugin in added if not plugin.distribution),
        ),
    )


class GuardNames(Struct, frozen=True):
    """The watchers and middleware that are not bundled. A job keeps these names, and fires only where they all are."""

    all: frozenset[str]
    # Without the middleware that has only `on_message`, whose work on a stored text is done.
    after_the_message: frozenset[str]


def guard_names(plugins: Iterable[Plugin], own: Iterable[object]) -> GuardNames:
    guards = list(own)
    for plugin in (plugin for plugin in plugins if not plugin.builtin):
        guards += [*plugin.provides.get("ethos_watchers", ()), *plugin.provides.get("ethos_middleware", ())]

    def names(some: Iterable[object]) -> frozenset[str]:
        return frozenset(valid_unicode(str(getattr(guard, "name", type(guard).__name__))) for guard in _guarding(some))

    later = [method for method in (*WATCHER_METHODS, *MIDDLEWARE_METHODS) if method != "on_message"]
    return GuardNames(names(guards), names(one for one in guards if any(hasattr(one, method) for method in later)))


def _guarding(parts: Iterable[object]) -> list[object]:
    return [part for part in parts if not getattr(part, "only_observes", False)]


def _own_name() -> str:
    main = sys.modules.get("__main__")
    if module := getattr(main, "__spec__", None):
        return str(module.name).removesuffix(".__main__")
    return str(getattr(main, "__file__", "python"))
