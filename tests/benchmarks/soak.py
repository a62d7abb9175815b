"""1,000 turns with scripts, cancels and timeouts, on Docker and the default store. Fails if anything is left."""

import asyncio
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

from ethos_runtime import Runtime
from tests.support.machine import containers_of, docker_problem
from tests.support.soak import census, soak


async def measure(folder):
    (work := folder / "work").mkdir()
    # A small cache, so that it is full by the first reading and only a leak could add to the later ones.
    settings = {
        "workspace": work,
        "home": folder / "home",
        "sandbox": "docker",
        "config": {"sessions": {"max_cached": 4}},
    }
    async with Runtime(**settings) as runtime:
        await soak(runtime, 20, seed=0)
    before, kinds, held = census(), Counter(), []
    tracemalloc.start()
    async with Runtime(**settings) as runtime:
        for seed in range(1, 6):
            kinds += await soak(runtime, 200, seed)
            census()
            held.append(tracemalloc.get_traced_memory()[0] // 1024)
    after, containers = census(), len(await containers_of())
    print(f"{kinds.total()} turns: {dict(kinds)}")
    print(f"Python memory held after each 200 turns, KiB: {held}")
    print(f"before: {before}\nafter:  {after}, containers: {containers}")
    assert not containers and all(after[name] <= count for name, count in before.items())
    assert held[-1] - held[0] < 512, "memory grew"


def main():
    if problem := docker_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))
