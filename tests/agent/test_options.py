"""The table of a turn's options is whole, and the turns that follow from a turn go by it."""

import pytest
from msgspec.structs import replace

from ethos_runtime import Personality, defer, tool
from ethos_runtime.session.options import OPTIONS, TurnOptions
from ethos_runtime.testing import ScriptedModel, call


def test_the_table_has_exactly_the_options_of_a_turn():
    assert OPTIONS.keys() == TurnOptions.__annotations__.keys()


@tool(needs_approval=True)
def refund() -> str:
    """Pay back."""
    return "Paid."


@pytest.mark.parametrize("kept", [True, False])
async def test_a_pause_keeps_an_option_if_its_row_says_so(open_runtime, monkeypatch, kept):
    monkeypatch.setitem(
        OPTIONS, "instructions", replace(OPTIONS["instructions"], pause="stored" if kept else "given_again")
    )
    model = ScriptedModel(call("refund"), "Done.")
    session = (await open_runtime(model=model, tools=[refund])).session()
    await session.ask("Refund.", approve=defer, instructions="Speak French.")
    await session.resume(True)
    assert ("Speak French." in model.requests[1].context + model.requests[1].instructions) is kept


@pytest.mark.parametrize("kept", [True, False])
async def test_a_child_gets_an_option_if_its_row_says_so(open_runtime, monkeypatch, kept):
    monkeypatch.setitem(
        OPTIONS, "instructions", replace(OPTIONS["instructions"], child="inherited" if kept else "dropped")
    )
    model = ScriptedModel(call("delegate_task", task="Count."), "Two.", "Done.")
    runtime = await open_runtime(model=model, personality=Personality(id="p", toolset=["delegate_task"]))
    await runtime.session().ask("Go.", instructions="Speak French.")
    assert ("Speak French." in model.requests[1].context + model.requests[1].instructions) is kept


async def test_an_option_that_has_no_use_is_refused(open_runtime):
    session = (await open_runtime(tools=[])).session()
    with pytest.raises(TypeError, match="`add` has no option 'model'"):
        await session.add("Hello", model="other")
