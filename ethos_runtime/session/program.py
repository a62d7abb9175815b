"""The program that runs the turns, and what it adds to a runtime. A pause keeps this, to say who can answer it."""

import sys
from collections.abc import Iterable

from attrs import frozen

from ..plugin_host import Plugin
from ..text import valid_unicode
from ..tools import Tool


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
            *(f"the watcher {type(watcher).__name__}" for watcher in watchers),
            *(f"the middleware {type(part).__name__}" for part in middleware),
            *(f"the plugin {plugin.name}" for plugin in added if not plugin.distribution),
        ),
    )


def _own_name() -> str:
    main = sys.modules.get("__main__")
    if module := getattr(main, "__spec__", None):
        return str(module.name).removesuffix(".__main__")
    return str(getattr(main, "__file__", "python"))
