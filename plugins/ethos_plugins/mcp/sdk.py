"""Loads the official SDK, which is an extra and is slow to import."""

import asyncio
import logging
from importlib import import_module

from ethos_runtime import ConfigError
from ethos_runtime.config import install_command

_QUIET = logging.NullHandler()


async def load_sdk() -> None:
    """In a thread, so that other sessions keep running meanwhile."""
    try:
        await asyncio.to_thread(import_module, "mcp.client.client")
    except ImportError as error:
        raise ConfigError(f"MCP needs its extra ({error}). Run: {install_command('mcp')}") from None
    # With no handler, each banner line from a server would print a traceback. A host's own handlers still get them.
    logging.getLogger("mcp").addHandler(_QUIET)
