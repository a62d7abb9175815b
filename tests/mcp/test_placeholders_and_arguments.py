"""What a server is given: its settings with variables filled in, and only the arguments that were sent."""

import json

import pytest

from ethos_runtime.testing import ScriptedModel


async def test_variables_are_filled_in_and_only_secrets_are_masked(open_with, fake, monkeypatch):
    monkeypatch.setenv("ZONE", "Europe/Paris")
    monkeypatch.setenv("SHOP", "shop-0123456789")
    env = {"A": "${env:ZONE}", "B": "${ETHOS_UNSET:-none}", "C": "$${ZONE}", "API_KEY": "v1 ${SHOP}"}
    result = await (await open_with(fake=fake.settings(env=env))).call_tool("mcp__fake__env")
    seen = json.loads(result.value)
    assert [seen[name] for name in env] == ["Europe/Paris", "none", "${ZONE}", "v1 shop-0123456789"]
    assert "shop-0123456789" not in result.text
    assert "Europe/Paris" in result.text


async def test_a_variable_that_is_not_set_is_named(open_with, fake):
    runtime = await open_with(fake=fake.settings(env={"A": "${ETHOS_UNSET}"}))
    assert "needs the variable ETHOS_UNSET" in (await runtime.policy()).not_in_effect[0]


async def test_a_server_gets_no_defaults_and_no_call_with_an_unknown_argument(open_with, fake):
    schema = {"type": "object", "properties": {"state": {"type": "string", "default": "open"}}}
    fake.plan(tools=[{"name": "update", "inputSchema": schema}])
    runtime = await open_with(fake=fake.settings())
    assert "arguments are: state" in (await runtime.call_tool("mcp__fake__update", {"dry_run": True})).error
    assert json.loads((await runtime.call_tool("mcp__fake__update")).value) == ["update", {}]
    assert fake.logged("call") == ["update"]


async def test_variables_are_filled_into_args(open_with, fake, monkeypatch):
    monkeypatch.setenv("PARENT", str(fake.folder.parent))
    args = [*fake.settings()["args"][:-1], "${PARENT}/${ETHOS_UNSET:-fake}"]
    runtime = await open_with(fake=fake.settings(args=args))
    assert (await runtime.call_tool("mcp__fake__add", {"a": 1, "b": 2})).data == {"sum": 3}
    assert fake.logged("call") == ["add"]


PLAIN = "KEYCLOAK_URL KEYCLOAK_REALM TOKENIZER AUTH_MODE TOKEN_URL KEY_VAULT_NAME AUTHOR KEYBOARD keyFile"
SECRET = "API_KEY APIKEY apiKey PGPASSWORD SECRET_KEY_BASE GITHUB_TOKEN_RW KEYCLOAK_CLIENT_SECRET API_KEYS GITHUB_PAT"


@pytest.mark.parametrize("way", ["env", "placeholder", "argument"])
async def test_only_a_name_that_says_so_makes_a_secret(open_runtime, monkeypatch, way):
    values = {name: f"value-{number}-in-eu" for number, name in enumerate(f"{PLAIN} {SECRET}".split())}
    server = {"command": "true", "env": values}
    if way == "placeholder":
        for name, value in values.items():
            monkeypatch.setenv(name, value)
        server["env"] = {f"V{number}": f"${{{name}}}" for number, name in enumerate(values)}
    elif way == "argument":
        server = {"command": "true", "args": [f"--{name}={value}" for name, value in values.items()]}
    model = ScriptedModel("Noted.")
    runtime = await open_runtime(model=model, tools=[], config={"plugins": {"mcp": {"servers": {"s": server}}}})
    await runtime.session().ask(" ".join(values.values()))
    assert [name for name, value in values.items() if value in model.requests[0].messages[0].text] == PLAIN.split()


async def test_a_key_that_starts_with_a_slash_is_masked_and_a_path_is_not(open_runtime):
    env = {"AWS_SECRET_ACCESS_KEY": "/JalrXUtnFEMI/K7MDENG+bPxRfiCY", "GOOGLE_CREDENTIALS": "/etc/Google/key.json"}
    model, config = ScriptedModel("Noted."), {"plugins": {"mcp": {"servers": {"s": {"command": "true", "env": env}}}}}
    await (await open_runtime(model=model, tools=[], config=config)).session().ask(" ".join(env.values()))
    assert model.requests[0].messages[0].text == "[masked] /etc/Google/key.json"
