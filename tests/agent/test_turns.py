import asyncio
import gc
import json
import weakref

import pytest

from ethos_runtime import Attachment, SessionBusy, ToolContext, tool
from ethos_runtime.events import event_from_dict, event_to_dict
from ethos_runtime.providers import TextChunk, ToolCallChunk
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually
from tests.support.turns import events_of, of_type


@tool
async def wait(ctx: ToolContext[asyncio.Event]) -> str:
    await ctx.deps.wait()
    return "waited"


@tool
async def quick(n: int = 0) -> str:
    return "quick"


async def until(turn, kind):
    async for event in turn:
        if event.type == kind:
            return event
    raise AssertionError(f"no {kind} event")


async def test_events_are_numbered_nested_by_audience_and_round_trip_as_json(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(["Looking.", call("quick")], "All done"), tools=[quick])
    turn = runtime.session("s").turn("go")
    events, result = await events_of(turn)
    stored = [event for event in events if event.seq]
    assert (
        " ".join(event.type for event in stored)
        == "turn_start usage message tool_start tool_end usage message turn_end"
    )
    assert [event.seq for event in stored] == list(range(1, 9))
    assert "".join(event.text for event in of_type(events, "text_delta")) == "Looking.All done"
    assert {event.type async for event in turn.events("user")}.isdisjoint({"turn_start", "usage"})
    assert [event_from_dict(json.loads(json.dumps(event_to_dict(event)))) for event in events] == events
    assert result.status == "completed"
    assert result.text == "All done"


async def test_calls_of_one_step_run_side_by_side_and_results_keep_their_order(open_runtime):
    @tool
    async def release(ctx: ToolContext[asyncio.Event]) -> str:
        ctx.deps.set()
        return "released"

    model = ScriptedModel([call("wait"), call("release")], "ok")
    await (await open_runtime(model=model, tools=[wait, release])).session().ask("go", deps=asyncio.Event())
    assert [reply.text for reply in model.tool_results] == ["waited", "released"]


async def test_a_second_message_waits_and_sees_the_first(open_runtime):
    model = ScriptedModel(call("quick"), "one", "two")
    runtime = await open_runtime(model=model, tools=[quick])
    await asyncio.gather(runtime.session("s").ask("first"), runtime.session("s").ask("second"))
    assert [message.text for message in model.requests[-1].messages] == ["first", "", "quick", "one", "second"]


async def test_a_cancel_keeps_finished_work_and_the_session_goes_on(open_runtime):
    model = ScriptedModel([call("wait"), call("quick")], "back")
    session = (await open_runtime(model=model, tools=[wait, quick])).session()
    async with session.turn("go", deps=asyncio.Event()) as turn:
        await until(turn, "tool_end")
        assert await session.cancel()
    assert turn.result.status == "cancelled"
    assert (await session.ask("again")).text == "back"
    interrupted, finished = model.tool_results
    assert "interrupted, outcome unknown" in interrupted.text
    assert finished.text == "quick"
    assert not await session.cancel()


async def test_a_steer_reaches_the_running_turn(open_runtime):
    model, go = ScriptedModel(call("wait"), "ok"), asyncio.Event()
    session = (await open_runtime(model=model, tools=[wait])).session()
    async with session.turn("go", deps=go) as turn:
        await until(turn, "tool_start")
        assert await session.steer("in French")
        go.set()
        await turn.wait()
    assert [message.text for message in model.requests[-1].messages][-2:] == ["waited", "in French"]


async def test_a_full_queue_and_a_turn_that_asks_itself_are_refused(open_runtime):
    @tool
    async def ask_again() -> str:
        with pytest.raises(SessionBusy, match="its own session"):
            await session.ask("deadlock")
        return "refused"

    model, config = ScriptedModel(call("ask_again"), "ok"), {"sessions": {"max_queued_turns": 0}}
    session = (await open_runtime(model=model, tools=[ask_again], config=config)).session()
    async with session.turn("go") as turn:
        with pytest.raises(SessionBusy, match="already wait"):
            await session.ask("one too many")
        await turn.wait()
    assert model.tool_results[0].text == "refused"


async def test_a_redelivered_message_gets_the_first_result(open_runtime):
    session = (await open_runtime(model=ScriptedModel("first", "second"), tools=[])).session()
    assert await session.ask("hi", key="m1") == await session.ask("hi", key="m1")
    assert (await session.ask("hi", key="m2")).text == "second"


async def test_broken_arguments_never_run_and_repeated_ids_stay_apart(open_runtime):
    calls = [ToolCallChunk(id="x", name="quick", arguments=text) for text in ('{"n": 1', "", '{"n": 2}')]
    model = ScriptedModel(calls, "ok")
    await (await open_runtime(model=model, tools=[quick])).session().ask("go")
    assert [reply.is_error for reply in model.tool_results] == [True, False, False]
    assert len({reply.call_id for reply in model.tool_results}) == 3


async def test_the_step_limit_halts_the_turn(open_runtime):
    model = ScriptedModel(*(call("quick", n=n) for n in range(3)))
    runtime = await open_runtime(model=model, tools=[quick], config={"limits": {"max_steps": 2}})
    result = await runtime.session().ask("go")
    assert result.status == "halted"
    assert result.reason == "Stopped: hit 2-step limit for this turn"
    assert len(model.requests) == 2


