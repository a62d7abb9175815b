"""Where the CPU time of the standard turn goes, by sampling the stack, and the instructions of a turn and a start.

The samples are of the memory store, which has no thread, because Python takes signals only in the main one.
"""

import asyncio
import os
import re
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path

from ._contest import run
from ._contestants.driver import timed_turns, trivial_tools
from ._contestants.with_ethos import agent
from ._measure import show
from ._model_server import model_server
from .peers import OURS, STORED

TURNS = 300
SAMPLE_SECONDS = 0.001
# A sample belongs to the innermost frame whose file has one of these in its path.
PARTS = {
    "aiohttp and its sockets": ("/aiohttp/", "asyncio/selector_events.py"),
    "building requests and parsing the stream": ("ethos_runtime/providers/", "ethos_plugins/openai/"),
    "masking secrets": ("ethos_runtime/masking.py",),
    "making and delivering events": ("ethos_runtime/eventlog/", "ethos_runtime/events/", "with_ethos.py"),
    "recording requests": ("ethos_runtime/agent/requests/",),
    "the loop, the reply and the history": ("ethos_runtime/agent/",),
    "checking, guarding and running calls": ("ethos_runtime/tools/", "ethos_plugins/watchers/"),
    "the session, its policy and the memory store": ("ethos_runtime/session/", "ethos_runtime/store/"),
}


def part_of(frame):
    while frame:
        for part, paths in PARTS.items():
            if any(path in frame.f_code.co_filename for path in paths):
                return part
        frame = frame.f_back
    return "the event loop itself"


async def sample(url):
    samples = Counter()
    functions, calls = trivial_tools()
    async with agent(url, functions) as prepare:
        await timed_turns(prepare, calls, 0, 1)
        signal.signal(signal.SIGPROF, lambda _, frame: samples.update([part_of(frame)]))
        signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS, SAMPLE_SECONDS)
        for _ in range(TURNS):
            await timed_turns(prepare, calls, 0, 1)
        signal.setitimer(signal.ITIMER_PROF, 0)
    return samples


def instructions(url, name, env, job, **options):
    """Millions for a process, outside the kernel. Unlike a time, this hardly depends on what else the machine does."""
    with tempfile.NamedTemporaryFile() as counts:
        valgrind = ["valgrind", "-q", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={counts.name}"]
        run(name, job, url, env=env | {"PYTHONHASHSEED": "1"}, under=valgrind, **options)
        return int(re.search(r"^summary: (\d+)", Path(counts.name).read_text(), re.MULTILINE)[1]) / 1e6


def instructions_per_turn(url, name, env, turns=20):
    few, more = (instructions(url, name, env, "standard_turns", runs=runs) for runs in (1, 1 + turns))
    return (more - few) / turns


def compare_instructions(url):
    print("\nInstructions for one standard turn, against the floor")
    counts = {label: instructions_per_turn(url, *entry) for label, entry in OURS.items() if "glibc" not in label}
    for label, count in counts.items():
        show(label, count, counts["floor"], unit="M")
    print("\nInstructions for a process that starts, gets one answer and ends, against the floor")
    ours, floor = (instructions(url, *OURS[label], "start_up", launched=0) for label in (STORED, "floor"))
    show(STORED, ours, floor, unit="M")


def main():
    with tempfile.TemporaryDirectory() as home, model_server() as url:
        os.environ.update(ETHOS_HOME=home, BENCH_STORE="memory")
        samples = asyncio.run(sample(url))
        print(f"{samples.total():,} samples of {TURNS} standard turns")
        for part, count in samples.most_common():
            print(f"{part:<62}{count / samples.total():>10.0%}")
        if shutil.which("valgrind"):
            compare_instructions(url)
        else:
            print("Install valgrind to have instructions counted too.")
