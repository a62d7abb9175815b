"""A held call is one call, and its approval is spent only on running it."""

import asyncio

import pytest
from attrs import define, field

from ethos_runtime import Approval, ConfigError, Halt, Personality, ToolContext, Verdict, defer, tool
from ethos_runtime.store import RecordKind
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(needs_approval=True, script_safe=True)
    async def refund(ctx: ToolContext, order: int) -> str:
        """Pay an order back."""
        paid.append((order, ctx.deps))
        return "Refunded."

    return refund


class Quota:
    def before_call(self, call):
        call.state[self] = call.state.get(self, 0) + 1
        return Verdict.deny("That is enough.") if call.state[self] > 1 else None


@pytest.mark.parametrize(
    "limit", [{"watchers": [Quota()]}, {"config": {"plugins": {"watchers": {"max_calls_per_window": 1}}}}]
)
async def test_watchers_count_a_held_call_once(open_runtime, refund, paid, limit):
    model = ScriptedModel(call("refund", order=7), call("refund", order=8), "One was refused.")
    session = (await open_runtime(model=model, tools=[refund], **limit)).session("ann")
    await session.ask("Refund both.", approve=defer)
    assert (await session.resume(True)).status == "completed"
    assert paid == [(7, None)]
    assert "tool_blocked" in model.tool_results[-1].text


@pytest.mark.parametrize(
    ("answer", "content", "outcomes"),
    [(True, "new", ["not_run", "ran", "ran"]), (False, "old", ["not_run", "denied", "not_run"])],
)
async def test_a_call_that_is_held_again_is_not_said_to_have_run(open_runtime, workspace, answer, content, outcomes):
    class AsksAboutWrites:
        def before_call(self, call):
            return Verdict.ask("it is a write") if call.tool == "write_file" else None

    (workspace / "a").write_text("old")
    (workspace / "a").chmod(0o444)
    model = ScriptedModel([call("write_file", path=name, content="new") for name in "ab"], "Done.")
    runtime = await open_runtime(model=model, watchers=[AsksAboutWrites()])
    await (session := runtime.session("ann")).ask("Write both.", approve=defer)
    assert (await session.resume(True)).status == "paused"
    assert (await session.resume(answer)).status == "completed"
    assert [end.outcome async for end in runtime.events(types=["pending_end"])] == outcomes
    assert ((workspace / "a").read_text(), (workspace / "b").exists()) == (content, answer)
    assert "\n".join(message.text for message in model.requests[-1].messages).count("): ran.") == outcomes.count("ran")


@define
class Tally:
    total: int = 0
    orders: list[int] = field(factory=list)


class Tallies:
    """It waits between its two counts, so calls that are made side by side overlap."""

    async def before_call(self, call):
        if call.tool in ("refund", "write_file"):
            self.tally = call.state.setdefault(self, Tally())
            self.tally.total += call.args.get("order", 100)
            await asyncio.sleep(0)
            self.tally.orders.append(call.args.get("order", 100))
        return Verdict.ask("it is watched") if call.part_of and call.tool == "write_file" else None


@pytest.mark.parametrize("orders", [[1], [1, 2, 4]])
async def test_held_calls_count_once_in_an_object_and_side_by_side(open_runtime, refund, paid, orders):
    model = ScriptedModel([call("refund", order=order) for order in orders], "Done.")
    config = {"plugins": {"watchers": {"max_calls_per_window": len(orders)}}}
    runtime = await open_runtime(model=model, tools=[refund], watchers=[watcher := Tallies()], config=config)
    await runtime.session("ann").ask("Refund them.", approve=defer)
    await runtime.session("ann").resume(True)
    assert [order for order, _ in paid] == orders
    assert watcher.tally == Tally(sum(orders), orders)


async def test_an_edited_call_counts_once_with_its_new_arguments(open_runtime, refund):
    model = ScriptedModel(call("refund", order=1), [call("refund", order=2), call("refund", order=4)], "Done.")
    runtime = await open_runtime(model=model, tools=[refund], watchers=[watcher := Tallies()])
    await runtime.session("ann").ask(
        "Go", approve=lambda call, _: Approval(True, args={"order": call.args["order"] * 8})
    )
    assert (watcher.tally.total, sorted(watcher.tally.orders)) == (56, [8, 16, 32])


async def test_a_call_that_is_held_once_it_has_begun_counts_once(open_runtime, workspace):
    (workspace / "a").write_text("old")
    model = ScriptedModel(call("edit_file", path="a", old_string="old", new_string="new"), "Done.")
    config = {"plugins": {"watchers": {"max_calls_per_window": 1}}}
    session = (await open_runtime(model=model, watchers=[watcher := Tallies()], config=config)).session("ann")
    assert (await session.ask("Edit it.", approve=defer)).status == "paused"
    await session.resume(True)
    assert ((workspace / "a").read_text(), watcher.tally) == ("new", Tally(100, [100]))


