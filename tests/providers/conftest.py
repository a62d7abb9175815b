import os
from contextlib import AsyncExitStack

import pytest

from ethos_runtime import tool
from tests.support.model_server import APIS, ModelServer


@pytest.fixture(autouse=True)
def direct_connections(request, monkeypatch):
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "OLLAMA_HOST"]:
            monkeypatch.delenv(name)


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def serve():
    """Starts servers, and fails the test if any of them had to refuse a history."""
    servers = []
    async with AsyncExitStack() as stack:

        async def serve(api, *replies, **options):
            servers.append(await stack.enter_async_context(ModelServer(api, *replies, **options)))
            return servers[-1]

        yield serve
    assert [refusal for server in servers for refusal in server.refusals] == []


@pytest.fixture
def ran():
    """The arguments with which `double` ran."""
    return []


@pytest.fixture
def connect(serve, open_runtime, ran):
    """A session whose model is `main:m` on the server. `spare` is a second server, and the fallback."""

    @tool(read_only=True)
    async def double(n: int = 0) -> int:
        """Twice a number."""
        ran.append(n)
        return 2 * n

    async def connect(server, *, spare=None, settings=None, tools=(), config=None, **arguments):
        tables = {
            "providers": {"main": server.endpoint} | ({"spare": spare.endpoint} if spare else {}),
            "fallback_models": ["spare:m"] if spare else [],
            "models": {"main:m": settings or {}},
            "retries": {"first_delay_s": 0, "attempts": 2},
        }
        arguments = {"model": "main:m", "store": "memory", "tools": [double, *tools], **arguments}
        return (await open_runtime(config=tables | (config or {}), **arguments)).session("s")

    return connect
