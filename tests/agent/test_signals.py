"""Queueing, cancels, steers and answers. Two runtimes share nothing but the store's file, as two processes do."""

import asyncio

import pytest

from ethos_runtime import Approval, Attachment, ConfigError, ToolContext, hookimpl, tool, wait_for_answer
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel, call
from tests.support.crashes import assert_valid_history, assert_whole_log
from tests.support.machine import containers_of, eventually
from tests.support.turns import events_of, of_type


@tool
async def wait(ctx: ToolContext[asyncio.Event]) -> str:
    await ctx.deps.wait()
    return "waited"


@tool(needs_approval=True)
async def pay(ctx: ToolContext[list]) -> str:
    ctx.deps.append(ctx.session)
    return "paid"


async def until(turn, kind):
    return await anext(event async for event in turn if event.type == kind)


def step(request):
    assert_valid_history(request.messages)
    return call("pay") if request.messages[-1].text.startswith("go") else "ok"


async def test_turns_from_two_runtimes_wait_for_each_other_and_see_everything(open_runtime):
    models = [ScriptedModel(*[step] * 20) for _ in range(2)]
    runtimes = [await open_runtime(model=model, tools=[pay]) for model in models]
    asks = (runtime.session("s").ask(f"go {n}") for n in range(6) for runtime in runtimes)
    assert {result.status for result in await asyncio.gather(*asks)} == {"completed"}
    lengths = sorted(len(request.messages) for model in models for request in model.requests)
    assert lengths == list(range(1, 48, 2))
    assert_whole_log(await runtimes[0].store.events())


async def test_a_busy_runtime_does_not_starve_another(open_runtime):
    first, second = [await open_runtime(toolset=["list_dir"]) for _ in range(2)]

    async def keep_busy():
        while True:
            await first.call_tool("list_dir", session="s")

    busy = [asyncio.create_task(keep_busy()) for _ in range(3)]
    await eventually(first.store.head)
    assert (await second.session("s").ask("hi", model=ScriptedModel("mine"))).text == "mine"
    for task in busy:
        task.cancel()
    await asyncio.wait(busy)


async def test_a_steer_an_answer_and_a_cancel_cross_between_runtimes(open_runtime):
    model, paid = ScriptedModel(call("pay"), call("pay")), []
    here, there = await open_runtime(model=model, tools=[pay]), await open_runtime(tools=[])
    async with here.session("s", tenant="t").turn("go", deps=paid, approve=wait_for_answer) as turn:
        request = await until(turn, "approval_request")
        await there.session("s", tenant="other").cancel()  # perhaps before the session is listed
        await eventually(there.sessions)
        for runtime in (here, there):
            assert not await runtime.session("s", tenant="other").cancel()
        assert await there.session("s").steer("twice", sender="bob")
        assert await there.session("s", tenant="t").answer(request.call_id, Approval(True, by="bob"))
        await eventually(lambda: len(model.requests) == 2)
        assert await there.session("s").cancel()
        assert (await turn.wait()).status == "cancelled"
    assert paid == ["s"]
    assert model.requests[1].messages[-1].text == "twice"
    assert not await there.session("s").steer("too late")
    with pytest.raises(StoreError, match="another tenant"):
        await there.session("s", tenant="other").messages()


async def test_an_answer_that_fits_no_open_request_is_refused_and_uses_none_up(open_runtime, monkeypatch):
    monkeypatch.setattr("ethos_runtime.session.turn.signals._CONFIRM_SECONDS", 3600)
    monkeypatch.setattr("ethos_runtime.session.turn.signals._UNSTORED_SECONDS", 0.01)
    here, there = await open_runtime(model=ScriptedModel(call("pay"), "ok"), tools=[pay]), await open_runtime(tools=[])
    async with here.session("s").turn("go", deps=(paid := []), approve=wait_for_answer) as turn:
        request = await until(turn, "approval_request")
        await eventually(lambda: there.store.events(types=["approval_request"]))
        for session in (here.session("s"), there.session("s")):
            assert not await asyncio.wait_for(session.answer("unknown", True), 60)
            assert not await asyncio.wait_for(session.answer(request.call_id, "yes"), 60)
        assert await there.session("s").answer(request.call_id, True)
        await turn.wait()
    assert paid == ["s"]
    assert not await there.session("s").answer(request.call_id, True)