async def test_a_provider_that_raises_or_no_model_is_a_failed_turn(open_runtime):
    session = (await open_runtime(tools=[])).session()
    assert "No model is configured" in (await session.ask("hi")).reason
    result = await session.ask("hi", model=ScriptedModel(KeyError("bug")))
    assert result.status == "failed"
    assert result.detail == "KeyError: 'bug'"


async def test_a_late_reader_loses_only_deltas(open_runtime):
    model = ScriptedModel(call("quick"), [TextChunk("x")] * 5000)
    runtime = await open_runtime(model=model, tools=[quick])
    async with runtime.session("s").turn("go") as turn:
        await turn.wait()
        events = [event async for event in turn]
    assert [event.seq for event in events if event.seq] == [event.seq for event in await runtime.store.events()]
    assert len(of_type(events, "text_delta")) < 5000


async def test_a_key_split_across_deltas_is_masked(open_runtime, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "plain-secret-0123456789")
    text = "a plain-secret-0123456789 b sk-" + "x" * 30 + " plain"
    model = ScriptedModel([TextChunk(text[start : start + 4]) for start in range(0, len(text), 4)])
    events, _ = await events_of((await open_runtime(model=model, tools=[])).session().turn("go"))
    assert "".join(event.text for event in of_type(events, "text_delta")) == "a [masked] b [masked] plain"


async def test_closing_cancels_what_outlasts_the_grace_and_refuses_more(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(call("wait")), tools=[wait])
    async with runtime.session().turn("go", deps=asyncio.Event()) as turn:
        await until(turn, "tool_start")
        await runtime.aclose(grace=0.05)
        assert turn.result.status == "cancelled"
    with pytest.raises(SessionBusy, match="closed"):
        await runtime.session().ask("more")


async def test_a_tool_that_raises_hangs_or_returns_something_odd_is_an_error_and_the_turn_goes_on(open_runtime):
    endless = []
    endless.append(endless)
    outcomes = [KeyError("x"), SystemExit(1), asyncio.CancelledError(), object(), float("nan"), endless, 10**5000]

    @tool
    async def odd(n: int) -> object:
        if isinstance(outcomes[n], BaseException):
            raise outcomes[n]
        return outcomes[n]

    @tool(timeout=0.01)
    async def hang() -> None:
        await asyncio.Future()

    model = ScriptedModel([*(call("odd", n=n) for n in range(len(outcomes))), call("hang")], "went on")
    result = await (await open_runtime(model=model, tools=[odd, hang])).session().ask("go")
    codes = [json.loads(reply.text)["error"] for reply in model.tool_results if reply.is_error]
    assert result.text == "went on"
    assert codes == [*["execution_failed"] * 3, "timeout"]  # the odd values become the nearest JSON


async def test_a_key_that_comes_with_another_message_is_refused(open_runtime, store):
    runtime = await open_runtime(model=ScriptedModel("Ann's balance is 90."), tools=[], store=store)
    session = runtime.session("s")
    first = await session.ask("Balance?", sender="ann", key="k")
    for text, options in [
        ("Close it.", {"sender": "ann"}),
        ("Balance?", {"sender": "bob"}),
        ("Balance?", {"sender": "ann", "attachments": [Attachment(b"x", "text/plain")]}),
    ]:
        for send in (session.ask, session.add):
            refused = await send(text, key="k", **options)
            assert (refused.cause, refused.text) == ("key_reused", "")
    assert await session.ask("Balance?", sender="ann", key="k") == first


@pytest.mark.parametrize("rows", [1, 200_000])
async def test_a_key_that_comes_with_a_changed_file_of_the_same_length_is_refused(open_runtime, rows):
    session = (await open_runtime(model=ScriptedModel("It is 10."), tools=[])).session("s")

    async def ask(total):
        return await session.ask(
            "Sum it", key="k", attachments=[Attachment(b"none,0\n" * rows + total, "text/csv", "a")]
        )

    first = await ask(b"total,10")
    assert (await ask(b"total,99")).cause == "key_reused"
    assert await ask(b"total,10") == first


async def test_a_direct_call_with_a_used_key_runs_nothing_and_says_why(open_runtime):
    runtime = await open_runtime(tools=[quick])
    first, again = [await runtime.call_tool("quick", session="s", key="k") for _ in range(2)]
    assert first.text == "quick"
    assert again.code == "duplicate"
    other = await runtime.call_tool("quick", {"more": 1}, session="s", key="k")
    assert other.code == "invalid_input" and "came with another" in other.error
    assert len(await runtime.store.events(types=["tool_start"])) == 1


async def test_a_tool_is_described_once_for_all_turns(open_runtime):
    runtime = await open_runtime(model=(model := ScriptedModel("one", "two")), tools=[quick])
    for _ in range(2):
        await runtime.session().ask("go")
    assert model.requests[0].tools[0] is model.requests[1].tools[0]


async def test_a_finished_turn_is_freed_without_the_garbage_collector(open_runtime):
    session = (await open_runtime(model=ScriptedModel(call("quick"), "done"), tools=[quick])).session()
    gc.disable()
    try:
        async with session.turn("go") as turn:
            await turn.wait()
        running = weakref.ref(turn._running)
        del turn
        await eventually(lambda: running() is None)
    finally:
        gc.enable()
