import asyncio
from contextlib import AsyncExitStack, suppress

import pytest
from aiohttp import web


@pytest.fixture(autouse=True)
def no_search_service(monkeypatch):
    monkeypatch.delenv("SEARXNG_URL", raising=False)


@pytest.fixture
async def serve():
    """Starts a server that gives every request to `answer`. Returns its address and the requests that it saw."""
    async with AsyncExitStack() as stack:

        async def serve(answer, host="127.0.0.1"):
            seen = []

            async def handle(request):
                await request.read()
                seen.append(request)
                reply = answer(request)
                return await reply if asyncio.iscoroutine(reply) else reply

            runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            port = runner.addresses[0][1]
            with suppress(OSError):  # so that `localhost` is this server too, where there is IPv6
                await web.TCPSite(runner, "::1", port).start()
            return f"http://{host}:{port}", seen

        yield serve