async def test_after_a_cancel_the_model_is_told_what_really_became_of_each_call(open_runtime):
    class Slow:
        async def after_call(self, call, result):
            watching.set()
            await asyncio.Future()

    @tool
    async def done() -> str:
        return "finished"

    model, watching = ScriptedModel([call("pay"), call("done"), call("wait")], "back"), asyncio.Event()
    session = (await open_runtime(model=model, tools=[pay, done, wait], watchers=[Slow()])).session()
    async with session.turn("go", deps=asyncio.Event(), approve=wait_for_answer) as turn:
        await until(turn, "approval_request")
        await watching.wait()
    await session.ask("again")
    unapproved, finished, running = (reply.text for reply in model.tool_results)
    assert "before it ran" in unapproved
    assert finished == "finished"
    assert "outcome unknown" in running


async def test_a_steer_that_was_taken_outlasts_a_turn_that_never_reached_its_model(open_runtime):
    class Stuck:
        async def context(self, ctx):
            if ctx.deps:
                ctx.deps.set()
                await asyncio.Future()

    class Plugin:
        @hookimpl
        def ethos_context(self):
            return [Stuck()]

    model, stuck = ScriptedModel("one", "two"), asyncio.Event()
    session = (await open_runtime(model=model, tools=[], plugins=[Plugin])).session()
    await session.ask("first")
    async with session.turn("go", deps=stuck):
        await stuck.wait()
        assert await session.steer("in French")
    await session.ask("again")
    assert [message.text for message in model.requests[-1].messages][-2:] == ["in French", "again"]
    assert model.requests[-1].messages == (await session.messages())[:-1]


async def test_a_steer_that_another_runtime_cannot_use_is_reported_as_not_taken(open_runtime):
    here, there, go = await open_runtime(tools=[wait]), await open_runtime(tools=[]), asyncio.Event()
    async with here.session("s").call("wait", {}, deps=go) as turn:
        await until(turn, "tool_start")
        steer = there.session("s").steer("nobody will read this")
        await asyncio.sleep(0.1)
        go.set()
        assert not await steer


@pytest.mark.parametrize("store", ["memory", "sqlite"])
@pytest.mark.parametrize("kind", ["steer", "cancel"])
async def test_a_signal_at_any_moment_is_either_taken_or_refused(open_runtime, store, kind):
    runtime, outcomes = await open_runtime(model=ScriptedModel(*[step] * 2000), tools=[pay], store=store), set()
    session = runtime.session("s")
    for number in range(90):
        async with session.turn("go", deps=[], approve=lambda *_: True) as turn:
            if number >= 60:
                await until(turn, "turn_end" if number >= 85 else "tool_end")
            for _ in range(number % 60):
                await asyncio.sleep(0)
            taken = await (session.steer(f"steer {number}") if kind == "steer" else session.cancel())
            result = await turn.wait()
        outcomes.add(taken)
        if kind == "steer":
            texts = [message.text for message in (await session.messages())[-7:]]
            assert result.status == "completed"
            assert texts.count(f"steer {number}") == taken
            assert texts[-1] == "ok"
        else:
            assert result.status == ("cancelled" if taken else "completed")
    assert outcomes == {True, False}
    assert_whole_log(await runtime.store.events(limit=10**6))


async def test_cancelling_a_queued_turn_leaves_no_trace_and_the_queue_moves_on(open_runtime):
    model, go = ScriptedModel(call("wait"), "one", "three"), asyncio.Event()
    session = (await open_runtime(model=model, tools=[wait])).session()
    asks = [asyncio.create_task(session.ask(text, deps=go, key=text)) for text in ("1", "2", "3")]
    await eventually(lambda: model.requests)
    asks[1].cancel()
    go.set()
    assert (await asks[2]).text == "three"
    assert [message.text for message in await session.messages() if message.role == "user"] == ["1", "3"]
    assert (await session.ask("2", key="2", model=ScriptedModel("two"))).text == "two"


async def test_a_message_delivered_to_two_runtimes_at_once_runs_once(open_runtime):
    runtimes, paid = [await open_runtime(model=ScriptedModel(step, step), tools=[pay]) for _ in range(2)], []
    asks = (runtime.session("s").ask("go", key="k", deps=paid, approve=lambda *_: True) for runtime in runtimes)
    first, second = await asyncio.gather(*asks)
    assert first == second
    assert paid == ["s"]


async def test_a_message_that_is_delivered_again_swallows_no_steer(open_runtime):
    session = (await open_runtime(model=ScriptedModel("first", call("wait")), tools=[wait])).session()
    await session.ask("hi", key="k")
    async with session.turn("hi", key="k") as turn:
        assert not await session.steer("in French")
        assert (await turn.wait()).text == "first"
    async with session.turn("more", key="new", deps=asyncio.Event()) as turn:
        await until(turn, "tool_start")
        assert await session.steer("in French")


