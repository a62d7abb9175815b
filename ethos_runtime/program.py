"""Opens a program's own Runtime for the command line or pytest, to serve it or to replay under it."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from attrs import evolve

from .agent.requests import RequestLog
from .errors import ConfigError, describe
from .runtime import Runtime
from .session.turn.services import Services
from .store import MemoryStore


def load_runtime(name: str, folder: str | os.PathLike[str]) -> Runtime:
    """`name` is `module:function`, of a function that makes one. The module may lie in `folder`."""
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise ConfigError(f"{name!r} names no runtime. Write module:function, such as bot:make_runtime.")
    if (path := os.fspath(folder)) not in sys.path:
        sys.path.insert(0, path)
    try:
        made = getattr(import_module(module), attribute)()
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{name} made no runtime: {describe(error)}. It must need no arguments.") from None
    if not isinstance(made, Runtime):
        raise ConfigError(f"{name} must return a Runtime that is not open yet, not a {type(made).__name__}.")
    services = made._services
    made._services = evolve(services, program=evolve(services.program, name=name))  # and not the command that loads it
    return made


def names_its_personality(runtime: Runtime) -> bool:
    return runtime._services.personalities.is_given_one or runtime.config.personality is not None


@asynccontextmanager
async def opened_apart(runtime: Runtime) -> AsyncIterator[Services]:
    """Open it on an empty store and with no sinks, so that whatever its plugins start cannot reach the real ones.

    Gives its parts as they were made, with the real store, which is not open.
    """
    real, store = runtime._services, MemoryStore()
    runtime._services = evolve(real, store=store, sinks=(), requests=RequestLog(store, enabled=False))
    async with runtime:
        yield real
