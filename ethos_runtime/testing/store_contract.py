"""Tests that every store must pass.

class TestMyStore(StoreContract):
    @pytest.fixture
    async def store(self): ...     # open and empty

    @pytest.fixture
    async def second_store(self): ...     # optional: another one, open and empty, to restore into
"""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from attrs import evolve

from ..events import Event, Steer, TurnStart
from ..providers import Image, Message, Text, Thinking, ToolReply, ToolUse
from ..store import (
    Batch,
    LeaseLost,
    MemoryStore,
    NoteKey,
    Signal,
    Store,
    StoreError,
)
from .store_samples import add_turn as add_turn
from .store_samples import as_records, dumped

# So that their failures show their values, as this module's do.
pytest.register_assert_rewrite(f"{__package__}.store_records_contract", f"{__package__}.store_turns_contract")
from .store_records_contract import RecordsContract  # noqa: E402
from .store_turns_contract import TurnsContract  # noqa: E402

_PATIENCE_SECONDS = 20
_NOTE = NoteKey(personality="p")


async def _still_waits(task: asyncio.Future[Any]) -> bool:
    return not (await asyncio.wait([task], timeout=0.06))[0]


def _places(events: Iterable[Event]) -> list[tuple[object, ...]]:
    return [(event.cursor, event.session, event.seq, event.type, event.time) for event in events]


