"""Ten times the sessions, history, tools or events should cost at most ten times the CPU and memory."""

import asyncio
import gc
import tempfile
import time
import tracemalloc

from ethos_runtime import Runtime, ToolContext, tool
from ethos_runtime.testing import ScriptedModel, call

from ._contestants.driver import trivial_tools
from ._measure import show
from ._model_server import model_server

TEN_TOOLS = [tool(function) for function in trivial_tools()[0]]


async def standard_turn(session):
    assert (await session.ask("Count to ten.")).status == "completed"


async def sessions(open_runtime, size):
    runtime = await open_runtime(TEN_TOOLS)
    return lambda: asyncio.gather(*(standard_turn(runtime.session()) for _ in range(size)))


async def history(open_runtime, size):
    session = (await open_runtime(TEN_TOOLS)).session()
    for number in range(size // 2):
        await session.ask(f"say message {number}, which is of an ordinary length and has a sentence in it")
    return lambda: standard_turn(session)


async def tools(open_runtime, size):
    runtime = await open_runtime([tool(function) for function in trivial_tools(size)[0]])
    return lambda: standard_turn(runtime.session())


async def events(open_runtime, size):
    @tool
    async def chatter(ctx: ToolContext) -> None:
        for number in range(size):
            ctx.progress(f"step {number}")
            await asyncio.sleep(0)

    async def write_and_read():
        session = runtime.session()
        await session.ask("go", model=ScriptedModel(call("chatter"), "done"))
        assert sum([1 async for _ in runtime.events(session=session.id, types=["tool_progress"])]) == size

    runtime = await open_runtime([chatter])
    return write_and_read


async def cpu_ms(work):
    """All of it, and the part outside Python's cycle collector."""
    marks = []
    gc.callbacks.append(lambda *_: marks.append(time.thread_time()))
    start = time.process_time()
    await work()
    total = time.process_time() - start
    gc.callbacks.pop()
    return total * 1000, (total - sum(marks[1::2]) + sum(marks[::2])) * 1000


async def cost(url, prepare, size):
    """CPU, the least of five runs; then the peak of Python memory that one more run adds."""
    opened = []

    async def open_runtime(tools):
        config = {"providers": {"bench": {"base_url": url}}}
        opened.append(await Runtime(model="bench:bench", config=config, home=home, tools=tools).__aenter__())
        return opened[0]

    with tempfile.TemporaryDirectory() as home:
        work = await prepare(open_runtime, size)
        times = [await cpu_ms(work) for _ in range(5)]
        tracemalloc.start()
        await work()
        peak = tracemalloc.get_traced_memory()[1] / 1024
        tracemalloc.stop()
        await opened[0].aclose()
    return *min(times), peak


def main():
    with model_server() as url:
        for prepare, size in ((sessions, 30), (history, 200), (tools, 50), (events, 2000)):
            small, large = (asyncio.run(cost(url, prepare, count)) for count in (size, size * 10))
            label = f"{size * 10:,} against {size:,} {prepare.__name__}, default store"
            show(f"{label}: CPU", large[0], small[0], 10)
            show(f"{label}: CPU outside GC", large[1], small[1])
            show(f"{label}: memory", large[2], small[2], 10, unit="KiB")
