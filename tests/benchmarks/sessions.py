"""What a long session costs per turn, and what finished sessions leave in memory. Default settings, SQLite."""

import asyncio
import gc
import tempfile
import time
import tracemalloc

from ethos_runtime import Runtime, tool
from ethos_runtime.providers import Finish, ModelInfo, TextChunk, ToolCallChunk

from ._measure import show

SPAN = 100


@tool(read_only=True)
async def look() -> str:
    """Look something up."""
    return "a line of a result\n" * 20


class Talker:
    """One call and one answer a turn. It names no window, so the assumed one holds."""

    name, default_model = "talker", "model"

    def info(self, model):
        return ModelInfo()

    async def stream(self, request):
        if request.tools and request.messages[-1].role == "user":
            yield ToolCallChunk(name="look", arguments={})
        else:
            yield TextChunk("An answer of ordinary length. " * 10)
        yield Finish()


async def cpu_per_turn(session, turns):
    start = time.process_time()
    for _ in range(turns):
        assert (await session.ask("A question of ordinary length. " * 3)).status == "completed"
    return (time.process_time() - start) * 1000 / turns


async def long_session(runtime):
    """The two spans are measured in turns, so that a slow moment of the machine is not one's alone."""
    young, old = runtime.session("young"), runtime.session("old")
    await cpu_per_turn(young, 200 - SPAN // 2)
    overall = await cpu_per_turn(old, 2000 - SPAN)
    rounds = [(await cpu_per_turn(young, 10), await cpu_per_turn(old, 10)) for _ in range(SPAN // 10)]
    early, late = (sum(times) / len(times) for times in zip(*rounds, strict=True))
    compactions = [event async for event in runtime.events(session="old", types=["notice"])]
    show("CPU per turn around turn 200", early)
    show("CPU per turn up to turn 2,000", late, early, 1.1)
    show(f"CPU per turn throughout, with {len(compactions)} compactions", overall, early)


async def many_sessions(runtime):
    async def held_after(sessions):
        for _ in range(sessions // 50):
            await asyncio.gather(*(cpu_per_turn(runtime.session(), 1) for _ in range(50)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / 2**20

    tracemalloc.start()
    early = await held_after(1000)
    show("Python memory held after 1,000 finished sessions", early, unit="MB")
    show("Python memory held after 10,000", await held_after(9000), early, 1.1, unit="MB")
    tracemalloc.stop()


async def run(part):
    with tempfile.TemporaryDirectory() as home:
        async with Runtime(model=Talker(), tools=[look], home=home, workspace=home) as runtime:
            await part(runtime)


def main():
    asyncio.run(run(long_session))
    asyncio.run(run(many_sessions))