@pytest.mark.asyncio
class StoreContract(RecordsContract, TurnsContract):
    @pytest.fixture
    def second_store(self) -> Store:
        return MemoryStore()

    async def test_the_state_can_be_read_while_another_holds_the_lease(self, store: Store) -> None:
        assert await store.state("s") == {}
        await store.append(await store.acquire("s"), Batch(state={"workspace": "/a\0"}))
        assert await store.state("s") == {"workspace": "/a\0"}

    async def test_what_is_appended_comes_back_unchanged(self, store: Store) -> None:
        odd, image = "nul \0 quote ' \U0001f600 \u2028 \\u0000", Image(data=bytes(range(256)), media_type="image/png")
        use = ToolUse(id="c", name="t", args={"z": 1.5, "a": [None, 2**70, odd]})
        messages = [
            Message(role="user", parts=(Text(text=odd), image), sender="ann", turn="t"),
            Message(role="assistant", parts=(Thinking(text="\ud800", provider_data={"sig": odd}), use), model="m"),
            Message(role="tool", parts=(ToolReply(call_id="c", text="", is_error=True, images=(image,)),)),
        ]
        event = TurnStart(session="s", turn="t", seq=1, text=odd)
        lease = await store.acquire("s")
        await store.append(lease, Batch(messages=messages, events=[event], state={"a": odd}, keys={"k": "t"}))
        await store.append(lease, Batch())
        await store.release(lease)
        assert await store.messages("s") == messages
        assert await store.messages("s", 2) == messages[2:]
        assert await store.messages("s", 1, page_bytes=1) == messages[1:2]
        assert await store.messages("s", len(messages), page_bytes=1) == []
        assert list((await store.messages("s"))[1].calls[0].args) == ["z", "a"], "prompt caching needs the order"
        assert [evolve(stored, cursor=None) for stored in await store.events()] == [event]
        assert await store.turn_for_key("s", "k") == "t"
        assert await store.turn_for_key("other", "k") is None
        assert await store.acquire("s") == evolve(
            lease, token=lease.token + 1, last_seq=1, message_count=3, state={"a": odd}
        )

    async def test_releasing_after_the_last_batch_takes_nothing_from_the_next_holder(self, store: Store) -> None:
        lease = await store.acquire("s")
        await store.append(lease, Batch(state={"n": 1}, is_last=True))
        waiting = asyncio.ensure_future(store.acquire("s"))
        await asyncio.sleep(0.05)
        await store.release(lease)
        await store.append(successor := await waiting, Batch(state={"n": 2}))
        assert (successor.state, await store.state("s")) == ({"n": 1}, {"n": 2})

    async def test_an_empty_store_has_nothing(self, store: Store) -> None:
        assert await store.messages("s") == []
        assert await store.events(session="s") == []
        assert await store.sessions() == []
        assert await store.head() is None
        assert await store.read_note(_NOTE) == ""
        assert await store.abandoned() == {}
        assert not await store.delete_session("s")
        assert await store.forget_sender("ann") == []

    async def test_a_session_has_one_holder_and_an_old_lease_cannot_write(self, store: Store) -> None:
        first = await store.acquire("s")
        await store.acquire("other")
        waiting = asyncio.ensure_future(store.acquire("s"))
        assert await _still_waits(waiting)
        await store.release(first)
        second = await asyncio.wait_for(waiting, _PATIENCE_SECONDS)
        with pytest.raises(LeaseLost):
            await store.append(first, Batch(state={"stale": True}))
        await store.release(first)
        await store.append(second, Batch(state={}))

    async def test_a_cancelled_acquire_holds_nothing(self, store: Store) -> None:
        for steps in range(4):
            attempt = asyncio.ensure_future(store.acquire("s"))
            for _ in range(steps):
                await asyncio.sleep(0)
            attempt.cancel()
            await asyncio.wait([attempt])
            if not attempt.cancelled():
                await store.release(attempt.result())
            await store.release(await asyncio.wait_for(store.acquire("s"), _PATIENCE_SECONDS))

    async def test_a_session_stays_with_its_tenant(self, store: Store) -> None:
        await add_turn(store, "s", "hello", tenant="a")
        for tenant in ("b", None):
            with pytest.raises(StoreError, match="tenant"):
                await store.acquire("s", tenant=tenant)

    async def test_a_name_that_is_no_session_keeps_state_out_of_sight(self, store: Store) -> None:
        lease = await store.acquire("\x1fsink:test")
        await store.append(lease, Batch(state={"cursor": "9"}))
        await store.release(lease)
        assert (await store.acquire("\x1fsink:test")).state == {"cursor": "9"}
        assert await store.sessions() == []
        assert await store.abandoned() == {}
        assert len(await dumped(store)) == 2, "the header, and that name"

    async def test_events_are_read_by_cursor_and_by_filter(self, store: Store) -> None:
        await asyncio.gather(*(add_turn(store, session, "x") for session in "ab"))
        turn = await add_turn(store, "a", "y")
        events = await store.events()
        of_a = [event for event in events if event.session == "a"]
        assert [event.seq for event in of_a] == list(range(1, 9))
        assert events[-1].cursor == await store.head()
        for index, event in enumerate(events, 1):
            assert await store.events(after=event.cursor, limit=2) == events[index : index + 2]
            assert await store.events(after=event.cursor, session="a") == [e for e in events[index:] if e in of_a]
        assert await store.events(session="a", after_seq=6) == of_a[6:]
        assert await store.events(session="a", turn=turn, types=["turn_end"]) == of_a[-1:]
        assert await store.events(audiences=["user"], limit=2) == [e for e in events if e.type == "turn_end"][:2]
        assert await store.events(types=[]) == []
        with pytest.raises(StoreError, match="cursor"):
            await store.events(after="not a cursor")

    async def test_a_follower_wakes_at_the_next_event(self, store: Store) -> None:
        await add_turn(store, "s", "one")
        await asyncio.wait_for(store.wait_for_events(None), _PATIENCE_SECONDS)
        following = asyncio.ensure_future(store.wait_for_events(await store.head()))
        await asyncio.sleep(0)
        await add_turn(store, "s", "two")
        await asyncio.wait_for(following, _PATIENCE_SECONDS)

    async def test_signals_reach_the_holder_in_order_and_nobody_later(self, store: Store) -> None:
        signals = [Signal(kind="steer", payload={"text": text}) for text in ("a\0", "b", "unread", "for the next")]
        assert not await store.post("s", signals[0])
        lease = await store.acquire("s")
        assert [await store.post("s", signal) for signal in signals[:3]] == [True] * 3
        assert [await asyncio.wait_for(store.receive(lease), _PATIENCE_SECONDS) for _ in range(2)] == signals[:2]
        await store.release(lease)
        lease = await store.acquire("s")
        await store.post("s", signals[3])
        assert await asyncio.wait_for(store.receive(lease), _PATIENCE_SECONDS) == signals[3]

    async def test_sessions_are_listed_latest_first(self, store: Store) -> None:
        await add_turn(store, "a", "x", tenant="t")
        await add_turn(store, "b", "x", parent="c")
        await add_turn(store, "a", "x", tenant="t")
        await store.acquire("never used")
        a, b = await store.sessions()
        assert [(s.id, s.tenant, s.parent, s.message_count) for s in (a, b)] == [
            ("a", "t", None, 4),
            ("b", None, "c", 2),
        ]
        assert a.created < b.created <= b.updated < a.updated
        assert await store.sessions(tenant="t") == await store.sessions(limit=1) == [a]
        assert await store.sessions(id="b") == [b]
        assert await store.sessions(id="b", tenant="t") == []

    async def test_sessions_are_filtered_and_paged(self, store: Store) -> None:
        noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
        for session in ("a", "B", "é", "b"):
            await add_turn(store, session, "x", time=noon, sender="ann", steered_by=session)
        for session, state in (("old", {}), ("new", {"personality": {"id": "stored"}, "odd": "\0"})):
            lease = await store.acquire(session, parent="a")
            start = TurnStart(session=session, turn="t", seq=1, text="\0", personality="logged")
            await store.append(
                lease, Batch(events=[start, evolve(start, turn="u", seq=2, personality=None)], state=state)
            )

        async def ids(**filters: Any) -> list[str]:
            return [info.id for info in await store.sessions(**filters)]

        assert await ids() == ["new", "old", "é", "b", "a", "B"]
        assert [info.personality for info in await store.sessions(limit=3)] == ["stored", "logged", None]
        assert (await ids(personality="stored"), await ids(personality="logged")) == (["new"], ["old"])
        assert await ids(parent="a") == await ids(since=noon + timedelta(microseconds=1)) == ["new", "old"]
        assert await ids(in_turn=True) == ["new", "old"]
        assert await ids(sender="B", since=noon) == ["B"]
        assert await ids(sender="ann", after=(noon, "é"), limit=2) == ["b", "a"]

    async def test_a_turn_with_no_end_and_no_holder_is_abandoned(self, store: Store) -> None:
        await add_turn(store, "finished", "x")
        lease = await store.acquire("s", tenant="t")
        await store.append(lease, Batch(events=[TurnStart(session="s", turn="t", seq=1, text="x")]))
        assert await store.abandoned() == {}
        await store.release(lease)
        assert await store.abandoned() == {"s": "t"}

    async def test_notes_are_kept_apart_and_no_append_is_lost(self, store: Store) -> None:
        keys = [_NOTE, evolve(_NOTE, tenant=""), evolve(_NOTE, sender=""), NoteKey(personality="q")]
        for number, key in enumerate(keys):
            await store.write_note(key, "old")
            await store.write_note(key, f"{number}\r\n\n")
        assert [await store.read_note(key) for key in keys] == [f"{number}\r\n\n" for number in range(4)]
        await asyncio.gather(*(store.write_note(_NOTE, letter, append=True) for letter in "abcdefgh"))
        assert sorted((await store.read_note(_NOTE))[4:]) == list("abcdefgh")

    async def test_search_needs_every_word_and_stays_in_its_tenant(self, store: Store) -> None:
        turn = await add_turn(store, "a", "The Émile order_id NOT shipped 東京都")
        await add_turn(store, "b", "shipped", tenant="t")
        await add_turn(store, "c", "shipped")
        for query in ("éMILE shipped", "order_id", 'NOT "shipped* (', "東京"):
            hits = await store.search(query, tenant=None)
            assert [(hit.session, hit.turn, hit.role) for hit in hits] == [("a", turn, "user")], query
        for query in ("shipped OR lost", "ship", "", "'\"*"):
            assert await store.search(query, tenant=None) == [], query
        assert [hit.session for hit in await store.search("shipped", tenant="t")] == ["b"]
        assert [hit.text for hit in await store.search("shipped", tenant=None, session="c")] == ["shipped"]
        assert len(await store.search("shipped", tenant=None, limit=1)) == 1

    async def test_deleting_erases_content_and_descendants_but_keeps_the_log(self, store: Store) -> None:
        await add_turn(store, "other", "public")
        for session, parent in (("s", None), ("child", "s"), ("grandchild", "child")):
            await add_turn(store, session, "private", sender="private-ann", parent=parent)
        await store.write_note(_NOTE, "private\n", append=True, session="child")
        await store.write_note(_NOTE, "private\npublic\n", session="other")
        before, _ = await store.events(), await store.search("private", tenant=None)
        assert await store.delete_session("s")
        assert not await store.delete_session("s")
        assert "private" not in "".join(await dumped(store))
        assert await store.search("private", tenant=None) == []
        assert await store.read_note(_NOTE) == "public\n"
        assert [s.id for s in await store.sessions()] == ["other"]
        assert await store.turn_for_key("s", "key-turn_0") is None
        assert _places(await store.events()) == _places(before)
        assert await store.events(types=["usage"]) == [event for event in before if event.type == "usage"]

        await add_turn(store, "s", "afresh")
        assert [event.seq for event in await store.events(session="s")] == list(range(1, 9))
        assert [(s.id, s.message_count) for s in await store.sessions()] == [("s", 2), ("other", 2)]
        assert len(await store.search("afresh", tenant=None)) == 1

    async def test_erasing_takes_the_lease_from_its_holder(self, store: Store) -> None:
        await add_turn(store, "s", "x")
        lease = await store.acquire("s")
        listening = asyncio.ensure_future(store.receive(lease))
        await store.delete_session("s")
        with pytest.raises(LeaseLost):
            await asyncio.wait_for(listening, _PATIENCE_SECONDS)
        with pytest.raises(LeaseLost):
            await store.append(lease, Batch(state={"late": True}))
        assert (await store.acquire("s")).token == lease.token + 2

    async def test_forgetting_a_sender_leaves_other_people_and_tenants(self, store: Store) -> None:
        await add_turn(store, "alone", "private", sender="ann")
        await add_turn(store, "group", "private", sender="ann")
        await add_turn(store, "group", "public", sender="bob")
        await add_turn(store, "child", "private", sender="bob", parent="group")
        await add_turn(store, "elsewhere", "public", sender="ann", tenant="t")
        await store.write_note(evolve(_NOTE, sender="ann"), "private")
        await store.write_note(_NOTE, "private", session="group")
        await store.write_note(evolve(_NOTE, sender="ann", tenant="t"), "public")
        before, _ = await store.events(), await store.search("private", tenant=None)

        assert sorted(await store.forget_sender("ann")) == ["alone", "group"]
        lines = await dumped(store)
        assert [line for line in lines if "private" in line] == []
        assert await store.search("private", tenant=None) == []
        assert len([line for line in lines if '"ann"' in line]) == 3, "an event, a message and a note of the tenant t"
        assert _places(await store.events()) == _places(before)
        assert [(s.id, s.message_count) for s in await store.sessions()] == [("elsewhere", 2), ("group", 2)]
        assert [message.role for message in await store.messages("group", 1)] == ["tool"]
        assert (await store.acquire("group")).state == {"cost_usd": 0.5}

    async def test_forgetting_a_sender_leaves_what_others_wrote_beside_them(self, store: Store) -> None:
        ours, bobs = evolve(_NOTE, place="session:s"), evolve(_NOTE, sender="bob")
        said = [("bob", "mine"), (None, "private answer"), ("ann", "private"), (None, "private answer")]
        messages = [
            Message(role="user" if who else "assistant", parts=(Text(text=text),), sender=who, turn="t")
            for who, text in said
        ]
        events = [
            TurnStart(session="s", turn="t", seq=1, text="mine", sender="bob", personality="p", model=None),
            Steer(session="s", turn="t", seq=2, text="private", sender="ann"),
        ]
        await store.append(await store.acquire("s"), Batch(messages=messages, events=events))
        await store.write_note(bobs, "mine", session="s", turn="t")
        await store.write_note(ours, "private\n", session="s", turn="t")
        await store.write_note(ours, "private\nkept\n", session="s", turn="another")
        await store.write_note(evolve(_NOTE, sender="ann", tenant="shop"), "elsewhere")
        assert set(await store.tenants_of("ann")) == {None, "shop"}

        await store.forget_sender("ann")
        assert [line for line in await dumped(store) if "private" in line] == []
        assert [(one.sender, one.role) for one in await store.messages("s")] == [("bob", "user"), (None, "user")]
        assert [hit.text for hit in await store.search("mine", tenant=None)] == ["mine"]
        assert await store.search("private", tenant=None) == []
        assert (await store.read_note(bobs), await store.read_note(ours)) == ("mine", "kept\n")
        assert (await store.tenants_of("ann"), await store.tenants_of("bob")) == (["shop"], [None])

    async def _fill(self, store: Store) -> list[str]:
        for session in ("a", "b", "a", "gone"):
            await add_turn(store, session, f"hello {session}", sender="ann", tenant="t")
        await store.delete_session("gone")
        await store.write_note(_NOTE, "noted", session="a")
        await store.write_note(evolve(_NOTE, place="session:a"), "its own", session="a", turn="t")
        sink = await store.acquire("\x1fsink:test")
        await store.append(sink, Batch(state={"cursor": await store.head()}))
        await store.release(sink)
        return await dumped(store)

    async def test_a_dump_restores_to_the_same_store(self, store: Store, second_store: Store) -> None:
        lines = await self._fill(store)
        await second_store.restore(as_records(lines))
        assert sorted(await dumped(second_store)) == sorted(lines)
        assert await second_store.sessions() == await store.sessions()

    async def test_a_restore_is_all_or_nothing_and_sessions_go_on(self, store: Store, second_store: Store) -> None:
        lines = await self._fill(second_store)
        gap = next(index for index, line in enumerate(lines) if '"seq": 6' in line)
        with pytest.raises(StoreError, match="damaged"):
            await store.restore(as_records(lines[:gap] + lines[gap + 1 :]))
        assert len(await dumped(store)) == 1, "only the header"
        await store.restore(as_records(lines))
        with pytest.raises(StoreError, match="empty"):
            await store.restore(as_records(lines))
        assert sorted(await dumped(store)) == sorted(lines)
        assert [event.session for event in await store.events(types=["turn_end"])] == ["a", "b", "a", "gone"]
        assert len(await store.search("hello", tenant="t")) == 3
        assert await store.abandoned() == {}
        lease = await store.acquire("a", tenant="t")
        assert lease.last_seq == 8
        assert lease.message_count == 4
        assert lease.state["summary"] == "hello a"
        await store.release(lease)
        cursor = (await store.acquire("\x1fsink:test")).state["cursor"]
        await add_turn(store, "new", "x")
        assert [(event.session, event.seq) for event in await store.events(after=cursor, limit=1)] == [("new", 1)]
