import asyncio
import base64

import aiohttp
import pytest

from ethos_runtime import ToolContext, tool
from ethos_runtime.events import event_to_dict
from ethos_runtime.providers import Image
from ethos_runtime.store import StoreError
from ethos_runtime.testing import call
from tests.support.machine import eventually
from tests.support.serving import path_of, stored, until


def gate():
    """A tool that runs until the event is set."""
    opened = asyncio.Event()

    @tool
    async def hold() -> str:
        """Wait."""
        await opened.wait()
        return "released"

    return hold, opened


def gated_ship():
    shipped = []

    @tool(needs_approval=True)
    async def ship() -> str:
        """Ship it."""
        shipped.append(True)
        return "shipped"

    return ship, shipped


async def test_a_turn_streams_its_deltas_in_order_among_stored_events_that_have_their_cursors(serve):
    hold, opened = gate()
    opened.set()
    client = await serve(["Let me look.", call("hold")], "It is\u2028done now.", tools=[hold])

    events = await client.turn("a/b {ü}?", "go", body={"sender": "u1"})

    assert [event["text"] if event["type"] == "text_delta" else event["type"] for event in events] == [
        *("turn_start", "Let", " me", " look.", "usage", "message", "tool_start", "tool_end"),
        *("It", " is", "\u2028done", " now.", "usage", "message", "turn_end"),
    ]
    assert events[0]["sender"] == "u1"
    assert stored(events) == [event_to_dict(event) async for event in client.runtime.events(session="a/b {ü}?")]


async def test_a_client_that_reads_far_behind_loses_only_deltas(serve):
    @tool
    async def chatter(ctx: ToolContext) -> str:
        """Talk."""
        for number in range(2500):
            ctx.progress(str(number))
        return "done"

    client = await serve(["Early words.", call("chatter")], "Late words.", tools=[chatter])
    events = await client.turn("s", "go")
    assert stored(events) == await client.log("s")
    assert len(stored(events)) > 2500


async def test_a_dropped_client_does_not_cancel_its_turn_and_resumes_at_another_server(serve):
    hold, opened = gate()
    client, other = await serve(call("hold"), "Finished.", tools=[hold]), await serve()
    async with client.message("s", "go") as events:
        seen = await until(events, "tool_start")
    await eventually(lambda: client.server.api.streams.open == 0)

    async with other.stream("GET", "/v1/sessions/s/events?follow=true", last=seen[-1]["cursor"]) as events:
        opened.set()
        seen += await until(events, "turn_end")

    assert seen[-1]["status"] == "completed"
    assert seen[-1]["text"] == "Finished."
    assert stored(seen) == await client.log("s")


async def test_a_message_sent_again_with_its_key_replays_the_first_turn_and_runs_nothing(serve):
    client, other = await serve("Once."), await serve()
    first = stored(await client.turn("s", "go", key="m1"))

    assert await client.turn("s", "go", key="m1") == first
    assert await other.turn("s", "go", key="m1", last=first[1]["cursor"]) == first[2:]
    assert await other.turn("s", "go", key="m1", last=first[-1]["cursor"]) == []
    _, result = await other.json("POST", path_of("s", "messages"), json={"text": "go", "stream": False}, key="m1")
    assert result["turn"] == first[0]["turn"]
    assert result["text"] == "Once."
    assert len(client.model.requests) == 1
    assert other.model.requests == []


async def test_a_message_sent_again_while_its_turn_is_still_queued_sees_that_turn_s_approval(serve):
    (hold, opened), (ship, shipped) = gate(), gated_ship()
    client = await serve(call("hold"), "First.", call("ship"), "Second.", tools=[hold, ship])
    other = await serve()
    async with client.message("s", "first") as ahead:
        await until(ahead, "tool_start")
        async with client.message("s", "second", key="m2"):
            pass
    async with client.message("s", "second", key="m2") as events:
        opened.set()
        seen = await until(events, "approval_request")
        await other.post("s", "approve", call_id=seen[-1]["call_id"], approved=True)
        seen += [event async for event in events]

    assert seen[0]["text"] == "second"
    assert seen[-1]["text"] == "Second."
    assert shipped == [True]
    assert seen == [event for event in await client.log("s") if event["turn"] == seen[0]["turn"]]


async def test_a_client_that_keeps_reconnecting_does_not_fill_its_session_s_queue(serve):
    hold, _ = gate()
    client = await serve(call("hold"), tools=[hold], config={"sessions": {"max_queued_turns": 1}})
    for _ in range(4):
        async with client.message("s", "go", key="m1") as events:
            await until(events, "tool_start")
        await eventually(lambda: client.server.api.streams.open == 0 and len(client.server.api.turns) == 1)


async def test_a_server_that_shuts_down_does_not_report_another_s_turn_as_cancelled(serve):
    hold, opened = gate()
    client, closing = await serve(call("hold"), "Done.", tools=[hold]), await serve()
    async with client.message("s", "go", key="m1") as first:
        await until(first, "tool_start")
        body = {"text": "go", "stream": False}
        waiting = asyncio.create_task(closing.json("POST", path_of("s", "messages"), json=body, key="m1"))
        async with closing.message("s", "go", key="m1") as repeated:
            await until(repeated, "tool_start")
            await eventually(lambda: len(closing.server.api.turns) == 2)
            await closing.server.api.turns.drain(0)
            with pytest.raises(aiohttp.ClientError):
                await until(repeated, "turn_end")
        assert (await waiting)[0] == 503
        opened.set()
        assert (await until(first, "turn_end"))[-1]["status"] == "completed"


