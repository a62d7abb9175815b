import asyncio
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.events import TurnStart
from ethos_runtime.providers import Image, Message, Text
from ethos_runtime.store import Batch, NoteKey, StoreError
from ethos_runtime.store.sqlite import leases, schema, watch
from ethos_runtime.testing import ScriptedModel
from tests.support.crashes import assert_valid_history, assert_whole_log
from tests.support.machine import eventually
from tests.support.model_server import ModelServer

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("store-format-*.db"))
OPENER = """
import asyncio, os, sys
from ethos_runtime.store import Batch, SqliteStore

async def count(start):
    os.read(start, 1)
    store = SqliteStore(sys.argv[1])
    await store.open()
    lease = await store.acquire("s")
    await store.append(lease, Batch(state={"n": lease.state.get("n", 0) + 1}))
    await store.aclose()

start, go = os.pipe()
for _ in range(8):
    if not os.fork():
        sys.exit(asyncio.run(count(start)))
os.write(go, bytes(8))
sys.exit(any([os.wait()[1] for _ in range(8)]))
"""


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


async def test_the_default_store_is_a_private_file_in_the_home(open_runtime, home):
    await (await open_runtime(model=ScriptedModel("hi"), tools=[])).session().ask("hello")
    await eventually((home / "sessions.db-reserve").exists)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [home, *home.iterdir()]}
    assert modes == {"home": 0o700} | {f"sessions.db{end}": 0o600 for end in ("", "-wal", "-shm", "-reserve")}


async def test_ethos_run_carries_a_session_on(ethos, home):
    async with ModelServer("openai-chat", "Hello, Ann.", "You are Ann.") as server:
        home.mkdir()
        (home / "ethos.toml").write_text(f'model = "p:m"\n[providers.p]\nbase_url = "{server.endpoint["base_url"]}"')
        for prompt in ("I am Ann", "Who am I?"):
            assert (await asyncio.to_thread(ethos, "run", "-s", "a", "--sandbox", "embedded", prompt)).returncode == 0
    assert [entry[1] for entry in server.histories[1]] == ["I am Ann", "Hello, Ann.", "Who am I?"]


def test_eight_processes_open_a_new_file_together_and_take_turns(tmp_path):
    subprocess.run([sys.executable, "-c", OPENER, tmp_path / "new/s.db"], check=True)
    assert sql(tmp_path / "new/s.db", "SELECT state FROM sessions") == [('{"n":8}',)]


async def test_a_write_that_fails_midway_is_rolled_back_alone(open_runtime):
    store = (await open_runtime(tools=[])).store
    held = [await store.acquire(name) for name in "abc"]

    def batch(session, *seqs):
        events = [TurnStart(session=session, turn="t", seq=seq, text="") for seq in seqs]
        return Batch(messages=[Message(role="user", parts=(Text(text="hi"),))], events=events)

    writes = map(store.append, held, [batch("a", 1), batch("b", 1, 1), batch("c", 1)])
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [isinstance(outcome, StoreError) for outcome in outcomes] == [False, True, False]
    with pytest.raises(StoreError):
        await store.append(held[1], batch("b", 1, 1))
    assert [len(await store.messages(name)) for name in "abc"] == [1, 0, 1]
    await (await open_runtime(tools=[])).store.write_note(NoteKey(personality="p"), "the lock was released")


async def test_a_lease_is_kept_while_a_tool_blocks_the_event_loop(open_runtime, home, monkeypatch):
    monkeypatch.setattr(watch, "_RENEW_SECONDS", 0.05)
    await (await open_runtime(tools=[])).store.acquire("s")
    deadline = time.time() + leases.LEASE_SECONDS
    while sql(home / "sessions.db", "SELECT expires FROM leases")[0][0] <= deadline:
        time.sleep(0.02)


async def test_a_lease_is_renewed_at_once_when_the_clock_jumps(open_runtime, home, monkeypatch):
    monkeypatch.setattr(watch, "_RENEW_SECONDS", 600)
    await (await open_runtime(tools=[])).store.acquire("s")
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 3600)
    await eventually(lambda: sql(home / "sessions.db", "SELECT expires FROM leases")[0][0] > time.time())


@pytest.mark.parametrize(
    ("store", "problem"),
    [
        (Path("a.db"), "sqlite:/.*a.db"),
        ("sqlite:", "names no file"),
        ("sqlite:///:memory:", "names no file"),
        ("host=db password=hunter2", "no store 'host'"),
        ("postgresql://ann:hunter2[@127.0.0.1/db", "cannot be read"),
    ],
)
def test_a_mistaken_store_setting_is_explained_without_its_password(store, problem):
    with pytest.raises(ConfigError, match=problem) as refusal:
        Runtime(store=store, tools=[])
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("PRAGMA user_version = 99", "format 99.*Upgrade"),
        ("PRAGMA application_id = 1", "another program"),
        (None, "not a database"),
    ],
)
async def test_a_file_that_is_newer_or_not_ours_is_refused_untouched(open_runtime, tmp_path, change, problem):
    path = Path(shutil.copy(FIXTURES[0], tmp_path))
    sql(path, change) if change else path.write_text("some notes\n" * 100)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=problem):
        await open_runtime(tools=[], store=f"sqlite:{path}")
    assert path.read_bytes() == before


async def test_a_migration_is_applied_whole_or_not_at_all(open_runtime, tmp_path, monkeypatch):
    path, known = shutil.copy(FIXTURES[0], tmp_path), schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, "CREATE TABLE later (x); nonsense"])
    with pytest.raises(StoreError):
        await open_runtime(tools=[], store=f"sqlite:{path}")
    monkeypatch.setattr(schema, "MIGRATIONS", [*known, "CREATE TABLE later (x)"])
    assert await (await open_runtime(tools=[], store=f"sqlite:{path}")).sessions()
    assert sql(path, "PRAGMA user_version") == [(len(known) + 1,)]


async def test_a_home_that_cannot_be_made_is_a_clear_error(open_runtime, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="ETHOS_HOME"):
        await open_runtime(tools=[], home=tmp_path / "file/home")


def test_every_earlier_format_has_a_fixture():
    """To add one, copy the latest, and open and close it with a release of the next format."""
    assert len(FIXTURES) == len(schema.MIGRATIONS) - 1


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
async def test_a_file_from_any_earlier_version_opens_and_goes_on(open_runtime, tmp_path, fixture):
    model = ScriptedModel("Still here.")
    runtime = await open_runtime(model=model, tools=[], store=f"sqlite:{shutil.copy(fixture, tmp_path)}")
    session = runtime.session("shop", tenant="acme")
    assert sorted(info.id for info in await runtime.sessions()) == ["cut-off", "shop"]
    first = await session.ask("How many A-7?", key="m1")
    assert first.text == "There are 12."
    assert first.usage.cost_usd == 0.5
    assert (await session.ask("Hello?")).text == "Still here."
    assert_valid_history(sent := model.requests[0].messages)
    assert sent[0].text.endswith("12 of A-7.")
    assert sent[1].parts[1] == Image(data=b"\x89PNG", media_type="image/png")
    assert (await session.messages())[1].parts[0].provider_data == {"signature": "abc"}
    assert await runtime.store.read_note(NoteKey(personality="default", tenant="acme", sender="ann")) == "Likes tea."
    assert len(await runtime.store.search("many", tenant="acme")) == 1
    for name in ("shop", "cut-off", "deleted"):
        assert_whole_log(await runtime.store.events(session=name))
