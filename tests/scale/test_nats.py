"""Stored events reach JetStream once each, whatever happens on the way."""

import json

import pytest
from ethos_plugins.nats.wire import session_token

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.events import event_to_dict
from ethos_runtime.store import MemoryStore
from ethos_runtime.testing import ScriptedModel
from tests.support.machine import eventually
from tests.support.servers import Nats, free_port


@pytest.fixture
def open_publisher(open_runtime):
    def open_publisher(server, *replies, store=None, **settings):
        config = {"plugins": {"nats": {"url": server.url, **settings}}}
        return open_runtime(config=config, model=ScriptedModel(*replies), toolset=[], store=store)

    return open_publisher


async def stored(runtime, **filters):
    return [event_to_dict(event) async for event in runtime.events(**filters)]


async def published(server, count, **credentials):
    async def enough():
        return len(messages := await server.messages(**credentials)) >= count and messages

    return await eventually(enough)


async def test_an_event_goes_to_the_subject_of_its_audience_and_session(nats, open_publisher):
    runtime = await open_publisher(nats, "hello")
    await runtime.session("telegram:42").ask("hi")
    events = await stored(runtime)
    messages = await published(nats, len(events))
    assert [json.loads(message.data) for message in messages] == events
    assert [message.subject for message in messages] == [f"ethos.{event['audience']}.telegram:42" for event in events]


async def test_any_session_id_is_one_plain_token_of_its_own(nats, open_publisher):
    ids = ["a.b", "a%2Eb", "*", ">", "two words", "é" * 512, "é" * 511]
    runtime = await open_publisher(nats, *["hello"] * len(ids), audience="user")
    for session in ids:
        await runtime.session(session).ask("hi")
    messages = await published(nats, len(await stored(runtime, audience="user")))
    subjects = {json.loads(message.data)["session"]: message.subject for message in messages}
    assert subjects == {session: f"ethos.user.{session_token(session)}" for session in ids}
    assert len(set(subjects.values())) == len(ids)
    assert subjects["a.b"] == "ethos.user.a%2Eb"
    assert subjects[">"] == "ethos.user.%3E"


async def test_an_outage_fails_no_turn_and_loses_no_event(nats, open_publisher, caplog):
    runtime = await open_publisher(nats, "before", "during")
    await runtime.session("s").ask("hi")
    await published(nats, 1)
    nats.stop()
    assert (await runtime.session("s").ask("hi")).text == "during"
    await eventually(lambda: "They wait in the store" in caplog.text)
    nats.start()
    events = await stored(runtime)
    assert [json.loads(message.data) for message in await published(nats, len(events))] == events


async def test_events_that_are_published_again_are_dropped_by_the_stream(nats, open_publisher):
    class NeverSavesTheCursor(MemoryStore):
        async def append(self, lease, batch):
            if lease.session.isprintable():
                await super().append(lease, batch)

    store = NeverSavesTheCursor()
    for _ in range(2):
        runtime = await open_publisher(nats, "hello", store=store)
        await runtime.session("s").ask("hi")
        events = await stored(runtime)
        messages = await published(nats, len(events))
        await runtime.aclose()
    assert [json.loads(message.data) for message in messages] == events


async def test_an_event_too_large_for_the_server_is_cut_and_blocks_nothing(open_publisher, tmp_path):
    (tmp_path / "nats.conf").write_text("max_payload: 4096")
    with Nats("-c", tmp_path / "nats.conf") as nats:
        runtime = await open_publisher(nats, "é" * 5000, "short")
        for _ in range(2):
            await runtime.session("s").ask("hi")
        messages = await published(nats, len(await stored(runtime)))
        await runtime.aclose()  # before the server goes, or it would wait for an acknowledgement
    cut, whole = [event for message in messages if (event := json.loads(message.data))["type"] == "turn_end"]
    assert cut["truncated"]
    assert set(cut["text"]) == {"é"}
    assert cut["status"] == "completed"
    assert whole["text"] == "short"
    assert "truncated" not in whole


async def test_a_wrong_password_is_reported_but_not_shown_and_the_right_one_works(open_publisher, caplog, monkeypatch):
    monkeypatch.setenv("NATS_PASSWORD", "the-right-one")
    with Nats("--user", "bot", "--pass", "the-right-one") as nats:
        refused = await open_publisher(nats, "hello", url=nats.url.replace("//", "//bot:the-wrong-one@"))
        await refused.session("s").ask("hi")
        await eventually(lambda: "Authorization Violation" in caplog.text)
        await refused.aclose()
        assert "the-wrong-one" not in caplog.text
        accepted = await open_publisher(nats, "hello", user="bot", password={"env": "NATS_PASSWORD"})
        await accepted.session("s").ask("hi")
        await published(nats, 1, user="bot", password="the-right-one")
        await accepted.aclose()


@pytest.mark.parametrize(
    ("table", "advice"), [({"stream": "MINE"}, "Add url ="), ({"url": "nats://127.0.0.1", "prefix": "a.>"}, "prefix")]
)
def test_settings_that_cannot_work_are_refused(table, advice):
    with pytest.raises(ConfigError, match=advice):
        Runtime(config={"plugins": {"nats": table}})


async def test_a_server_that_is_down_is_passed_over_for_another_in_the_list(nats, open_publisher):
    down = [f"nats://127.0.0.1:{free_port()}" for _ in range(3)]
    runtime = await open_publisher(nats, "hello", url=", ".join([*down, nats.url]))
    await runtime.session("s").ask("hi")
    await published(nats, len(await stored(runtime)))
