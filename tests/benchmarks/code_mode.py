"""What scripts save, and how our sandboxes compare with pydantic-ai's code mode on Monty."""

import asyncio
import json
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

from ethos_runtime import Personality, Runtime
from tests.support.machine import bubblewrap_problem, docker_problem

from ._contest import interleaved, run, version_of
from ._measure import show
from ._model_server import model_server
from .files import lay_out, plain_python

# Each contestant reads a file in its own way.
READ = {"ethos": "ethos.call('read_file', {'path': PATH})['value']", "pydantic_ai": "(await read_file(path=PATH))"}
READ_40 = "n = 0\nfor i in range(40):\n    n += len(READ)\nprint(n, 'chars')".replace("READ", "READ(f'{i}.txt')")
TIMED = {
    "a script that prints one line": ("print(6 * 7, 'ok')", "42 ok"),
    "a script that reads 40 files": (READ_40, "81920 chars"),
}
ENTRIES = {
    "pydantic-ai": ("pydantic_ai", {}),
    "ethos embedded": ("ethos", {"BENCH_SANDBOX": "embedded"}),
    "ethos docker": ("ethos", {"BENCH_SANDBOX": "docker"}),
    "ethos bubblewrap": ("ethos", {"BENCH_SANDBOX": "bubblewrap"}),
}
# These keep to what Monty has, so that every contestant can try them. ROOT is where a contestant has the files.
ROOTS = {"ethos": ".", "pydantic_ai": "/work"}
FILE_JOBS = {
    "open 40 files of 2 KB": """
from pathlib import Path
print(sum([len(Path(f"ROOT/{n}.txt").read_text()) for n in range(40)]), "chars")
""",
    "count the lines of the standard library": """
from pathlib import Path
folders, lines = [Path("ROOT/stdlib")], 0
while folders:
    for path in folders.pop().iterdir():
        if path.is_dir():
            folders.append(path)
        elif path.name.endswith(".py"):
            lines += path.read_bytes().count(b"\\n")
print(lines, "lines")
""",
    "a regex over each line of a 5 MB log": r"""
import re
from pathlib import Path
pattern, total = re.compile(r"ERROR (\w+) took (\d+)"), 0
for line in Path("ROOT/app.log").read_text().splitlines():
    if found := pattern.search(line):
        total += int(found.group(2))
print(total, "ms")
""",
}
ORDINARY = {
    "json and re": ("import json, re\nprint(json.dumps(re.findall(r'\\d+', 'a12 b3')[0] * 2))", "1212"),
    "collections.Counter": ("from collections import Counter\nprint(Counter('abca')['a'] * 111)", "222"),
    "dataclasses": ("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\nprint(P(9).x * 37)", "333"),
    "datetime": ("from datetime import date\nprint((date(2025, 3, 20) - date(2024, 1, 1)).days)", "444"),
    "a generator function": ("def g():\n    yield 111\nprint(sum(g()) * 5)", "555"),
    "csv and io": ("import csv, io\nprint(int(next(csv.reader(io.StringIO('1,111')))[1]) * 6)", "666"),
    "heapq": ("import heapq\nprint(heapq.nlargest(1, [3, 111])[0] * 7)", "777"),
    "statistics": ("import statistics\nprint(statistics.median([1, 111, 200]) * 8)", "888"),
    "sqlite3": ("import sqlite3\nprint(sqlite3.connect(':memory:').execute('select 111 * 9').fetchone())", "999"),
    "ast": ("import ast\nprint(len(ast.parse('a = 1').body) * 101 * 10)", "1010"),
    "hashlib": ("import hashlib\nprint(hashlib.sha256(b'').hexdigest())", "e3b0c442"),
}


def for_contestant(code, name):
    return code.replace("READ(f'{i}.txt')", READ[name].replace("PATH", "f'{i}.txt'")).replace("ROOT", ROOTS[name])


async def bytes_sent(url, work, prompt, toolset):
    config = {"providers": {"bench": {"base_url": url}}}
    personality = Personality(id="bench", toolset=toolset)
    async with Runtime(
        model="bench:bench", config=config, personality=personality, workspace=work, store="memory"
    ) as runtime:
        assert (await runtime.session().ask(prompt)).status == "completed"
    with urlopen(f"{url}/counts") as response:
        return json.load(response)


def savings(url, work):
    direct = asyncio.run(bytes_sent(url, work, "read 40", ["read_file"]))
    script = asyncio.run(bytes_sent(url, work, f"script {for_contestant(READ_40, 'ethos')}", ["read_file", "run_code"]))
    print("40 files of 2 KB, by 40 direct calls in one step and by one script")
    for key, label, target in (("tool_result_bytes", "tool results", 1 / 20), ("request_bytes", "all requests", None)):
        show(f"{label}, direct", direct[key], unit="B")
        show(f"{label}, by script", script[key], direct[key], target, unit="B")


def first_script(url, rounds=5):
    def measure():
        return {
            label: run(name, "first_script", url, env=env, launched=time.time())
            for label, (name, env) in ENTRIES.items()
        }

    figures = interleaved(measure, rounds)
    for key, title in (
        ("answered_ms", "Process start to the end of a first script turn"),
        ("turn_ms", "That turn alone"),
    ):
        print(f"\n{title}: wall time, against pydantic-ai")
        for label, figure in figures.items():
            judged = key == "answered_ms" and label == "ethos embedded"
            show(label, figure[key], figures["pydantic-ai"][key], 1 if judged else None)


def run_cases(url, work, cases, **options):
    """For each contestant, the time of each case, or None where it does not give the right answer."""
    figures = {}
    for label, (name, env) in ENTRIES.items():
        own = {case: (for_contestant(code, name), expected) for case, (code, expected) in cases.items()}
        figures[label] = run(name, "scripts", url, env=env, cwd=work, cases=own, **options)
    return figures


def warm_turns(url, work):
    jobs = {case: (code, plain_python(for_contestant(code, "ethos"), work)) for case, code in FILE_JOBS.items()}
    for cases, options in ((TIMED, {"runs": 15}), (jobs, {"runs": 3, "warm_ups": 1})):
        figures = run_cases(url, work, cases, **options)
        for case in cases:
            print(f"\nA whole turn, {case}: wall time, against pydantic-ai")
            for label, took in figures.items():
                if took[case]:
                    is_judged = "standard library" in case and label in ("ethos docker", "ethos bubblewrap")
                    show(label, took[case], figures["pydantic-ai"][case], 1 if is_judged else None)
                else:
                    print(f"{label} fails")


def ordinary_scripts(url, work):
    able = run_cases(url, work, ORDINARY, runs=1, warm_ups=0)
    print(f"\n{'A script that uses':<24}" + "".join(f"{label:>18}" for label in able))
    for case in ORDINARY:
        print(f"{case:<24}" + "".join(f"{'runs' if took[case] else 'fails':>18}" for took in able.values()))


def main():
    if problem := docker_problem() or bubblewrap_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder, model_server() as url:
        for number in range(40):
            Path(folder, f"{number}.txt").write_text(("x" * 63 + "\n") * 32)
        lay_out(Path(folder), log_bytes=5_000_000)
        print("pydantic-ai-harness", version_of("pydantic_ai", "pydantic-ai-harness"))
        savings(url, folder)
        first_script(url)
        warm_turns(url, folder)
        ordinary_scripts(url, folder)
