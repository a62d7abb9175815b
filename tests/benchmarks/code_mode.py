"""What scripts save, and how our two sandboxes compare with pydantic-ai's code mode on Monty."""

import asyncio
import json
import statistics
import tempfile
from pathlib import Path
from urllib.request import urlopen

from ethos_runtime import Personality, Runtime
from tests.support.machine import docker_problem

from ._contest import run
from ._measure import show
from ._model_server import model_server

# Each contestant reads a file in its own way.
READ = {"ethos": "ethos.call('read_file', {'path': PATH})['value']", "pydantic_ai": "(await read_file(path=PATH))"}
READ_40 = "n = 0\nfor i in range(40):\n    n += len(READ)\nprint(n, 'chars')".replace("READ", "READ(f'{i}.txt')")
TIMED = {
    "a script that prints one line": ("print(6 * 7, 'ok')", "42 ok"),
    "a script that reads 40 files": (READ_40, "81920 chars"),
}
FIRST = "the first script of a process"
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
    return code.replace("READ(f'{i}.txt')", READ[name].replace("PATH", "f'{i}.txt'"))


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


def sandboxes(url, work):
    entries = {
        "pydantic-ai": ("pydantic_ai", {}),
        "ethos embedded": ("ethos", {"BENCH_SANDBOX": "embedded"}),
        "ethos docker": ("ethos", {"BENCH_SANDBOX": "docker"}),
    }
    timed, able = {}, {}
    for label, (name, env) in entries.items():
        cases = {case: (for_contestant(code, name), expected) for case, (code, expected) in TIMED.items()}
        timed[label] = run(name, "scripts", url, env=env, cwd=work, cases=cases, runs=30)
        cold = {"cases": {FIRST: ("print(6 * 7, 'ok')", "42 ok")}, "runs": 1, "warm_ups": 0}
        timed[label][FIRST] = statistics.median(run(name, "scripts", url, env=env, **cold)[FIRST] for _ in range(5))
        able[label] = run(name, "scripts", url, env=env, cwd=work, cases=ORDINARY, runs=1)
    for case in (FIRST, *TIMED):
        print(f"\nA whole turn with {case}: wall time, against pydantic-ai")
        for label in entries:
            show(label, timed[label][case], timed["pydantic-ai"][case])
    print(f"\n{'A script that uses':<24}" + "".join(f"{label:>16}" for label in entries))
    for case in ORDINARY:
        print(f"{case:<24}" + "".join(f"{'runs' if able[label][case] else 'fails':>16}" for label in entries))


def main():
    if problem := docker_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder, model_server() as url:
        for number in range(40):
            Path(folder, f"{number}.txt").write_text(("x" * 63 + "\n") * 32)
        savings(url, folder)
        sandboxes(url, folder)
