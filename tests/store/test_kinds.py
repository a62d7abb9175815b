"""The tables in store/kinds.py are whole, and the runtime does what they say."""

import ast
from datetime import timedelta
from pathlib import Path

import pytest

import ethos_runtime
from ethos_runtime.store import RecordKind, StoredRecord, erase_state
from ethos_runtime.store.contract import all_records
from ethos_runtime.store.kinds import RECORDS, STATE, Lifetime, SessionState
from ethos_runtime.testing import ScriptedModel


def test_every_kind_of_record_and_every_key_of_the_state_has_a_lifetime():
    assert RECORDS.keys() == set(RecordKind)
    assert STATE.keys() == SessionState.__annotations__.keys()


def test_no_record_is_made_of_a_kind_that_is_not_in_the_table():
    kinds = [
        ast.unparse(argument.value)
        for file in Path(ethos_runtime.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "StoredRecord"
        for argument in node.keywords
        if argument.arg == "kind"
    ]
    assert {kind for kind in kinds if not kind.startswith("RecordKind.")} == {"kind"}


def test_erasure_keeps_of_the_state_only_what_the_table_says():
    state = {"senders": ["ann", "bob"], "cost_usd": 2, "compacted": {"summary": "Ann said"}, "unknown": 1}
    assert erase_state(state, "ann") == {"senders": ["[erased]", "bob"], "cost_usd": 2}


@pytest.fixture
async def two_turns(open_runtime, store):
    """Ann and then Bob have had a turn, and each turn has a record of a new kind."""
    runtime = await open_runtime(model=ScriptedModel("a", "b"), tools=[], store=store)
    turns = [(await runtime.session("s").ask("Hello", sender=sender)).turn for sender in ("ann", "bob")]

    async def put():
        for turn in turns:
            await runtime.store.put_record(StoredRecord(session="s", kind="new", key=turn, turn=turn))

    return runtime, turns, put


@pytest.mark.parametrize(("rewind", "listed", "stored"), [("stays", 2, 2), ("hidden", 1, 2), ("deleted", 1, 1)])
async def test_one_line_in_the_table_makes_a_rewind_reach_a_kind(two_turns, monkeypatch, rewind, listed, stored):
    runtime, turns, put = two_turns
    monkeypatch.setitem(RECORDS, "new", Lifetime(rewind=rewind))
    await put()
    await runtime.session("s").rewind(turns[1])
    assert len(await all_records(runtime.store, "new", session="s")) == listed
    assert len(await runtime.store.records("new")) == stored


@pytest.mark.parametrize(("quotes", "left"), [("its_own_turn", 1), ("others", 0)])
async def test_one_line_in_the_table_makes_erasure_reach_a_kind(two_turns, monkeypatch, quotes, left):
    runtime, _, put = two_turns
    monkeypatch.setitem(RECORDS, "new", Lifetime(quotes=quotes))
    await put()
    await runtime.forget_sender("ann")
    assert len(await runtime.store.records("new")) == left


@pytest.mark.parametrize(("pruning", "left"), [("with_session", 0), ("spares_session", 2)])
async def test_one_line_in_the_table_tells_pruning_what_to_do(two_turns, monkeypatch, pruning, left):
    runtime, _, put = two_turns
    monkeypatch.setitem(RECORDS, "new", Lifetime(pruning=pruning))
    await put()
    await runtime.prune(timedelta(0))
    assert len(await runtime.store.records("new")) == left


async def test_a_rewind_restores_a_key_of_the_state(open_runtime, monkeypatch):
    monkeypatch.setitem(STATE, "senders", type(STATE["senders"])(rewind="restored", erasure="stays"))
    runtime = await open_runtime(model=ScriptedModel("a", "b"), tools=[])
    turns = [(await runtime.session("s").ask("Hello", sender=sender)).turn for sender in ("ann", "bob")]
    for turn, senders in ((turns[1], ["ann"]), (turns[0], None)):
        await runtime.session("s").rewind(turn)
        lease = await runtime.store.acquire("s")
        assert lease.state.get("senders") == senders
        await runtime.store.release(lease)
