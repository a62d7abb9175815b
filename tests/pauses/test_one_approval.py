"""A held call is one call, and its approval is spent only on running it."""

import asyncio
from itertools import count, permutations

import pytest
from attrs import define, field
from msgspec import Struct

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


@pytest.mark.parametrize(("orders", "counted"), [([1], [8]), ([2, 4], [2, 4, 16, 32])])
async def test_an_edited_call_counts_once_unless_another_was_seen_meanwhile(open_runtime, refund, orders, counted):
    model = ScriptedModel([call("refund", order=order) for order in orders], "Done.")
    runtime = await open_runtime(model=model, tools=[refund], watchers=[watcher := Tallies()])
    await runtime.session("ann").ask(
        "Go", approve=lambda call, _: Approval(True, args={"order": call.args["order"] * 8})
    )
    assert (watcher.tally.total, sorted(watcher.tally.orders)) == (sum(counted), counted)


async def test_a_call_that_is_held_once_it_has_begun_counts_once(open_runtime, workspace):
    (workspace / "a").write_text("old")
    model = ScriptedModel(call("edit_file", path="a", old_string="old", new_string="new"), "Done.")
    config = {"plugins": {"watchers": {"max_calls_per_window": 1}}}
    session = (await open_runtime(model=model, watchers=[watcher := Tallies()], config=config)).session("ann")
    assert (await session.ask("Edit it.", approve=defer)).status == "paused"
    await session.resume(True)
    assert ((workspace / "a").read_text(), watcher.tally) == ("new", Tally(100, [100]))


@define
class Recent(Tally):
    latest_last: dict[int, None] = field(factory=dict)


class RecentStruct(Struct):
    total: int = 0
    latest_last: dict[int, None] = {}


@pytest.mark.parametrize("kind", [Recent, RecentStruct])
async def test_a_held_call_is_taken_out_of_every_field_and_the_order_of_a_dict(open_runtime, refund, kind):
    class Notes:
        def before_call(self, call):
            self.recent = recent = call.state.setdefault(self, kind(latest_last=dict.fromkeys([2, 1])))
            recent.total += 1
            recent.latest_last[call.args["order"]] = recent.latest_last.pop(call.args["order"])

    look = tool(name="look")(lambda order: "Sent.")
    model = ScriptedModel(call("look", order=2), call("refund", order=1))
    runtime = await open_runtime(model=model, tools=[refund, look], watchers=[watcher := Notes()])
    assert (await runtime.session("ann").ask("Refund it.", approve=defer)).status == "paused"
    assert (watcher.recent.total, list(watcher.recent.latest_last)) == (1, [1, 2])


async def test_a_search_does_not_copy_the_watchers_state_for_each_file(open_runtime, workspace):
    class Paths(list):
        copies = 0

        def __iter__(self):
            Paths.copies += 1
            return super().__iter__()

    class NotesPaths:
        def before_call(self, call):
            self.paths = call.state.setdefault(self, Paths())
            self.paths += call.paths

    for number in range(500):
        (workspace / f"{number}.txt").write_text("x")
    runtime = await open_runtime(
        model=ScriptedModel(call("grep", pattern="x"), "Done."), watchers=[one := NotesPaths()]
    )
    await runtime.session("ann").ask("Search.", approve=defer)
    assert Paths.copies < 100 < len(one.paths)


class Keeps:
    """It keeps one figure about the orders. Those over 5 need approval, and 3 is refused."""

    def __init__(self, start, step, waits):
        self.start, self.step, self.waits, self.times = start, step, waits, count(1000, 10)

    async def before_call(self, call):
        self.state, order = call.state, call.args["order"]
        call.state["kept"] = self.step(call.state.get("kept", self.start), order, next(self.times))
        for _ in range(self.waits * order):
            await asyncio.sleep(0)
        return Verdict.ask("it is large") if order > 5 else Verdict.deny("no") if order == 3 else None


# How each figure starts and moves, and whether it covers the orders that ran, given the time of the last.
FIGURES = {
    "timestamp": (0, lambda kept, order, now: now, lambda kept, ran, last: kept >= last),
    "maximum": (0, lambda kept, order, now: max(kept, order % 5), lambda kept, ran, last: kept >= max(ran) % 5),
    "budget": (100, lambda kept, order, now: kept - order, lambda kept, ran, last: kept <= 100 - sum(ran)),
    "total": (0, lambda kept, order, now: kept + order, lambda kept, ran, last: kept >= sum(ran)),
}


@pytest.mark.parametrize("waits", [0, 1])
@pytest.mark.parametrize("figure", FIGURES)
async def test_no_figure_is_taken_back_below_what_ran(open_runtime, figure, waits):
    @tool
    async def pay(order: int) -> str:
        """Pay an order."""
        ran.append(order)
        return "Paid."

    start, step, covers = FIGURES[figure]
    for orders in permutations([2, 3, 8, 9]):
        model = ScriptedModel(call("pay", order=1), [call("pay", order=order) for order in orders])
        watcher, ran = Keeps(start, step, waits), []
        runtime = await open_runtime(model=model, tools=[pay], watchers=[watcher], store="memory")
        assert len((await runtime.session("ann").ask("Go", approve=defer)).pending) == 2
        assert ran == [1, 2]
        assert covers(watcher.state["kept"], ran, 1010 + 10 * orders.index(2)), orders
        if figure == "total" and not waits:
            assert watcher.state["kept"] == 1 + 2 + 3


async def test_what_middleware_counts_while_a_watcher_waits_stays(open_runtime, refund):
    class Waits:
        async def before_call(self, call):
            self.state = call.state
            if call.tool == "refund":
                await counted.wait()

    class CountsRuns:
        async def around_call(self, call, proceed):
            await asyncio.sleep(0)
            call.state["runs"] = 1
            counted.set()
            await asyncio.sleep(0.01)
            return await proceed()

    @tool(read_only=True)
    async def stock() -> int:
        """Count the stock."""
        return 7

    counted, model = asyncio.Event(), ScriptedModel([call("stock"), call("refund", order=1)])
    runtime = await open_runtime(
        model=model, tools=[refund, stock], watchers=[watcher := Waits()], middleware=[CountsRuns()]
    )
    assert (await runtime.session("ann").ask("Go", approve=defer)).status == "paused"
    assert watcher.state["runs"] == 1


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


async def test_another_tenant_has_no_right_to_resume(open_runtime, refund, paid, store):
    runtime = await open_runtime(model=ScriptedModel(call("refund", order=7)), tools=[refund], store=store)
    await runtime.session("ann", tenant="acme").ask("Refund it.", approve=defer)
    failed = await runtime.session("ann", tenant="globex").resume(True)
    assert (failed.cause, failed.store_failed, paid) == ("rights", False, [])
    assert len(await runtime.pending()) == 1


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
