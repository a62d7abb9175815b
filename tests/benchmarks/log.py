"""What readers of the log cost a turn, and whether a follower that keeps being killed misses anything."""

import asyncio
import gc
import tempfile
import tracemalloc
from contextlib import AsyncExitStack
from pathlib import Path

from ethos_runtime import Runtime
from ethos_runtime.events import event_to_dict
from tests.support.followers import Talker, echo, follow_through_kills, follower

from ._measure import median_ms, show


async def _kills(home):
    async with Runtime(model=(model := Talker()), tools=[echo], home=home) as runtime:
        seen = await follow_through_kills(runtime, model, sessions=50, kills=20, seed=2)
        assert seen == [event_to_dict(event) async for event in runtime.events()]
    print(f"A follower killed 20 times during 50 sessions saw each of {len(seen):,} events once.")


async def _cost(home, *, idle_readers):
    """A turn's time, and the memory that is held after 20 more."""
    async with AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(Runtime(model=Talker(100, 10_000), tools=[echo], home=home))
        await runtime.call_tool("echo", {"text": "first"})
        if idle_readers:
            await (await stack.enter_async_context(follower(home))).stdout.readline()
            await anext(stored := runtime.events(follow=True))
            stack.push_async_callback(stored.aclose)

        async def one_turn():
            async with runtime.session().turn("Go") as turn:
                if idle_readers:
                    await anext(live := turn.events())
                assert (await turn.wait()).status == "completed"
                if idle_readers:
                    await live.aclose()

        milliseconds = await median_ms(one_turn, 15)
        tracemalloc.start()
        for _ in range(20):
            await one_turn()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return milliseconds, held / 1000


def main():
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(_kills(Path(folder, "kills")))
        time, memory = asyncio.run(_cost(Path(folder, "alone"), idle_readers=False))
        idle_time, idle_memory = asyncio.run(_cost(Path(folder, "idle"), idle_readers=True))
    show("A turn of 100 calls and 10,000 deltas, with no reader", time)
    show("  with three readers that never read", idle_time, time, 1.2)
    show("Memory held after 20 such turns, with no reader", memory, unit="kB")
    show("  with three readers that never read", idle_memory, memory, 1.2, unit="kB")
