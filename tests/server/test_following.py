import asyncio
import gc
import random
import tracemalloc
from itertools import cycle

from ethos_runtime import ToolContext, tool
from ethos_runtime.events import event_to_dict
from ethos_runtime.testing import call
from tests.support.machine import eventually
from tests.support.serving import never_reading, stored, until

BURST_BYTES = 8_000_000


@tool
async def work(ctx: ToolContext) -> str:
    """Work."""
    for step in range(3):
        ctx.progress(str(step))
        await asyncio.sleep(0.01)
    return "done"


@tool
async def burst(ctx: ToolContext) -> str:
    """Report more than a socket's buffers hold."""
    for _ in range(BURST_BYTES // 2000):
        ctx.progress("x" * 2000)
    return "done"


def call_then_answer(name):
    return lambda request: "All done." if request.messages[-1].role == "tool" else call(name)


async def test_a_follower_that_is_cut_off_again_and_again_during_50_sessions_sees_each_event_once(serve):
    servers = [await serve(*[call_then_answer("work")] * 100, tools=[work]) for _ in range(2)]
    rng, seen, cuts = random.Random(1), [], 0

    async def converse(number):
        return [event for turn in range(2) for event in await servers[(number + turn) % 2].turn(f"s{number}", "go")]

    conversations = asyncio.gather(*map(converse, range(50)))
    for server in cycle(servers):
        last, quota = seen[-1]["cursor"] if seen else None, len(seen) + rng.randrange(1, 100)
        async with server.stream("GET", "/v1/events?follow=true", last=last) as events:
            async for event in events:
                seen.append(event)
                if (finished := sum(one["type"] == "turn_end" for one in seen) == 100) or len(seen) == quota:
                    break
        if finished:
            break
        cuts += 1

    assert cuts > 10
    assert seen == [event_to_dict(event) async for event in servers[0].runtime.events()]
    for number, events in enumerate(await conversations):
        assert stored(events) == [event for event in seen if event["session"] == f"s{number}"]
        assert [event["seq"] for event in stored(events)] == list(range(1, len(stored(events)) + 1))
        assert [event["status"] for event in events if event["type"] == "turn_end"] == ["completed"] * 2


async def test_subscribers_that_never_read_hold_up_no_turn_and_nothing_piles_up_for_them(serve):
    client = await serve(*[call_then_answer("burst")] * 6, tools=[burst], settings={"client_timeout_s": 3600})
    with (
        never_reading(client, "GET /v1/events?follow=true"),
        never_reading(client, "POST /v1/sessions/s/messages", '{"text": "go"}'),
    ):
        await eventually(lambda: client.model.requests)
        assert (await client.post("s", "messages", text="go", stream=False))[1]["status"] == "completed"
        tracemalloc.start()
        try:
            assert (await client.post("s", "messages", text="go", stream=False))[1]["status"] == "completed"
            await eventually(lambda: held_bytes() < BURST_BYTES / 4)
        finally:
            tracemalloc.stop()
        assert client.server.api.streams.open == 2
    await eventually(lambda: client.server.api.streams.open == 0)


def held_bytes():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


async def test_a_subscriber_that_never_reads_is_cut_off_in_the_end(serve):
    client = await serve(call("burst"), "Done.", tools=[burst], settings={"client_timeout_s": 0.5})
    with never_reading(client, "GET /v1/events?follow=true"):
        await eventually(lambda: client.server.api.streams.open == 1)
        await client.runtime.session("s").ask("go")
        await eventually(lambda: client.server.api.streams.open == 0)


async def test_a_follower_gets_only_its_session_and_types_and_last_event_id_outranks_after(serve):
    client = await serve("One.", "Two.", "Three.")
    async with client.stream("GET", "/v1/sessions/a/events?follow=true&types=message") as events:
        ends = [(await client.turn(session, "go"))[-1] for session in "aba"]
        assert [(await until(events, "message"))[0]["text"] for _ in range(2)] == ["One.", "Three."]
    resumed = await client.log(params={"types": "turn_end", "after": ends[0]["cursor"]}, last=ends[1]["cursor"])
    assert resumed == ends[2:]


async def test_a_quiet_stream_sends_comments_to_stay_open(serve):
    client = await serve(settings={"keep_alive_s": 0.01})
    async with client.request("GET", "/v1/events?follow=true") as response:
        assert await response.content.readline() == b": keep-alive\n"
