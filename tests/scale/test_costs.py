"""One user's work does not grow with what others store or do. Work is counted here, never timed."""

import asyncio
import json
import sqlite3
from collections import Counter
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from ethos_runtime.concurrency import stop
from ethos_runtime.eventlog import followers
from ethos_runtime.events import TurnEnd, TurnStart
from ethos_runtime.providers import Message, Text
from ethos_runtime.store import (
    Batch,
    MemoryStore,
    PruneReport,
    Pruning,
    RecordKind,
    SqliteStore,
    StoredRecord,
    StoreError,
)
from ethos_runtime.store.sqlite import scrubber
from ethos_runtime.testing import ScriptedModel
from ethos_runtime.testing.store_contract import add_turn
from tests.agent.test_erasure import on_disk
from tests.support.machine import eventually
from tests.support.servers import sql


@pytest.fixture(params=["sqlite", "postgresql", "memory"])
async def store(request, postgres):
    if request.param == "postgresql":
        return await postgres.empty_database()
    return "sqlite" if request.param == "sqlite" else MemoryStore()


def count_reads(store):
    """Counts the store's queries for events from now on, by the session or the types that they ask for."""
    reads, events = Counter(), store.events

    async def counted(**filters):
        found = await events(**filters)
        reads[filters.get("session") or str(filters.get("types"))] += 1
        return found

    store.events = counted
    return reads


async def first(runtime, **filters):
    async with aclosing(runtime.events(follow=True, **filters)) as events:
        return await anext(events)


async def test_a_commit_wakes_only_the_followers_that_it_concerns(open_runtime, store):
    runtime = await open_runtime(model=ScriptedModel(*["ok"] * 7), tools=[], store=store)
    reads = count_reads(runtime.store)
    idle = [asyncio.create_task(first(runtime, session=f"idle-{number}")) for number in range(50)]
    narrow = [asyncio.create_task(first(runtime, types=["question"])) for _ in range(50)]
    await eventually(lambda: reads.total() == 200)  # each reads once, and looks once more before it waits
    reads.clear()
    for _ in range(5):
        await runtime.session("busy").ask("hi")
    await runtime.session("idle-7").ask("Wake up")
    assert (await idle[7]).text == "Wake up"
    assert reads.keys() <= {"idle-7", "busy", "None"}
    await stop([*idle, *narrow])
    assert not followers._tails


async def test_followers_that_come_and_go_miss_nothing_of_another_workers_turns(open_runtime, store):
    writer = await open_runtime(model=ScriptedModel(*["ok"] * 30), tools=[], store=store)
    reader = await open_runtime(tools=[], store=store)

    async def converse(session):
        cursor = None
        for _ in range(10):
            end, result = await asyncio.gather(
                first(reader, session=session, after=cursor, types=["turn_end"]), writer.session(session).ask("hi")
            )
            assert end.turn == result.turn
            cursor = end.cursor

    await asyncio.wait_for(asyncio.gather(*map(converse, "abc")), 60)


async def test_waiting_followers_learn_that_the_store_has_failed(open_runtime):
    runtime = await open_runtime(tools=[], store="memory")

    async def fail(after):
        await asyncio.sleep(0.01)
        raise StoreError("It is down.")

    runtime.store.wait_for_events = fail
    failures = await asyncio.gather(*(first(runtime, session=name) for name in "ab"), return_exceptions=True)
    assert list(map(str, failures)) == ["It is down."] * 2


async def fill(store, session, tenant, texts):
    lease = await store.acquire(session, tenant=tenant)
    await store.append(lease, Batch(messages=[Message(role="user", parts=(Text(text=text),)) for text in texts]))
    await store.release(lease)


@pytest.mark.parametrize(("session", "crowd"), [("mine", "small"), ("mine", "large"), (None, "large")])
async def test_a_sqlite_search_costs_what_is_searched(open_runtime, session, crowd):
    store, steps = (await open_runtime(tools=[])).store, []
    await add_turn(store, "mine", "my invoice", tenant="small")
    for worker in (store._reader, store._writer):
        await worker.run(sqlite3.Connection.set_progress_handler, lambda: steps.append(1), 10)

    async def cost():
        steps.clear()
        assert [hit.text for hit in await store.search("invoice", tenant="small", session=session)] == ["my invoice"]
        return len(steps)

    alone = await cost()
    await fill(store, "theirs", crowd, ["their invoice"] * 3000)
    assert await cost() < alone + 100
    assert len(await store.search("their", tenant=crowd, limit=5000)) == 3000
    assert await cost() < alone + 100


async def test_a_long_session_is_searched_whole_and_latest_first(open_runtime, store):
    store = (await open_runtime(tools=[], store=store)).store
    await fill(store, "long", "t", [f"line {number} {'rare' * (number % 200 in (0, 199))}" for number in range(450)])
    for session in ("long", None):
        hits = await store.search("rare", tenant="t", session=session)
        assert [int(hit.text.split()[1]) for hit in hits] == [400, 399, 200, 199, 0]
        assert len(await store.search("line", tenant="t", session=session, limit=300)) == 300
        assert await store.search("rare", tenant=None, session=session) == []


