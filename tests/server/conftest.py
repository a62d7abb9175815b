from contextlib import AsyncExitStack

import pytest

from ethos_runtime.server.app import Server
from ethos_runtime.testing import ScriptedModel
from tests.support.serving import TOKENS, USER_TOKEN, Client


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


@pytest.fixture
async def sdk(serve):
    """Starts a server, and gives its usual client with the SDK's in `openai`."""
    import openai

    async with AsyncExitStack() as stack:

        async def sdk(*replies, **arguments):
            client = await serve(*replies, **arguments)
            # The server speaks plain HTTP, and loading root certificates takes longer than most of these tests.
            http = openai.DefaultAsyncHttpxClient(verify=False)
            official = openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key=USER_TOKEN, http_client=http)
            client.openai = await stack.enter_async_context(official)
            return client

        yield sdk
