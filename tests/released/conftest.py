import json
import shutil

import asyncpg
import pytest

from ethos_runtime.cli.transfer import export, import_
from tests.scale.test_transfer import invoke

_NAMES = ("kind", "session", "key")


@pytest.fixture(params=["sqlite", "postgresql", "export into sqlite", "export into postgresql"])
async def stored(request, tmp_path, postgres):
    """The `store` setting for a copy of the test module's `FIXTURES`, and the release's own export of that store."""
    kind, fixtures = request.param.split()[-1], request.module.FIXTURES
    store = f"sqlite:{tmp_path}/old.db" if kind == "sqlite" else await postgres.empty_database()
    if request.param == "sqlite":
        shutil.copy(fixtures / "sqlite.db", tmp_path / "old.db")
    elif request.param == "postgresql":
        connection = await asyncpg.connect(store)
        await connection.execute((fixtures / "postgresql.sql").read_text(encoding="utf-8"))
        await connection.close()
    else:
        kind = "postgresql" if kind == "sqlite" else "sqlite"
        await invoke(import_, fixtures / f"{kind}.jsonl", "--store", store)
    return store, fixtures / f"{kind}.jsonl"


@pytest.fixture
async def exports(stored, tmp_path):
    """The records of the release's export, and those of today's. Each store gives its records in its own order."""
    await invoke(export, now := tmp_path / "now.jsonl", "--store", stored[0])

    def records(path):
        found = [record for record in map(json.loads, path.read_bytes().splitlines()[1:-1]) if "header" not in record]
        return sorted(found, key=lambda one: [one["record"][name] for name in _NAMES] if "record" in one else [])

    return records(stored[1]), records(now)
