from contextlib import AsyncExitStack

import pytest

from ethos_runtime.server.app import Server
from ethos_runtime.testing import ScriptedModel
from tests.support.serving import TOKENS, Client


@pytest.fixture
async def serve(open_runtime, monkeypatch):
    """Starts a server with these model replies and gives a client for it. Servers of one test share a store."""
    for name, value in TOKENS.items():
        monkeypatch.setenv(name, value)
    async with AsyncExitStack() as stack:

        async def serve(*replies, settings=None, config=None, tools=(), **arguments):
            model = ScriptedModel(*replies)
            config = {"server": {"drain_s": 0, **(settings or {})}, **(config or {})}
            runtime = await open_runtime(model=model, config=config, tools=tools, sandbox="embedded", **arguments)
            server = await stack.enter_async_context(Server(runtime, port=0))
            client = await stack.enter_async_context(Client(server.url))
            client.model, client.runtime, client.server = model, runtime, server
            return client

        yield serve
