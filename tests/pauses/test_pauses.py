"""Holding direct calls, and answering them later."""

import asyncio
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest

from ethos_runtime import (
    Approval,
    ConfigError,
    Deferred,
    ToolError,
    Verdict,
    defer,
    tool,
)
from ethos_runtime.events import event_schema, event_to_dict
from ethos_runtime.testing import call
from tests.support.crashes import assert_valid_history, assert_whole_log
from tests.support.turns import events_of, of_type


def refunds(*orders):
    return [call("refund", order=order) for order in orders]


def told(model):
    return model.requests[-1].messages[-1].text


def outcomes(events):
    return [end.outcome for end in of_type(events, "pending_end")]


async def test_a_held_call_waits_through_other_messages_and_runs_as_its_own_sender(open_shop, done):
    first, model = await open_shop(refunds(1), "We open at nine.")
    paused = await first.session("s", tenant="t").ask("refund 1", approve=defer, sender="ada")
    assert paused.status == "paused"
    (held,) = paused.pending
    assert held.args == {"order": 1, "note": ""}
    assert held.reason == "refund needs approval"
    assert held.expires > datetime.now(UTC) + timedelta(days=6)
    assert await first.pending(tenant="t") == [held]
    assert await first.pending(tenant="other") == []
    assert (await first.session("s", tenant="t").ask("When do you open?", sender="bob")).status == "completed"
    assert "has not run" in model.tool_results[0].text
    assert done == []

    second, model = await open_shop("Refunded.")
    session = second.session("s", tenant="t")
    events, result = await events_of(session.turn(resume=True, sender="boss"))
    assert result.text == "Refunded."
    assert done == ["refund 1 as ada"]
    assert events[0].resumes == paused.turn
    assert of_type(events, "pending_end")[0].by == "boss"
    assert 'ran. "refunded 1"' in told(model)
    assert_valid_history(model.requests[-1].messages)

    assert (await session.resume(True)).reason.startswith("There is no open pause")
    assert len(done) == 1
    log = [event async for event in second.events(session="s")]
    assert_whole_log(log)
    validator = jsonschema.Draft202012Validator(event_schema())
    for event in log:
        validator.validate(event_to_dict(event))


@pytest.mark.parametrize(
    ("orders", "answers", "expected"),
    [
        ((1, 2, 3), (True, False, True), ["ran", "denied", "not_run"]),
        ((1, -1, 3), [True] * 3, ["ran", "failed", "not_run"]),
    ],
)
async def test_nothing_runs_after_a_denial_or_a_failure(open_shop, done, orders, answers, expected):
    runtime, model = await open_shop(refunds(*orders), "ok")
    paused = await runtime.session("s").ask("go", approve=defer)
    by_id = {
        held.call_id: Approval(yes, message="Too much.") for held, yes in zip(paused.pending, answers, strict=True)
    }
    events, _ = await events_of(runtime.session("s").turn(resume=by_id))
    assert outcomes(events) == expected
    assert done == ["refund 1"]
    assert ("Too much." if False in answers else "no such order") in told(model)
    assert "1 not run" in of_type(events, "notice")[0].message


async def test_unanswered_calls_stay_held_and_keep_their_order(open_shop, done):
    class SlowForTheFirst:
        async def before_call(self, call):
            await asyncio.sleep(0.02 if call.args["order"] == 1 else 0)

    runtime, model = await open_shop(refunds(1, 2, 3), "ok", watchers=[SlowForTheFirst()])
    session = runtime.session("s")
    one, two, three = (held.call_id for held in (await session.ask("go", approve=defer)).pending)
    partly = await session.resume({one: True, three: True})
    assert partly.status == "paused"
    assert [held.state for held in partly.pending] == ["waiting", "approved"]
    assert done == ["refund 1"]
    assert (await session.resume({one: True, two: True}, turn=partly.turn)).status == "completed"
    assert done == ["refund 1", "refund 2", "refund 3"]
    assert len(model.requests) == 2


async def test_answers_that_do_not_fit_raise_and_change_nothing(open_shop, done):
    runtime, _ = await open_shop(refunds(1), refunds(2), "ok")
    session = runtime.session("s")
    first, second = [await session.ask("go", approve=defer) for _ in range(2)]
    held = first.pending[0].call_id
    with pytest.raises(ConfigError, match="several open pauses"):
        await session.resume(True)
    with pytest.raises(ConfigError, match="was given a str"):
        await session.resume({held: "no"}, turn=first.turn)
    with pytest.raises(ConfigError, match="has no call 'typo'"):
        await session.resume({held: True, "typo": True}, turn=first.turn)
    with pytest.raises(TypeError, match="answers"):
        await session.resume("yes")
    assert (await runtime.session("s", tenant="other").resume(True, turn=first.turn)).status == "failed"
    await session.resume(True, turn=second.turn)
    assert done == ["refund 2"]
    assert await runtime.pending() == list(first.pending)


