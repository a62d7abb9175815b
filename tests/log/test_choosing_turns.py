"""Turns carry metadata, and the log and usage are filtered by it, by status and by cause."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import aclosing, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import asyncpg
import pytest

from ethos_runtime import ConfigError, Personality, ProviderError, Usage, defer, tool
from ethos_runtime.eventlog import turns as turn_reader
from ethos_runtime.events import TurnEnd, TurnStart
from ethos_runtime.store import Batch, MemoryStore, TurnFilter
from ethos_runtime.testing import ScriptedModel, call
from tests.agent.test_erasure import on_disk

RELEASED = Path(__file__).parents[1] / "fixtures" / "released-0.2"


def costing(dollars):
    return ["Done.", Usage(input_tokens=10, output_tokens=1, cost_usd=dollars)]


async def listed(items):
    return [item async for item in items]


async def ids(runtime, **filters):
    return [turn.id async for turn in runtime.turns(**filters)]


@tool(needs_approval=True)
def refund() -> str:
    """Pay back."""
    return "Paid."


async def test_the_log_and_usage_go_by_metadata_status_and_cause(open_runtime, store):
    model = ScriptedModel(costing(1), costing(2), ProviderError("auth"))
    runtime = await open_runtime(model=model, tools=[], store=store)
    session = runtime.session("s", tenant="acme")
    old, new, failed = [await session.ask("Hi", metadata={"prompt": version}) for version in (1, 2, 2)]
    await session.annotate(old.turn, {"rating": "down"})

    assert await ids(runtime, metadata={"prompt": 2}) == await ids(runtime, metadata={"prompt": "2"})
    assert await ids(runtime, metadata={"prompt": 2}) == [new.turn, failed.turn]
    assert [turn.metadata for turn in await listed(runtime.turns(turn=old.turn))] == [{"prompt": 1, "rating": "down"}]
    for filters, turn in [
        ({"metadata": {"rating": "down"}}, old),
        ({"metadata": {"prompt": 2}, "status": "completed"}, new),
        ({"cause": "provider", "tenant": "acme"}, failed),
    ]:
        assert await listed(runtime.events(**filters)) == await listed(runtime.events(turn=turn.turn))
        assert (await runtime.usage(**filters)).cost_usd == (turn.usage.cost_usd or 0)
    assert (await runtime.usage(session="s", personality="default")).cost_usd == 3
    assert await listed(runtime.events(status="failed", tenant="other")) == []


async def test_a_resume_and_a_delegated_turn_have_the_metadata_too(open_runtime):
    model = ScriptedModel(call("refund"), call("delegate_task", task="Count."), costing(1), costing(2))
    personality = Personality(id="p", toolset=["refund", "delegate_task"])
    runtime = await open_runtime(model=model, tools=[refund], personality=personality)
    await (session := runtime.session()).ask("Refund.", approve=defer, metadata={"prompt": "v7"})
    await session.resume(True)
    assert len(await ids(runtime, metadata={"prompt": "v7"})) == 3
    assert (await runtime.usage(metadata={"prompt": "v7"}, status="completed")).input_tokens == 20


async def test_turns_that_overlap_are_read_in_commit_order_from_any_cursor(open_runtime, monkeypatch):
    async def slow(_):
        await asyncio.sleep(0.04 * (len(model.requests) % 3))
        return "Done."

    monkeypatch.setattr(turn_reader, "_PAGE_TURNS", 2)
    runtime = await open_runtime(model=(model := ScriptedModel(*[slow] * 12)), tools=[])

    async def chat(session):
        return [await session.ask("Hi", metadata={"wanted": number != 1}) for number in range(3)]

    results = await asyncio.gather(*(chat(runtime.session()) for _ in range(4)))
    wanted = {result.turn for three in results for result in three[::2]}
    expected = [event async for event in runtime.events() if event.turn in wanted]
    for seen, after in enumerate([None, *(event.cursor for event in expected)]):
        assert await listed(runtime.events(metadata={"wanted": True}, after=after)) == expected[seen:]


async def test_a_follower_gets_each_turn_once_when_it_comes_to_match(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(*["Done."] * 4), tools=[])
    session, down = runtime.session(), {"rating": "down"}
    before, rated = await session.ask("Before", metadata=down), await session.ask("Rated later")
    async with aclosing(runtime.events(metadata=down, types=["turn_start"], follow=True)) as events:
        assert (await anext(events)).turn == before.turn
        for turn in (before, rated, rated):
            await session.annotate(turn.turn, down)
        await session.ask("Not wanted")
        last = await session.ask("Last", metadata=down)
        assert [(await anext(events)).turn for _ in range(2)] == [rated.turn, last.turn]


async def test_metadata_is_masked_and_goes_with_whoever_asked(open_runtime, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdefghij")
    runtime = await open_runtime(model=ScriptedModel("One.", "Two."), tools=[])
    session = runtime.session("s")
    asked = await session.ask("Hi", sender="ann", metadata={"topic": "anns-topic", "key": key})
    other = await session.ask("Hi", sender="bob", metadata={"topic": "bobs-topic"})
    await session.annotate(asked.turn, {"comment": f"anns-remark {key}"})
    assert key.encode() not in on_disk(home)
    await runtime.forget_sender("ann")
    assert b"anns-" not in on_disk(home)
    assert await ids(runtime, metadata={"topic": "anns-topic"}) == []
    assert await ids(runtime, metadata={"topic": "bobs-topic"}) == [other.turn]


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [
        ("v7", "must be a dict"),
        ({1: "a"}, "Each key"),
        ({"when": datetime.now(UTC)}, "must be JSON"),
        ({"score": float("nan")}, "must be JSON"),
        ({"essay": "x" * 9000}, "8,000 characters"),
    ],
)
async def test_bad_metadata_is_refused_before_anything_is_stored(open_runtime, metadata, problem):
    session = (runtime := await open_runtime(tools=[])).session()
    for attempt in (lambda: session.ask("Hi", metadata=metadata), lambda: session.annotate("turn_1", metadata)):
        with pytest.raises((TypeError, ConfigError), match=problem):
            await attempt()
    assert await runtime.sessions() == []


async def test_mistakes_in_annotating_and_filtering_are_named(open_runtime):
    runtime = await open_runtime(tools=[])
    turn = (await runtime.session("a").add("Hi", metadata={"one": "x" * 5000})).turn
    with pytest.raises(ConfigError, match="has no turn"):
        await runtime.session("b").annotate(turn, {"rating": "down"})
    with pytest.raises(ConfigError, match="nothing could be added"):
        await runtime.session("a").annotate(turn, {"two": "x" * 5000})
    assert (await runtime.session("a", tenant="other").annotate(turn, {"rating": "down"})).status == "failed"
    with pytest.raises(ConfigError, match="Did you mean 'failed'"):
        await runtime.usage(status="faild")
    assert await ids(runtime) == [turn]


async def test_a_page_of_turns_costs_the_same_in_a_larger_store():
    async def steps_with(others):
        store, now = MemoryStore(), datetime.now(UTC)
        for session, count, time in (("busy", others, now - timedelta(days=9)), ("rare", 3, now)):
            rare, events = session == "rare", []
            for number in range(count):
                head = {"session": session, "turn": f"{session}{number}", "time": time}
                metadata = {"prompt": "v1", "rating": "down" if rare else "up"}
                events.append(TurnStart(text="", personality=session, metadata=metadata, seq=2 * number + 1, **head))
                ending = {"status": "halted", "cause": "guard"} if rare else {"status": "completed"}
                events.append(TurnEnd(text="", seq=2 * number + 2, **ending, **head))
            await store.append(await store.acquire(session, tenant=session), Batch(events=events))
        counts = []
        for filters in [
            {},
            {"since": now},
            {"tenant": "rare"},
            {"session": "rare"},
            {"personality": "rare"},
            {"status": "halted"},
            {"cause": "guard"},
            {"metadata": {"prompt": "v1"}},
            {"metadata": {"prompt": "v1", "rating": "down"}},
            {"metadata": {"prompt": "v1"}, "status": "halted"},
        ]:
            steps = []
            store._db.set_progress_handler(lambda steps=steps: steps.append(1), 1)
            turns = await store.turns(TurnFilter(**filters), limit=3)
            assert len(await store.events_of(turns)) == 6
            counts.append(len(steps))
        return counts

    assert await steps_with(500) == pytest.approx(await steps_with(10), rel=0.1)


OLD_ENDS = [
    ("completed", None),
    ("failed", "The turn was cut off: its process died."),
    ("cancelled", "The runtime was closed."),
    ("cancelled", "The scheduler was stopped."),
    ("cancelled", "The turn was cancelled."),
    ("halted", "Stopped: the model refused to answer"),
    ("halted", "Stopped: the model reached its output limit before it finished"),
    ("halted", "Stopped: the model gave a blank reply"),
    ("halted", "Stopped: the model wrote a tool call as text, so nothing ran"),
    ("halted", "Stopped: hit 100-step limit for this turn"),
    ("halted", "Stopped: hit 500-tool-call budget for this turn"),
    ("halted", "Stopped: hit the $1 cost cap for this session"),
    ("halted", 'A watcher said "reason":"Stopped: the model refused'),
    ("paused", "One call is held."),
    ("failed", "No."),
]


async def test_the_turns_of_the_last_release_are_listed_as_their_events_say(open_runtime, store, tmp_path):
    rows = []
    for number, (status, reason) in enumerate(OLD_ENDS):
        head = {"v": 1, "session": "edits", "turn": f"old{number}", "time": "2026-12-31T10:00:00.000000Z"}
        start, end = {"text": "", "personality": 'a "b"'}, {"status": status, "text": "", "reason": reason}
        for kind, fields in (("turn_start", start), ("turn_end", end)):
            body = json.dumps({"type": kind, **head, "seq": (at := 1000 + len(rows)), **fields}, separators=(",", ":"))
            rows.append((at, at, head["turn"], kind, body))
    if store == "sqlite":
        store = f"sqlite:{shutil.copy(RELEASED / 'sqlite.db', tmp_path)}"
        with closing(sqlite3.connect(tmp_path / "sqlite.db")) as db, db:
            db.executemany("INSERT INTO events VALUES (?, 'edits', ?, ?, ?, 'user', NULL, ?)", rows)
    else:
        connection = await asyncpg.connect(store)
        await connection.execute((RELEASED / "postgresql.sql").read_text(encoding="utf-8"))
        await connection.executemany(
            "INSERT INTO ethos.events SELECT $1, number, $2, $3, $4, 'user', NULL, $5 "
            "FROM ethos.sessions WHERE id = 'edits'",
            rows,
        )
        await connection.close()
    runtime = await open_runtime(tools=[], store=store)
    starts, ends = [await listed(runtime.events(types=[kind])) for kind in ("turn_start", "turn_end")]
    assert len({end.cause for end in ends}) == 13
    assert [
        (turn.id, turn.session, turn.tenant, turn.personality, turn.started, turn.status, turn.cause, turn.end_cursor)
        async for turn in runtime.turns()
    ] == [
        (start.turn, start.session, start.tenant, start.personality, start.time, end.status, end.cause, end.cursor)
        for start, end in zip(starts, ends, strict=True)
    ]
    assert await ids(runtime, since=starts[2].time) == [start.turn for start in starts[2:]]


async def test_the_command_takes_the_filters(open_runtime, quick_ethos):
    session = (await open_runtime(model=ScriptedModel("One.", ProviderError("auth")), tools=[])).session()
    rated, failed = await session.ask("Hi", metadata={"prompt": 2}), await session.ask("Hi", metadata={"prompt": 2})
    await session.annotate(rated.turn, {"rating": "a=b"})

    def turns(*flags):
        return {json.loads(line)["turn"] for line in quick_ethos("log", "--json", *flags).stdout.splitlines()}

    assert turns("--metadata", "prompt=2") == {rated.turn, failed.turn}
    assert turns("--metadata", "prompt=2", "--metadata", "rating=a=b") == {rated.turn}
    assert turns("--status", "failed") == turns("--cause", "provider") == {failed.turn}
    assert "KEY=VALUE" in quick_ethos("log", "--metadata", "prompt").stderr
    assert "Leave out --from" in quick_ethos("log", "--from", "-", "--status", "failed").stderr
