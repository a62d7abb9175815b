"""With no tenant named, everything reaches a tenant's data or says what to pass."""

import json

import pytest

from ethos_runtime import NotAllErased, Usage, defer
from ethos_runtime.server.app import Server
from ethos_runtime.testing import ScriptedModel, call
from tests.support.serving import TOKENS, Client


@pytest.fixture
async def runtime(open_runtime):
    """All that it stores is of the tenant acme."""
    script, saving = call("run_code", code="print('Hello')"), call("skill_save", name="greet", description="Greets.")
    replies = (
        script,
        [saving, Usage(input_tokens=7)],
        "Saved.",
        call("write_file", path=".git/x", content="x"),
        "Hi.",
        "Hi.",
    )
    runtime = await open_runtime(model=ScriptedModel(*replies), sandbox="embedded")
    session = runtime.session("s", tenant="acme")
    await session.ask("Save it", sender="ann", approve=lambda *_: True)
    assert (await session.ask("Write it", sender="ann", approve=defer)).status == "paused"
    await session.schedule("Remind me", cron="0 0 1 1 *")
    return runtime


async def test_the_runtimes_methods_reach_it_or_name_the_argument(runtime):
    for found in (
        await runtime.sessions(),
        await runtime.pending(),
        await runtime.schedules(),
        [turn async for turn in runtime.turns()],
        [event async for event in runtime.events()],
    ):
        assert {one.tenant for one in found} == {"acme"}
    assert (await runtime.usage()).input_tokens == 7
    assert (await runtime.session("s").resume(False)).status == "completed"
    with pytest.raises(NotAllErased, match=r"acme.*`tenant=`"):
        await runtime.forget_sender("ann")


async def test_the_commands_reach_it_or_name_the_flag(runtime, quick_ethos):
    for command in (["sessions", "list"], ["pending"], ["schedules"], ["usage", "--by", "tenant"]):
        assert [row["tenant"] for row in json.loads(quick_ethos(*command, "--json").stdout)] == ["acme"]
    assert "Save it" in quick_ethos("log").stdout
    assert "pass --tenant" in quick_ethos("skills", "list").stderr
    for command in (["memory", "show"], ["memory", "edit", "-"], ["memory", "show", "--sender", "ann"]):
        refused = quick_ethos(*command, input="We close at six.")
        assert (refused.returncode, "--tenant, such as acme" in refused.stderr) == (2, True)
    refused = quick_ethos("sessions", "forget", "ann")
    assert (refused.returncode, "acme" in refused.stderr, "--tenant" in refused.stderr) == (1, True, True)

    await runtime.session().add("A session with no tenant")
    saved = quick_ethos("memory", "edit", "-", input="We close at six.")
    assert (saved.returncode, "the sessions that have no tenant" in saved.stderr) == (0, True)


async def test_the_routes_reach_it_or_name_the_field(runtime, monkeypatch):
    for name, value in TOKENS.items():
        monkeypatch.setenv(name, value)
    async with Server(runtime, port=0) as server, Client(server.url) as client:
        for route, name in [("sessions", "sessions"), ("pending", "pending"), ("schedules", "jobs")]:
            assert [one["tenant"] for one in (await client.json("GET", f"/v1/{route}"))[1][name]] == ["acme"]
        assert (await client.json("GET", "/v1/usage"))[1]["input_tokens"] == 7
        end = (await client.turn("s", "Hello"))[-1]
        assert (end["status"], end["tenant"]) == ("completed", "acme")
        status, refusal = await client.json("POST", "/v1/forget", json={"sender": "ann"})
        assert (status, "acme" in refusal["message"], "`tenant" in refusal["message"]) == (400, True, True)
