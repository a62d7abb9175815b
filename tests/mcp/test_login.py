"""`ethos mcp login`, against the official SDK's authorization server on loopback."""

import asyncio
import os
import re
import socket
import stat
import sys
import webbrowser

import httpx2
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from ethos_runtime import ConfigError, EthosError
from tests.support.mcp_http import Guarded


@pytest.fixture
async def server(request, home):
    await (server := Guarded()).start(registers=getattr(request, "param", True))
    home.mkdir()
    (home / "ethos.toml").write_text(f'[plugins.mcp.servers.crm]\nurl = "{server.url}"\n')
    yield server
    await server.stop()


@pytest.fixture
def log_in(mcp, monkeypatch):
    """Runs the command in this process, with a browser that follows the link. Gives what it printed."""
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True, timeout=30))
    return lambda: asyncio.to_thread(lambda: mcp("login", "crm").stdout)


async def log_in_from_a_terminal():
    """Run the command, and follow the link that it prints as a browser would. Gives the status and all its output."""
    command, pipe = [sys.executable, "-m", "ethos_runtime", "mcp", "login", "crm"], asyncio.subprocess.PIPE
    env = os.environ | {"BROWSER": "true"}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=asyncio.subprocess.STDOUT)
    first = (await process.stdout.readline()).decode()
    if link := re.match(r"Open this URL.* (http://127.0.0.1:\S+)", first):
        async with httpx2.AsyncClient(follow_redirects=True) as browser:
            await browser.get(link[1])
    rest, _ = await process.communicate()
    return process.returncode, first + rest.decode()


async def test_a_login_is_asked_for_kept_privately_refreshed_and_ended(server, open_with, home, mcp):
    runtime = await open_with(crm={"url": server.url, "auto_approve": True, "script_safe": True})
    assert "`ethos mcp login crm`" in (await runtime.policy()).not_in_effect[0]
    assert not (home / "mcp").exists()

    status, output = await log_in_from_a_terminal()
    assert status == 0
    assert "Logged in to crm. Its tools: 1." in output
    [kept] = (home / "mcp/logins").iterdir()
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert (await runtime.call_tool("mcp__crm__whoami")).data == {"token": "[masked]"}

    server.access.clear()
    script = await runtime.run_script("import ethos\nprint(ethos.call('mcp__crm__whoami', {})['data']['token'])")
    assert script.text == "[masked]"
    assert server.refreshes == 1
    seen = output + "".join([repr(event) async for event in runtime.events()])
    assert not [token for token in server.issued if token in seen]

    assert (await asyncio.to_thread(mcp, "logout", "crm")).stdout == "Logged out of crm.\n"
    assert not server.access
    refused = await runtime.call_tool("mcp__crm__whoami")
    assert refused.code == "unavailable"
    assert "`ethos mcp login crm`" in refused.error


async def test_processes_share_one_refresh_and_a_revoked_login_names_the_command(server, log_in, open_with, ethos):
    await log_in()
    runtimes = [await open_with(crm={"url": server.url, "auto_approve": True}) for _ in range(3)]
    await asyncio.gather(*(runtime.policy() for runtime in runtimes))
    server.access.clear()
    results = await asyncio.gather(*(runtime.call_tool("mcp__crm__whoami") for runtime in runtimes * 2))
    assert [result.error for result in results] == [None] * 6
    assert server.refreshes == 1

    server.access.clear()
    listings = await asyncio.gather(*(asyncio.to_thread(ethos, "mcp", "list") for _ in range(2)))
    assert [done.returncode for done in listings] == [0, 0]
    assert not (await runtimes[0].call_tool("mcp__crm__whoami")).is_error
    assert server.refreshes == 2

    await server.revoke_token(None)
    assert "no longer valid. Run `ethos mcp login crm`" in (await runtimes[0].call_tool("mcp__crm__whoami")).error


@pytest.mark.parametrize("server", [False], indirect=True)
async def test_a_server_that_registers_no_clients_takes_a_configured_one(server, log_in, home):
    with pytest.raises(EthosError, match=r"\[plugins.mcp.servers.crm.oauth\]"):
        await log_in()

    with socket.create_server(("127.0.0.1", 0)) as free:
        redirect = f"http://127.0.0.1:{free.getsockname()[1]}/callback"
    server.clients["ours"] = OAuthClientInformationFull(
        client_id="ours", client_secret="s3", redirect_uris=[redirect], token_endpoint_auth_method="client_secret_post"
    )
    with (home / "ethos.toml").open("a") as file:
        file.write(
            f'oauth = {{client_id="ours", client_secret="s3", issuer="{server.origin}", redirect_uri="{redirect}"}}'
        )
    assert "Logged in to crm." in await log_in()


async def test_a_declined_login_fails(server, log_in):
    server.declines = True
    with pytest.raises(EthosError, match="OAuth with crm failed"):
        await log_in()


def test_a_local_server_has_no_login(mcp, tmp_path):
    (tmp_path / "ethos.toml").write_text("[plugins.mcp.servers.git]\ncommand = 'git'")
    with pytest.raises(ConfigError, match="it is local"):
        mcp("login", "git", "--config", tmp_path / "ethos.toml")
