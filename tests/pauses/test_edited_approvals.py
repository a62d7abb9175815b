"""An approver may put other arguments in the place of a call's own."""

import pytest

from ethos_runtime import Approval, ConfigError, Verdict, defer, tool
from ethos_runtime.testing import ScriptedModel, call

TWENTY = {"order": 7, "amount": 20}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(needs_approval=True, script_safe=True)
    async def refund(order: int, amount: float) -> str:
        """Pay an order back."""
        paid.append((order, amount))
        return "Refunded."

    return refund


async def answered(session, how, approval):
    if how == "at once":
        return await session.ask("Refund it.", approve=lambda *_: approval)
    assert (await session.ask("Refund it.", approve=defer)).status == "paused"
    return await session.resume(approval)


class Ceiling:
    def before_call(self, call):
        return Verdict.deny("That is too much.") if call.args.get("amount", 0) > 100 else None


class Clamp:
    async def on_call(self, call):
        return {**call.args, "amount": min(call.args["amount"], 100)}


both_ways = pytest.mark.parametrize("how", ["at once", "later"])


@both_ways
async def test_the_approvers_arguments_run_and_both_are_told(open_runtime, refund, paid, how):
    model = ScriptedModel(call("refund", order=7, amount=50), "Done.")
    runtime = await open_runtime(model=model, tools=[refund])
    result = await answered(runtime.session("ann"), how, Approval(True, by="mo", args=TWENTY))
    assert (result.status, paid) == ("completed", [(7, 20)])
    told = model.requests[-1].messages[-1].text
    assert 'changed the arguments from {"order":7,"amount":50} to {"order":7,"amount":20}' in told
    types = ["approval_request", "approval_result", "pending", "pending_end"]
    assert [event.args async for event in runtime.events(types=types)] == [{"order": 7, "amount": 50}, TWENTY]


@both_ways
async def test_they_meet_the_watchers(open_runtime, refund, paid, how):
    model = ScriptedModel(call("refund", order=7, amount=50), "It failed.")
    runtime = await open_runtime(model=model, tools=[refund], watchers=[Ceiling()])
    await answered(runtime.session("ann"), how, Approval(True, args={"order": 7, "amount": 500}))
    assert not paid
    assert "That is too much." in model.requests[-1].messages[-1].text


@both_ways
async def test_they_meet_middleware(open_runtime, refund, paid, how):
    model = ScriptedModel(call("refund", order=7, amount=50), "Done.")
    runtime = await open_runtime(model=model, tools=[refund], middleware=[Clamp()])
    await answered(runtime.session("ann"), how, Approval(True, args={"order": 7, "amount": 500}))
    assert paid == [(7, 100)]


@pytest.mark.parametrize("args", [{"amount": 20}, {"order": 7, "amount": "some"}, {**TWENTY, "dry_run": True}])
async def test_those_that_miss_the_schema_run_nothing_and_leave_the_pause(open_runtime, refund, paid, args):
    model = ScriptedModel(call("refund", order=7, amount=50), "Done.", call("refund", order=8, amount=5), "No.")
    session = (await open_runtime(model=model, tools=[refund])).session("ann")
    with pytest.raises(ConfigError, match="args cannot be used"):
        await answered(session, "later", Approval(True, args=args))
    assert (await session.resume(True)).status == "completed"
    await answered(session, "at once", Approval(True, args=args))
    assert paid == [(7, 50)]
    assert "invalid_input" in model.tool_results[-1].text


async def test_one_of_several_is_edited_by_its_id_and_keeps_the_edit_while_it_waits(open_runtime, refund, paid):
    model = ScriptedModel([call("refund", order=6, amount=5), call("refund", order=7, amount=50)], "Done.")
    session = (await open_runtime(model=model, tools=[refund])).session("ann")
    first, second = (await session.ask("Refund both.", approve=defer)).pending
    with pytest.raises(ConfigError, match="dict by call id"):
        await session.resume(Approval(True, args=TWENTY))
    waiting = await session.resume({second.call_id: Approval(True, args=TWENTY)})
    assert [held.args for held in waiting.pending] == [first.args, TWENTY]
    await session.resume({first.call_id: True})
    assert paid == [(6, 5), (7, 20)]


async def test_a_script_is_told_of_an_edit(open_runtime, refund, paid):
    runtime = await open_runtime(tools=[refund], toolset=["run_code", "refund"], sandbox="embedded")
    code = "import ethos\nprint(ethos.refund(order=7, amount=50))"
    result = await runtime.run_script(code, approve=lambda *_: Approval(True, args=TWENTY))
    assert paid == [(7, 20)]
    assert "The approver changed the arguments" in result.text


def test_a_denial_takes_none():
    with pytest.raises(ConfigError, match="Only an approval"):
        Approval(False, args=TWENTY)
