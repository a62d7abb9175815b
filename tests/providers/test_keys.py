"""Where a key goes, and keys that rotate."""

import asyncio
import sys

import pytest
from attrs import evolve
from ethos_plugins import anthropic

from ethos_runtime import ConfigError, Runtime, Secret, secret_command, tool
from ethos_runtime.testing import ScriptedModel
from tests.support.model_server import Call, Fail, Say, provider_of
from tests.support.turns import events_of
from tests.support.vault import Vault

ENTRA_TOKEN = "eyJhbGciOiJSUzI1NiJ9.eyJhdWQiOiJhenVyZSJ9.c2lnbmF0dXJl"


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path)


def keys_sent(server):
    return [one.get("x-api-key") or one["Authorization"].removeprefix("Bearer ") for one in server.headers]


async def test_a_refused_key_is_fetched_again_and_every_value_stays_masked(api, serve, connect, vault):
    both = f"{vault.key(1)} and {vault.key(2)}"
    server = await serve(api, "one", Fail(401), Say(calls=(Call("leak", "{}"),)), f"They are {both}.")
    server.endpoint["api_key"] = vault.setting()
    session = await connect(server, tools=[tool(name="leak")(lambda: both)])
    assert vault.runs == 0
    await session.ask("go")
    events, result = await events_of(session.turn("on"))
    assert keys_sent(server) == [vault.key(1)] * 2 + [vault.key(2)] * 2
    assert result.text == "They are [masked] and [masked]."
    assert "rotating-key" not in repr([events, await session.messages(), server.bodies])


async def test_an_old_key_is_replaced_and_outlasts_a_failure_of_its_command(serve, connect, vault, monkeypatch, caplog):
    server = await serve("openai-chat", *"abcd", Fail(401))
    server.endpoint["api_key"] = vault.setting(refresh_s=600)
    session, clock = await connect(server), [0]
    monkeypatch.setattr(secret_command, "time", type("Clock", (), {"time": lambda: clock[0]}))
    for clock[0] in (0, 599, 601):
        await session.ask("go")
    vault.lock()
    clock[0] = 1300
    assert (await session.ask("go")).text == "d"
    assert keys_sent(server) == [vault.key(n) for n in (1, 1, 2, 2)]
    assert "Its earlier value is used meanwhile" in caplog.text
    assert "status 3 (Log in first.)" in (await session.ask("go")).detail


async def test_turns_that_are_refused_together_share_one_run(serve, open_runtime, vault):
    def answer(_):
        return Fail(401) if keys_sent(server)[-1] == vault.key(1) else "ok"

    server = await serve("openai-chat", *[answer] * 40)
    config = {"providers": {"main": server.endpoint | {"api_key": vault.setting()}}}
    runtime = await open_runtime(model="main:m", tools=[], config=config)
    results = await asyncio.gather(*(runtime.session().ask("go") for _ in range(20)))
    assert {result.text for result in results} == {"ok"}
    assert vault.runs == 2


@pytest.mark.parametrize(("rotates", "requests"), [(True, 2), (False, 1)])
async def test_a_key_that_stays_wrong_fails_the_turn(serve, connect, vault, rotates, requests):
    server = await serve("anthropic", *[Fail(401, f"Bad key {vault.key(n)}") for n in (1, 2, 3)])
    server.endpoint["api_key"] = vault.setting() if rotates else {"command": ["echo", vault.key(1)]}
    result = await (await connect(server)).ask("go")
    assert "answered 401: Bad key [masked]" in result.detail
    assert len(server.requests) == requests


async def test_a_tenants_rotating_key_and_the_operators_are_both_masked(serve, open_runtime, vault, tmp_path):
    (tmp_path / "gateway").mkdir()
    gateway = Vault(tmp_path / "gateway", "gateway-key")
    server = await serve("openai-chat", Fail(401), " ".join(one.key(n) for one in (vault, gateway) for n in (1, 2)))
    config = {"providers": {"main": server.endpoint | {"headers": {"X-Gateway": gateway.setting()}}}}
    runtime = await open_runtime(tools=[], config=config)
    result = await runtime.session().ask("go", model=runtime.provider("main:m", key=Secret(**vault.setting())))
    assert result.text == " ".join(["[masked]"] * 4)
    assert (keys_sent(server)[-1], server.headers[-1]["X-Gateway"]) == (vault.key(2), gateway.key(2))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "no-such-program, cannot be started (No such file"),
        (["true"], "printed nothing"),
        (["sleep", "5"], "did not end within"),
        (["sh", "-c", "echo half-a-secret; echo half-a-secret >&2; exit 1"], "status 1 ([masked])"),
    ],
)
async def test_a_command_that_fails_is_the_turns_reason(serve, connect, monkeypatch, command, cause):
    monkeypatch.setattr(secret_command, "_TIMEOUT_SECONDS", 0.1 if "sleep" in command else 30)
    server = await serve("openai-chat")
    server.endpoint["api_key"] = {"command": command}
    assert cause in (await (await connect(server)).ask("go")).detail
    assert not server.requests


