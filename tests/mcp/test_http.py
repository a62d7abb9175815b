"""Streamable HTTP, against the official SDK's server on loopback."""

import pytest
from mcp.server import MCPServer
from starlette.responses import Response

from tests.support.mcp_http import Loopback
from tests.support.turns import printed
from tests.support.vault import Vault

TOKEN = "remote-0123456789"


class Remote(Loopback):
    """With `legacy`, it refuses discovery as an older server does, and so keeps sessions."""

    def __init__(self, legacy, sse):
        super().__init__()
        self.legacy, self.sse, self.calls = legacy, sse, []
        self.forget = self.drop = False
        self.token = TOKEN

    async def start(self):
        server = MCPServer("remote", log_level="ERROR")

        @server.tool()
        async def square(n: int) -> dict[str, int]:
            self.calls.append(n)
            if self.drop:
                for connection in list(self.web.server_state.connections):
                    connection.transport.abort()
            return {"square": n * n}

        inner = server.sse_app() if self.sse else server.streamable_http_app()

        async def app(scope, receive, send):
            headers, refusal = dict(scope.get("headers", ())), None
            if scope["type"] != "http":
                pass
            elif (headers.get(b"authorization"), headers.get(b"x-team")) != (f"Bearer {self.token}".encode(), b"ops"):
                refusal = 401
            elif self.legacy and headers.get(b"mcp-method") == b"server/discover":
                refusal = 400
            elif self.forget and headers.get(b"mcp-session-id") and scope["method"] == "POST":
                self.forget, refusal = False, 404
            await (Response(status_code=refusal) if refusal else inner)(scope, receive, send)

        self.url = self.origin + ("/sse" if self.sse else "/mcp")
        await self.serve(app)

    def settings(self, **more):
        return {"url": self.url, "token": TOKEN, "headers": {"X-Team": "ops"}, "auto_approve": True, **more}


@pytest.fixture
async def remote(request):
    await (remote := Remote(legacy=request.param == "legacy", sse=request.param == "sse")).start()
    yield remote
    await remote.stop()


@pytest.mark.parametrize("remote", ["modern", "legacy"], indirect=True)
async def test_a_script_loops_over_a_remote_tool(remote, open_with):
    runtime = await open_with(web=remote.settings(script_safe=["square"]))
    code = """
        import ethos
        print([r["data"]["square"] for r in ethos.call_many([("mcp__web__square", {"n": n}) for n in range(5)])])
    """
    assert await printed(runtime, code) == [0, 1, 4, 9, 16]


@pytest.mark.parametrize("remote", ["modern"], indirect=True)
async def test_variables_are_filled_into_the_url_and_headers(remote, open_with, monkeypatch):
    monkeypatch.setenv("WEB_URL", remote.url)
    monkeypatch.setenv("WEB", TOKEN)
    headers = {"Authorization": "Bearer ${WEB}", "X-Team": "${ETHOS_UNSET:-ops}"}
    runtime = await open_with(web={"url": "${WEB_URL}", "headers": headers, "auto_approve": True})
    assert (await runtime.call_tool("mcp__web__square", {"n": 2})).data == {"square": 4}


@pytest.mark.parametrize("remote", ["sse"], indirect=True)
async def test_the_older_sse_transport_works(remote, open_with):
    runtime = await open_with(web=remote.settings(transport="sse"))
    assert (await runtime.call_tool("mcp__web__square", {"n": 2})).data == {"square": 4}


@pytest.mark.parametrize("remote", ["modern"], indirect=True)
async def test_a_refused_token_is_named(remote, open_with):
    runtime = await open_with(web=remote.settings(token="wrong"))
    assert "HTTP 401, so check `token`" in await runtime.character_sheet()


@pytest.mark.parametrize("remote", ["modern", "legacy"], indirect=True)
async def test_a_call_whose_connection_drops_is_not_repeated(remote, open_with):
    runtime = await open_with(web=remote.settings())
    remote.drop = True
    assert (await runtime.call_tool("mcp__web__square", {"n": 2})).code == "interrupted"
    remote.drop = False
    assert (await runtime.call_tool("mcp__web__square", {"n": 3})).data == {"square": 9}
    assert remote.calls == [2, 3]


@pytest.mark.parametrize("remote", ["legacy"], indirect=True)
async def test_a_forgotten_session_is_replaced_before_a_call_if_it_was_idle(remote, open_with, monkeypatch):
    runtime = await open_with(web=remote.settings())
    await runtime.policy()
    remote.forget = True
    assert (await runtime.call_tool("mcp__web__square", {"n": 1})).code == "unavailable"
    monkeypatch.setattr("ethos_plugins.mcp.client.link._REMOTE_IDLE_SECONDS", 0)
    for n in (2, 3):
        assert (await runtime.call_tool("mcp__web__square", {"n": n})).data == {"square": n * n}
        remote.forget = True
    assert remote.calls == [2, 3]


@pytest.mark.parametrize("remote", ["modern", "legacy"], indirect=True)
async def test_a_token_that_is_refused_is_fetched_again_and_the_call_runs_once(open_with, remote, tmp_path):
    vault = Vault(tmp_path)
    runtime = await open_with(r=remote.settings(token=vault.setting()))
    for n in (1, 2, 3):
        remote.token = vault.key(n)
        assert (await runtime.call_tool("mcp__r__square", {"n": n})).data == {"square": n * n}
    assert (remote.calls, vault.runs) == ([1, 2, 3], 3)
