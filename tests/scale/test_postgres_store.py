"""The PostgreSQL store keeps the contract, also when the server or another process misbehaves."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest
from ethos_plugins.postgres.database import Database, Unreachable
from ethos_plugins.postgres.settings import PostgresSettings
from ethos_plugins.postgres.store import PostgresStore

from ethos_runtime.events import TurnStart
from ethos_runtime.store import Batch, LeaseLost, NoteKey, PruneReport, Signal, StoreError
from ethos_runtime.testing.store_contract import StoreContract, add_turn
from tests.support.machine import eventually
from tests.support.servers import sql

NOTE = NoteKey(personality="p")


@pytest.fixture
async def open_store(database):
    async with AsyncExitStack() as stack:

        async def open_store(url=database, **settings):
            await (store := PostgresStore(url, PostgresSettings(**settings))).open()
            stack.push_async_callback(store.aclose)
            return store

        yield open_store


def started(session, seq=1):
    return Batch(events=[TurnStart(session=session, turn="t", seq=seq, text="hello")])


async def waiting_for_locks(url, count):
    return await sql(url, "SELECT count(*) FROM pg_locks WHERE NOT granted") == count


class TestContract(StoreContract):
    @pytest.fixture
    async def store(self, open_store):
        return await open_store()


async def test_workers_that_start_together_on_a_new_database_all_open_it(open_store):
    stores = await asyncio.gather(*(open_store() for _ in range(6)))
    await asyncio.gather(*(add_turn(store, "s", "hello") for store in stores))
    assert [event.seq for event in await stores[0].events()] == list(range(1, 25))


async def test_a_newer_format_is_refused_untouched(open_store, database):
    await open_store()
    await sql(database, "UPDATE ethos.format SET version = 99")
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        await open_store()
    assert await sql(database, "SELECT version FROM ethos.format") == 99


async def test_a_cursor_never_passes_a_commit_that_comes_late(open_store, database):
    slow, quick = await open_store(), await open_store()
    early, late = await slow.acquire("early"), await quick.acquire("late")
    # This holds the early batch up after its event has been given a position.
    blocker = await asyncpg.connect(database)
    await blocker.execute("BEGIN; LOCK ethos.keys")
    writes = [asyncio.create_task(slow.append(early, Batch(events=started("early").events, keys={"k": "t"})))]
    await eventually(lambda: waiting_for_locks(database, 1))
    writes.append(asyncio.create_task(quick.append(late, started("late"))))
    await eventually(lambda: writes[1].done() or waiting_for_locks(database, 2))
    seen = await quick.events()
    await blocker.close()
    await asyncio.gather(*writes)
    seen += await quick.events(after=seen[-1].cursor if seen else None)
    assert [event.session for event in seen] == ["early", "late"]


async def test_a_lease_is_kept_alive_until_its_holder_stalls_and_then_fences_it_out(open_store):
    holder, other = await open_store(lease_s=1), await open_store(lease_s=1)
    lease = await holder.acquire("s")
    taking = asyncio.create_task(other.acquire("s"))
    assert not (await asyncio.wait([taking], timeout=1.6))[0]
    await holder._listener.aclose()  # as if frozen: it neither renews nor hears anything
    taken = await taking
    with pytest.raises(LeaseLost):
        await holder.append(lease, started("s"))
    await holder.release(lease)
    await other.append(taken, started("s"))


async def test_a_worker_that_waits_goes_before_the_holders_next_turn(open_store, database):
    busy, other = await open_store(), await open_store()
    lease = await busy.acquire("s")
    waiting = asyncio.create_task(other.acquire("s"))
    await eventually(lambda: sql(database, "SELECT next_claim FROM ethos.sessions"))
    await busy.release(lease)
    again = asyncio.create_task(busy.acquire("s"))
    await other.release(await waiting)
    assert waiting.result().token == lease.token + 1
    assert (await again).token == lease.token + 2


async def test_a_statement_whose_reply_is_lost_takes_effect_once(open_store, monkeypatch):
    store, fetch_on, answered = await open_store(), Database.fetch_on, set()

    async def lose_first_reply(self, connection, statement, *arguments, **options):
        rows = await fetch_on(self, connection, statement, *arguments, **options)
        if not options and statement not in answered:
            answered.add(statement)
            raise Unreachable("The connection broke.")
        return rows

    monkeypatch.setattr(Database, "fetch_on", lose_first_reply)
    lease = await store.acquire("s")
    await store.append(lease, started("s"))
    await store.write_note(NOTE, "once", append=True)
    for kind in ("steer", "cancel"):
        await store.post("s", Signal(kind=kind))
    assert [(await store.receive(lease)).kind for _ in range(2)] == ["steer", "cancel"]
    assert lease.token == 1
    assert len(await store.events()) == 1
    assert await store.read_note(NOTE) == "once"


async def test_erasure_and_pruning_wait_for_a_restart(open_runtime, database, postgres):
    runtime = await open_runtime(tools=[], store=database)
    await add_turn(runtime.store, "old", "x", time=datetime.now(UTC) - timedelta(days=9))
    await add_turn(runtime.store, "deleted", "x")
    await add_turn(runtime.store, "anns", "x", sender="ann")
    await asyncio.to_thread(postgres.stop)
    removals = asyncio.gather(runtime.delete_session("deleted"), runtime.store.forget_sender("ann"))
    await asyncio.to_thread(postgres.start)
    assert await removals == [True, ["anns"]]

    async with runtime.store._database.transaction() as blocker:
        await blocker.execute("LOCK ethos.log_floor IN EXCLUSIVE MODE")
        pruning = asyncio.create_task(runtime.prune(timedelta(days=1)))
        await eventually(lambda: waiting_for_locks(database, 1))
        await sql(database, "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted")
    assert await pruning == PruneReport(sessions=1, events=4)


async def test_an_erasure_whose_commit_is_not_confirmed_still_says_what_it_erased(open_store, monkeypatch):
    store, transaction, failures = await open_store(), Database.transaction, itertools.cycle([True, False])
    await add_turn(store, "deleted", "x")
    await add_turn(store, "anns", "x", sender="ann")

    @asynccontextmanager
    async def unconfirmed(self):
        async with transaction(self) as connection:
            yield connection
        if next(failures):
            raise Unreachable("The connection broke.")

    monkeypatch.setattr(Database, "transaction", unconfirmed)
    assert await store.delete_session("deleted") is True
    assert await store.forget_sender("ann") == ["anns"]


async def test_one_bad_batch_fails_alone(open_store):
    store = await open_store()
    leases = [await store.acquire(session) for session in "abc"]
    await store.append(leases[1], started("b"))
    outcomes = await asyncio.gather(*(store.append(x, started(x.session)) for x in leases), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), StoreError, type(None)]
    assert [event.session for event in await store.events()] == ["b", "a", "c"]


async def test_text_that_postgresql_refuses_or_cannot_index_is_kept_exactly(open_store, postgres):
    store = await open_store()
    odd = "'; \0 \ud800 \ufdd00000 " + "".join(chr(0x4E00 + number * 7) for number in range(2000))
    await add_turn(store, "s", odd, sender=odd, tenant=odd)
    lease = await store.acquire("s", tenant=odd)
    await store.append(lease, Batch(keys={odd: "t"}))
    await store.write_note(key := NoteKey(personality=odd, tenant=odd, sender=odd), odd)
    assert await store.read_note(key) == odd
    assert await store.turn_for_key("s", odd) == "t"
    assert [hit.text for hit in await store.search(odd, tenant=odd)] == [odd]
    await (copy := await open_store(await postgres.new_database())).restore(store.dump())
    assert await copy.turn_for_key("s", odd) == "t"
    assert await store.forget_sender(odd, tenant=odd) == ["s"]
    assert await store.read_note(key) == ""
