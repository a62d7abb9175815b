import asyncio
import gc
import signal
import tracemalloc

from ethos_runtime import hookimpl
from ethos_runtime.events import Event, event_to_dict
from ethos_runtime.testing import ScriptedModel
from tests.support.followers import Talker, echo, follow_through_kills, follower


def events_in_memory():
    gc.collect()
    return sum(issubclass(type(thing), Event) for thing in gc.get_objects())


async def test_a_follower_killed_during_fifty_sessions_sees_every_event_once(open_runtime):
    runtime = await open_runtime(model=(model := Talker()), tools=[echo])
    seen = await follow_through_kills(runtime, model, sessions=50, kills=2, seed=1)
    assert len(seen) >= 50 * 2 * 9
    assert seen == [event_to_dict(event) async for event in runtime.events()]


async def test_a_narrow_follower_gets_what_comes_after_a_run_of_events_that_it_skips(open_runtime):
    runtime = await open_runtime(model=Talker(), tools=[echo])
    events = runtime.events(session="mine", types=["turn_end"], follow=True)
    for _ in range(3):
        waiting = asyncio.ensure_future(anext(events))
        await runtime.session("other").ask("Go")
        result = await runtime.session("mine").ask("Go")
        assert (await waiting).turn == result.turn
    await events.aclose()


async def test_a_reader_that_stalls_among_large_events_holds_few_of_them(open_runtime):
    texts = [f"{number} " + "x" * (100_000 if 20 <= number < 50 else 1) for number in range(60)]
    runtime = await open_runtime(model=ScriptedModel(*"k" * 60), tools=[])
    for text in texts:
        await runtime.session().ask(text)
    seen, held = [], 0
    tracemalloc.start()
    try:
        async for event in runtime.events(types=["turn_start"]):
            seen.append(event.text == texts[len(seen)])
            await runtime.store.head()  # the store's thread lets go of its last result
            held = max(held, tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert seen == [True] * 60
    assert held < 1_000_000


async def test_subscribers_that_never_read_hold_up_no_turn_and_no_events(open_runtime, home):
    class Stuck:
        released = asyncio.Event()

        @hookimpl
        def ethos_sinks(self):
            return [self]

        async def write(self, events):
            await self.released.wait()

    runtime = await open_runtime(model=Talker(calls=200, deltas=30_000), tools=[echo], plugins=[Stuck()])
    await runtime.call_tool("echo", {"text": "first"})
    stored = runtime.events(follow=True)
    await anext(stored)
    async with follower(home) as process:
        await process.stdout.readline()
        before = events_in_memory()
        async with runtime.session("s").turn("Go") as turn:
            live = turn.events()
            first = await anext(live)
            assert (await turn.wait()).status == "completed"
            assert events_in_memory() - before < 3000
            caught_up = [first.seq] + [event.seq async for event in live if event.seq]
        process.send_signal(signal.SIGINT)
        await process.stdout.read()
        assert await process.wait() == 0

    assert caught_up == [event.seq async for event in runtime.events(session="s")]
    assert len(caught_up) > 400
    Stuck.released.set()
    await stored.aclose()
