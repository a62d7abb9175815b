"""A turn that is carried on after a hand-off keeps the limits of every personality that it has been."""

import asyncio

import pytest

from ethos_runtime import Personality, defer, tool
from ethos_runtime.testing import ScriptedModel, call


@tool(read_only=True)
def look(order: int) -> str:
    """Look an order up."""
    return "It is broken."


@tool(needs_approval=True)
def note() -> str:
    """Put a note on the account."""
    return "Noted."


@pytest.mark.parametrize("is_a_resume", [False, True])
@pytest.mark.parametrize("strict", ["triage", "billing", "bank"])
async def test_the_lowest_budget_still_holds(open_runtime, strict, is_a_resume):
    def personality(id, *handoffs):
        limit = {"max_tool_calls_per_turn": 4} if id == strict else {}
        return Personality(id=id, toolset=["look", "note"], handoffs=handoffs, **limit)

    async def start(*replies):
        others = [personality("billing", "bank"), personality("bank")]
        model, triage = ScriptedModel(*replies), personality("triage", "billing")
        return await open_runtime(model=model, tools=[look, note], personality=triage, personalities=others)

    def send(runtime):
        session = runtime.session("ann")
        return session.resume(True, key="press") if is_a_resume else session.ask("It came broken.", key="m1")

    async def hang(request):
        is_stuck.set()
        await asyncio.Future()

    is_stuck = asyncio.Event()
    first = await start(*[call("note")] * is_a_resume, call("handoff", to="billing"), call("handoff", to="bank"), hang)
    if is_a_resume:
        await first.session("ann").ask("It came broken.", approve=defer)
    cut_off = asyncio.create_task(send(first))
    await is_stuck.wait()
    await first.aclose(grace=0)
    assert (await cut_off).cause == "shutdown"

    second = await start(*(call("look", order=order) for order in range(4)), "All four are broken.")
    result = await send(second)
    assert (result.cause, result.reason) == ("call_limit", "Stopped: hit 4-tool-call budget for this turn")
