import asyncio

import pytest

from ethos_runtime import ToolContext, tool, wait_for_answer
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import events_of, of_type, printed

QUESTION = {"question": "Which size?", "options": ["S", "L"], "default": "S"}


async def test_the_answer_reaches_the_model(open_runtime):
    model = ScriptedModel(call("clarify", **QUESTION), "Done.")
    session = (await open_runtime(toolset=["clarify"], model=model)).session()
    events, _ = await events_of(session.turn("Order", clarify=lambda question, options: f"{question} {options[1]}"))
    (question,), (answer,) = of_type(events, "question"), of_type(events, "answer")
    assert question.options == ["S", "L"]
    assert answer.call_id == question.call_id
    assert answer.cause == "answered"
    assert model.tool_results[0].text == "Which size? L"


@pytest.mark.parametrize(
    ("clarify", "causes"),
    [(None, []), (wait_for_answer, ["timeout"]), (lambda *_: 1 / 0, ["error"]), (lambda *_: True, ["error"])],
)
async def test_with_no_answer_the_default_holds(open_runtime, clarify, causes):
    table = {"timeout_s": 0.05} if clarify is wait_for_answer else {}
    runtime = await open_runtime(toolset=["clarify"], config={"plugins": {"clarify": table}})
    events, result = await events_of(runtime.session().call("clarify", QUESTION, clarify=clarify))
    assert result.output.data == {"answer": "S", "answered": False}
    assert [event.cause for event in of_type(events, "answer")] == causes


async def test_another_runtime_on_the_same_store_can_answer(open_runtime):
    asking, answering = await open_runtime(toolset=["clarify"]), await open_runtime(toolset=[])
    async with asking.session("s").call("clarify", QUESTION, clarify=wait_for_answer) as turn:
        async for event in turn:
            if event.type == "question":
                assert await answering.session("s").answer(event.call_id, "XL")
    assert turn.result.output.data == {"answer": "XL", "answered": True}


async def test_questions_come_one_at_a_time_and_a_cancel_closes_the_open_one(open_runtime):
    model = ScriptedModel([call("clarify", **QUESTION)] * 2)
    session = (await open_runtime(toolset=["clarify"], model=model)).session()
    events = []
    async with session.turn("Order", clarify=wait_for_answer) as turn:
        async for event in turn:
            events.append(event)
            if event.type == "question":
                await asyncio.sleep(0.02)
                turn.cancel()
    assert len(of_type(events, "question")) == 1
    assert [one.cause for one in of_type(events, "answer")] == ["cancelled"]


async def test_a_script_safe_tool_can_neither_ask_nor_delegate_for_a_script(open_runtime):
    @tool(script_safe=True)
    async def asks(ctx: ToolContext):
        return [await ctx.clarify("Well?")]

    @tool(script_safe=True)
    async def delegates(ctx: ToolContext):
        await ctx.delegate("Go")

    runtime = await open_runtime(tools=[asks, delegates], toolset=["asks", "delegates", "run_code"], sandbox="embedded")
    code = (
        "import ethos, json\nprint(json.dumps([ethos.call('asks', {})['data'], ethos.call('delegates', {})['code']]))"
    )
    assert await printed(runtime, code, clarify=lambda *_: "yes") == [[None], "not_available"]
