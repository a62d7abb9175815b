"""Runs one contestant through one job, in the contestant's own environment, and prints figures as JSON.

A contestant's `agent(url, tools)` is an async context manager that gives `prepare(history)`. That is awaited
off the clock, and gives `turn(prompt)`, which consumes every event and returns the answer.
"""

import asyncio
import importlib
import json
import os
import resource
import statistics
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

ANSWER = "word " * 200


def trivial_tools(count=10):
    def make(number):
        async def function(n: int) -> str:
            """Add one to a number."""
            calls.append(n)
            return str(n + 1)

        function.__name__ = function.__qualname__ = f"tool_{number}"
        return function

    calls = []
    return [make(number) for number in range(count)], calls


async def read_file(path: str) -> str:
    """Read a text file."""
    return await asyncio.to_thread(Path(path).read_text, encoding="utf-8")


def earlier_messages(count):
    text = "An earlier message of ordinary length, with a sentence or two in it. " * 3
    return [{"role": ("user", "assistant")[index % 2], "content": f"{index} {text}"} for index in range(count)]


async def timed_turns(prepare, calls, history, at_once):
    """The CPU time of standard turns, and how often this process's threads slept or faulted a page in meanwhile."""
    turns = [await prepare(earlier_messages(history)) for _ in range(at_once)]
    calls.clear()
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.process_time()
    answers = await asyncio.gather(*(turn("Count to ten.") for turn in turns))
    cpu_ms = (time.process_time() - start) * 1000
    after = resource.getrusage(resource.RUSAGE_SELF)
    assert {answer.strip() for answer in answers} == {ANSWER.strip()}, answers[0]
    assert len(calls) == 10 * at_once, len(calls)
    return {"cpu_ms": cpu_ms, "sleeps": after.ru_nvcsw - before.ru_nvcsw, "faults": after.ru_minflt - before.ru_minflt}


def medians(samples):
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


async def standard_turns(agent, url, *, runs, history=0, sessions=1):
    functions, calls = trivial_tools()
    async with agent(url, functions) as prepare:
        samples = [await timed_turns(prepare, calls, history, at_once) for at_once in [1, 1, *[sessions] * runs]]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return medians(samples[2:]) | {"peak_mb": peak}


async def alternating_turns(_, url, *, entries, runs, history=0):
    """Contestants that share an environment take turns in this one process. Each entry is a name and its variables."""
    from unittest.mock import patch  # not at the top, where it would count towards every start-up

    functions, calls = trivial_tools()
    async with AsyncExitStack() as stack:
        ready = {}
        for label, (name, env) in entries.items():
            with patch.dict(os.environ, env):
                ready[label] = await stack.enter_async_context(agent_of(name)(url, functions))
        samples = {label: [] for label in entries}
        for _ in range(2 + runs):
            for label, prepare in ready.items():
                samples[label].append(await timed_turns(prepare, calls, history, 1))
    return {label: medians(taken[2:]) for label, taken in samples.items()}


async def start_up(agent, url, *, launched):
    async with agent(url, trivial_tools()[0]) as prepare:
        turn = await prepare([])
        ready = time.time()
        assert await turn("say hello") == "hello"
        return {"ready_ms": (ready - launched) * 1000, "answered_ms": (time.time() - launched) * 1000}


async def first_script(agent, url, *, launched):
    """Wall time from the start of the process, so that it does not matter when a contestant does its imports."""
    async with agent(url, [read_file], code_mode=True) as prepare:
        turn = await prepare([])
        ready = time.time()
        assert "42" in await turn("script print(6 * 7)")
        return {"turn_ms": (time.time() - ready) * 1000, "answered_ms": (time.time() - launched) * 1000}


async def scripts(agent, url, *, cases, runs, warm_ups=3):
    """For each case, the median wall time of a turn that runs it, or None if it does not print what it should."""
    figures = {}
    async with agent(url, [read_file], code_mode=True) as prepare:
        for name, (code, expected) in cases.items():
            turn, times = await prepare([]), []
            for _ in range(warm_ups + runs):
                start = time.perf_counter()
                if expected not in await turn(f"script {code}"):
                    break
                times.append((time.perf_counter() - start) * 1000)
            figures[name] = statistics.median(times[warm_ups:]) if len(times) == warm_ups + runs else None
    return figures


def agent_of(contestant):
    return importlib.import_module(f"with_{contestant}").agent


if __name__ == "__main__":
    contestant, job, url, options = sys.argv[1:]
    print(json.dumps(asyncio.run(globals()[job](agent_of(contestant), url, **json.loads(options)))), flush=True)
