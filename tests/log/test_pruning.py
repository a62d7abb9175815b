"""`runtime.prune`, `ethos sessions prune`, `retain_days` and `runtime.usage`."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from ethos_runtime import ConfigError, Personality, Usage, hookimpl
from ethos_runtime.eventlog import reader
from ethos_runtime.server.app import Server
from ethos_runtime.session import cleanup
from ethos_runtime.store import RecordKind, StoredRecord
from ethos_runtime.store.contract import all_records
from ethos_runtime.store.saved_files import folder_of
from ethos_runtime.testing import ScriptedModel
from tests.support.machine import eventually
from tests.support.serving import TOKENS, Client


def paid(times, cost=1):
    return ScriptedModel(*[["Yes.", Usage(input_tokens=10, output_tokens=2, cost_usd=cost)]] * times)


async def test_old_sessions_go_with_their_files_and_a_living_one_keeps_its_cap(open_runtime, store, home, monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls, zone):
            return between

    model, personality = paid(5), Personality(id="p", instructions="Be brief.", toolset=[], max_cost_usd=2)
    runtime = await open_runtime(model=model, store=store, personality=personality)
    old = {name: await runtime.session(name).ask("Old.") for name in ("idle", "living", "paused")}
    await runtime.store.put_record(StoredRecord(session="paused", kind=RecordKind.PAUSE, key="p", turn="t"))
    for name in old:
        folder_of(home, name).mkdir(parents=True)
    between = datetime.now(UTC)
    new = await runtime.session("living").ask("New.")

    monkeypatch.setattr("ethos_runtime.store.pruning.datetime", Stopped)
    report = await runtime.prune(timedelta(0))
    assert report.sessions == 1
    assert report.spared == {"paused": "records"}
    assert [name for name in old if folder_of(home, name).exists()] == ["living", "paused"]
    assert not await all_records(runtime.store, RecordKind.REQUEST_PIECE, session="idle")
    with pytest.raises(LookupError, match="pruned"):
        await runtime.request("living", old["living"].turn, 1)
    assert await runtime.request("living", new.turn, 1) == model.requests[-1]
    assert "cost cap" in (await runtime.session("living").ask("More.")).reason
    again = await runtime.session("idle").ask("Back.")
    assert await runtime.request("idle", again.turn, 1) == model.requests[-1]


async def test_a_follower_keeps_its_place(open_runtime, store):
    runtime = await open_runtime(model=paid(2), tools=[], store=store)
    await runtime.session("old", tenant="acme").ask("Old.")
    following = runtime.events(types=["turn_start"], tenant="acme", follow=True)
    assert (await anext(following)).text == "Old."
    await runtime.prune(timedelta(0))
    waiting = asyncio.ensure_future(anext(following))
    await runtime.session("new", tenant="acme").ask("New.")
    assert (await waiting).text == "New."
    await following.aclose()


def warnings_in(caplog):
    found = [record for record in caplog.records if "were pruned" in record.message and record.levelname == "WARNING"]
    caplog.clear()
    return len(found)


async def test_a_reader_is_warned_only_if_events_after_its_cursor_were_pruned(open_runtime, store, caplog):
    async def read(after, **filters):
        starts = [event.text async for event in runtime.events(after=after, types=["turn_start"], **filters)]
        return starts, warnings_in(caplog)

    runtime, ends = await open_runtime(model=paid(5), tools=[], store=store), {}
    for name in ("a", "spared", "b", "c"):
        await runtime.session(name).ask(name)
        ends[name] = await runtime.store.head()
    await runtime.store.put_record(StoredRecord(session="spared", kind=RecordKind.PAUSE, key="p", turn="t"))
    await runtime.store.put_record(StoredRecord(session="c", kind=RecordKind.PAUSE, key="p", turn="t"))
    assert await read(ends["a"]) == (["spared", "b", "c"], 0)
    await runtime.prune(timedelta(0))
    assert await read(ends["a"]) == await read(ends["a"], status="completed") == (["spared", "c"], 1)
    assert await read(ends["a"], session="b") == ([], 1)
    assert await read(ends["a"], session="c") == await read(ends["b"]) == (["c"], 0)
    assert await read(None) == (["spared", "c"], 0)
    await runtime.session("b").ask("again")
    assert await read(ends["a"], session="b") == (["again"], 1)
    assert await read(ends["c"], session="b") == (["again"], 0)


async def test_a_follower_that_stalls_is_warned_of_what_was_pruned_meanwhile(open_runtime, store, caplog):
    runtime = await open_runtime(model=paid(4), tools=[], store=store)
    await runtime.session().ask("Before it began.")
    await runtime.prune(timedelta(0))
    await runtime.session().ask("First.")
    following = runtime.events(types=["turn_start"], follow=True)
    assert ((await anext(following)).text, warnings_in(caplog)) == ("First.", 0)
    await runtime.session().ask("Lost.")
    await runtime.prune(timedelta(0))
    await runtime.session().ask("Last.")
    await asyncio.sleep(reader._STALL_SECONDS)
    assert ((await anext(following)).text, warnings_in(caplog)) == ("Last.", 1)
    await following.aclose()


async def test_the_log_command_warns_of_pruned_events_and_goes_on(open_runtime, ethos):
    runtime = await open_runtime(model=paid(2), tools=[])
    await runtime.session().ask("Lost.")
    await runtime.prune(timedelta(0))
    await runtime.session().ask("Kept.")
    done = ethos("log", "--after", "1", "--json", "--type", "turn_start")
    assert (done.returncode, json.loads(done.stdout)["text"]) == (0, "Kept.")
    assert "Events after the cursor 1 were pruned" in done.stderr


async def test_the_server_logs_that_a_stream_has_lost_pruned_events(open_runtime, monkeypatch, caplog):
    for name, value in TOKENS.items():
        monkeypatch.setenv(name, value)
    runtime = await open_runtime(model=paid(1), tools=[], sandbox="embedded")
    await runtime.session().ask("Lost.")
    await runtime.prune(timedelta(0))
    async with Server(runtime, port=0) as server, Client(server.url) as client:
        assert (await client.log(last="1"), warnings_in(caplog)) == ([], 1)


async def test_a_named_sink_that_never_ran_holds_pruning_back_until_it_is_ignored(open_runtime):
    class Down:
        name = "archive"

        async def write(self, events):
            raise OSError("down")

        @hookimpl
        def ethos_sinks(self):
            return [self]

    runtime = await open_runtime(model=paid(1), tools=[], plugins=[Down()])
    await runtime.session().ask("Old.")
    assert (await runtime.prune(timedelta(0))).sinks_behind == ["archive"]
    assert (await runtime.prune(timedelta(0), ignore_sinks=["archive"])).sessions == 1


async def test_workers_prune_by_themselves_again_and_again(open_runtime, store, monkeypatch):
    monkeypatch.setattr(cleanup, "_FIRST_LOOK_SECONDS", 0.05)
    config = {"sessions": {"retain_days": 0.1 / 86_400}}
    runtime = await open_runtime(model=paid(2), tools=[], store=store, config=config)
    for _ in range(2):
        await runtime.session().ask("Soon old.")
        async with asyncio.timeout(20):
            while await runtime.sessions():
                await asyncio.sleep(0.02)


async def test_one_of_several_workers_prunes_and_none_at_start_up(open_runtime, store, monkeypatch):
    monkeypatch.setattr(cleanup, "_FIRST_LOOK_SECONDS", 0.05)
    runs, looks, prune, look = [], [], cleanup.prune, cleanup._prune_if_due

    async def counted_prune(*arguments):
        runs.append(arguments)
        return await prune(*arguments)

    async def counted_look(*arguments):
        looks.append(await look(*arguments))
        return looks[-1]

    monkeypatch.setattr(cleanup, "prune", counted_prune)
    monkeypatch.setattr(cleanup, "_prune_if_due", counted_look)
    arguments = {"tools": [], "store": store, "config": {"sessions": {"retain_days": 30}}}
    await open_runtime(**arguments)
    assert not runs
    await asyncio.gather(open_runtime(**arguments), open_runtime(**arguments))
    await eventually(lambda: len(looks) == 3)
    assert len(runs) == 1
    assert min(looks) > 86_000


async def test_no_age_is_too_great(open_runtime):
    runtime = await open_runtime(model=paid(1), tools=[])
    await runtime.session().ask("Hello.")
    assert (await runtime.prune(timedelta.max)).sessions == 0


async def test_mistakes_are_named(open_runtime):
    runtime = await open_runtime(tools=[])
    with pytest.raises(TypeError, match="timedelta"):
        await runtime.prune(90)
    with pytest.raises(ValueError, match="negative"):
        await runtime.prune(timedelta(days=-1))
    with pytest.raises(ValueError, match="time zone"):
        await runtime.usage(since=datetime(2026, 1, 1))
    with pytest.raises(ConfigError, match="retain_days"):
        await open_runtime(tools=[], config={"sessions": {"retain_days": 0}})


async def test_usage_is_summed_by_tenant_and_time(open_runtime, store):
    runtime = await open_runtime(model=paid(3, cost=0.25), tools=[], store=store)
    await runtime.session(tenant="acme").ask("One.")
    since = datetime.now(UTC)
    for tenant in ("acme", "other"):
        await runtime.session(tenant=tenant).ask("Two.")
    assert await runtime.usage() == Usage(input_tokens=30, output_tokens=6, cost_usd=0.75)
    assert (await runtime.usage(tenant="acme")).cost_usd == 0.5
    assert (await runtime.usage(tenant="acme", since=since)).cost_usd == 0.25


async def test_the_command_needs_an_age_and_says_what_it_did(open_runtime, quick_ethos):
    runtime = await open_runtime(model=paid(2), tools=[])
    for name in ("idle", "paused"):
        await runtime.session(name).ask("Old.")
    await runtime.store.put_record(StoredRecord(session="paused", kind=RecordKind.PAUSE, key="p", turn="t"))
    assert "retain_days" in quick_ethos("sessions", "prune").stderr
    assert "such as 90d" in quick_ethos("sessions", "prune", "--older-than", "90").stderr
    assert json.loads(quick_ethos("sessions", "prune", "--older-than", "90d", "--json").stdout)["sessions"] == 0
    said = quick_ethos("sessions", "prune", "--older-than", "0s").stderr
    assert said.splitlines() == ["Removed 1 session and 4 events.", "Spared 1 session with an open pause or a job."]
