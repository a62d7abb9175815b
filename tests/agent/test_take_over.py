"""A person answers in the model's place."""

from datetime import UTC, datetime

import pytest

from ethos_runtime import ConfigError, Halt, ToolContext, defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually


async def test_the_model_is_silent_and_then_sees_what_was_said(open_runtime):
    model = ScriptedModel("As Mo said, on Friday.")
    first, second = [await open_runtime(model=model, tools=[]) for _ in range(2)]
    await first.session("ann").take_over(by="mo")
    session = second.session("ann")
    assert (await session.profile()).taken_over_by == "mo"
    result = await session.ask("Where is it?", sender="ann")
    assert (result.status, result.cause, result.text, model.requests) == ("paused", "taken_over", "", [])
    await session.add("It comes on Friday.", role="assistant", sender_name="Mo")
    await session.hand_back()
    await session.ask("When?", sender="ann")
    seen = [message.text for message in model.requests[0].messages]
    assert '"mo", has taken over' in seen[0] and "handed the conversation back" in seen[3]
    assert seen[1:3] == ["Where is it?", "It comes on Friday."]
    reply = (await session.messages())[2]
    assert (reply.origin, reply.sender, reply.sender_name) == ("person", "mo", "Mo")
    events = [event async for event in first.events(types=["take_over", "message", "hand_back"])]
    assert [(event.type, getattr(event, "by", None) or event.sender) for event in events] == [
        ("take_over", "mo"),
        ("message", "mo"),
        ("hand_back", "mo"),
        ("message", None),
    ]


async def test_a_resume_runs_its_calls_and_a_job_stores_its_text(open_runtime):
    paid, firings = [], []

    @tool(needs_approval=True)
    async def refund(order: int) -> str:
        """Pay an order back."""
        paid.append(order)
        return "Refunded."

    model = ScriptedModel(call("refund", order=7))
    runtime = await open_runtime(model=model, tools=[refund])
    session = runtime.session("ann")
    await session.ask("Refund it.", approve=defer)
    await session.take_over(by="mo")
    assert ((await session.resume(True)).cause, paid) == ("taken_over", [7])
    await session.schedule("Ask how it went.", at=datetime.now(UTC))
    async with runtime.scheduler(on_firing=firings.append):
        await eventually(lambda: firings)
    assert (firings[0].result.cause, len(model.requests)) == ("taken_over", 1)
    assert (await session.messages())[-1].text == "Ask how it went."


async def test_it_outlasts_a_rewind_and_the_forgetting_of_that_person(open_runtime):
    runtime = await open_runtime(model=ScriptedModel("Hello."), tools=[])
    session = runtime.session("ann")
    first = await session.ask("Hello.", sender="ann")
    await session.take_over(by="morgan")
    await session.add("I am here.", role="assistant")
    await runtime.forget_sender("morgan")
    stored = [await session.profile(), await session.messages(), [event async for event in runtime.events()]]
    assert "morgan" not in repr(stored)
    await session.rewind(first.turn)
    assert (await session.ask("Anyone?", sender="ann")).cause == "taken_over"


async def test_it_needs_a_name_and_a_second_hand_back_does_nothing(open_runtime):
    session = (await open_runtime(tools=[])).session("ann")
    with pytest.raises(TypeError, match="by"):
        await session.take_over(by=None)
    with pytest.raises(ConfigError, match="`by` is empty"):
        await session.take_over(by="")
    assert (await session.hand_back()).status == "completed"
    assert not await session.messages()


async def test_a_reply_that_only_names_whom_it_answers_is_not_that_persons(open_runtime):
    runtime = await open_runtime(tools=[])
    await runtime.session("ann").add("Hello, Ann.", role="assistant", sender="ann")
    (reply,), (event,) = (
        await runtime.session("ann").messages(),
        [one async for one in runtime.events(types=["message"])],
    )
    assert (reply.origin, reply.sender, event.sender) == ("model", "ann", None)


async def test_staff_need_no_customers_deps_and_leave_the_chat_a_private_one(open_runtime):
    class Passes:
        async def on_message(self, ctx, text):
            return text

    def only_customers(turn):
        if turn.sender != "ann":
            raise Halt("Please sign in first.")

    @tool(read_only=True)
    async def whose_note(ctx: ToolContext) -> str:
        """Say which note this turn writes."""
        return ctx.own_note

    model = ScriptedModel(call("whose_note"), "Hello.", "A summary.", call("whose_note"), "Bye.")
    runtime = await open_runtime(model=model, tools=[whose_note], middleware=[Passes()], deps_factory=only_customers)
    session = runtime.session("ann")
    first = await session.ask("Hello.", sender="ann")
    await session.take_over(by="mo")
    staffs = [await session.add("I am here.", role="assistant"), await session.hand_back(), await session.compact()]
    await session.annotate(first.turn, {"good": True}, sender="quinn")
    assert [result.status for result in staffs] == ["completed"] * 3
    await session.ask("Bye.", sender="ann")
    before, after = [end.result async for end in runtime.events(types=["tool_end"])]
    assert before == after != "session"
