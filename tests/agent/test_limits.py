import asyncio
import gc
import tracemalloc
from typing import Literal

import attrs
import pytest

from ethos_runtime import Attachment, ConfigError, Usage, tool
from ethos_runtime.providers import Finish, Message
from ethos_runtime.sandbox import bundle
from ethos_runtime.testing import ScriptedModel, call
from tests.support.model_server import ModelServer
from tests.support.turns import events_of, of_type

DOLLAR = Usage(input_tokens=10, output_tokens=1, cost_usd=1.0)
CAP = {"limits": {"max_cost_usd": 2.5}}


@tool(read_only=True, script_safe=True)
async def look(n: int = 0) -> int:
    return n


@attrs.frozen
class Order:
    sku: str
    count: int = attrs.field(validator=attrs.validators.gt(0))
    speed: Literal["slow", "fast"] = "slow"


async def test_the_cost_cap_holds_across_turns_and_restarts_but_not_across_sessions(open_runtime):
    model = ScriptedModel(["ok", DOLLAR], *([call("look", n=n), DOLLAR] for n in range(2)), "fresh")
    await (await open_runtime(model=model, tools=[look], config=CAP)).session("s").ask("one")
    runtime = await open_runtime(model=model, tools=[look], config=CAP)
    for spent in (2, None):
        result = await runtime.session("s").ask("more")
        assert result.status == "halted"
        assert result.usage.cost_usd == spent
        assert len(model.requests) == 3
        assert result.reason == "Stopped: hit the $2.5 cost cap for this session ($3 spent)"
    assert (await runtime.session("other").ask("hi")).text == "fresh"


@pytest.mark.parametrize("unreported", [0, 1])
async def test_one_request_of_unknown_cost_makes_the_total_unknown(open_runtime, unreported):
    replies = [[call("look"), DOLLAR], ["ok", DOLLAR]]
    replies[unreported].pop()
    session = (await open_runtime(model=ScriptedModel(*replies), tools=[look])).session()
    first, again = [await session.ask("go", key="k") for _ in range(2)]
    assert first.usage == again.usage == Usage(input_tokens=10, output_tokens=1, cost_usd=None)


async def test_a_child_spends_from_its_parents_cap(open_runtime):
    model = ScriptedModel([call("delegate_task", task="go"), DOLLAR], *([call("look", n=n), DOLLAR] for n in range(9)))
    runtime = await open_runtime(model=model, tools=[look], toolset=["look", "delegate_task"], config=CAP)
    result = await runtime.session("s").ask("go")
    assert [info.parent for info in await runtime.sessions()] == [None, "s"]
    assert result.status == "halted"
    assert result.usage.cost_usd == 3
    assert result.usage.input_tokens == 30
    assert len(model.requests) == 3


async def test_a_cap_that_cannot_be_enforced_stops_the_turn(open_runtime):
    runtime = await open_runtime(
        model=ScriptedModel([call("look"), Usage(input_tokens=9)], "ok"), tools=[look], config=CAP
    )
    events, result = await events_of(runtime.session().turn("go"))
    (notice,) = of_type(events, "notice")
    assert notice.audience == "user"
    assert (result.status, result.usage.cost_usd) == ("halted", None)
    assert '[models."scripted:model"]' in notice.message


async def test_the_call_budget_and_a_refusal_each_halt_the_turn(open_runtime):
    model = ScriptedModel([call("look", n=n) for n in range(3)], Finish("refusal"))
    session = (
        await open_runtime(model=model, tools=[look], config={"limits": {"max_tool_calls_per_turn": 2}})
    ).session()
    results = [await session.ask("go") for _ in range(2)]
    assert [(result.status, result.reason) for result in results] == [
        ("halted", "Stopped: hit 2-tool-call budget for this turn"),
        ("halted", "Stopped: the model refused to answer"),
    ]


async def test_attachments_have_a_size_limit(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(), tools=[], config={"sessions": {"max_attachments_mb": 0.001}})
    result = await runtime.session().ask("look", attachments=[Attachment(bytes(600), "image/png")] * 2)
    assert result.status == "failed"
    assert "max_attachments_mb" in result.reason


@pytest.mark.parametrize(
    "bad", ["Two, I think.", '{"sku": "A"}', '{"sku": "A", "count": "2"}', '{"sku": "A", "count": 0}']
)
async def test_an_output_is_validated_and_asked_for_again(open_runtime, bad):
    model = ScriptedModel(call("look"), bad, 'Here:\n```json\n{"sku": "A", "count": 2}\n```')
    session = (await open_runtime(model=model, tools=[look])).session()
    events, result = await events_of(session.turn("order", output=Order, key="k"))
    assert result.output == Order("A", 2)
    assert [event.final for event in of_type(events, "message")] == [False, True]
    assert '"speed"' in model.requests[0].context
    assert "does not fit" in model.requests[-1].messages[-1].text
    assert (await session.ask("order", output=Order, key="k")).output == Order("A", 2)


async def test_an_output_that_never_fits_fails_the_turn_and_an_unusable_type_is_refused(open_runtime):
    session = (await open_runtime(model=ScriptedModel(*['["x"]'] * 3, "[1, 2]", "true", "3"), tools=[])).session()
    result = await session.ask("numbers", output=list[int])
    assert result.status == "failed"
    assert result.output is None
    assert "Expected `int`" in result.reason
    assert (await session.ask("numbers", output=list[int])).output == [1, 2]
    assert (await session.ask("a number", output=int)).output == 3
    with pytest.raises(ConfigError, match="cannot be an output"):
        session.turn("hi", output=asyncio.Lock)


