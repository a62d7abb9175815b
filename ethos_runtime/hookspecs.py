"""The plugin contract.

Hooks are synchronous and only hand over objects; the runtime awaits those objects' methods. Each hook is
called once per Runtime and may take any of its arguments, or none:

- `settings`: the plugin's `[plugins.<name>]` table, built as the attrs class that the argument is annotated with
- `config`: all of the operator's settings
- `home`: the home folder
- `runtime`, for `ethos_lifespan` and `ethos_routes` alone: the Runtime, which is open by the time that they get it
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from collections.abc import Iterable
    from contextlib import AbstractAsyncContextManager
    from pathlib import Path

    from .config import Config
    from .events import Sink
    from .personality.model import Personality
    from .providers import Provider
    from .routes import Route
    from .sandbox import Sandbox
    from .store import StoreOpener
    from .tools import ContextContributor, LazyTools, Middleware, Tool, ToolSource
    from .tools.watchers import AnyWatcher

PROJECT = "ethos_runtime"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def ethos_tools(settings: Any, config: Config, home: Path) -> Iterable[Tool | LazyTools | ToolSource] | None:
    """Tools, and sources of tools that are asked only when a personality uses them."""


@hookspec
def ethos_watchers(settings: Any, config: Config, home: Path) -> Iterable[AnyWatcher] | None:
    """Rules that see every call before it runs, whoever makes it."""


@hookspec
def ethos_middleware(settings: Any, config: Config, home: Path) -> Iterable[Middleware] | None:
    """Objects that may change messages, requests, calls, results and answers."""


@hookspec
def ethos_personalities(settings: Any, config: Config, home: Path) -> Iterable[Personality | Path | str] | None:
    """Personalities, or their folders, which can then be chosen by id."""


@hookspec
def ethos_skills(settings: Any, config: Config, home: Path) -> Iterable[Path | str] | None:
    """Folders that each hold one skill's SKILL.md, or a folder for each of several skills."""


@hookspec
def ethos_routes(settings: Any, config: Config, home: Path, runtime: Any) -> Iterable[Route] | None:
    """Routes for `ethos serve`. The hook is called only when a server starts."""


@hookspec
def ethos_providers(settings: Any, config: Config, home: Path) -> Iterable[Provider] | None:
    """Model providers. A model called `acme:large` goes to the provider named `acme`."""


@hookspec
def ethos_sinks(settings: Any, config: Config, home: Path) -> Iterable[Sink] | None:
    """Consumers of stored events."""


@hookspec
def ethos_stores(settings: Any, config: Config, home: Path) -> Iterable[StoreOpener] | None:
    """Session stores, chosen by the scheme of the `store` setting."""


@hookspec
def ethos_sandboxes(settings: Any, config: Config, home: Path) -> Iterable[Sandbox] | None:
    """Places to run scripts, chosen by the `sandbox` setting."""


@hookspec
def ethos_context(settings: Any, config: Config, home: Path) -> Iterable[ContextContributor] | None:
    """Contributors of text to each turn's prompt."""


@hookspec
def ethos_lifespan(
    settings: Any, config: Config, home: Path, runtime: Any
) -> AbstractAsyncContextManager[object] | None:
    """A context manager that is entered when the Runtime opens and left when it closes."""
