"""Ten times as much of anything should cost at most ten times the CPU and memory."""

import asyncio
import cProfile
import gc
import statistics
import tempfile
import time
import tracemalloc
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime
from pathlib import Path

from ethos_runtime import Personality, Runtime, ToolContext, defer, tool
from ethos_runtime.testing import ScriptedModel, call

from ._contestants.driver import trivial_tools
from ._measure import show
from ._model_server import model_server

ROUNDS = 3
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


async def files(open_runtime, size):
    """One script lists them and reads each. The sandbox's own CPU is not counted."""

    async def read_all():
        code = "from pathlib import Path\nprint(sum([len(path.read_text()) for path in Path('tree').iterdir()]))"
        assert (result := await runtime.run_script(code)).text == str(2048 * size), result.text

    runtime = await open_runtime([], personality=Personality(id="bench", toolset=["read_file", "list_dir", "run_code"]))
    (tree := Path(runtime.workspace, "tree")).mkdir()
    for number in range(size):
        (tree / f"{number}.txt").write_text("x" * 2048)
    return read_all


async def paused_turns(open_runtime, size):
    """Each session pauses a call. Then all are listed, and each is resumed."""

    @tool(needs_approval=True)
    async def refund() -> str:
        return "refunded"

    async def pause_and_resume():
        for number in range(size):
            await runtime.call_tool("refund", {}, session=f"s{number}", approve=defer)
        assert len(await runtime.pending()) == size
        for number in range(size):
            await runtime.session(f"s{number}").resume(True)
        assert not await runtime.pending()

    runtime = await open_runtime([refund])
    return pause_and_resume


async def schedules(open_runtime, size):
    """Each session gets a job that is due, and one scheduler fires them all."""

    async def schedule_and_fire():
        for _ in range(size):
            await runtime.session().schedule("say hello", at=datetime.now(UTC))
        fired = asyncio.Queue()
        async with runtime.scheduler(on_firing=fired.put):
            for _ in range(size):
                assert (firing := await fired.get()).result.text == "hello", firing

    runtime = await open_runtime([])
    return schedule_and_fire


async def followers(open_runtime, size):
    """They follow the whole log through one standard turn."""

    async def follow(after):
        async with aclosing(runtime.events(after=after, follow=True)) as stored:
            async for event in stored:
                if event.type == "turn_end":
                    return

    async def followed_turn():
        head = await runtime.store.head()
        await asyncio.gather(*(follow(head) for _ in range(size)), standard_turn(runtime.session()))

    runtime = await open_runtime(TEN_TOOLS)
    return followed_turn


SIZES = {
    sessions: 30,
    history: 200,
    tools: 50,
    events: 2000,
    files: 100,
    paused_turns: 30,
    schedules: 30,
    followers: 20,
}


async def cpu_ms(work, times):
    """The mean of so many runs in a row: all of it, and the part outside Python's cycle collector."""
    marks = []
    gc.callbacks.append(lambda *_: marks.append(time.thread_time()))
    start = time.process_time()
    for _ in range(times):
        await work()
    total = time.process_time() - start
    gc.callbacks.pop()
    return total * 1000 / times, (total - sum(marks[1::2]) + sum(marks[::2])) * 1000 / times


async def peak_kib(work):
    tracemalloc.start()
    await work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1024


async def thousands_of_calls(work):
    """Of functions, on the event loop. Unlike a time, this does not drift with the machine."""
    with cProfile.Profile() as profile:
        await work()
    return sum(entry.callcount for entry in profile.getstats()) / 1000


async def set_up(stack, url, prepare, size):
    home, workspace = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))

    async def open_runtime(tools, **options):
        config = {"providers": {"bench": {"base_url": url}}}
        runtime = Runtime(model="bench:bench", config=config, home=home, workspace=workspace, tools=tools, **options)
        return await stack.enter_async_context(runtime)

    work = await prepare(open_runtime, size)
    await work()
    return work


async def compare(url, prepare, size):
    """Ten small runs alternate with one large one.

    Both sides then last about as long. The best of a few short runs would dodge the collector's full passes and the
    machine's slow moments, which a long run cannot.
    """
    async with AsyncExitStack() as stack:
        small, large = [await set_up(stack, url, prepare, count) for count in (size, size * 10)]
        rounds = [(*await cpu_ms(small, 10), *await cpu_ms(large, 1)) for _ in range(ROUNDS)]
        small_cpu, small_outside, large_cpu, large_outside = map(statistics.median, zip(*rounds, strict=True))
        small_peak, large_peak = await peak_kib(small), await peak_kib(large)
        small_calls, large_calls = await thousands_of_calls(small), await thousands_of_calls(large)
    label = f"{size * 10:,} against {size:,} {prepare.__name__.replace('_', ' ')}"
    show(f"{label}: CPU", large_cpu, small_cpu, 10)
    show(f"{label}: CPU outside GC", large_outside, small_outside)
    show(f"{label}: function calls", large_calls, small_calls, 10, unit="k")
    show(f"{label}: memory", large_peak, small_peak, 10, unit="KiB")


def main():
    with model_server() as url:
        for prepare, size in SIZES.items():
            asyncio.run(compare(url, prepare, size))
