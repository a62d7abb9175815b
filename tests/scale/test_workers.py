"""Workers that share PostgreSQL act as one."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.machine import eventually
from tests.support.manual import blocks
from tests.support.servers import free_port, sql
from tests.support.serving import TOKENS, Client, serve_process, stored, until


async def test_a_turn_is_followed_steered_approved_and_cancelled_through_another_worker(database, workspace, tmp_path):
    (config := tmp_path / "ethos.toml").write_text(f'store = "{database}"\nsandbox = "embedded"')
    first, second = (calls_reply(("bash", {"command": f"touch {name}"})) for name in ("approved", "cancelled"))
    async with ChatServer(first, text_reply("Done."), second) as model, AsyncExitStack() as stack:
        workers = [
            serve_process(workspace, "-p", "engineer", "--config", config, env=model.env | TOKENS) for _ in range(2)
        ]
        workers = await asyncio.gather(*map(stack.enter_async_context, workers))
        near, far = [await stack.enter_async_context(Client(worker.url)) for worker in workers]
        followed = await stack.enter_async_context(far.stream("GET", "/v1/events?follow=true"))

        turn = asyncio.create_task(near.turn("s", "go", key="k"))
        seen = await until(followed, "approval_request")
        assert (await far.post("s", "steer", text="and be brief"))[0] == 200
        assert (await far.post("s", "approve", call_id=seen[-1]["call_id"], approved=True))[0] == 200
        seen += await until(followed, "turn_end")
        assert [event["seq"] for event in stored(await turn)] == [event["seq"] for event in seen]
        assert "and be brief" in str(model.requests[1]["messages"])
        assert (await far.turn("s", "go", key="k"))[-1] == seen[-1]

        turn = asyncio.create_task(near.turn("s", "again"))
        await until(followed, "approval_request")
        assert (await far.post("s", "cancel"))[0] == 200
        assert (await turn)[-1]["status"] == "cancelled"
    assert [path.name for path in workspace.glob("*ed")] == ["approved"]


async def test_a_worker_sees_the_turns_and_notes_of_another(database, open_runtime):
    models = [ScriptedModel("one", "three"), ScriptedModel("two")]
    toolset = ["memory_read", "memory_write", "session_search"]
    first, second = [await open_runtime(store=database, model=model, toolset=toolset) for model in models]
    await second.call_tool("memory_write", {"content": "The shop shuts on Mondays."}, sender="ann")
    for runtime in (first, second, first):
        await runtime.session("s", private=True).ask("next", sender="ann")
    assert [message.text for message in models[0].requests[-1].messages[1::2]] == ["one", "two"]
    assert "shuts on Mondays" in repr(models[0].requests[0])
    found = await second.call_tool("session_search", {"query": "three"}, session="s")
    assert [hit["text"] for hit in found.data] == ["three"]


async def test_a_turn_rides_out_a_restart_of_the_database(postgres, database, open_runtime):
    async def crash(request):
        postgres.stop()
        return "still here"

    runtime = await open_runtime(store=database, model=(model := ScriptedModel(crash)), toolset=[])
    turn = asyncio.create_task(runtime.session("s").ask("hello"))
    await eventually(lambda: model.requests)
    await asyncio.to_thread(postgres.start)
    assert (await turn).status == "completed"
    assert [message.text for message in await runtime.store.messages("s")] == ["hello", "still here"]


async def test_a_long_outage_fails_turns_with_the_cause_and_the_session_works_afterwards(
    postgres, database, open_runtime
):
    async def crash(request):
        postgres.stop()
        return "lost"

    config = {"store": database, "plugins": {"postgres": {"retry_s": 0.1, "lease_s": 0.5}}}
    runtime = await open_runtime(config=config, model=ScriptedModel(crash, "back"), toolset=[])
    try:
        results = [await runtime.session("s").ask("hello") for _ in range(2)]
    finally:
        await asyncio.to_thread(postgres.start)
    for result in results:
        assert result.status == "failed"
        assert "cannot be reached" in result.detail
    assert (await runtime.session("s").ask("hello")).text == "back"


async def test_a_password_may_come_from_the_environment(postgres, database, open_runtime, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    runtime = await open_runtime(store="postgres://ethos@" + database.rpartition("@")[2], sandbox="embedded")
    result = await runtime.call_tool("bash", {"command": "echo ${PGPASSWORD:-withheld}"}, approve=lambda *_: True)
    assert "withheld" in result.text


@pytest.mark.parametrize(
    ("url", "kind", "cause"),
    [
        ("ethos:wrong-secret@127.0.0.1:{port}/postgres", StoreError, "password authentication failed"),
        ("ethos:wrong-secret@127.0.0.1:{closed}/postgres", StoreError, "cannot be reached"),
        ("ethos:wrong-secret/x@127.0.0.1:{port}/postgres", ConfigError, "percent-encoded"),
        ("ethos:wrong-secret?x@127.0.0.1:{port}/postgres", ConfigError, "percent-encoded"),
        ("ethos:wrong-secret@127.0.0.1:port/postgres", ConfigError, "cannot be read"),
        ("ethos:wrong-secret@127.0.0.1:{port}/postgres?sslmode=sure", ConfigError, "`sslmode` .* one of"),
        ("ethos:wrong-secret@127.0.0.1:{port}/postgres?sslmode=verify-full", ConfigError, "root certificate file"),
        ("ethos:wrong-secret@127.0.0.1:{port}/postgres?sslcert=absent.pem", ConfigError, "absent.pem. Correct sslcert"),
    ],
)
async def test_a_store_that_cannot_be_opened_says_why_without_the_password(
    postgres, tmp_path, monkeypatch, url, kind, cause
):
    monkeypatch.setenv("HOME", str(tmp_path))  # which has no .postgresql/root.crt
    with pytest.raises(kind, match=cause) as caught:
        async with Runtime(store="postgresql://" + url.format(port=postgres.port, closed=free_port())):
            pass
    assert "wrong-secret" not in str(caught.value)


async def test_a_password_among_the_urls_parameters_is_masked(postgres, database, open_runtime):
    url = f"postgres://ethos@{database.rpartition('@')[2]}?password={postgres.password}"
    runtime = await open_runtime(store=url, model=ScriptedModel(f"It is {postgres.password}"), toolset=[])
    await runtime.session("s").ask("hello")
    (end,) = await runtime.store.events(types=["turn_end"])
    assert end.text.startswith("It is ")
    assert postgres.password not in end.text


async def test_the_manuals_opening_settings_work(database, nats, open_runtime, tmp_path):
    settings = blocks("deployment", "toml")[0]
    settings = settings.replace("postgresql://ethos@db.internal/ethos", database)
    (path := tmp_path / "ethos.toml").write_text(settings.replace("nats://nats.internal:4222", nats.url))
    first, second = [await open_runtime(config=path, model=ScriptedModel("Hi."), toolset=[]) for _ in range(2)]
    await first.session("s").ask("hello")
    assert [message.text for message in await second.session("s").messages()] == ["hello", "Hi."]
    assert await sql(database, "SELECT count(*) FROM ethos.messages") == 2
    published = await eventually(nats.messages)
    assert json.loads(published[0].data)["text"] == "hello"


def test_the_settings_of_the_compose_example_load():
    runtime = Runtime(config=Path(__file__).parents[2] / "docs/examples/compose/ethos.toml")
    assert type(runtime.store).__name__ == "PostgresStore"
    assert "ethos_sinks" in runtime.plugins["nats"].provides


@pytest.mark.parametrize(
    ("extra", "config"),
    [("postgres", {"store": "postgresql://127.0.0.1"}), ("nats", {"plugins": {"nats": {"url": "nats://127.0.0.1"}}})],
)
def test_a_missing_extra_names_the_command_that_installs_it(monkeypatch, extra, config):
    monkeypatch.setattr(f"ethos_plugins.{extra}.find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=rf"pip install 'ethos-runtime\[{extra}\]'"):
        Runtime(config=config)