async def test_a_pydantic_model_can_be_the_output(open_runtime):
    from pydantic import BaseModel

    class Reply(BaseModel):
        count: int

    session = (await open_runtime(model=ScriptedModel("{}", 'So: {"count": 2}'), tools=[])).session()
    assert (await session.ask("count", output=Reply)).output == Reply(count=2)


@pytest.mark.parametrize("bound", [{"max_cached": 3}, {"max_cached_mb": 0.07}])
async def test_idle_sessions_stay_in_memory_only_within_the_bound_and_come_back_whole(open_runtime, bound):
    model = ScriptedModel(*["ok"] * 21)
    runtime, text = await open_runtime(model=model, tools=[], config={"sessions": bound}), f"{bound}".ljust(10_000)
    for number in range(20):
        await runtime.session(str(number)).ask(text)
    model.requests.clear()
    gc.collect()
    assert sum(type(thing) is Message and thing.text == text for thing in gc.get_objects()) == 3
    await runtime.session("0").ask("again")
    assert [message.text for message in model.requests[0].messages] == [text, "ok", "again"]


@pytest.mark.parametrize("chars", [2, 2000])
async def test_the_cache_counts_all_that_a_history_holds(open_runtime, chars):
    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with ModelServer("openai-chat", *["ok"] * 61) as server:
        runtime = await open_runtime(model="main:m", tools=[], config={"providers": {"main": server.endpoint}})
        await runtime.session("first").ask("Load everything.")
        cache = runtime._services.cache
        tracemalloc.start()
        try:
            for number in range(60):
                await runtime.session(str(number % 3)).ask(str(number).ljust(chars, "x"))
            counted, before = cache._recent.currsize, held()
            cache.drop_views()
            assert 0.6 < (before - held()) / counted < 1.1
        finally:
            tracemalloc.stop()


async def test_read_only_calls_share_commits(open_runtime, monkeypatch):
    monkeypatch.setattr("ethos_runtime.eventlog.journal._LINGER_SECONDS", 600)
    runtime = await open_runtime(toolset=["run_code", "look"], tools=[look], sandbox="embedded")
    append, sizes = runtime.store.append, []
    runtime.store.append = lambda lease, batch: sizes.append(len(batch.events)) or append(lease, batch)
    assert not (await runtime.run_script("for n in range(40):\n    ethos.call('look', {'n': n})")).is_error
    assert len(sizes) <= 2
    assert sum(sizes) >= 84


async def test_a_cost_cap_stops_a_model_with_no_price_until_it_has_one(open_runtime):
    replies = [["ok", Usage(input_tokens=9)]] * 3
    runtime = await open_runtime(model=ScriptedModel(*replies), tools=[], config=CAP)
    assert (await runtime.session("s").ask("Once")).status == "completed"
    stopped = await runtime.session("s").ask("Twice")
    assert (stopped.status, stopped.cause) == ("halted", "cost_limit")
    assert '[models."scripted:model"]' in stopped.reason

    free = {"models": {"scripted:model": {"price": {"input": 0, "output": 0}}}}
    priced = await open_runtime(model=ScriptedModel(*replies), tools=[], config=CAP | free)
    assert [(await priced.session("s").ask("Again")).status for _ in range(2)] == ["completed"] * 2


async def test_a_cost_cap_stops_a_turn_whose_service_reports_no_usage(open_runtime):
    priced = {"models": {"scripted:model": {"price": {"input": 1, "output": 1}}}}
    model = ScriptedModel(call("look", n=1), call("look", n=2), ["ok", Usage(input_tokens=9)])
    session = (await open_runtime(model=model, tools=[look], config=CAP | priced)).session("s")
    assert "reports no usage" in (await session.ask("Look")).reason
    assert (await session.ask("Go on")).text == "ok"


@pytest.mark.bubblewrap
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "for n in range(1, 99):\n    open(str(n), 'w').close()\n    print(n)"),
        ("bash", "for n in {1..98}; do : > $n || exit; echo $n; done"),
    ],
)
async def test_a_full_sandbox_stops_a_script_as_it_passes_the_limit_on_changed_files(
    open_runtime, workspace, monkeypatch, language, code
):
    source, lower_limit = bundle._source, "MAX_CHANGED_FILES, OPENS_PER_TALLY = 20, 10\n"
    monkeypatch.setattr(bundle, "_source", lambda name: source(name) + lower_limit * (name == "guest/local_tree.py"))
    monkeypatch.setattr(bundle, "_programs", bundle._programs.__wrapped__)
    result = await (await open_runtime(sandbox="bubblewrap")).run_script(code, runtime=language)
    assert "One script may change 20 files" in result.text
    assert 20 <= len(result.data["stdout"].split()) <= 30
    assert list(workspace.iterdir()) == []


@pytest.mark.parametrize(
    "move",
    [
        ("move", {"source": "big", "destination": "moved"}),
        ("run_code", {"code": "import os\nos.rename('big', 'moved')"}),
    ],
)
async def test_a_moved_file_takes_none_of_the_room_for_undo(open_runtime, workspace, move):
    (workspace / "big").write_bytes(b"x" * 2_000_000)
    runtime = await open_runtime(sandbox="embedded", config={"workspace": {"max_undo_mb": 1}})
    await runtime.call_tool(*move, session="s")
    assert (workspace / "moved").exists()
    await runtime.session("s").undo()
    assert [path.name for path in workspace.iterdir()] == ["big"]
