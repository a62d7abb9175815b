"""The part of the store's contract that concerns its index of turns."""

from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from attrs import evolve

from ..events import Annotation, Event, MessageEvent, TurnEnd, TurnStart
from ..store import Batch, Store, TurnFilter
from .store_samples import as_records, dumped

_ODD = "nul \0 quote ' \U0001f600 \\u0000"


async def _add(store: Store, session: str, *events: Event, tenant: str | None = None) -> None:
    lease = await store.acquire(session, tenant=tenant)
    numbered = [
        evolve(one, session=session, tenant=tenant, seq=at) for at, one in enumerate(events, lease.last_seq + 1)
    ]
    await store.append(lease, Batch(events=numbered))
    await store.release(lease)


def _start(turn: str, **fields: Any) -> TurnStart:
    return TurnStart(session="", turn=turn, text="Hello", **fields)


def _end(turn: str, **fields: Any) -> TurnEnd:
    return TurnEnd(session="", turn=turn, text="", **{"status": "completed", **fields})


def _remark(turn: str, target: str, sender: str | None = None, **metadata: Any) -> list[Event]:
    return [
        _start(turn, sender=sender),
        Annotation(session="", turn=turn, target=target, metadata=metadata),
        _end(turn),
    ]


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [turn.id for turn in await store.turns(TurnFilter(**filters))]


@pytest.mark.asyncio
class TurnsContract:
    async def test_turns_are_chosen_by_each_fact(self, store: Store, second_store: Store) -> None:
        now = datetime.now(UTC)
        await _add(store, "a", _start("1", personality="p", metadata={"v": 1, "odd": _ODD}), _end("1"), tenant="x")
        await _add(store, "b", _start("2", personality="q", metadata={"v": 2}, time=now - timedelta(days=2)))
        await _add(store, "a", _start("3", personality="q", metadata={"v": 2}), tenant="x")
        await _add(store, "b", _end("2", status="halted", cause="guard"))
        await second_store.restore(as_records(await dumped(store)))
        for one in (store, second_store):
            assert await _ids(one) == ["1", "2", "3"]
            assert await _ids(one, since=now - timedelta(days=1)) == ["1", "3"]
            assert await _ids(one, since=now + timedelta(days=1)) == []
            assert await _ids(one, tenant="x") == await _ids(one, session="a") == ["1", "3"]
            assert await _ids(one, personality="q") == await _ids(one, metadata={"v": 2}) == ["2", "3"]
            assert await _ids(one, status="completed") == await _ids(one, metadata={"odd": _ODD, "v": 1}) == ["1"]
            assert await _ids(one, status="halted") == await _ids(one, cause="guard") == ["2"]
            assert await _ids(one, tenant="x", personality="q", metadata={"v": 2}) == await _ids(one, turn="3") == ["3"]
            assert await _ids(one, session="b", turn="3") == await _ids(one, metadata={"v": 2, "odd": _ODD}) == []

        first, second, third = await store.turns(TurnFilter())
        assert await store.turns(TurnFilter(), after=first.cursor, limit=1) == [second]
        assert (first.session, first.tenant, first.metadata) == ("a", "x", {"v": 1, "odd": _ODD})
        assert (second.started, second.status, second.cause) == (now - timedelta(days=2), "halted", "guard")
        assert (third.status, third.end_cursor) == (None, None)
        assert [second.cursor, second.end_cursor] == [event.cursor for event in await store.events(session="b")]

    async def test_the_events_of_turns_come_in_commit_order(self, store: Store) -> None:
        await _add(store, "a", _start("1"))
        await _add(store, "b", _start("2"), _end("2"), _start("3"), _end("3"), _start("4"))
        await _add(store, "a", MessageEvent(session="", turn="1", text="Hi", final=True), _end("1"))
        turns = [turn for turn in await store.turns(TurnFilter()) if turn.id != "3"]
        events = [event for event in await store.events() if event.turn != "3"]
        assert await store.events_of(turns) == events
        assert await store.events_of(turns, after=events[1].cursor, limit=3) == events[2:5]
        assert await store.events_of(turns, types=["message"]) == [events[-2]]
        assert await store.events_of(turns, audiences=["user"]) == [events[2], *events[-2:]]
        assert await store.events_of([]) == []

    async def test_the_latest_annotation_counts_until_it_is_erased(self, store: Store) -> None:
        await _add(store, "a", _start("1", sender="ann", metadata={"v": 1, "rating": "none"}), _end("1"))
        await _add(store, "b", *_remark("2", "1", rating="from another session"))
        await _add(store, "a", *_remark("3", "1", rating="up"), *_remark("4", "1", "bob", rating="down"))
        assert (await store.turns(TurnFilter(turn="1")))[0].metadata == {"v": 1, "rating": "down"}
        assert await _ids(store, metadata={"rating": "down", "v": 1}) == ["1"]
        assert await _ids(store, metadata={"rating": "up"}) == []
        await store.forget_sender("bob")
        assert await _ids(store, metadata={"rating": "up"}) == ["1"]
        await store.delete_session("a")
        assert [turn.metadata for turn in await store.turns(TurnFilter())] == [{}] * 4

    async def test_a_pruned_turn_is_no_longer_listed(self, store: Store) -> None:
        old = datetime.now(UTC) - timedelta(days=2)
        await _add(store, "a", _start("1", metadata={"v": 1}, time=old), _end("1", time=old))
        await _add(store, "a", _start("2", metadata={"v": 1}), _end("2"))
        await store.prune(timedelta(days=1))
        assert await _ids(store) == await _ids(store, metadata={"v": 1}) == ["2"]