async def test_a_mark_that_a_held_call_shares_with_one_that_ran_stays(open_runtime, refund):
    class Marks:
        async def before_call(self, call):
            self.state, call.state["is_marked"] = call.state, True
            await asyncio.sleep(0)

    @tool(read_only=True)
    async def stock() -> int:
        """Count the stock."""
        return 7

    model = ScriptedModel([call("refund", order=1), call("stock")])
    runtime = await open_runtime(model=model, tools=[refund, stock], watchers=[watcher := Marks()])
    assert (await runtime.session("ann").ask("Go", approve=defer)).status == "paused"
    assert watcher.state["is_marked"]


async def test_a_runtime_without_the_tool_leaves_the_pause(open_runtime, refund, paid):
    right = await open_runtime(model=ScriptedModel(call("refund", order=7), "Done."), tools=[refund])
    wrong = await open_runtime(model=ScriptedModel(), tools=[])
    await right.session("ann", tenant="acme").ask("Refund it.", approve=defer)
    failed = await wrong.session("ann").resume(True, key="press")
    assert (failed.status, failed.cause, paid) == ("failed", "rights", [])
    assert (await right.session("ann").resume(True, key="press")).status == "completed"
    assert paid == [(7, None)]


async def test_forgotten_deps_leave_the_pause(open_runtime, refund, paid):
    session = (await open_runtime(model=ScriptedModel(call("refund", order=7), "Done."), tools=[refund])).session("a")
    await session.ask("Refund it.", approve=defer, deps="shop")
    with pytest.raises(ConfigError, match="deps="):
        await session.resume(True)
    await session.resume(True, deps="shop")
    assert paid == [(7, "shop")]


async def test_a_delegates_missing_personality_leaves_the_pause(open_runtime, refund, paid):
    billing = Personality(id="billing", toolset=["refund"])

    @tool
    async def ask_billing(ctx: ToolContext) -> str:
        """Give billing the task."""
        return (await ctx.delegate("Refund order 7.", personality=billing))[1].text

    model = ScriptedModel(call("ask_billing"), call("refund", order=7), "Done.")
    runtime = await open_runtime(model=model, tools=[refund, ask_billing])
    await runtime.session("ann").ask("Refund it.", approve=defer)
    failed = await runtime.session("ann").resume(True)
    assert (failed.cause, paid) == ("rights", [])
    mended = await open_runtime(model=model, tools=[refund, ask_billing], personalities=[billing])
    assert (await mended.session("ann").resume(True)).status == "completed"
    assert paid == [(7, None)]


async def test_an_expiry_is_logged_once_with_nobody_writing(open_runtime, refund, paid, store):
    model = ScriptedModel(call("refund", order=7), "It expired.")
    settings = {"config": {"limits": {"pause_timeout_s": 0.2}}, "store": store}
    runtime = await open_runtime(model=model, tools=[refund], **settings)
    session = runtime.session("ann", tenant="acme")
    await session.ask("Refund it.", approve=defer, sender="ann")

    async def ends():
        return [event async for event in runtime.events(types=["pending_end"])]

    await eventually(ends)
    await session.ask("Well?", sender="ann")
    assert [(end.outcome, end.tenant) for end in await ends()] == [("expired", "acme")]
    assert sum("refund (" in message.text for message in model.requests[-1].messages) == 1
    assert (await session.profile()).personality.id == "default" and not paid


async def test_a_resume_writes_its_pause_whole_only_once(open_runtime, refund, paid, monkeypatch):
    runtime = await open_runtime(tools=[refund], toolset=["run_code", "refund"], sandbox="embedded")
    code = "import ethos\nfor order in range(20):\n    ethos.call('refund', order=order)"
    await runtime.run_script(code, session="ann", approve=defer)
    written, append = [], runtime.store.append

    async def noting(lease, batch):
        written.extend(record for record in batch.records if record.kind.startswith("pause"))
        return await append(lease, batch)

    monkeypatch.setattr(runtime.store, "append", noting)
    assert (await runtime.session("ann").resume(True)).status == "completed"
    assert len(paid) == 20
    assert [record.kind for record in written] == ["pause", *["pause_step"] * 19]
    assert max(len(record.data) for record in written[1:]) == 2
    assert not await runtime.store.records(RecordKind.PAUSE_STEP)


async def test_a_tool_can_halt_its_turn(open_runtime):
    @tool
    async def close_account() -> str:
        """Close the account."""
        raise Halt("This account is frozen.")

    runtime = await open_runtime(model=ScriptedModel(call("close_account")), tools=[close_account])
    result = await runtime.session("ann").ask("Close it.")
    assert (result.status, result.cause, result.reason) == ("halted", "guard", "This account is frozen.")