async def test_two_sessions_each_reach_their_own_approver(open_runtime):
    runtime, paid = await open_runtime(model=ScriptedModel(*[step] * 4), tools=[pay]), []
    both = asyncio.Barrier(2)

    async def ask(name):
        async def approve(call, reason):
            await both.wait()
            return name == call.session == "b"

        await runtime.session(name).ask("go", deps=paid, approve=approve)

    await asyncio.gather(ask("a"), ask("b"))
    assert paid == ["b"]


async def test_leaving_the_stream_early_cancels_the_turn_and_leaves_no_task(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(call("wait")), tools=[wait])
    before = asyncio.all_tasks()
    async with runtime.session().turn("go", deps=asyncio.Event()) as turn:
        async for event in turn:
            if event.type == "tool_start":
                break
    assert turn.result.status == "cancelled"
    await eventually(lambda: asyncio.all_tasks() <= before)
    assert_whole_log(await runtime.store.events())


@pytest.mark.docker
async def test_leaving_the_stream_mid_script_removes_its_container_and_warns_of_nothing(open_runtime, recwarn, caplog):
    model = ScriptedModel(call("run_code", runtime="python", code="ethos.call('list_dir', {})\nwhile True: pass"))
    runtime = await open_runtime(model=model, toolset=["list_dir", "run_code"], sandbox="docker")
    async with runtime.session().turn("go") as turn:
        await until(turn, "tool_end")
        (busy,) = await containers_of()

    async def gone():
        return busy not in await containers_of()

    await eventually(gone)
    assert_whole_log(await runtime.store.events())
    assert turn.result.status == "cancelled"
    assert recwarn.list == []
    assert caplog.records == []


async def test_closing_delivers_a_signal_that_nobody_awaited(open_runtime):
    here, there = await open_runtime(model=ScriptedModel(call("wait")), tools=[wait]), await open_runtime(tools=[])
    async with here.session("s").turn("go", deps=asyncio.Event()) as turn:
        await until(turn, "tool_start")
        there.session("s").cancel()
        await there.aclose()
        assert (await turn.wait()).status == "cancelled"
    assert not await there.session("s").cancel()


async def test_closing_lets_queued_turns_finish_within_the_grace(open_runtime):
    runtime = await open_runtime(model=ScriptedModel("one", "two"), tools=[])
    async with runtime.session("s").turn("1") as first, runtime.session("s").turn("2") as second:
        await runtime.aclose(grace=60)
    assert first.result.text == "one"
    assert second.result.text == "two"


async def test_a_session_of_another_tenant_is_refused_and_left_alone(open_runtime):
    runtime = await open_runtime(model=ScriptedModel("secret"), tools=[])
    events, _ = await events_of(runtime.session("s", tenant="a").turn("hi", key="k"))
    result = await runtime.session("s", tenant="b").ask("hi", key="k")
    assert result.status == "failed"
    assert result.text == ""
    assert "another tenant" in result.reason
    assert {event.tenant for event in events} == {"a"}
    assert len(of_type(await runtime.store.events(), "turn_start")) == 1


async def test_bad_names_and_messages_are_refused_before_anything_is_stored(open_runtime):
    runtime = await open_runtime(tools=[], config={"sessions": {"max_message_chars": 10}})
    for attempt, problem in [
        (lambda: runtime.session().turn("x" * 11), "max_message_chars"),
        (lambda: runtime.session().steer(" "), "empty"),
        (lambda: runtime.session().turn("x", sender=42), "sender"),
        (lambda: runtime.session().turn("x", key="\ud800"), "key"),
        (lambda: runtime.session(tenant="a\0"), "tenant"),
        (lambda: runtime.session("\x1fsink:nats"), "session id"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            attempt()
    for mistake in ({"attachments": [b"x"]}, {"attachments": [Attachment("x", "image/png")]}, {"instructions": 5}):
        with pytest.raises(TypeError, match=next(iter(mistake))):
            runtime.session().turn("x", **mistake)
    assert await runtime.store.head() is None


async def test_direct_calls_share_a_session_only_with_the_same_sender(open_runtime):
    runtime, sessions = await open_runtime(tools=[pay]), []
    for sender in ("ann", "bob", "ann"):
        await runtime.call_tool("pay", sender=sender, deps=sessions, approve=lambda *_: True)
    assert sessions[0] == sessions[2] != sessions[1]
