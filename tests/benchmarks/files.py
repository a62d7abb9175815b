"""Scripts over real amounts of files, against the same script in plain Python."""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ethos_runtime import Runtime
from tests.support.machine import bubblewrap_problem, docker_problem

from ._measure import show

ROUNDS = 5
SYNTAX_TREES = """
import ast
from pathlib import Path
files = functions = 0
for path in Path("stdlib").rglob("*.py"):
    files += 1
    functions += sum(isinstance(node, ast.FunctionDef) for node in ast.walk(ast.parse(path.read_bytes())))
print(files, "files,", functions, "functions")
"""
LISTING_ALONE = """
from pathlib import Path
print(len(list(Path("stdlib").rglob("*.py"))))
"""
READING_ALONE = """
from pathlib import Path
sizes = [len(path.read_bytes()) for path in Path("stdlib").rglob("*.py")]
print(len(sizes), "files,", sum(sizes), "bytes")
"""
# The host answers this at once, with no guard and no file.
ROUND_TRIPS = "for _ in range({}): ethos.describe('none')"
LOG_LINES = r"""
import collections, re
pattern, counts = re.compile(r"ERROR (\w+) took (\d+)"), collections.Counter()
for line in open("app.log"):
    if found := pattern.search(line):
        counts[found[1]] += int(found[2])
print(sorted(counts.items()))
"""


def lay_out(work, log_bytes=50_000_000):
    left_out = shutil.ignore_patterns("site-packages", "test", "tests", "idle_test", "__pycache__", "*.so", "*.a")
    shutil.copytree(Path(os.__file__).parent, work / "stdlib", ignore=left_out)
    levels = ("INFO", "INFO", "WARN", "ERROR")
    lines = (f"2026-01-01T10:00:{n % 60:02} {levels[n % 4]} service{n % 7} took {n % 997} ms\n" for n in range(10_000))
    block = "".join(lines)
    (work / "app.log").write_text(block * (log_bytes // len(block) + 1))


def plain_python(code, work):
    return subprocess.check_output([sys.executable, "-I", "-c", code], cwd=work, text=True).strip()


async def compare(runtime, work, label, code, target):
    """The two take turns, so that both meet the same load."""
    plain, ours = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        expected = plain_python(code, work)
        middle = time.perf_counter()
        result = await runtime.run_script(code)
        ours.append(time.perf_counter() - middle)
        plain.append(middle - start)
        assert result.text == expected, result.text
    show(f"plain Python: {label}", baseline := statistics.median(plain) * 1000)
    show(f"  the same script ({result.text[:30]})", statistics.median(ours) * 1000, baseline, target)


async def cost_per_file(runtime, sandbox, files):
    """What listing and reading add to an empty script, beside the round trip that no read can do without."""
    scripts = {"empty": "", "trips": ROUND_TRIPS.format(files), "list": LISTING_ALONE, "read": READING_ALONE}
    times = {name: [] for name in scripts}
    for _ in range(ROUNDS):
        for name, code in scripts.items():
            await runtime.run_script("")  # it waits for the clean-up after the last script
            start = time.perf_counter()
            result = await runtime.run_script(code)
            times[name].append((time.perf_counter() - start) * 1000 / files)
            assert not result.is_error, result.text
    took = {name: statistics.median(rounds) for name, rounds in times.items()}
    show(f"{sandbox}: a bare round trip to the host", trip := took["trips"] - took["empty"])
    show("  listing, for each file", took["list"] - took["empty"])
    show("  reading a listed file", took["read"] - took["list"], trip)


async def measure(folder):
    (work := folder / "work").mkdir()
    lay_out(work)
    async with Runtime(workspace=work, home=folder / "home", config={}, sandbox="docker") as runtime:
        for _ in range(2):
            await runtime.run_script("")
        await compare(runtime, work, "ast over the standard library", SYNTAX_TREES, 1.5)
        await compare(runtime, work, "only reading those files", READING_ALONE, None)
        await compare(runtime, work, "a regex over each line of a 50 MB log", LOG_LINES, 2.5)
    files = int(plain_python(LISTING_ALONE, work))
    for sandbox in ("docker", "embedded") if bubblewrap_problem() else ("docker", "bubblewrap", "embedded"):
        async with Runtime(workspace=work, home=folder / "home", config={}, sandbox=sandbox) as runtime:
            await cost_per_file(runtime, sandbox, files)


def main():
    if problem := docker_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))
