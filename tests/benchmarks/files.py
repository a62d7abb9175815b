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
from ethos_runtime.sandbox.bubblewrap.programs import find_programs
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
WALK = """
from pathlib import Path
print(len([path for path in Path("project").rglob("*.py") if ".venv" not in path.parts]), "files")
"""
READING_ALONE = """
from pathlib import Path
sizes = [len(path.read_bytes()) for path in Path("stdlib").rglob("*.py")]
print(len(sizes), "files,", sum(sizes), "bytes")
"""
LOG_LINES = r"""
import collections, re
pattern, counts = re.compile(r"ERROR (\w+) took (\d+)"), collections.Counter()
for line in open("app.log"):
    if found := pattern.search(line):
        counts[found[1]] += int(found[2])
print(sorted(counts.items()))
"""
JOBS = {
    "rglob over 30,000 entries": (WALK, 4),
    "ast over the standard library": (SYNTAX_TREES, 1.25),
    "only reading those files": (READING_ALONE, None),
    "a regex over each line of a 50 MB log": (LOG_LINES, 2.5),
}


def lay_out(work, log_bytes=50_000_000):
    left_out = shutil.ignore_patterns("site-packages", "test", "tests", "idle_test", "__pycache__", "*.so", "*.a")
    shutil.copytree(Path(os.__file__).parent, work / "stdlib", ignore=left_out)
    levels = ("INFO", "INFO", "WARN", "ERROR")
    lines = (f"2026-01-01T10:00:{n % 60:02} {levels[n % 4]} service{n % 7} took {n % 997} ms\n" for n in range(10_000))
    block = "".join(lines)
    (work / "app.log").write_text(block * (log_bytes // len(block) + 1))


def lay_out_project(work, entries=30_000):
    """A small project beside its virtual environment, with ten entries in each folder, as such trees have."""
    folders = [work / "project/src", work / "project/.venv"]
    for number in range(entries):
        if number % 10 == 0:
            folders.append(folders[0 if number < 300 else 1 if number < 600 else 32 + number // 80] / f"part{number}")
            folders[-1].mkdir(parents=True)
        else:
            (folders[-1] / f"module{number}.{'py' if number % 2 else 'pyc'}").write_text("x = 1\n")


def plain_python(code, work, python=sys.executable):
    return subprocess.check_output([python, "-I", "-c", code], cwd=work, text=True).strip()


async def compare(runtime, work, python, label, code, target):
    """The two take turns, so that both meet the same load."""
    plain, first, second = [], [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        expected = plain_python(code, work, python)
        plain.append(time.perf_counter() - start)
        await runtime.delete_session("other")  # any erasure drops what is kept, and leaves the sandbox warm
        for times in (first, second):
            start = time.perf_counter()
            result = await runtime.run_script(code, session="s")
            await runtime.run_script("", session="s")  # it waits for the clean-up, which so counts too
            times.append(time.perf_counter() - start)
            assert result.text == expected, result.text
    show(f"plain Python: {label}", baseline := statistics.median(plain) * 1000)
    show(f"  the same script ({result.text[:30]})", statistics.median(first) * 1000, baseline, target)
    show("  a second script over the same files", statistics.median(second) * 1000, baseline)


async def measure(folder):
    (work := folder / "work").mkdir()
    lay_out(work)
    lay_out_project(work)
    # Each sandbox is compared with the interpreter that it runs. The offline image has ours.
    for sandbox, python in {"docker": sys.executable, "bubblewrap": find_programs().python.executable}.items():
        print(f"\nOn {sandbox}")
        async with Runtime(workspace=work, home=folder / "home", config={}, sandbox=sandbox) as runtime:
            await runtime.run_script("", session="s")
            for label, (code, target) in JOBS.items():
                await compare(runtime, work, python, label, code, target)


def main():
    if problem := docker_problem() or bubblewrap_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))
