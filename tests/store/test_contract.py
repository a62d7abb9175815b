import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ethos_runtime.store import MemoryStore, SqliteStore
from ethos_runtime.testing.store_contract import StoreContract
from ethos_runtime.testing.store_samples import add_turn


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSqlite(StoreContract):
    @pytest.fixture
    async def store(self, tmp_path):
        store = SqliteStore(tmp_path / "sessions.db")
        await store.open()
        yield store
        await store.aclose()


def test_a_memory_store_is_shared_by_threads_and_their_loops():
    store = MemoryStore()

    async def write(name):
        for _ in range(50):
            await add_turn(store, name, "x")

    async def follow():
        seen, cursor = [], None
        while len(seen) < 2 * 50 * 4:
            await asyncio.wait_for(store.wait_for_events(cursor), 20)
            seen += await store.events(after=cursor)
            cursor = seen[-1].cursor
        return seen

    with ThreadPoolExecutor() as threads:
        seen, _, _ = threads.map(asyncio.run, [follow(), write("a"), write("b")])
    for name in "ab":
        assert [event.seq for event in seen if event.session == name] == list(range(1, 50 * 4 + 1))


async def test_those_who_wait_for_a_memory_stores_session_get_it_in_order():
    store, order = MemoryStore(), []

    async def use(number):
        lease = await store.acquire("s")
        order.append(number)
        await asyncio.sleep(0.002)
        await store.release(lease)

    await asyncio.gather(*map(use, range(20)))
    assert order == list(range(20))