async def add_long_log(store, *, old, new):
    """Each turn has a key, a request and a piece of its own."""
    lease, now = await store.acquire("s"), datetime.now(UTC)
    events, records = [], []
    for number in range(old + new):
        turn = f"turn-{number}"
        header = {"session": "s", "turn": turn, "time": now - timedelta(days=9 if number < old else 0)}
        events += [
            TurnStart(seq=2 * number + 1, text="x", sender="ann", **header),
            TurnEnd(seq=2 * number + 2, status="completed", text="", **header),
        ]
        records += [
            StoredRecord(session="s", kind=RecordKind.REQUEST, key=turn, turn=turn, data={"pieces": [turn]}),
            StoredRecord(session="s", kind=RecordKind.REQUEST_PIECE, key=turn),
        ]
    await store.append(lease, Batch(events=events, records=records, keys={one.turn: one.turn for one in events}))
    await store.release(lease)


def count_sqlite_steps(store, work):
    return store._writer.run(sqlite3.Connection.set_progress_handler, lambda: work.update(steps=1), 100)


async def count_postgresql_rows(store, work):
    atomically = store._database.atomically
    so_far = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int AS rows FROM pg_class
        WHERE relnamespace = 'ethos'::regnamespace
    """

    async def counted(step, fetch):
        (before,), result, (after,) = await fetch(so_far), await step(fetch), await fetch(so_far)
        work.update(rows=after["rows"] - before["rows"])
        return result

    store._database.atomically = lambda step: atomically(partial(counted, step))


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
async def test_pruning_holds_its_locks_for_what_it_removes_and_not_for_what_stays(
    open_runtime, postgres, tmp_path, monkeypatch, kind
):
    monkeypatch.setattr(Pruning, "EVENTS_PER_CUT", 20)
    monkeypatch.setattr(scrubber, "_LARGEST_REWRITE_BYTES", 0)

    async def cost(new):
        address = SqliteStore(tmp_path / f"{new}.db") if kind == "sqlite" else await postgres.new_database()
        store, work = (await open_runtime(tools=[], store=address)).store, Counter()
        await add_long_log(store, old=100, new=new)
        await (count_sqlite_steps if kind == "sqlite" else count_postgresql_rows)(store, work)
        assert await store.prune(timedelta(days=1)) == PruneReport(events=200, records=200)
        assert [await store.turn_for_key("s", f"turn-{number}") for number in (99, 100)] == [None, "turn-100"]
        return work.total()

    assert await cost(1000) < 1.5 * await cost(10)


async def pages_read(store, action):
    """The pages that PostgreSQL touches for the one statement of an action."""
    fetch, plans = store._fetch, []

    async def explained(statement, *arguments):
        await fetch(f"EXPLAIN {statement}", *arguments)  # planning reads pages too, the first time
        plans.extend(await fetch(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}", *arguments))
        return []

    store._fetch = explained
    await action
    store._fetch = fetch
    plan = json.loads(plans[0]["QUERY PLAN"])[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


@pytest.mark.parametrize("analyzed", [False, True])
async def test_postgresql_reads_a_few_pages_for_cut_off_turns_or_one_sessions_search(open_runtime, database, analyzed):
    store = (await open_runtime(tools=[], store=database)).store
    await add_turn(store, "mine", "my invoice", tenant="t")
    await fill(store, "theirs", "t", ["their invoice"] * 3000)
    await sql(database, "INSERT INTO ethos.sessions (id, mid_turn) SELECT n, n = 5 FROM generate_series(1, 20000) AS n")
    if analyzed:
        await sql(database, "ANALYZE")
    assert await store.abandoned() == {"5": None}
    assert await pages_read(store, store.abandoned()) < 20
    assert await pages_read(store, store.search("invoice", tenant="t", session="mine")) < 20


@pytest.mark.parametrize("erasure", ["delete_session", "forget_sender"])
async def test_turns_go_on_while_an_erasure_waits_for_an_export(open_runtime, home, erasure):
    runtime = await open_runtime(model=ScriptedModel(*["ok"] * 3), tools=[])
    other = await open_runtime(model=ScriptedModel(*["ok"] * 3), tools=[])
    await fill(runtime.store, "filler", None, ["words"] * 500)
    await runtime.session("filler").ask("hi")
    await runtime.session("ann").ask("zanzibar", sender="ann")
    async with aclosing(other.store.dump()) as export:
        await anext(export)
        erasing = asyncio.create_task(getattr(runtime, erasure)("ann"))
        await eventually(lambda: runtime.store._scrubber._one_at_a_time.locked())
        for worker in (runtime, other):
            assert (await asyncio.wait_for(worker.session("bob").ask("hi"), 20)).status == "completed"
        assert not erasing.done()
    assert await erasing
    assert b"zanzibar" not in on_disk(home)


async def test_an_erasure_that_an_export_outlasts_says_so_and_still_finishes(open_runtime, home, monkeypatch):
    monkeypatch.setattr(scrubber, "_PATIENCE_SECONDS", 0.1)
    runtime = await open_runtime(model=ScriptedModel("ok"), tools=[])
    await fill(runtime.store, "ann", None, ["words"] * 500)
    await runtime.session("ann").ask("zanzibar")
    async with aclosing(runtime.store.dump()) as export:
        await anext(export)
        with pytest.raises(StoreError, match="erased, but a copy stays"):
            await runtime.delete_session("ann")
    await eventually(lambda: b"zanzibar" not in on_disk(home))
