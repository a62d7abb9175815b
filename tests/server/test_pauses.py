"""Deferring, listing and resuming over HTTP."""

import asyncio

import pytest

from ethos_runtime import Deferred, ToolContext, tool
from ethos_runtime.testing import call
from tests.support.serving import TOKEN, USER_TOKEN, path_of, stored, until

DEFER = {"defer": True}


def refunds():
    made = []

    @tool(needs_approval=True, script_safe=True)
    async def refund(ctx: ToolContext, order: int) -> str:
        """Refund."""
        made.append((order, ctx.sender))
        return "inner-receipt"

    return refund, made


def repeat(request):
    return request.messages[-1].text


async def test_a_scripts_refunds_are_listed_and_run_once_when_two_servers_resume_at_once(serve):
    refund, made = refunds()
    arguments = {"tools": [refund], "toolset": ["refund", "run_code"]}
    script = call("run_code", code="for n in range(30): ethos.call('refund', {'order': n})")
    client = await serve(script, "Meanwhile.", **arguments)
    _, paused = await client.post("s", "messages", text="go", sender="ada", tenant="acme", stream=False, defer=True)
    assert paused["status"] == "paused"
    assert [held["args"] for held in paused["pending"]] == [{"order": n} for n in range(30)]
    for path in ("/v1/pending", "/v1/pending?tenant=acme", path_of("s", "pending")):
        assert (await client.json("GET", path, token=USER_TOKEN))[1]["pending"] == paused["pending"]
    assert (await client.json("GET", "/v1/pending?tenant=globex"))[1]["pending"] == []
    assert (await client.turn("s", "Hi", body={"tenant": "acme"}))[-1]["text"] == "Meanwhile."

    others = [await serve("Done.", **arguments) for _ in range(2)]
    ends = await asyncio.gather(*(one.post("s", "resume", answers=True, by="boss", stream=False) for one in others))
    assert [end.get("text") for _, end in ends].count("Done.") == 1
    assert made == [(n, "ada") for n in range(30)]
    assert {event["by"] for event in await client.log(params={"types": "pending_end"})} == {"boss"}
    assert (await client.post("s", "resume", answers=True))[0] == 409

    _, transcript = await client.json("GET", path_of("s", "messages"), token=USER_TOKEN)
    assert [one["text"] for one in transcript["messages"]] == ["go", "Hi", "Meanwhile.", "Done."]


async def test_a_resume_streams_and_is_sent_again_with_its_key(serve):
    refund, made = refunds()
    client = await serve([call("refund", order=1), call("refund", order=2)], repeat, tools=[refund])
    events = await client.turn("s", "go", body=DEFER)
    first, second = [event["call_id"] for event in events if event["type"] == "pending"]

    request = {"json": {"answers": {first: True, second: {"approved": False, "message": "Too late."}}}, "key": "k"}
    async with client.stream("POST", path_of("s", "resume"), **request) as live:
        resumed = await until(live, "turn_end")
    assert resumed[0]["resumes"] == events[0]["turn"]
    assert "Too late." in resumed[-1]["text"]
    async with client.stream("POST", path_of("s", "resume"), **request) as again:
        assert await until(again, "turn_end") == stored(resumed)
    assert made == [(1, None)]


async def test_with_several_pauses_open_a_resume_must_name_its_turn(serve):
    refund, made = refunds()
    client = await serve(call("refund", order=1), call("refund", order=2), "Done.", tools=[refund])
    await client.turn("s", "1", body=DEFER)
    second = (await client.turn("s", "2", body=DEFER))[0]["turn"]
    assert "several open pauses" in (await client.post("s", "resume", answers=True, stream=False))[1]["reason"]
    await client.post("s", "resume", answers=True, turn=second, stream=False)
    assert made == [(2, None)]


@pytest.mark.parametrize(
    ("answer", "told"), [({"result": {"paid": 12}}, "paid"), ({"error": "Declined."}, "Declined.")]
)
async def test_a_webhook_brings_a_deferred_result(serve, answer, told):
    @tool
    async def charge() -> str:
        """Charge."""
        raise Deferred("The bank will call back.")

    client = await serve(call("charge"), repeat, tools=[charge])
    (held,) = (await client.post("s", "messages", text="go", stream=False, defer=True))[1]["pending"]
    assert held["kind"] == "result"
    assert (await client.post("s", "resume", answers={held["call_id"]: {}}))[0] == 400
    assert told in (await client.post("s", "resume", answers={held["call_id"]: answer}, stream=False))[1]["text"]


async def test_a_token_that_may_not_approve_has_no_way_to(serve):
    refund, made = refunds()
    tokens = [{"secret": TOKEN, "approves": False}, {"secret": USER_TOKEN, "audience": "user", "approves": True}]
    client = await serve(call("refund", order=1), "Done.", tools=[refund], settings={"tokens": tokens})
    call_id = (await client.post("s", "messages", text="go", stream=False, defer=True))[1]["pending"][0]["call_id"]

    for answers in (True, {call_id: True}, {call_id: {"approved": True}}):
        assert (await client.post("s", "resume", answers=answers))[0] == 403
    assert (await client.post("s", "approve", call_id=call_id, approved=True))[0] == 403
    assert (await client.post("s", "resume", answers={call_id: {"result": True}}, stream=False))[1][
        "status"
    ] == "failed"
    assert made == []

    client.token = USER_TOKEN
    assert (await client.post("s", "resume", answers=True, stream=False))[1]["text"] == "Done."
