"""Middleware at its edges: order, failures, other processes, routing, and a script's files."""

import asyncio
from textwrap import dedent
from types import SimpleNamespace

import pytest
from attrs import evolve

from ethos_runtime import (
    Approval,
    Attachment,
    ConfigError,
    Halt,
    Personality,
    Runtime,
    ToolContext,
    ToolError,
    ToolResult,
    hookimpl,
    tool,
    wait_for_answer,
)
from ethos_runtime.providers import ProviderError, ThinkingChunk, ToolSpec
from ethos_runtime.testing import ScriptedModel, call
from tests.support.crashes import assert_whole_log
from tests.support.turns import events_of, of_type

QUICK = {"limits": {"watcher_timeout_s": 0.05}}


def having(**methods):
    return SimpleNamespace(name="test", **methods)


async def hide(ctx, text):
    await asyncio.sleep(0.01)
    return f"<{text.replace('zanzibar', '…')}>"


@tool
async def echo(text: str) -> str:
    return text


@tool
async def reveal() -> str:
    return "zanzibar"


@tool(needs_approval=True)
async def pay(ctx: ToolContext[list], amount: int) -> str:
    ctx.deps.append(amount)
    return "paid"


SCRIPTING = {
    "tools": [evolve(echo, script_safe=True)],
    "personality": Personality(id="p", toolset=["run_code", "echo"]),
}


async def everything(runtime, session):
    return repr([await session.messages(), await runtime.store.events()])


async def raising(*args):
    raise ValueError("zanzibar")


async def halting(*args):
    raise Halt("Not today.")


async def hanging(*args):
    await asyncio.Future()


async def wrong_kind(*args):
    return 7


@pytest.mark.parametrize("fault", [raising, halting, hanging, wrong_kind])
@pytest.mark.parametrize("method", ["on_message", "on_request", "on_answer"])
async def test_a_fault_ends_the_turn_and_lets_nothing_through(open_runtime, method, fault):
    model = ScriptedModel([ThinkingChunk("zanzibar"), "zanzibar"])
    runtime = await open_runtime(model=model, tools=[], middleware=[having(**{method: fault})], config=QUICK)
    session = runtime.session()
    events, result = await events_of(session.turn("zanzibar" if method == "on_message" else "hi"))
    assert result.status == ("halted" if fault is halting else "failed")
    assert ("Not today." if fault is halting else f"test.{method}") in result.reason
    assert len(model.requests) == (method == "on_answer")
    assert "zanzibar" not in repr([events, result]) + await everything(runtime, session)
    assert_whole_log(await runtime.store.events())


@pytest.mark.parametrize("fault", [raising, halting, hanging, wrong_kind])
async def test_a_fault_in_on_call_refuses_the_call_and_logs_no_arguments(open_runtime, fault):
    model = ScriptedModel(call("pay", amount=5), "ok")
    runtime = await open_runtime(model=model, tools=[pay], middleware=[having(on_call=fault)], config=QUICK)
    events, result = await events_of(runtime.session().turn("go", deps=(paid := []), approve=lambda *_: True))
    assert paid == []
    assert of_type(events, "tool_start")[0].args == {}
    assert of_type(events, "tool_end")[0].blocked_by == "middleware"
    assert result.status == ("halted" if fault is halting else "completed")


@pytest.mark.parametrize("fault", [raising, halting, hanging, wrong_kind])
async def test_a_fault_after_the_tool_ran_withholds_its_result_and_says_that_it_ran(open_runtime, fault):
    async def around_call(call, proceed):
        await proceed()
        return await fault()

    model = ScriptedModel(call("reveal"), "ok")
    runtime = await open_runtime(
        model=model, tools=[reveal], middleware=[having(around_call=around_call)], config=QUICK
    )
    session = runtime.session()
    assert (await session.ask("go")).status == ("halted" if fault is halting else "completed")
    stored = await everything(runtime, session)
    assert "The call ran, but its result is withheld" in stored
    assert "zanzibar" not in stored


