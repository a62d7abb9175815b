"""Scripts, files, kept variables, pauses, schedules and cancels on each sandbox. Fails if anything is left."""

import asyncio
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

from ethos_runtime import Personality, Runtime
from tests.support.machine import bubblewrap_problem, containers_of, docker_problem
from tests.support.soak import TOOLSET, census, refund, soak

STAGES, ROUNDS = 4, 100


async def measure(folder, sandbox):
    (work := folder / "work").mkdir()
    settings = {
        "workspace": work,
        "home": folder / "home",
        "sandbox": sandbox,
        "personality": Personality(id="soak", toolset=TOOLSET),
        "tools": [refund],
        # A small cache and pool, so that they are full by the first reading and only a leak adds to the later ones.
        "config": {
            "sessions": {"max_cached": 4},
            "docker": {"max_containers": 6, "kept_timeout_s": 0.5},
            "schedules": {"poll_s": 0.1},
        },
    }
    async with Runtime(**settings) as runtime:
        await soak(runtime, 20, seed=0)
    before, kinds, held = census(), Counter(), []
    tracemalloc.start()
    async with Runtime(**settings) as runtime:
        for seed in range(1, STAGES + 1):
            kinds += await soak(runtime, ROUNDS, seed)
            census()
            held.append(tracemalloc.get_traced_memory()[0] // 1024)
    tracemalloc.stop()
    after = census()
    print(f"{sandbox}, {kinds.total()} rounds: {dict(kinds)}")
    print(f"Python memory held after each {ROUNDS} rounds, KiB: {held}")
    print(f"before: {before}\nafter:  {after}")
    assert all(after[name] <= count for name, count in before.items())
    assert after["temporary files"] == 0
    assert sandbox != "docker" or not await containers_of()
    assert held[-1] - held[0] < 512, "memory grew"


def run_on(sandbox):
    with tempfile.TemporaryDirectory() as folder:
        usual, tempfile.tempdir = tempfile.tempdir, tempfile.mkdtemp(dir=folder)
        try:
            asyncio.run(measure(Path(folder), sandbox))
        finally:
            tempfile.tempdir = usual


def main():
    if problem := docker_problem() or bubblewrap_problem():
        raise SystemExit(problem)
    for sandbox in ("docker", "bubblewrap", "embedded"):
        run_on(sandbox)
