"""A turn that a shutdown or a crash cut off goes on when its key comes again."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from ethos_runtime import Approval, ConfigError, Personality, defer, tool
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel, call


class Workers:
    """Runtimes on one store, with tools and replies that can hang until their runtime is stopped."""

    def __init__(self, open_runtime):
        self._open, self.paid, self.looks, self.is_stuck = open_runtime, [], 0, asyncio.Event()

    async def hang(self, *_):
        self.is_stuck.set()
        await asyncio.Event().wait()

    async def start(self, *replies, hangs_at=None, needs_approval=False, **more):
        @tool(needs_approval=needs_approval, script_safe=True, sequential=True)
        async def refund(order: int, notify: bool = True) -> str:
            """Pay an order back."""
            self.paid.append(order)
            return await self.hang() if order == hangs_at else "Refunded."

        @tool(read_only=True)
        async def look() -> str:
            """Look the order up."""
            self.looks += 1
            return await self.hang() if hangs_at == "look" else "It is broken."

        self.model = ScriptedModel(*replies)
        self.runtime = await self._open(model=self.model, tools=[refund, look], **more)
        return self.runtime.session("ann")

    async def cut_off(self, work, how="shutdown"):
        task = asyncio.ensure_future(work)
        await self.is_stuck.wait()
        self.is_stuck.clear()
        if how == "shutdown":
            await self.runtime.aclose(grace=0)
        elif how == "task":
            task.cancel()
        else:
            await self.runtime.session("ann").cancel()
        with suppress(asyncio.CancelledError):
            return await task


@pytest.fixture
def workers(open_runtime):
    return Workers(open_runtime)


@pytest.mark.parametrize("how", ["shutdown", "task"])
async def test_it_goes_on_from_its_last_step_and_is_answered_once(workers, how):
    session = await workers.start(call("refund", order=7), workers.hang)
    await workers.cut_off(session.ask("Refund it.", key="m1"), how)
    session = await workers.start("It is refunded.")
    result = await session.ask("Refund it.", key="m1")
    assert (result.status, result.text, workers.paid) == ("completed", "It is refunded.", [7])
    assert [message.text for message in workers.model.requests[0].messages] == ["Refund it.", "", "Refunded."]
    first, second = [start async for start in workers.runtime.events(types=["turn_start"])]
    assert second.continues == first.turn
    assert (await session.ask("Refund it.", key="m1")).turn == result.turn


async def test_a_persons_cancel_is_final(workers):
    session = await workers.start(workers.hang)
    await workers.cut_off(session.ask("Refund it.", key="m1"), "person")
    assert (await (await workers.start()).ask("Refund it.", key="m1")).cause == "cancelled"


async def test_a_changing_call_never_runs_again_even_if_the_model_asks(workers):
    session = await workers.start([call("refund", order=7), call("refund", order=8)], hangs_at=7)
    await workers.cut_off(session.ask("Refund both.", key="m1"))
    session = await workers.start(workers.hang)
    await workers.cut_off(session.ask("Refund both.", key="m1"))
    session = await workers.start([call("refund", order=7), call("refund", order=8)], "One is in doubt.")
    assert (await session.ask("Refund both.", key="m1")).status == "completed"
    assert workers.paid == [7, 8]
    told = [reply.text for reply in workers.model.tool_results]
    assert "outcome unknown" in told[0] and "before it ran" in told[1] and "not made again" in told[2]
    notices = [one.message async for one in workers.runtime.events(types=["notice"]) if one.kind == "cut_off"]
    assert notices == ["This was cut off, and may or may not have taken effect: refund."]
    *_, replayed = [case async for case in workers.runtime.replay(replies="recorded")]
    assert (replayed.skipped, replayed.changed) == (None, False)


async def test_a_call_that_only_reads_may_run_again(workers):
    session = await workers.start(call("look"), hangs_at="look")
    await workers.cut_off(session.ask("Look.", key="m1"))
    session = await workers.start(call("look"), "Broken.")
    await session.ask("Look.", key="m1")
    assert (workers.looks, workers.model.tool_results[-1].text) == (2, "It is broken.")


async def test_a_new_script_cannot_repeat_what_the_old_one_did(workers):
    def script(orders):
        return call("run_code", code=f"import ethos\nfor order in {orders}:\n    ethos.call('refund', order=order)")

    more = {"personality": Personality(id="clerk", toolset=["run_code", "refund"]), "sandbox": "embedded"}
    session = await workers.start(script("(1, 2, 3)"), hangs_at=2, **more)
    await workers.cut_off(session.ask("Refund all.", key="m1"))
    session = await workers.start(script("[1, 2, 3]"), "Done.", **more)
    await session.ask("Refund all.", key="m1")
    assert workers.paid == [1, 2, 3]


@pytest.mark.parametrize("hangs_at", [7, None])
async def test_a_resume_goes_on_as_its_asker(workers, hangs_at):
    session = await workers.start(call("refund", order=7), workers.hang, hangs_at=hangs_at, needs_approval=True)
    await session.ask("Refund it.", sender="ann", approve=defer)
    await workers.cut_off(session.resume(True, sender="mo", key="press"))
    session = await workers.start(call("refund", order=8), needs_approval=True)
    (held,) = (await session.resume(True, sender="mo", key="press")).pending
    assert (workers.paid, held.args["order"], held.sender) == ([7], 8, "ann")


async def test_a_resumes_key_never_answers_a_later_pause(workers):
    session = await workers.start(call("refund", order=7), workers.hang, needs_approval=True)
    await session.ask("Refund it.", approve=defer)
    await workers.cut_off(session.resume(True, key="press"))
    session = await workers.start(call("refund", order=8), "Seven is refunded.", needs_approval=True)
    await session.ask("And the other.", approve=defer)
    assert (await session.resume(True, key="press")).text == "Seven is refunded."
    assert workers.paid == [7] and len(await workers.runtime.pending()) == 1


async def test_after_other_messages_the_model_is_told_which_to_finish(workers):
    session = await workers.start(workers.hang)
    await workers.cut_off(session.ask("Where is order 7?", key="m1"))
    session = await workers.start("Hello.", "On its way.")
    await session.ask("Hello?", key="m2")
    await session.ask("Where is order 7?", key="m1")
    assert 'the earlier message "Where is order 7?"' in workers.model.requests[-1].messages[-1].text


@pytest.mark.parametrize("removal", ["rewind", "erasure"])
async def test_one_that_was_taken_out_is_not_brought_back(workers, removal):
    session = await workers.start("Hello.", workers.hang)
    await session.ask("Hello.", sender="bob")
    first = await workers.cut_off(session.ask("Refund it.", key="m1", sender="ann"))
    session = await workers.start()
    await (session.rewind(first.turn) if removal == "rewind" else workers.runtime.forget_sender("ann"))
    assert (await session.ask("Refund it.", key="m1", sender="ann")).turn == first.turn


async def test_the_limits_are_those_of_the_whole_turn(workers):
    limits = {"config": {"limits": {"max_steps": 3}}}
    session = await workers.start(call("look"), call("look"), workers.hang, **limits)
    await workers.cut_off(session.ask("Look.", key="m1"))
    session = await workers.start(call("look"), **limits)
    assert (await session.ask("Look.", key="m1")).cause == "step_limit"


async def test_a_retry_takes_out_every_try(workers):
    session = await workers.start(call("look"), workers.hang)
    await workers.cut_off(session.ask("Look.", key="m1"))
    session = await workers.start("Broken.", "Still broken.")
    await session.ask("Look.", key="m1")
    await session.retry()
    assert [message.text for message in workers.model.requests[-1].messages] == ["Look."]


def support_agent(request):
    """Hands over to billing, which looks, refunds and answers. It decides from the history alone."""
    said = " ".join(message.text for message in request.messages)
    if "refund" not in [spec.name for spec in request.tools]:
        return call("handoff", to="billing")
    if "It is broken." not in said:
        return call("look")
    is_held = said.count('"error":"pending"') > said.count("were dropped")
    return "Dealt with." if is_held else call("refund", order=7)


async def test_a_crash_at_any_write_leaves_one_answer_and_one_refund(workers, monkeypatch):
    monkeypatch.setattr("ethos_runtime.eventlog.journal._LINGER_SECONDS", 0)
    triage = Personality(id="triage", handoffs=["billing"])
    billing = Personality(id="billing", toolset=["look", "refund"])
    await workers.start(needs_approval=True, personality=triage, personalities=[billing])
    runtime, append, writes_left = workers.runtime, type(workers.runtime.store).append, 0

    async def failing(store, lease, batch):
        nonlocal writes_left
        if (writes_left := writes_left - 1) == -1:
            raise StoreError("The process has died.")
        return await append(store, lease, batch)

    async def until_answered(send):
        return result if (result := await send()).cause != "store" else await send()

    async def converse(session):
        workers.paid, workers.model.replies = [], [support_agent] * 20
        paused = await until_answered(lambda: session.ask("Refund it.", key="m1", approve=defer))
        assert [held.tool for held in paused.pending] == ["refund"]
        done = await until_answered(lambda: session.resume(True, turn=paused.turn, key="press"))
        events = [event async for event in runtime.events(session=session.id)]
        assert [event.text for event in events if event.type == "message"] == [done.text] == ["Dealt with."]
        (outcome,) = [event.outcome for event in events if event.type == "pending_end"]
        assert workers.paid == [7] or (outcome, workers.paid) == ("unknown", [])

    monkeypatch.setattr(type(runtime.store), "append", failing)
    for crash_at in itertools.count():
        writes_left = crash_at
        await converse(runtime.session(f"s{crash_at}"))
        if writes_left >= 0:
            break
    assert crash_at > 5


@pytest.mark.parametrize("ending", ["an answer", "a pause"])
async def test_an_ending_that_was_stored_stands_for_the_new_turn(workers, monkeypatch, ending):
    session = await workers.start("Hello." if ending == "an answer" else call("refund", order=7), needs_approval=True)
    with monkeypatch.context() as patch:
        patch.setattr("ethos_runtime.agent.requests.RequestRecorder.finish", workers.hang)
        await workers.cut_off(session.ask("Hello.", key="m1", approve=defer))
    session = await workers.start("Bye.", "Refunded.", needs_approval=True)
    await session.ask("Bye.")
    result = await session.ask("Hello.", key="m1", approve=defer)
    if ending == "a pause":
        assert (await session.resume(True, turn=result.turn)).text == "Refunded."
    else:
        assert result.text == "Hello."
        assert [one.text async for one in workers.runtime.events(types=["message"])] == ["Hello.", "Bye."]


async def test_the_same_call_in_another_form_is_not_made_again(workers):
    session = await workers.start(call("refund", order=7), hangs_at=7)
    await workers.cut_off(session.ask("Refund it.", key="m1"))
    session = await workers.start(call("refund", order="7"), call("refund", order=7, notify=True), "In doubt.")
    await session.ask("Refund it.", key="m1")
    assert workers.paid == [7]


async def test_a_new_delegation_cannot_repeat_what_the_old_one_did(workers):
    more = {"toolset": ["delegate_task", "refund"]}
    refunds = [call("refund", order=order) for order in (1, 2, 3)]
    session = await workers.start(call("delegate_task", task="Refund all."), refunds, hangs_at=2, **more)
    await workers.cut_off(session.ask("Refund all.", key="m1"))
    session = await workers.start(call("delegate_task", task="Refund 1, 2 and 3."), refunds, "Done.", "Done.", **more)
    await session.ask("Refund all.", key="m1")
    assert workers.paid == [1, 2, 3]


async def test_the_model_is_told_that_its_files_were_lost(workers, workspace):
    (workspace / "receipt.txt").write_text("Paid.")
    session = await workers.start(call("send_file", path="receipt.txt"), workers.hang, toolset=["send_file"])
    await workers.cut_off(session.ask("Send it.", key="m1"))
    session = await workers.start(call("send_file", path="receipt.txt"), "Here it is.", toolset=["send_file"])
    assert [file.name for file in (await session.ask("Send it.", key="m1")).attachments] == ["receipt.txt"]
    assert 'lost at a restart: ["receipt.txt"]' in workers.model.requests[0].messages[-1].text


async def test_a_rewind_and_a_fork_go_back_to_the_first_try(workers):
    session = await workers.start(call("look"), workers.hang)
    await workers.cut_off(session.ask("Look.", key="m1"))
    session = await workers.start("Broken.", "Hello.")
    result = await session.ask("Look.", key="m1")
    assert await (await session.fork(result.turn)).messages() == []
    await session.rewind(result.turn)
    await session.ask("Hello.")
    assert [message.text for message in workers.model.requests[-1].messages] == ["Hello."]


async def test_a_resumes_key_is_used_only_by_answers_that_could_run(workers):
    session = await workers.start(call("refund", order=7), "Refunded.", needs_approval=True)
    await session.ask("Refund it.", approve=defer)
    with pytest.raises(ConfigError, match="args cannot be used"):
        await session.resume(Approval(True, args={"order": "many"}), key="press")
    first = await session.resume(Approval(True, args={"order": 8}), key="press")
    for other in (False, Approval(True, args={"order": 9})):
        assert (await session.resume(other, key="press")).cause == "key_reused"
    workers.model.replies = [call("refund", order=1), call("refund", order=2)]
    for text in ("Another.", "And another."):
        await session.ask(text, approve=defer)
    assert (await session.resume(Approval(True, args={"order": 8}), key="press")).turn == first.turn
    assert workers.paid == [8]