async def test_an_answer_sent_twice_does_not_approve_the_next_pause(open_shop, done):
    runtime, _ = await open_shop(refunds(1), refunds(2))
    session = runtime.session("s")
    await session.ask("go", approve=defer)
    results = await asyncio.gather(session.resume(True), session.resume(True))
    assert sorted(result.status for result in results) == ["failed", "paused"]
    assert done == ["refund 1"]


@pytest.mark.parametrize("answer", [{"words": 12}, ToolError("jam", "Paper jam.")])
async def test_a_deferred_tool_gets_its_result_later_and_runs_once(open_shop, done, answer):
    runtime, model = await open_shop(call("scan", page=1), "ok")
    session = runtime.session("s")
    (held,) = (await session.ask("go")).pending
    assert held.kind == "result"
    assert (await session.resume(True)).status == "paused"
    assert (await session.resume({held.call_id: answer})).status == "completed"
    assert ("Paper jam." if isinstance(answer, ToolError) else '\\"words\\":12') in told(model)
    assert done == ["scan 1"]


async def test_an_approved_call_may_defer_its_result(open_shop, done):
    @tool(needs_approval=True)
    def wire() -> str:
        done.append("wire")
        raise Deferred("the bank will confirm")

    runtime, model = await open_shop(call("wire"), "ok", tools=[wire], rules={"toolset": ["wire"]})
    session = runtime.session("s")
    await session.ask("go", approve=defer)
    (held,) = (await session.resume(True)).pending
    assert held.reason == "the bank will confirm"
    await session.resume({held.call_id: "confirmed"})
    assert "confirmed" in told(model)
    assert done == ["wire"]


@pytest.mark.parametrize("noticed_by", ["resume", "message"])
async def test_an_expired_pause_is_a_denial(open_shop, done, noticed_by):
    runtime, model = await open_shop(refunds(1), "ok", config={"limits": {"pause_timeout_s": 0.01}})
    session = runtime.session("s")
    await session.ask("go", approve=defer)
    await asyncio.sleep(0.02)
    assert await runtime.pending() == []
    events, _ = await events_of(session.turn(resume=True) if noticed_by == "resume" else session.turn("Well?"))
    assert outcomes(events) == ["expired"]
    assert any("counts as a denial" in message.text for message in model.requests[-1].messages)
    assert await runtime.store.records("pause") == []
    assert done == []


async def test_exactly_the_held_arguments_run_once_whatever_middleware_does(open_shop, done):
    class DoublesAndRepeats:
        def on_call(self, call):
            return {"order": call.args["order"] * 2}

        async def around_call(self, call, proceed):
            await proceed()
            return await proceed()

    runtime, _ = await open_shop(refunds(5), "ok", middleware=[DoublesAndRepeats()])
    assert (await runtime.session("s").ask("go", approve=defer)).pending[0].args["order"] == 10
    await runtime.session("s").resume(True)
    assert done == ["refund 10"]


class Says:
    def __init__(self, verdict):
        self.before_call = lambda call: verdict


@pytest.mark.parametrize(
    ("today", "runs"),
    [
        ({"watchers": [Says(Verdict.ask("a large sum"))]}, True),
        ({"watchers": [Says(Verdict.deny("the till is closed"))]}, False),
        ({"rules": {"deny_rules": ["refund"]}}, False),
        ({"rules": {"toolset": ["email"]}}, False),
    ],
)
async def test_todays_guards_may_refuse_but_nobody_is_asked_twice(open_shop, done, today, runs):
    first, _ = await open_shop(refunds(1))
    await first.session("s").ask("go", approve=defer)
    second, _ = await open_shop("ok", **today)
    assert (await second.session("s").resume(True)).status == "completed"
    assert bool(done) == runs


async def test_a_resume_never_gains_rights(open_shop, done, workspace, tmp_path):
    (workspace / "open").mkdir()
    narrow = {"toolset": ["refund", "write_file"], "write_roots": ["open"]}
    first, _ = await open_shop(refunds(1), rules=narrow)
    await first.session("s").ask("go", approve=defer)
    tries = [call("email", to="x"), *(call("write_file", path=path, content="x") for path in ("top", "open/a"))]
    second, model = await open_shop(tries, "ok", workspace=tmp_path)
    await second.session("s").resume(True)
    assert [reply.is_error for reply in model.tool_results[1:]] == [True, True, False]
    assert (workspace / "open/a").exists()
    assert done == ["refund 1"]


