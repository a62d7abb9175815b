import pytest

from ethos_runtime.store import MemoryStore, SqliteStore
from ethos_runtime.testing.store_contract import StoreContract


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