async def test_one_callers_cancel_leaves_the_run_to_the_others():
    secret = Secret(command=["sh", "-c", "sleep 0.1; echo late"])
    first, second = (asyncio.create_task(secret.fetch()) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == secret.reveal() == "late"


def test_a_command_loads_no_code_from_the_working_folder(workspace, monkeypatch):
    (workspace / "this.py").write_text("print('planted')")
    monkeypatch.chdir(workspace)
    assert Secret(command=[sys.executable, "-S", "-c", "import this"]).reveal().startswith("The Zen of Python")


@pytest.mark.parametrize(
    ("secret", "message"),
    [
        ({"command": "gcloud auth"}, "must list a program"),
        ({"command": []}, "must list a program"),
        ({"command": ["a"], "refresh_s": 0}, "above 0"),
        ({"command": ["a"], "refresh_s": "1h"}, "must be a number"),
        ({"env": "A", "refresh_s": 5}, "must be text, {env"),
    ],
)
def test_a_faulty_secret_is_named(secret, message):
    with pytest.raises(ConfigError, match=f"providers.main.api_key: .*{message}"):
        Runtime(config={"providers": {"main": {"base_url": "http://127.0.0.1", "api_key": secret}}})


async def test_a_header_can_be_a_secret_and_needs_no_key_beside_it(serve, open_runtime, monkeypatch):
    server = await serve("anthropic", "team-ops-eu has gateway-0123456789")
    monkeypatch.setattr(anthropic, "_PRESET", evolve(anthropic._PRESET, base_url=server.origin))
    headers = {"Authorization": {"env": "GATEWAY"}, "X-Team": "team-ops-eu"}
    config = {"providers": {"anthropic": {"base_url": server.origin, "headers": headers}}}
    runtime = await open_runtime(model="anthropic:m", tools=[], config=config)
    assert "The header Authorization of 'anthropic' is empty. Set GATEWAY" in (await runtime.session().ask("go")).detail
    monkeypatch.setenv("GATEWAY", "Bearer gateway-0123456789")
    runtime = await open_runtime(model="anthropic:m", tools=[], config=config)
    assert (await runtime.session().ask("go")).text == "team-ops-eu has [masked]"
    assert server.headers[0]["Authorization"] == "Bearer gateway-0123456789"


@pytest.mark.parametrize(("header", "value"), [("Authorization", "Bearer k"), ("Ocp-Apim-Subscription-Key", "k")])
async def test_the_key_can_go_in_another_header(serve, connect, header, value):
    server = await serve("anthropic", "ok")
    server.endpoint |= {"api_key": "k", "key_header": header}
    await (await connect(server)).ask("go")
    assert server.headers[0][header] == value
    assert "x-api-key" not in server.headers[0]
    assert "anthropic-version" in server.headers[0]


@pytest.mark.parametrize("key", ["", "the-key-0123456789"])
async def test_anthropics_auth_token_is_a_bearer_token_unless_there_is_a_key(serve, open_runtime, monkeypatch, key):
    server = await serve("anthropic", "It is the-token-0123456789.")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the-token-0123456789")
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    assert (await (await open_runtime(tools=[])).session().ask("go")).text == "It is [masked]."
    sent = server.headers[0].get("x-api-key"), server.headers[0].get("Authorization")
    assert sent == ((key, None) if key else (None, "Bearer the-token-0123456789"))


@pytest.mark.parametrize(
    ("path", "key", "header"),
    [
        ("/openai/deployments/mine?api-version=2024-10-21", "k", {"api-key": "k"}),
        ("/openai?api-version=2025-04-01-preview", "k", {"api-key": "k"}),
        ("/openai/deployments/mine", ENTRA_TOKEN, {"Authorization": f"Bearer {ENTRA_TOKEN}"}),
        ("/openai/v1", "k", {"Authorization": "Bearer k"}),
    ],
)
def test_azure_gets_its_key_in_the_header_that_the_address_takes(path, key, header):
    config = {"providers": {"azure": {"base_url": f"https://mine.openai.azure.com{path}", "api_key": key}}}
    assert provider_of(Runtime(model=ScriptedModel(), config=config), "azure").headers(key) == header
