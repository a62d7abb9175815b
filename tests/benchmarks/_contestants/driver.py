"""Runs one contestant through one job, in the contestant's own environment, and prints figures as JSON.

A contestant's `agent(url, tools)` is an async context manager that gives `prepare(history)`. That is awaited
off the clock, and gives `turn(prompt)`, which consumes every event and returns the answer.
"""

import asyncio
import importlib
import json
import resource
import statistics
import sys
import time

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


def earlier_messages(count):
    text = "An earlier message of ordinary length, with a sentence or two in it. " * 3
    return [{"role": ("user", "assistant")[index % 2], "content": f"{index} {text}"} for index in range(count)]


async def standard_turns(agent, url, *, runs, history=0, sessions=1, tools=10):
    functions, calls = trivial_tools(tools)
    times = []
    async with agent(url, functions) as prepare:
        for at_once in [1, 1, *[sessions] * runs]:
            turns = [await prepare(earlier_messages(history)) for _ in range(at_once)]
            calls.clear()
            start = time.process_time()
            answers = await asyncio.gather(*(turn("Count to ten.") for turn in turns))
            times.append((time.process_time() - start) * 1000)
            assert {answer.strip() for answer in answers} == {ANSWER.strip()}, answers[0]
            assert len(calls) == 10 * at_once, len(calls)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return {"cpu_ms": statistics.median(times[2:]), "peak_mb": peak}


async def start_up(agent, url, *, launched):
    async with agent(url, trivial_tools()[0]) as prepare:
        turn = await prepare([])
        ready = time.time()
        assert await turn("say hello") == "hello"
        return {"ready_ms": (ready - launched) * 1000, "answered_ms": (time.time() - launched) * 1000}


async def scripts(agent, url, *, cases, runs, warm_ups=3):
    """For each case, the median wall time of a turn that runs it, or None if it does not print what it should."""

    async def read_file(path: str) -> str:
        """Read a text file."""
        return await asyncio.to_thread(read, path)

    def read(path):
        with open(path, encoding="utf-8") as file:
            return file.read()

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


if __name__ == "__main__":
    contestant, job, url, options = sys.argv[1:]
    agent = importlib.import_module(f"with_{contestant}").agent
    print(json.dumps(asyncio.run(globals()[job](agent, url, **json.loads(options)))))
