"""What the overview and `ethos usage` take on a store of 100,000 turns, against how many of them are chosen."""

import asyncio
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ethos_runtime import Runtime
from tests.support.traffic import fill

from ._measure import median_ms, show

_TURNS = 100_000
_CHOICES = {1_000: ["--tenant", "initech"], 9_000: ["--tenant", "globex"], 90_000: ["--tenant", "acme"], _TURNS: []}


async def _fill(home):
    async with Runtime(home=home) as runtime:
        await fill(runtime.store, _TURNS)
        last = (await runtime.sessions())[-101]
        for label, after in (("first", None), ("last", last.cursor)):
            took = await median_ms(lambda after=after: runtime.sessions(limit=100, after=after), 5)
            show(f"The {label} page of 100 of its 25,000 sessions", took)


def _fill_now(home):
    asyncio.run(_fill(home))


def _run(home, *arguments):
    """The real command's CPU seconds, and its peak memory in MB."""
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    command = [sys.executable, "-m", "ethos_runtime", *arguments]
    process = os.posix_spawn(sys.executable, command, os.environ | {"ETHOS_HOME": home}, file_actions=quiet)
    _, status, used = os.wait4(process, 0)
    assert status == 0, arguments
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    with tempfile.TemporaryDirectory() as home:
        with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts at its parent's
            apart.submit(_fill_now, home).result()
        page = Path(home, "page.html")
        for name, command in (("The page", ["log", "--html", str(page)]), ("Usage", ["usage", "--by", "personality"])):
            idle, _ = _run(home, *command, "--tenant", "nobody")
            show(f"{name} of no turn", idle, unit="s")
            runs = {turns: _run(home, *command, *flags) for turns, flags in _CHOICES.items()}
            each = {turns: (seconds - idle) / turns * 1000 for turns, (seconds, _) in runs.items()}
            for turns, (seconds, megabytes) in runs.items():
                is_larger = turns > 9_000
                show(f"{name} of {turns:,} turns", seconds, unit="s")
                show("  for each turn", each[turns], *([each[9_000], 1.2] if is_larger else []))
                show("  peak memory", megabytes, *([runs[9_000][1], 1.2] if is_larger else []), unit="MB")
        show("The page's size", page.stat().st_size / 2**20, unit="MB")
