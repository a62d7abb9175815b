"""What a script costs when many users take turns, and when a new one arrives."""

import asyncio
import itertools
import statistics
import tempfile
from pathlib import Path

from ethos_runtime import Runtime
from ethos_runtime.sandbox.docker.address import find_engine
from ethos_runtime.sandbox.docker.engine import Engine
from tests.support.machine import bubblewrap_problem, docker_problem

from ._measure import median_ms, show
from .sandbox import new_container

USERS = 40
SPARES_READY_SECONDS = 3


def scripts_of(runtime, sessions):
    """An action that runs an empty script for the next of these sessions."""

    async def run():
        assert (result := await runtime.run_script("", session=next(sessions))).text == "(no output)", result.text

    return run


async def taking_turns(runtime, sandbox):
    one = scripts_of(runtime, itertools.repeat("0"))
    many = scripts_of(runtime, itertools.cycle(map(str, range(USERS))))
    for _ in range(USERS):
        await many()
    just_arrived = await median_ms(many, USERS - 1)
    await asyncio.sleep(SPARES_READY_SECONDS)
    # In alternation, so that a busy moment of the machine falls on both.
    rounds = [(await median_ms(one, 2 * USERS), await median_ms(many, 2 * USERS)) for _ in range(3)]
    alone, together = map(statistics.median, zip(*rounds, strict=True))
    show(f"{sandbox}: an empty script of one user", alone)
    show(f"{sandbox}: the second script of {USERS} users who have just arrived", just_arrived, alone, 2)
    show(f"{sandbox}: the same later, with {USERS} users taking turns", together, alone, 2)


async def arriving(runtime, cold):
    newcomer = scripts_of(runtime, map(str, itertools.count()))
    show("bubblewrap: a new user's first script", await median_ms(newcomer, 8, pause=0.5), cold, 1 / 4)
    show(f"bubblewrap: the same when {USERS} arrive one after another", await median_ms(newcomer, USERS), cold, 1 / 4)


async def measure(folder):
    async with Engine(find_engine()) as engine:
        cold = await median_ms(lambda: new_container(engine), 20)
    show("a new container that runs an empty Python script", cold)
    settings = {"workspace": folder, "home": folder / "home", "config": {}, "store": "memory"}
    async with Runtime(sandbox="bubblewrap", **settings) as runtime:
        await arriving(runtime, cold)
    for sandbox in ("docker", "bubblewrap"):
        async with Runtime(sandbox=sandbox, **settings) as runtime:
            await taking_turns(runtime, sandbox)


def main():
    if problem := docker_problem() or bubblewrap_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))
