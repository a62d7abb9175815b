"""What the contract cannot show of records and pruning: bytes on disk, several workers, and other people's stores."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve

from ethos_runtime.events import Steer, TurnEnd, TurnStart
from ethos_runtime.store import (
    Batch,
    Pruning,
    RecordKind,
    StoredRecord,
)
from ethos_runtime.testing import ScriptedModel
from ethos_runtime.testing.store_contract import add_turn

NOW = datetime.now(UTC)
DAY = timedelta(days=1)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"key": ""}, "key"),
        ({"key": "a\0"}, "key"),
        ({"kind": "k" * 251}, "kind"),
        ({"due": NOW.replace(tzinfo=None)}, "zone"),
    ],
)
def test_a_record_that_no_store_could_keep_is_refused(fields, problem):
    with pytest.raises(ValueError, match=problem):
        StoredRecord(**{"session": "s", "kind": "thing", "key": "k"} | fields)


async def test_three_workers_claim_each_due_job_once(open_runtime, store):
    stores = [(await open_runtime(store=store, tools=[])).store for _ in range(3)]
    sessions = [f"s{number:02}" for number in range(60)]
    for session in sessions:
        await stores[0].put_record(StoredRecord(session=session, kind=RecordKind.JOB, key="k", due=NOW))
    claimed = []

    async def work(store):
        while page := await store.records(RecordKind.JOB, due_by=NOW, limit=7):
            claimed.extend([job.session for job in page if await store.put_record(evolve(job, due=NOW + DAY))])

    await asyncio.gather(*map(work, stores))
    assert sorted(claimed) == sessions


async def test_a_long_log_is_pruned_in_several_cuts_and_its_session_goes_on(open_runtime, store, monkeypatch):
    monkeypatch.setattr(Pruning, "EVENTS_PER_CUT", 3)
    runtime = await open_runtime(store=store, model=ScriptedModel("One.", "Two."), toolset=[])
    store, head = runtime.store, {"session": "s", "turn": "steered", "time": NOW - 2 * DAY}
    steers = [Steer(seq=seq, text="x", **head) for seq in range(2, 7)]
    events = [TurnStart(seq=1, text="x", **head), *steers, TurnEnd(seq=7, status="completed", text="", **head)]
    await store.append(lease := await store.acquire("s"), Batch(events=events))
    await store.release(lease)
    for _ in range(5):
        await add_turn(store, "s", "old", time=NOW - 2 * DAY)
    await runtime.session("s").ask("First")
    assert (await store.prune(DAY)).events == 27
    assert (await runtime.session("s").ask("Second")).text == "Two."
    seqs = [event.seq async for event in runtime.events(session="s")]
    assert seqs == list(range(28, 28 + len(seqs)))


async def test_a_worker_does_not_remember_a_session_that_another_pruned(open_runtime, store):
    runtime = await open_runtime(store=store, model=(model := ScriptedModel("One.", "Two.")), toolset=[])
    await runtime.session("s").ask("First")
    assert (await (await open_runtime(store=store, tools=[])).store.prune(timedelta(0))).sessions == 1
    await runtime.session("s").ask("Second")
    assert [message.text for message in model.requests[1].messages] == ["Second"]


@pytest.mark.parametrize("way", ["delete_session", "forget_sender", "prune"])
async def test_erased_records_leave_the_disk(open_runtime, home, way):
    store = (await open_runtime(tools=[])).store
    record = StoredRecord(session="s", kind="file", key="k", sender="ann", data={"a": "zebra"}, blob=b"zebra" * 9000)
    await store.put_record(await store.put_record(record))

    def on_disk():
        return any(b"zebra" in path.read_bytes() for path in home.glob("sessions.db*"))

    assert on_disk()
    await getattr(store, way)({"delete_session": "s", "forget_sender": "ann", "prune": timedelta(0)}[way])
    assert not on_disk()