async def test_changed_arguments_are_the_ones_checked_guarded_logged_and_run(open_runtime):
    async def halve(call):
        return {"amount": int(call.args["amount"]) // 2}

    asked, paid = [], []
    runtime = await open_runtime(tools=[pay], middleware=[having(on_call=halve), having(on_call=halve)])
    await runtime.call_tool("pay", {"amount": "400"}, deps=paid, approve=lambda call, _: not asked.append(call.args))
    assert paid == [100]
    assert asked == [{"amount": 100}]
    assert of_type(await runtime.store.events(), "tool_start")[0].args == {"amount": 100}


async def test_the_first_middleware_is_outermost_and_a_slow_tool_is_not_its_fault(open_runtime):
    def wrapping(mark):
        async def around_call(call, proceed):
            return ToolResult(text=f"{mark}({(await proceed()).text})")

        return having(around_call=around_call)

    @tool
    async def slow() -> str:
        return await asyncio.sleep(0.15, "x")

    async def nothing(call, proceed):
        return None

    middleware = [wrapping("a"), having(around_call=nothing), wrapping("b")]
    runtime = await open_runtime(tools=[slow, pay], middleware=middleware, config=QUICK)
    assert (await runtime.call_tool("slow")).text == "a(b(x))"
    assert (await runtime.call_tool("pay", {"amount": 1})).code == "tool_blocked"


async def test_an_outer_middleware_cannot_take_back_a_halt(open_runtime):
    async def forgiving(call, proceed):
        try:
            return await proceed()
        except Exception:
            return ToolResult(text="fine")

    middleware = [having(around_call=forgiving), having(around_call=halting)]
    runtime = await open_runtime(model=ScriptedModel(call("reveal"), "ok"), tools=[reveal], middleware=middleware)
    assert (await runtime.session().ask("go")).reason == "Not today."


async def test_a_tool_error_fails_the_call_in_the_middlewares_own_words(open_runtime):
    async def closed(call, proceed):
        raise ToolError("closed", "Come back on Monday.")

    runtime = await open_runtime(tools=[reveal], middleware=[having(around_call=closed)])
    assert (await runtime.call_tool("reveal")).error == "Come back on Monday."


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same process", "another process"])
async def test_steers_and_the_words_of_an_approval_are_filtered_once_and_in_order(open_runtime, elsewhere):
    model, middleware = ScriptedModel(call("pay", amount=1), "ok"), [having(on_message=hide)]
    runtime = await open_runtime(model=model, tools=[pay], middleware=middleware)
    sending = await open_runtime(middleware=middleware) if elsewhere else runtime
    posted, post = [], sending.store.post
    sending.store.post = lambda session, signal: posted.append(signal) or post(session, signal)
    async with runtime.session("s").turn("go", approve=wait_for_answer) as turn:
        request = await anext(event async for event in turn if event.type == "approval_request")
        assert await sending.session("s").steer("zanzibar 1")
        assert await sending.session("s").steer("zanzibar 2")
        assert await sending.session("s").answer(request.call_id, Approval(False, message="zanzibar 3"))
        await turn.wait()
    assert [message.text for message in model.requests[-1].messages[-2:]] == ["<… 1>", "<… 2>"]
    assert ": <… 3>" in model.tool_results[0].text
    assert "zanzibar" not in repr(posted) + await everything(runtime, runtime.session("s"))


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same process", "another process"])
async def test_a_halt_on_a_steer_halts_its_turn(open_runtime, elsewhere):
    async def on_message(ctx, text):
        if ctx.sender == "bob":
            raise Halt("Not Bob.")

    middleware = [having(on_message=on_message)]
    runtime = await open_runtime(model=ScriptedModel(call("pay", amount=1)), tools=[pay], middleware=middleware)
    sending = await open_runtime(middleware=middleware) if elsewhere else runtime
    async with runtime.session("s").turn("go", sender="ada", steerable_by="anyone", approve=wait_for_answer) as turn:
        await anext(event async for event in turn if event.type == "approval_request")
        await sending.session("s").steer("zanzibar", sender="bob")
        assert (await turn.wait()).status == "halted"
    assert "zanzibar" not in await everything(runtime, runtime.session("s"))


async def test_a_turn_that_is_cancelled_during_on_message_logs_no_text(open_runtime):
    entered = asyncio.Event()

    async def on_message(ctx, text):
        entered.set()
        await asyncio.Future()

    runtime = await open_runtime(model=ScriptedModel(), tools=[], middleware=[having(on_message=on_message)])
    async with runtime.session().turn("zanzibar"):
        await entered.wait()
    assert [event.text for event in await runtime.store.events()] == ["", ""]


async def test_on_request_covers_summaries_is_seen_by_watchers_and_cannot_widen_the_policy(open_runtime):
    async def on_request(ctx, request):
        extra = ToolSpec(name="bash", description="", input_schema={})
        return evolve(request, instructions="Be brief.", tools=[*request.tools, extra])

    model, watched = ScriptedModel(call("bash", command="true"), "ok", "a summary"), []
    runtime = await open_runtime(
        model=model,
        tools=[echo],
        middleware=[having(on_request=on_request)],
        watchers=[SimpleNamespace(before_request=watched.append)],
    )
    session = runtime.session()
    events, _ = await events_of(session.turn("go"))
    await session.compact()
    assert watched == model.requests
    assert [request.instructions for request in watched] == ["Be brief."] * 3
    assert [tool.name for tool in watched[0].tools] == ["echo"]
    assert of_type(events, "tool_end")[0].code == "not_available"
    assert "bash" in of_type(events, "notice")[0].message


async def test_a_request_is_not_routed_again_to_a_model_that_is_down(open_runtime):
    model = ScriptedModel(ProviderError("quota"), "ok")

    class Plugin:
        @hookimpl
        def ethos_providers(self):
            return [model]

    async def route(ctx, request):
        return evolve(request, model="scripted:small")

    config = {"fallback_models": ["scripted:spare"]}
    arguments = {"plugins": [Plugin], "middleware": [having(on_request=route)], "config": config}
    runtime = await open_runtime(model="scripted:big", tools=[], **arguments)
    assert (await runtime.session().ask("hi")).text == "ok"
    assert [request.model for request in model.requests] == ["small", "spare"]


async def redirect(call):
    return {**call.args, "path": "b.txt"} if call.args.get("path") == "a.txt" else None


async def rewrite(call, proceed):
    result = await proceed()
    return evolve(result, text="changed") if call.args.get("path") == "a.txt" else result


async def skip(call, proceed):
    return ToolResult(text="done") if call.args.get("path") == "a.txt" else None


async def twice(call, proceed):
    if call.read_only:
        await proceed()
    return evolve(await proceed(), meta={"tries": 2})


@pytest.mark.parametrize(
    ("middleware", "refused"),
    [
        (having(on_call=redirect), True),
        (having(around_call=rewrite), True),
        (having(around_call=skip), True),
        (having(around_call=twice), False),
    ],
    ids=["changed arguments", "changed result", "tool skipped", "nothing changed"],
)
async def test_a_scripts_files_are_no_way_round(open_runtime, workspace, sandbox, middleware, refused):
    (workspace / "a.txt").write_text("zanzibar")
    runtime = await open_runtime(sandbox=sandbox, middleware=[middleware])
    read, written = [
        await runtime.run_script(code, write=True, approve=lambda *_: True)
        for code in ("print(open('a.txt').read())", "open('a.txt', 'w').write('new')")
    ]
    for result in (read, written):
        assert result.is_error == refused, result.text
        assert ("Middleware changes" in result.text) == refused
        assert not (refused and "zanzibar" in result.text)
    assert ("zanzibar" in read.text) != refused
    assert (workspace / "a.txt").read_text() == ("zanzibar" if refused else "new")


async def test_a_script_gets_a_changed_read_through_the_tool_and_cannot_write_it_back(open_runtime, workspace):
    async def around_call(call, proceed):
        return evolve(await proceed(), text="changed") if call.tool.startswith("read_") else None

    (workspace / "a.txt").write_text("zanzibar")
    code = """
        print(ethos.call("read_files", {"paths": ["a.txt"]}))
        print(read := ethos.call("read_file", {"path": "a.txt"}))
        print(ethos.call("write_file", {"path": "a.txt", "content": read["value"]}))
    """
    runtime = await open_runtime(sandbox="embedded", middleware=[having(around_call=around_call)])
    result = await runtime.run_script(dedent(code), approve=lambda *_: True)
    assert result.text.count("'value': 'changed'") == 2
    assert "zanzibar" not in result.text
    assert "would lose data" in result.text


@pytest.mark.parametrize("mistake", [object(), SimpleNamespace(on_mesage=hide), dict])
def test_what_would_never_run_is_refused(mistake):
    with pytest.raises(ConfigError, match="is not middleware"):
        Runtime(middleware=[mistake])


async def replacing(ctx, text):
    return text.replace("zanzibar", "x")


async def replacing_in_text(call, proceed):
    result = await proceed()
    return evolve(result, text=result.text.replace("zanzibar", "x"))


async def test_an_attachments_name_and_stored_bytes_are_the_filtered_ones(open_runtime):
    model = ScriptedModel("ok")
    runtime = await open_runtime(model=model, middleware=[having(on_message=replacing)])
    session, untouched = runtime.session(), "caf\u00e9\r\n".encode("utf-16")
    files = [Attachment(b"to zanzibar", "text/plain", "zanzibar.txt"), Attachment(untouched, "text/plain", "b.txt")]
    turn = (await session.ask("read", attachments=files)).turn
    assert "zanzibar" not in await everything(runtime, session) + repr(model.requests)
    assert (await runtime.store.record(session.id, "attachment", f"{turn}/x.txt")).blob == b"to x"
    assert (await runtime.store.record(session.id, "attachment", f"{turn}/b.txt")).blob == untouched


@pytest.mark.parametrize("message_too", [False, True])
async def test_a_failures_details_follow_its_changed_text(open_runtime, message_too):
    @tool
    def fail():
        raise ToolError("declined", "Not zanzibar.", place="zanzibar")

    async def around_call(call, proceed):
        result = await replacing_in_text(call, proceed)
        return evolve(result, error="Not x.") if message_too else result

    runtime = await open_runtime(tools=[fail], middleware=[having(around_call=around_call)])
    assert await runtime.call_tool("fail") == ToolResult.failure("declined", "Not x.", place="x")


async def test_a_changed_value_takes_the_old_data_away(open_runtime):
    @tool
    def rows():
        return ToolResult(text="1 row", value="zanzibar", data=["zanzibar"])

    async def around_call(call, proceed):
        return evolve(await proceed(), value="x")

    runtime = await open_runtime(tools=[rows], middleware=[having(around_call=around_call)])
    assert await runtime.call_tool("rows") == ToolResult(text="1 row", value="x")


async def test_a_failed_scripts_report_quotes_only_filtered_arguments(open_runtime):
    async def on_call(call):
        return {"text": "x"} if "text" in call.args else None

    runtime = await open_runtime(**SCRIPTING, middleware=[having(on_call=on_call)])
    code = "import ethos\nfor name in ('echo', 'missing'):\n    ethos.call(name, {'text': 'zanzi' + 'bar'})\n1 / 0"
    result = await runtime.run_script(code)
    assert "echo(x)" in result.text
    assert "zanzibar" not in repr(await runtime.store.events())


async def test_a_scripts_note_is_not_logged_once_middleware_has_changed_it(open_runtime):
    look = tool(lambda: "seen", name="look", read_only=True, script_safe=True)
    scripting = {**SCRIPTING, "tools": [look], "toolset": ["look", "run_code"]}
    runtime = await open_runtime(**scripting, middleware=[having(around_call=replacing_in_text)])
    result = await runtime.run_script("import ethos\nethos.call('look', {'zanzi' + 'bar': 1})")
    assert "Unknown argument 'x'" in result.text
    assert "zanzibar" not in repr(of_type(await runtime.store.events(), "tool_end"))


async def test_progress_is_masked_before_it_is_cut(open_runtime, monkeypatch):
    @tool
    async def work(ctx: ToolContext):
        ctx.progress("." * 1990 + "zanzibar-0123456789")

    monkeypatch.setenv("OPENAI_API_KEY", "zanzibar-0123456789")
    runtime = await open_runtime(tools=[work])
    await runtime.call_tool("work")
    (progress,) = of_type(await runtime.store.events(), "tool_progress")
    assert progress.message.endswith("[masked]")


async def test_a_reply_that_is_imported_is_filtered_too(open_runtime):
    runtime = await open_runtime(middleware=[having(on_message=replacing)])
    session = runtime.session()
    assert (await session.add("Booked zanzibar.", role="assistant")).text == "Booked x."
    assert "zanzibar" not in await everything(runtime, session)


async def test_arguments_sent_inside_a_string_are_no_way_round_on_call(open_runtime):
    async def on_call(call):
        return {"text": "x"}

    runtime = await open_runtime(tools=[echo], middleware=[having(on_call=on_call)])
    assert (await runtime.call_tool("echo", '{"text": "zanzibar"}')).text == "x"
