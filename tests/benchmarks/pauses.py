"""What 10,000 paused sessions cost an idle runtime, and resumes that are killed at seeded points."""

import asyncio
import gc
import sys
import tempfile
import time
from pathlib import Path

from ethos_runtime import defer
from ethos_runtime.session.turn.recovery import close_abandoned_turns
from tests.benchmarks._measure import median_ms, show
from tests.support.pausing import kill_resumes, shop
from tests.support.servers import Postgres

FEW, MANY = 100, 10_000
KILLS = 20
# Long enough to hold one round of the only periodic work, the patrol for turns that were cut off.
IDLE_SECONDS = 11


async def pause(folder, store, numbers):
    async with shop(folder, store) as runtime:

        async def worker(share):
            for number in share:
                await runtime.call_tool("refund", {"order": number}, session=f"s{number}", approve=defer)

        await asyncio.gather(*(worker(numbers[start::20]) for start in range(20)))


async def idle(folder, store):
    """Of a worker that opens the store: its blocks of memory, its tasks, its CPU time and the patrol's time."""
    async with shop(folder, store) as runtime:
        began = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        cpu_ms = (time.process_time() - began) * 1000
        # SQLite works in this process, where CPU time is the steadier measure. PostgreSQL works in another.
        clock = time.process_time if store == "sqlite" else time.perf_counter
        patrol_ms = await median_ms(lambda: close_abandoned_turns(runtime.store), 50, clock=clock)
        gc.collect()
        return sys.getallocatedblocks(), len(asyncio.all_tasks()), cpu_ms, patrol_ms


async def measure_scale(folder, store):
    await pause(folder, store, range(FEW))
    few = await idle(folder, store)
    await pause(folder, store, range(FEW, MANY))
    many = await idle(folder, store)
    labels = {"blocks of memory": "", "tasks": "", "CPU time while idle": "ms", "one patrol": "ms"}
    for (label, unit), value, baseline in zip(labels.items(), many, few, strict=True):
        show(f"{label}, {MANY:,} pauses against {FEW}", value, baseline, unit=unit)
    async with shop(folder, store) as runtime:
        assert len(await runtime.pending()) == MANY


async def measure_kills(folder, store):
    print(dict(await kill_resumes(folder, store, KILLS, seed=1)), "and no refund ran twice")


def main(measures=(measure_scale, measure_kills)):
    with Postgres() as server:
        for name, store in {"SQLite": "sqlite", "PostgreSQL": server.url()}.items():
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                for measure in measures:
                    asyncio.run(measure(Path(folder), store))
