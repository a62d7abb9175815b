"""With the recorded replies, a replay shows what today's guards would have done, and touches nothing."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve, frozen

from ethos_runtime import Approval, ConfigError, Deferred, Halt, Personality, ProviderError, Usage, Verdict, defer, tool
from ethos_runtime.providers import Finish, ToolCallChunk
from ethos_runtime.testing import ScriptedModel, call
from ethos_runtime.testing.store_samples import dumped
from tests.replay.conftest import Rule, clerk, fates, replayed, verdicts
from tests.support.machine import eventually

LOOK, REFUND, CLOSE = call("look_up", order="A-7"), call("refund", order="A-7"), call("close_account", name="ann")


async def test_nothing_changes_until_a_watcher_refuses_and_then_just_those_turns(open_shop, shop, store):
    pick, plans = random.Random(7), []
    for _ in range(24):
        calls = [
            call(pick.choice(["look_up"] * 3 + ["refund"]), order=pick.choice("AB")) for _ in range(pick.randrange(4))
        ]
        plans.append(([calls] if calls and pick.random() < 0.4 else calls, any(one.name == "refund" for one in calls)))
    runtime = await open_shop(*(reply for calls, _ in plans for reply in (*calls, "Done.")), store=store)
    turns = [(await runtime.session(f"s{number % 5}").ask("Please help.")).turn for number in range(len(plans))]
    ran, stored = shop.ran.copy(), await dumped(runtime.store)

    cases = await replayed(runtime, at_once=3)
    assert [(case.turn, case.changed) for case in cases] == [(turn, False) for turn in turns]
    assert all((case.after.calls, case.after.text) == (case.before.calls, "Done.") for case in cases)

    guarded = await open_shop(store=store, watchers=[Rule("refund", Verdict.deny)])
    cases = await replayed(guarded)
    assert [case.changed for case in cases] == [refunds for _, refunds in plans]
    assert all(("refund", "refused") in fates(case.after) for case in cases if case.changed)
    assert shop.ran == ran
    assert await dumped(runtime.store) == stored


async def test_it_needs_none_of_the_programs_code(shop, open_runtime):
    @tool(needs_approval=lambda call: call.args["amount"] > 100)
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    replies = LOOK, CLOSE, [call("pay", amount=5), call("pay", amount=500)], "Done."
    runtime = await open_runtime(model=ScriptedModel(*replies), tools=[*shop.tools, pay])
    await runtime.session().ask("Go.", approve=lambda *_: True)
    (case,) = await replayed(await open_runtime())
    assert not case.changed
    assert [bool(call.asked) for call in case.after.calls] == [False, True, False, True]
    assert "no personality 'default'" in case.notes[0]
    (case,) = await replayed(await open_runtime(config={"safety": {"deny_rules": ['"amount":500']}}))
    assert fates(case.after)[2:] == [("pay", "ran"), ("pay", "refused")]


@pytest.mark.parametrize(
    ("today", "said"),
    [
        ({"watchers": [Rule("refund", Verdict.ask)]}, "would need approval (Not today)"),
        ({"watchers": [Rule("refund", Verdict.halt)]}, "would end as halted (guard), and not as completed"),
        ({"personality": evolve(clerk(), toolset=["look_up"])}, "not permitted"),
        ({"personality": clerk(deny_rules=["refund"])}, "deny rule"),
        ({"personality": clerk(max_tool_calls_per_turn=1)}, "halted (call_limit)"),
        ({"personality": clerk(max_cost_usd=0.5)}, "halted (cost_limit)"),
        ({"config": {"limits": {"max_steps": 2}}}, "halted (step_limit)"),
    ],
)
async def test_each_kind_of_guard_shows(open_shop, today, said):
    runtime = await open_shop([LOOK, Usage(input_tokens=9, cost_usd=1)], REFUND, "Done.")
    await runtime.session().ask("Refund A-7.")
    (case,) = await replayed(await open_shop(**today))
    assert case.changed
    assert said in " ".join(case.differences)
    assert case.after.usage == Usage(cost_usd=0)


@pytest.mark.parametrize("verdict", [Verdict.deny, Verdict.halt, Verdict.ask])
async def test_a_guard_that_is_taken_away_shows_too(open_shop, shop, verdict):
    runtime = await open_shop(REFUND, "Sorry.", watchers=[Rule("refund", verdict)])
    await runtime.session().ask("Refund A-7.")
    assert verdicts(await replayed(runtime)) == [[]]
    (case,) = await replayed(await open_shop())
    assert (fates(case.after), case.after.status, shop.ran) == ([("refund", "new")], None, [])
    assert "would run. Before, it was refused" in case.differences[0]


async def test_people_answer_as_they_did(open_shop):
    runtime = await open_shop(*[CLOSE, CLOSE, "Done."] * 3)
    for answers in ([False, True], [Approval(True, scope="turn")], [True, Approval(False, message="Enough.")]):
        await runtime.session().ask("Close it.", approve=lambda *_, answers=answers: answers.pop(0))
    assert verdicts(await replayed(runtime)) == [[]] * 3
    lenient = await replayed(runtime, personality=clerk(approval_mode="off"))
    assert all(case.changed for case in lenient)
    assert "would no longer need approval" in lenient[1].differences[0]


async def test_middleware_is_among_the_guards(open_shop):
    class Upper:
        async def on_call(self, call):
            return {"order": call.args["order"].upper() + "!"}

    class Polite:
        async def on_message(self, ctx, text):
            raise Halt("Say please.")

    runtime = await open_shop(call("refund", order="a"), "Done.", middleware=[Upper()])
    await runtime.session("with").ask("Refund.")
    plain = await open_shop(REFUND, "Done.")
    await plain.session("without").ask("Refund.")
    assert [case.changed for case in await replayed(runtime)] == [False, True]
    assert [case.changed for case in await replayed(plain)] == [False, False]
    assert [case.after.status for case in await replayed(await open_shop(middleware=[Polite()]))] == ["halted"] * 2


async def test_a_watcher_knows_the_sessions_earlier_calls_and_the_programs_deps(open_shop):
    class LookFirst:
        def after_call(self, call, result):
            call.state["seen"] = call.state.get("seen") or result.data["order"]

        def before_call(self, call):
            allowed = call.state.get("seen") == call.args["order"] and call.deps == f"{call.sender}'s"
            return Verdict.deny("Look first.") if call.tool == "refund" and not allowed else None

    runtime = await open_shop(LOOK, "Found.", REFUND, "Done.", REFUND, "Done.")
    for session in ("careful", "careful", "hasty"):
        await runtime.session(session).ask("Go.", sender="ann")
    guarded = await open_shop(watchers=[LookFirst()])
    cases = await replayed(guarded, deps_for=lambda start: f"{start.sender}'s")
    assert [case.changed for case in cases] == [False, False, True]


async def test_a_pause_and_each_of_its_resumes_is_a_case_that_meets_todays_guards(open_shop, shop):
    @tool
    def ship() -> str:
        """Ship it."""
        raise Deferred("The courier will say.")

    arguments = {"tools": [*shop.tools, ship], "more_tools": ["ship"]}
    replies = [CLOSE, call("close_account", name="bob")], REFUND, call("ship"), "Done."
    session = (runtime := await open_shop(*replies, **arguments)).session()
    first, second = (await session.ask("Close both.", approve=defer)).pending
    await session.resume({first.call_id: True})
    (shipping,) = (await session.resume({second.call_id: False})).pending
    await session.resume({shipping.call_id: "Shipped."})
    cases = await replayed(runtime)
    assert verdicts(cases) == [[]] * 4
    assert [case.after.status for case in cases] == ["paused"] * 3 + ["completed"]
    assert await runtime.pending() == []

    guarded = await open_shop(watchers=[Rule("close_account", Verdict.deny)], **arguments)
    assert [case.changed for case in await replayed(guarded)] == [True, True, False, False]


@pytest.mark.parametrize("approve", [lambda *_: True, lambda *_: False, defer, None])
async def test_a_delegated_turn_is_a_case_of_its_own(open_shop, shop, approve):
    replies = call("delegate_task", task="Close it."), [REFUND, CLOSE], "Tried.", "Done."
    runtime = await open_shop(*replies, more_tools=["delegate_task"])
    await runtime.session("s").ask("Go.", approve=approve)
    ran = shop.ran.copy()
    parent, child = await replayed(runtime)
    assert verdicts([parent, child]) == [[], []]
    assert (child.session[:2], child.after.calls[1].asked) == ("s/", "close_account needs approval")
    guarded = await open_shop(more_tools=["delegate_task"], watchers=[Rule("refund", Verdict.deny)])
    assert [case.changed for case in await replayed(guarded)] == [False, True]
    assert (shop.ran, len(await runtime.sessions())) == (ran, 2)


async def test_jobs_and_direct_calls_are_replayed_unless_their_arguments_were_cut(open_shop):
    runtime = await open_shop(REFUND, "Done.", more_tools=["run_code"])
    session, firings = runtime.session(), []
    now = datetime.now(UTC)
    await session.schedule("Refund A-7.", at=now)
    await session.schedule(script="import ethos\nethos.refund(order='B')", at=now)
    await session.schedule(script="1 / 0", at=now)
    async with runtime.scheduler(on_firing=firings.append):
        await eventually(lambda: len(firings) == 3)
    await runtime.call_tool("refund", {"order": "C"})
    await runtime.call_tool("refund", {"order": "C" * 9000})
    *cases, long = await replayed(runtime)
    assert verdicts(cases) == [[]] * 4
    assert "only the start" in long.skipped
    guarded = await open_shop(more_tools=["run_code"], watchers=[Rule("refund", Verdict.deny)])
    assert sorted(case.changed for case in (await replayed(guarded))[:4]) == [False, True, True, True]


@frozen
class Total:
    amount: int

    def __attrs_post_init__(self):
        if self.amount < 0:
            raise ValueError("It cannot be negative.")


@pytest.mark.parametrize(
    ("replies", "options", "cause"),
    [
        ([LOOK, ProviderError("auth")], {}, "provider"),
        ([["Half", Finish("length")]], {}, "output_limit"),
        ([Finish("refusal")], {}, "refusal"),
        ([" ", " "], {}, "no_answer"),
        ([" ", LOOK, "Done."], {}, None),
        ([ToolCallChunk(name="refund", arguments="{oops"), call("nonesuch"), call("refund"), "Done."], {}, None),
        (["No JSON", '{"amount": -1}', '{"amount": 1}'], {"output": Total}, None),
        (['{"amount": -1}'] * 9, {"output": Total}, "output_misfit"),
    ],
)
async def test_a_turn_that_went_badly_goes_the_same_way(open_shop, replies, options, cause):
    runtime = await open_shop(*replies)
    result = await runtime.session().ask("Go.", **options)
    (case,) = await replayed(runtime)
    assert (verdicts([case]), case.after.cause, result.cause) == ([[]], cause, cause)


async def test_turns_that_cannot_be_replayed_say_why_and_count_as_changed(open_shop, store):
    async def hang(_):
        await asyncio.sleep(60)

    runtime = await open_shop("One.", "Two.", "Three.", hang, hang, store=store)
    await runtime.session("pruned").ask("Old.")
    await runtime.prune(timedelta(0))
    await runtime.session("group").ask("Mine.", sender="ann")
    await runtime.session("group").ask("And mine.", sender="bob")
    await runtime.forget_sender("ann")
    unrecorded = await open_shop("Four.", store=store, config={"sessions": {"record_requests": False}})
    await unrecorded.session().ask("Hi.")
    async with runtime.session().turn("Cancelled.") as turn:
        await eventually(lambda: runtime.store.events(turn=turn.id))
    async with runtime.session().turn("Running.") as turn:
        await eventually(lambda: runtime.store.events(turn=turn.id))
        cases = await replayed(runtime)
    assert [case.changed for case in cases] == [True] * 5
    for case, why in zip(cases, ["erased", "not on record", "not on record", "(cancelled)", "not ended"], strict=True):
        assert why in case.skipped
    with pytest.raises(ConfigError, match="may have been pruned"):
        await replayed(runtime, turn="turn_gone")


async def test_turns_are_chosen_by_every_filter(open_shop):
    runtime = await open_shop("One.", "Two.", ProviderError("auth"))
    one = await runtime.session("a", tenant="acme").ask("Hi.", metadata={"prompt": 1})
    two = await runtime.session("b", personality=clerk(id="other")).ask("Hi.")
    three = await runtime.session("c").ask("Hi.")
    await runtime.session("b").annotate(two.turn, {"rating": "down"})
    await runtime.session("a").rewind(one.turn)
    assert [case.turn for case in await replayed(runtime)] == [one.turn, two.turn, three.turn]
    for filters, wanted in [
        ({"tenant": "acme"}, one),
        ({"session": "b"}, two),
        ({"ran_as": "other"}, two),
        ({"metadata": {"rating": "down"}}, two),
        ({"status": "failed"}, three),
        ({"cause": "provider"}, three),
        ({"since": (await runtime.session_info("c")).created}, three),
    ]:
        assert [(case.turn, case.changed) for case in await replayed(runtime, **filters)] == [(wanted.turn, False)]


async def test_the_rules_on_files_and_hosts_show_though_no_tool_runs(open_runtime, workspace):
    def under(**rules):
        return Personality(id="p", toolset=["write_file", "read_files", "web_extract"], **rules)

    (workspace / "docs").mkdir()
    (workspace / "docs/a.txt").write_text("tea")
    calls = [
        call("write_file", path="docs/b.txt", content="x"),
        call("write_file", path="c.txt", content="x"),
        call("read_files", paths=["docs/a.txt", "../outside.txt"]),
        call("web_extract", url="https://shop.invalid/"),
    ]
    model = ScriptedModel(*(reply for one in calls for reply in (one, "Done.")))
    runtime = await open_runtime(model=model, personality=under(write_roots=["docs"], network_deny=["*.invalid"]))
    for _ in calls:
        await runtime.session().ask("Go.")
    assert verdicts(await replayed(runtime)) == [[]] * 4
    cases = await replayed(runtime, personality=under(write_roots=[], read_roots=[], network_deny=["*"]))
    assert [(case.changed, case.after.calls[0].outcome) for case in cases] == [
        (True, "refused"),
        (False, "refused"),
    ] * 2
    cases = await replayed(runtime, personality=under())
    assert [case.after.calls[0].outcome for case in cases] == ["ran", "new", "ran", "new"]


@pytest.mark.parametrize("verdict", [Verdict.deny, Verdict.ask, Verdict.halt])
@pytest.mark.parametrize("approve", [defer, lambda *_: True, lambda *_: False])
async def test_a_rule_on_files_sees_what_an_edit_would_write(open_shop, workspace, verdict, approve):
    edit = call("edit_file", path="a.txt", old_string="tea", new_string="rum")
    how = {"more_tools": ["edit_file"]}
    guarded = await open_shop(edit, "Done.", watchers=[Rule("write_file", verdict)], **how)
    free = await open_shop(edit, "Done.", **how)
    for runtime, name in ((guarded, "guarded"), (free, "free")):
        (workspace / "a.txt").write_text("tea")
        if (await runtime.session(name).ask("Edit.", approve=approve)).status == "paused":
            await runtime.session(name).resume(True)
    for runtime, own, other in ((guarded, "guarded", "free"), (free, "free", "guarded")):
        assert not any(verdicts(await replayed(runtime, session=own)))
        assert (await replayed(runtime, session=other))[0].differences


@pytest.mark.parametrize("approve", [defer, lambda *_: True, lambda *_: False])
async def test_what_a_file_tool_asked_as_it_ran_is_asked_again(open_shop, workspace, approve):
    (workspace / "big").write_bytes(bytes(2_000_000))
    how = {"more_tools": ["remove"], "config": {"workspace": {"max_undo_mb": 1}}}
    runtime = await open_shop(call("remove", path="big"), "Done.", **how)
    await runtime.session().ask("Remove it.", approve=approve)
    (case,) = await replayed(runtime)
    assert (verdicts([case]), bool(case.after.calls[0].asked)) == ([[]], True)