async def test_a_worker_without_the_personality_refuses_and_the_pause_stays(open_shop, done):
    first, _ = await open_shop(refunds(1))
    await first.session("s").ask("go", approve=defer)
    second, _ = await open_shop(rules={"id": "admin"})
    assert "personality 'shop'" in (await second.session("s").resume(True)).detail
    assert len(await second.pending()) == 1
    assert done == []


async def test_a_cancelled_resume_reports_the_running_call_as_unknown(open_shop, done):
    @tool(needs_approval=True)
    async def slow() -> str:
        session.cancel()
        await asyncio.sleep(60)

    runtime, model = await open_shop(
        [call("slow"), *refunds(1)], "ok", tools=[slow], rules={"toolset": ["slow", "refund"]}
    )
    session = runtime.session("s")
    await session.ask("go", approve=defer)
    events, result = await events_of(session.turn(resume=True))
    assert result.status == "cancelled"
    assert outcomes(events) == ["unknown"]
    await session.resume(True)
    assert "not run" in told(model)
    assert done == []


async def test_a_turn_that_does_not_reach_its_pause_holds_nothing_and_says_so(open_shop):
    runtime, model = await open_shop(refunds(1, 2), "ok", rules={"max_tool_calls_per_turn": 1})
    assert (await runtime.session("s").ask("go", approve=defer)).status == "halted"
    assert await runtime.pending() == []
    await runtime.session("s").ask("Well?")
    assert "nothing is held" in model.requests[-1].messages[-2].text


async def test_a_known_secret_is_refused_and_not_held(open_shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-hunter2")
    runtime, _ = await open_shop()
    result = await runtime.call_tool("refund", {"order": 1, "note": "hunter2-hunter2"}, approve=defer)
    assert result.code == "cannot_hold"
    assert await runtime.pending() == []


async def test_a_message_delivered_again_gives_the_same_pause(open_shop):
    runtime, _ = await open_shop(refunds(1))
    first, again = [await runtime.session("s").ask("go", approve=defer, key="m1") for _ in range(2)]
    assert again.status == "paused"
    assert again.pending == first.pending


async def test_the_outcome_names_its_call_after_a_summary(open_shop, done):
    runtime, model = await open_shop(refunds(41), "They asked for a refund.", "ok")
    session = runtime.session("s")
    await session.ask("go " * 2000, approve=defer)
    await session.compact()
    await session.resume(True)
    assert model.tool_results == []
    assert 'refund {"order":41' in told(model)
    assert_valid_history(model.requests[-1].messages)


@pytest.mark.parametrize("toolset_today", [["refund", "delegate_task"], ["delegate_task"]])
async def test_a_delegated_turns_call_is_held_by_its_parent(open_shop, done, toolset_today):
    first, model = await open_shop(
        call("delegate_task", task="refund"), refunds(1), rules={"toolset": ["refund", "delegate_task"]}
    )
    (held,) = (await first.session("s").ask("go", approve=defer, sender="ada")).pending
    assert held.session == "s"
    second, model = await open_shop("ok", rules={"toolset": toolset_today})
    assert (await second.session("s").resume({held.call_id: True})).status == "completed"
    assert '"pending"' in model.tool_results[0].text
    assert done == (["refund 1 as ada"] if "refund" in toolset_today else [])


async def test_forgetting_a_sender_takes_their_pause_and_leaves_others(open_shop, done, home):
    runtime, _ = await open_shop(call("refund", order=1, note="zanzibar"), refunds(2), "ok")
    session = runtime.session("s")
    for sender in ("ada", "bob"):
        await session.ask("go", approve=defer, sender=sender)
    await runtime.forget_sender("ada")
    assert not any(b"zanzibar" in path.read_bytes() for path in home.glob("sessions.db*"))
    await session.resume(True)
    assert done == ["refund 2 as bob"]


async def test_pruning_spares_an_open_pause_but_not_an_expired_one(open_shop):
    lasting, _ = await open_shop(refunds(1))
    brief, _ = await open_shop(refunds(1), config={"limits": {"pause_timeout_s": 0.001}})
    await lasting.session("open").ask("go", approve=defer)
    await brief.session("expired").ask("go", approve=defer)
    await asyncio.sleep(0.01)
    await lasting.prune(timedelta(0))
    assert [info.id for info in await lasting.sessions()] == ["open"]