async def test_a_question_and_a_delegated_turn_s_approval_are_answered_in_the_session_that_was_posted_to(serve):
    ship, shipped = gated_ship()
    replies = call("clarify", question="Which?"), call("delegate_task", task="Ship."), call("ship"), "Sent.", "Done."
    client = await serve(*replies, tools=[ship], toolset=["clarify", "delegate_task", "ship"])
    other = await serve()
    async with client.message("s", "go", body={"tenant": "acme"}) as events:
        question = (await until(events, "question"))[-1]["call_id"]
        assert (await other.post("s", "approve", call_id=question, approved=True))[0] == 409
        assert (await other.post("s", "answer", call_id=question, text="The blue one"))[0] == 200
        approval = (await until(events, "approval_request"))[-1]["call_id"]
        assert (await other.post("s", "approve", call_id=approval, approved=True))[0] == 200
        assert (await until(events, "turn_end"))[-1]["text"] == "Done."

    assert client.model.tool_results[0].text == "The blue one"
    assert shipped == [True]


async def test_an_approval_is_answered_once_from_any_server(serve):
    ship, shipped = gated_ship()
    client, other = await serve(call("ship"), call("ship"), "Done.", tools=[ship]), await serve()
    async with client.message("s", "go") as events:
        first = (await until(events, "approval_request"))[-1]["call_id"]
        assert (await other.post("s", "answer", call_id=first, text="yes"))[0] == 409
        assert (await other.post("s", "approve", call_id="another", approved=True))[0] == 409
        assert (await other.post("s", "approve", call_id=first, approved=False, message="not today"))[0] == 200

        second = (await until(events, "approval_request"))[-1]["call_id"]
        assert (await other.post("s", "approve", call_id=first, approved=True))[0] == 409
        assert shipped == []
        assert (await other.post("s", "approve", call_id=second, approved=True, by="u1"))[0] == 200
        assert (await until(events, "approval_result"))[-1]["by"] == "u1"
        await until(events, "turn_end")

    assert shipped == [True]
    assert "not today" in client.model.tool_results[0].text


async def test_steer_and_cancel_reach_the_turn_from_any_server(serve):
    hold, opened = gate()
    client = await serve(call("hold"), lambda _: asyncio.Future(), tools=[hold])
    other = await serve()
    async with client.message("s", "go") as events:
        await until(events, "tool_start")
        assert await other.post("s", "steer", text="in French", sender="u2") == (200, {"status": "ok"})
        assert (await until(events, "steer"))[-1]["sender"] == "u2"
        opened.set()
        await eventually(lambda: len(client.model.requests) == 2)
        assert (await other.post("s", "cancel"))[0] == 200
        assert (await until(events, "turn_end"))[-1]["status"] == "cancelled"

    assert "in French" in client.model.requests[-1].messages[-1].text
    assert (await other.post("s", "cancel"))[1]["error"] == "not_waiting"
    assert (await other.post("s", "steer", text="late"))[0] == 409


async def test_images_go_in_and_files_come_out(serve):
    @tool
    async def chart(ctx: ToolContext) -> str:
        """Draw."""
        ctx.attach(b"\x00\xff", "image/png", "chart.png")
        return "sent"

    client = await serve(call("chart"), "Here.", call("chart"), "Again.", tools=[chart])
    photo = {"media_type": "image/jpeg", "data": base64.b64encode(b"\xff\xd8").decode()}
    file = {"media_type": "image/png", "data": "AP8=", "name": "chart.png"}

    events = await client.turn("s", "", body={"attachments": [photo]})
    _, result = await client.post("s", "messages", text="more", stream=False)

    assert Image(data=b"\xff\xd8", media_type="image/jpeg") in client.model.requests[0].messages[0].parts
    assert events[-2].items() >= {"type": "file", "session": "s", **file}.items()
    assert result["status"] == "completed"
    assert result["text"] == "Again."
    assert result["files"] == [file]


async def test_a_turn_whose_writes_fail_still_ends_its_stream_with_the_cause(serve, monkeypatch):
    async def full(*_):
        raise StoreError("The disk is full.")

    client = await serve("Hello.")
    monkeypatch.setattr(client.runtime.store, "append", full)
    events = await client.turn("s", "go")
    assert events[-1]["type"] == "turn_end"
    assert events[-1]["status"] == "failed"
    assert events[-1]["cause"] == "store"
    assert not any("cursor" in event for event in events)


async def test_sessions_are_listed_latest_first_and_by_tenant(serve):
    client = await serve("One.", "Two.")
    await client.turn("a", "go", body={"tenant": "acme"})
    await client.turn("b", "go")

    async def listed(query):
        return [(one["id"], one["tenant"]) for one in (await client.json("GET", f"/v1/sessions{query}"))[1]["sessions"]]

    assert await listed("") == [("b", None), ("a", "acme")]
    assert await listed("?limit=1") == [("b", None)]
    assert await listed("?tenant=acme") == [("a", "acme")]
