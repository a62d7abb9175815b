"""`ethos sessions export` and `import` move a store whole, or not at all."""

import asyncio
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from ethos_runtime import EthosError
from ethos_runtime.cli.transfer import export, import_
from ethos_runtime.store import NoteKey, StoredRecord
from ethos_runtime.store.dumps import record_to_dict
from ethos_runtime.testing import ScriptedModel
from ethos_runtime.testing.store_contract import add_turn
from tests.support.machine import eventually

FIXTURES = Path(__file__).parents[1] / "fixtures"
NOTE = NoteKey(personality="test")


async def contents(runtime):
    return [record_to_dict(record) async for record in runtime.store.dump()]


async def invoke(command, *arguments):
    return await asyncio.to_thread(CliRunner().invoke, command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
async def source(open_runtime):
    runtime = await open_runtime(model=ScriptedModel("Bonjour \0 é", "Hi"), toolset=[])
    await runtime.session("a", tenant="acme").ask("I am Émile", key="first", sender="u1")
    await runtime.session("b").ask("Hello")
    await runtime.store.write_note(NOTE, "Émile speaks French", session="a")
    return runtime


async def test_a_sqlite_store_moves_to_postgresql_and_its_sessions_go_on(source, ethos, database, open_runtime):
    exported = ethos("sessions", "export")
    imported = ethos("sessions", "import", "--store", database, input=exported.stdout)
    assert exported.returncode == 0
    assert imported.returncode == 0
    assert f"Imported 2 sessions and {len(await source.store.events())} events." in imported.stderr

    moved = await open_runtime(store=database, model=(model := ScriptedModel("Émile")), toolset=[])
    assert await contents(moved) == await contents(source)
    session = moved.session("a", tenant="acme")
    assert (await session.ask("I am Émile", key="first", sender="u1")).text == "Bonjour \0 é"
    assert (await session.ask("Who am I?")).text == "Émile"
    assert "I am Émile" in model.requests[0].messages[0].text


async def test_records_and_a_pruned_log_go_to_postgresql_and_back(source, database, tmp_path):
    await add_turn(source.store, "old", "x", time=datetime(2020, 1, 1, tzinfo=UTC))
    await source.store.put_record(StoredRecord(session="b", kind="file", key="k", blob=bytes(range(256))))
    await source.store.prune(timedelta(days=1))
    await invoke(export, first := tmp_path / "first.jsonl")
    await invoke(import_, first, "--store", database)
    await invoke(export, second := tmp_path / "second.jsonl", "--store", database)
    await invoke(import_, second, "--store", "sqlite:back.db")
    await invoke(export, third := tmp_path / "third.jsonl", "--store", "sqlite:back.db")
    lines = first.read_text().splitlines()
    assert json.loads(lines[0])["version"] == 3
    assert any(line.startswith('{"record":') for line in lines)

    def with_records_sorted(lines):
        """Each store gives its records in an order of its own."""
        return sorted(lines, key=lambda line: line if line.startswith('{"record":') else "")

    assert with_records_sorted(third.read_text().splitlines()) == with_records_sorted(lines)


async def test_a_durable_sink_carries_on_from_where_it_was_before_the_move(open_runtime, database, nats, tmp_path):
    # With so short a window, the stream would keep whatever was sent twice.
    arguments = {"config": {"plugins": {"nats": {"url": nats.url, "duplicate_window_s": 0.1}}}, "toolset": []}
    for store in ("sqlite", database):
        runtime = await open_runtime(store=store, model=ScriptedModel("Hi"), **arguments)
        await runtime.session("s").ask("Hello")
        count = len(await runtime.store.events())

        async def published(count=count):
            return len(await nats.messages()) >= count

        await eventually(published)
        await runtime.aclose()
        if store == "sqlite":
            await invoke(export, tmp_path / "all.jsonl")
            await invoke(import_, tmp_path / "all.jsonl", "--store", database)
            await asyncio.sleep(0.3)
    ids = [message.headers["Nats-Msg-Id"] for message in await nats.messages()]
    assert ids == [f"s:{seq + 1}" for seq in range(count)]


async def test_a_damaged_export_imports_nothing_and_names_the_line(source, database, open_runtime, tmp_path):
    await invoke(export, path := tmp_path / "all.jsonl")
    assert path.stat().st_mode & 0o777 == 0o600
    lines = path.read_bytes().splitlines(keepends=True)
    for damaged, problem in [
        ([], "Line 1: the export ends early"),
        (lines[1:], "Line 1: it is not the start of an export"),
        (lines[:-1], f"Line {len(lines)}: the export ends early"),
        ([*lines[:-2], lines[-1]], "added to the export or taken out"),
        (lines * 2, "added to the export or taken out"),
        ([*lines[:3], b"\xff{", *lines[3:]], "Line 4: it is not a JSON object"),
        ([*lines[:3], b'{"event": 1}\n', *lines[3:]], "Line 4: This is not a record"),
    ]:
        path.write_bytes(b"".join(damaged))
        with pytest.raises(EthosError, match=problem):
            await invoke(import_, path, "--store", database)
    assert await contents(await open_runtime(store=database)) == [{"header": {"floor": 0}}]


async def test_an_export_that_fails_leaves_the_earlier_one(source, tmp_path, monkeypatch):
    await invoke(export, path := tmp_path / "all.jsonl")
    before = path.read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    await source.store.write_note(NOTE, "changed")
    with pytest.raises(EthosError, match="No space left"):
        await invoke(export, path)
    assert path.read_bytes() == before
    assert list(tmp_path.glob("tmp*")) == []


async def test_a_mistaken_store_or_file_is_refused_and_nothing_is_made_or_replaced(source, home, tmp_path):
    await invoke(export, path := tmp_path / "all.jsonl")
    shutil.copy(FIXTURES / "store-format-1.db", old := tmp_path / "old.db")
    before = path.read_bytes(), old.read_bytes()
    for command, arguments, problem in [
        (export, (path, "--store", "sqlite:typo.db"), "no store at .*typo.db"),
        (export, (path, "--store", "memory"), "memory store"),
        (import_, (path, "--store", "memory"), "memory store"),
        (export, (old,), "is a database"),
    ]:
        with pytest.raises(EthosError, match=problem):
            await invoke(command, *arguments)
    assert (path.read_bytes(), old.read_bytes()) == before
    assert not (home / "typo.db").exists()


def within(old, new):
    """A later version may add fields, but must keep each that there was."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new


async def test_an_export_from_the_first_version_is_taken_in_and_given_back_whole(store, tmp_path):
    """The fixture has every kind of record, event and message part of that version. Never change it."""
    await invoke(import_, old := FIXTURES / "export-format-1.jsonl", "--store", store)
    await invoke(export, new := tmp_path / "again.jsonl", "--store", store)
    before, after = (list(map(json.loads, path.read_bytes().splitlines())) for path in (old, new))
    assert within(before[1:-1], after[2:-1])
