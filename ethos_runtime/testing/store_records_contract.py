"""The part of `StoreContract` that tests records, queries of the log and pruning."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from attrs import evolve

from ..events import ApprovalResult, PendingEnd, TurnStart, UsageEvent
from ..providers import Usage
from ..store import (
    Batch,
    LeaseLost,
    MemoryStore,
    NoteKey,
    PruneReport,
    RecordKind,
    Store,
    StoredRecord,
    StoreError,
)
from ..store.contract import all_records, rewound_turns
from .store_samples import add_turn, as_records, dumped

_NOW = datetime.now(UTC)
_MONTH = timedelta(days=30)
_LONG_AGO = _NOW - 2 * _MONTH
_SHARED_NOTE = NoteKey(personality="p")


def _record(key: str, session: str = "s", kind: str = "thing", **fields: Any) -> StoredRecord:
    return StoredRecord(session=session, kind=kind, key=key, **fields)


async def _put(store: Store, *records: StoredRecord) -> None:
    for record in records:
        assert await store.put_record(record)


async def _keys(store: Store, kind: str = "thing", **filters: Any) -> list[str]:
    return sorted(record.key for record in await all_records(store, kind, **filters))


async def _append(store: Store, session: str, batch: Batch, tenant: str | None = None) -> None:
    lease = await store.acquire(session, tenant=tenant)
    try:
        await store.append(lease, batch)
    finally:
        await store.release(lease)


class RecordsContract:
    async def test_a_record_comes_back_unchanged_and_is_listed_without_its_bytes(self, store: Any) -> None:
        data = {"z": "nul \0 \ud800 \U0001f600", "a": [None, 2**70, 1.5]}
        record = _record("é ' k", tenant="t", turn="u", sender="ann", quotes_others=True, due=_NOW, data=data)
        blob = bytes(range(256)) * 4000
        stored = await store.put_record(evolve(record, blob=blob))
        assert stored == evolve(record, size=len(blob), version=stored.version, written=stored.written)
        assert await store.records("thing") == [stored]
        read = await store.record("s", "thing", record.key)
        assert read == evolve(stored, blob=blob)
        assert list(read.data) == ["z", "a"]
        assert await store.record("other", "thing", record.key) is None
        assert await store.sessions() == []

    async def test_putting_a_listed_record_keeps_its_bytes(self, store: Any) -> None:
        listed = await store.put_record(_record("k", blob=b"bytes"))
        listed = await store.put_record(evolve(listed, data={"n": 1}))
        assert (await store.record("s", "thing", "k")).blob == b"bytes"
        await store.put_record(evolve(listed, blob=b""))
        assert (await store.record("s", "thing", "k")).blob == b""

    async def test_one_of_several_rivals_makes_changes_or_deletes_a_record(self, store: Any) -> None:
        (made,) = filter(None, await asyncio.gather(*(store.put_record(_record("k")) for _ in range(5))))
        (changed,) = filter(None, await asyncio.gather(*(store.put_record(made) for _ in range(5))))
        assert not await store.delete_record(made)
        assert sum(await asyncio.gather(*(store.delete_record(changed) for _ in range(5)))) == 1
        assert await store.put_record(changed) is None
        await _put(store, _record("k"))
        assert await store.put_record(made) is None, "a record that is made again has a new version"

    async def test_a_record_stays_with_its_sessions_tenant(self, store: Any) -> None:
        await _put(store, _record("k", tenant="a"))
        with pytest.raises(StoreError, match="tenant"):
            await store.put_record(_record("other", tenant="b"))
        with pytest.raises(StoreError, match="tenant"):
            await store.acquire("s")
        await _append(store, "s", Batch(records=[_record("in a batch")]), tenant="a")
        assert await _keys(store, tenant="a") == ["in a batch", "k"]

    async def test_a_batch_changes_records_with_the_rest_or_not_at_all(self, store: Any) -> None:
        await _put(store, _record("old"), _record("changed"))
        lease = await store.acquire("s")
        start = TurnStart(session="s", turn="t", seq=1, text="x")
        for bad in (_record("k", data={"set": {1}}), _record("k", session="another")):
            with pytest.raises(StoreError):
                await store.append(
                    lease, Batch(events=[start], records=[_record("new"), bad], deleted_records=[("thing", "old")])
                )
        assert await _keys(store) == ["changed", "old"]
        assert await store.events() == []
        records = [_record("new"), _record("changed", data={"n": 1})]
        await store.append(lease, Batch(records=records, deleted_records=[("thing", "old"), ("thing", "absent")]))
        await store.release(lease)
        with pytest.raises(LeaseLost):
            await store.append(lease, Batch(records=[_record("late")]))
        assert await _keys(store) == ["changed", "new"]
        assert (await store.record("s", "thing", "changed")).data == {"n": 1}

    async def test_records_are_listed_in_pages_by_session_tenant_turn_sender_and_due_time(self, store: Any) -> None:
        for number, session in enumerate("abcabc"):
            due = _NOW - timedelta(seconds=number // 2) if number else None
            whose = {"tenant": session, "turn": f"t{number % 2}", "sender": f"p{number // 4}"}
            await _put(store, _record(f"k{number}", session, due=due, **whose))
        await _put(store, _record("another kind", "a", kind="other", tenant="a", due=_LONG_AGO))

        async def paged(**filters: Any) -> str:
            found: list[StoredRecord] = []
            while page := await store.records("thing", after=found[-1] if found else None, limit=1, **filters):
                found += page
            return "".join(record.key[1] for record in found)

        assert sorted(await paged()) == list("012345")
        assert await paged(session="a") == "03"
        assert await paged(tenant="b") == "14"
        assert await paged(session="a", tenant="b") == ""
        assert await paged(session="c", turn="t1") == "5"
        assert (await paged(sender="p1"), await paged(sender="p0", tenant="b")) == ("45", "1")
        assert await paged(due_by=_NOW) == "45321"
        assert await paged(due_by=_NOW - timedelta(microseconds=1), session="c") == "52"

    async def test_a_rewound_turn_leaves_search_but_not_the_transcript_or_the_log(self, store: Any) -> None:
        first, second = [await add_turn(store, "s", "word", sender=sender) for sender in ("ann", "bob")]
        await add_turn(store, "s", "other", sender="cy")
        assert len(await store.search("word", tenant=None)) == 2
        before = await store.messages("s"), await store.events()
        await _append(store, "s", Batch(records=[_record(second, kind=RecordKind.REWOUND)]))
        for session in (None, "s"):
            assert [hit.turn for hit in await store.search("word", tenant=None, session=session, limit=1)] == [first]
        assert await store.messages("s") == before[0]
        assert await store.events() == before[1]
        await store.forget_sender("ann")
        assert await rewound_turns(store, "s") == {second}
        assert await store.search("word", tenant=None) == []

    async def test_deleting_a_session_takes_its_records_and_its_childrens(self, store: Any) -> None:
        await add_turn(store, "child", "x", parent="s")
        await _put(store, _record("a", sender="ann"), _record("b", "child"), _record("stays", "other"))
        await store.delete_session("s")
        assert await _keys(store) == ["stays"]

    async def test_forgetting_a_sender_takes_the_records_that_may_hold_their_words(self, store: Any) -> None:
        hers, his = [await add_turn(store, "s", "x", sender=sender) for sender in ("ann", "bob")]
        await add_turn(store, "alone", "x", sender="ann")
        await add_turn(store, "his own", "x", sender="bob")
        await _put(
            store,
            _record("of her turn", turn=hers),
            _record("hers", sender="ann"),
            _record("hers, with no turn yet", "new", sender="ann"),
            _record("a summary", quotes_others=True),
            _record("of a session that goes", "alone"),
            _record("his turn's", turn=his, sender="bob"),
            _record("his job", "alone", sender="bob"),
            _record("nobody's"),
            _record("other tenant's", "abroad", tenant="t", sender="ann"),
            _record("saw her words", kind=RecordKind.REQUEST, turn=his),
            _record("holds her words", kind=RecordKind.REQUEST_PIECE),
            _record("never saw them", "his own", kind=RecordKind.REQUEST),
        )
        await store.write_note(evolve(_SHARED_NOTE, sender="ann"), "private", session="s")
        await store.forget_sender("ann")
        assert await _keys(store) == ["his job", "his turn's", "nobody's", "other tenant's"]
        assert await _keys(store, RecordKind.REQUEST) == ["never saw them"]
        assert await _keys(store, RecordKind.REQUEST_PIECE) == []

    async def test_a_forgotten_approver_is_not_named_in_other_peoples_turns(self, store: Any) -> None:
        for session, tenant in (("s", None), ("abroad", "t")):
            lease = await store.acquire(session, tenant=tenant)
            head: dict[str, Any] = {"session": session, "turn": "his", "tenant": tenant}
            events = [
                TurnStart(seq=1, text="his words", sender="bob", **head),
                ApprovalResult(seq=2, call_id="a", approved=True, by='"Zoë"', cause="answered", **head),
                PendingEnd(seq=3, call_id="b", tool="pay", outcome="ran", by='"Zoë"', **head),
                PendingEnd(seq=4, call_id='"Zoë"', tool="pay", outcome="ran", by="eve", **head),
            ]
            await store.append(lease, Batch(events=events))
            await store.release(lease)
        assert await store.forget_sender('"Zoë"') == ["s"]
        start, *answers = await store.events(session="s")
        assert start.text == "his words"
        assert [answer.by for answer in answers] == [None, None, "eve"]
        assert answers[0].approved
        assert (await store.events(session="abroad"))[1].by == '"Zoë"'

    async def test_requests_that_may_quote_an_erased_shared_note_go_and_their_turns_go_on(self, store: Any) -> None:
        await add_turn(store, "s", "x", sender="ann")
        await _put(store, _record("earlier", "his", kind=RecordKind.REQUEST))
        await store.write_note(_SHARED_NOTE, "private\n", session="s")
        await _put(store, _record("later", "his", kind=RecordKind.REQUEST))
        await _put(store, _record("abroad", "abroad", kind=RecordKind.REQUEST, tenant="t"))
        await store.write_note(_SHARED_NOTE, "replaced\n", session="his")
        lease = await store.acquire("his")
        await store.forget_sender("ann")
        assert await _keys(store, RecordKind.REQUEST) == ["abroad", "earlier"]
        await store.append(lease, Batch(state={"goes": "on"}))
        await store.release(lease)
        assert (await store.acquire("his")).token == lease.token + 2

    async def test_the_log_is_read_and_summed_by_time_tenant_and_turn(self, store: Store) -> None:
        assert await store.usage() == Usage(cost_usd=0)
        await add_turn(store, "a", "x", tenant="t", time=_LONG_AGO)
        await add_turn(store, "b", '"time":"1999-01-01T00:00:00Z" \0', time=_NOW)
        await add_turn(store, "slow clock", "x", time=_NOW - timedelta(microseconds=1))
        turn = await add_turn(store, "a", "x", tenant="t", time=_NOW)
        events = await store.events()
        assert await store.events(since=_NOW) == events[4:8] + events[12:]
        assert await store.events(since=_NOW, after=events[7].cursor, limit=1) == [events[12]]
        assert await store.events(since=_NOW + _MONTH) == []
        assert await store.events(tenant="t", types=["turn_end"]) == [events[3], events[15]]
        assert await store.events(turn=turn, audiences=["user"]) == [events[15]]
        assert await store.events(session="a", since=_NOW) == events[12:]
        assert await store.usage() == Usage(input_tokens=28, output_tokens=12, cost_usd=2)
        assert await store.usage(tenant="t", since=_NOW) == Usage(input_tokens=7, output_tokens=3, cost_usd=0.5)
        unpriced = UsageEvent(session="c", turn="t", seq=1, model="\0", input_tokens=1, output_tokens=0)
        await _append(store, "c", Batch(events=[unpriced]))
        assert await store.usage(since=_NOW) == Usage(input_tokens=15, output_tokens=6, cost_usd=None)
        with pytest.raises(StoreError, match="time zone"):
            await store.usage(since=_NOW.replace(tzinfo=None))

    async def test_pruning_removes_old_sessions_and_only_the_old_events_of_others(self, store: Any) -> None:
        await add_turn(store, "old", "ancient", sender="ancient", time=_LONG_AGO)
        old = await add_turn(store, "s", "early", time=_LONG_AGO)
        new = await add_turn(store, "s", "late")
        await _put(
            store,
            _record("ancient", "old"),
            _record("stays", turn=old),
            _record("fresh", "no turn yet"),
            _record(old, kind=RecordKind.REQUEST, turn=old, data={"pieces": ["both", "old"]}),
            _record(new, kind=RecordKind.REQUEST, turn=new, data={"pieces": ["both"]}),
            *(_record(key, kind=RecordKind.REQUEST_PIECE) for key in ("both", "old")),
        )
        before = await store.events()
        assert await store.search("ancient", tenant=None)
        assert await store.prune(_MONTH) == PruneReport(sessions=1, events=8, records=3)
        assert await store.prune(_MONTH) == PruneReport()
        assert "ancient" not in "".join(await dumped(store))
        assert await store.search("ancient", tenant=None) == []
        assert await store.events(after=before[1].cursor) == before[8:]
        assert await store.events(session="s", after_seq=6) == before[10:]
        assert [info.id for info in await store.sessions()] == ["s"]
        assert await _keys(store) == ["fresh", "stays"]
        assert await _keys(store, RecordKind.REQUEST) == [new]
        assert await _keys(store, RecordKind.REQUEST_PIECE) == ["both"]
        lease = await store.acquire("s")
        assert lease.state["cost_usd"] == 0.5
        assert lease.message_count == 4
        assert lease.last_seq == 8

    async def test_cursors_and_seq_go_on_after_everything_is_pruned(self, store: Any) -> None:
        await add_turn(store, "s", "x", time=_LONG_AGO)
        head = await store.head()
        await store.wait_for_events(None)
        await store.prune(_MONTH)
        assert await store.events() == []
        assert await store.head() == head
        following = asyncio.ensure_future(store.wait_for_events(None))
        assert not (await asyncio.wait([following], timeout=0.06))[0], "a follower with nothing to read must not spin"
        await add_turn(store, "s", "x")
        await asyncio.wait_for(following, 20)
        assert [event.seq for event in await store.events(after=head)] == [5, 6, 7, 8]

    async def test_it_tells_between_which_cursors_events_were_pruned(self, store: Any) -> None:
        await add_turn(store, "first", "x")
        first = await store.head()
        await add_turn(store, "old", "x", time=_LONG_AGO)
        old = await store.head()
        await add_turn(store, "last", "x")
        assert not await store.was_pruned(None, None)
        await store.prune(_MONTH)
        spans = [(None, None), (first, old), (None, first), (old, None), (await store.head(), None)]
        assert [await store.was_pruned(*span) for span in spans] == [True, True, False, False, False]

    async def test_pruning_spares_pauses_jobs_turns_and_what_a_sink_has_not_had(self, store: Any) -> None:
        for session in ("paused", "scheduled", "held", "delivered"):
            await add_turn(store, session, "x", time=_LONG_AGO)
        await add_turn(store, "child", "x", parent="paused", time=_LONG_AGO)
        await _append(store, "\x1fsink:slow", Batch(state={"cursor": await store.head()}))
        await add_turn(store, "undelivered", "x", time=_LONG_AGO)
        await _put(store, _record("k", "paused", RecordKind.PAUSE, turn="t"), _record("k", "scheduled", RecordKind.JOB))
        await store.acquire("held")
        assert (await store.prune(_MONTH, sinks=["never ran"])).events == 0
        spared: Any = dict.fromkeys(["paused", "scheduled", "child"], "records") | {"held": "in_turn"}
        assert await store.prune(_MONTH) == PruneReport(
            sessions=1, events=4, spared=spared | {"undelivered": "sink"}, sinks_behind=["slow"]
        )
        assert await store.prune(_MONTH, ignore_sinks=["slow"]) == PruneReport(sessions=1, events=4, spared=spared)
        assert await store.delete_record((await store.records(RecordKind.PAUSE))[0])
        assert (await store.prune(timedelta(0), ignore_sinks=["slow"])).sessions == 2
        assert (await store.acquire("\x1fsink:slow")).state

    async def test_a_session_with_a_job_keeps_its_last_turn_and_an_unfinished_firing(self, store: Any) -> None:
        times = [_LONG_AGO + timedelta(minutes=minutes) for minutes in range(3)]
        for session, claimed in (("waiting", None), ("firing", times[1].isoformat())):
            for time in times:
                await add_turn(store, session, "x", time=time)
            await _put(store, _record("k", session, RecordKind.JOB, data={"claimed": claimed}))
        await add_turn(store, "child", "x", parent="waiting", time=_LONG_AGO)
        await _put(store, _record("k", "no turn yet", RecordKind.JOB))
        report = await store.prune(timedelta(0))
        assert report.sessions == 1
        assert report.spared == dict.fromkeys(["waiting", "firing", "no turn yet"], "records")
        assert [end.time for end in await store.events(session="waiting", types=["turn_end"])] == times[2:]
        assert [end.time for end in await store.events(session="firing", types=["turn_end"])] == times[1:]
        assert len(await store.messages("waiting")) == 6
        assert await _keys(store, RecordKind.JOB) == ["k"] * 3

    async def test_a_sender_is_forgotten_after_their_events_are_pruned(self, store: Any) -> None:
        await add_turn(store, "s", "private", sender="ann", time=_LONG_AGO)
        await add_turn(store, "s", "private", steered_by="ann", time=_LONG_AGO)
        await add_turn(store, "s", "public", sender="bob", time=_LONG_AGO)
        await add_turn(store, "s", "private", sender="ann")
        await add_turn(store, "removed", "private", sender="ann", time=_LONG_AGO)
        await store.write_note(_SHARED_NOTE, "private", session="removed")
        await store.prune(_MONTH)
        assert await store.read_note(_SHARED_NOTE) == "private"
        assert sorted(await store.forget_sender("ann")) == ["removed", "s"]
        assert [line for line in await dumped(store) if "private" in line or '"ann"' in line] == []
        assert [message.text for message in await store.messages("s")] == ["public", "public"]

    async def test_a_dump_carries_records_and_a_pruned_log_both_ways(self, store: Any) -> None:
        elsewhere: Any = MemoryStore()
        await add_turn(elsewhere, "s", "x", sender="ann", time=_LONG_AGO)
        await add_turn(elsewhere, "s", "y")
        await add_turn(elsewhere, "removed", "z", time=_LONG_AGO)
        await elsewhere.write_note(_SHARED_NOTE, "noted", session="s")
        job = _record("k", "no turn yet", RecordKind.JOB, tenant="t", due=_NOW, data={"a": 1}, blob=b"\0\xff" * 50_000)
        await _put(elsewhere, job, _record("turn_4", kind=RecordKind.REWOUND))
        await elsewhere.prune(_MONTH)
        await store.restore(as_records(lines := await dumped(elsewhere)))
        assert sorted(await dumped(store)) == sorted(lines)
        assert await store.search("y", tenant=None) == []
        assert (await store.record("no turn yet", RecordKind.JOB, "k")).blob == job.blob
        await add_turn(store, "removed", "again")
        assert [event.seq for event in await store.events(after=await elsewhere.head())] == [5, 6, 7, 8]
