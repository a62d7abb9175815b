"""grep and glob against plain ripgrep, on a tree of 2,500 files and on one ten times larger."""

import asyncio
import random
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from ethos_runtime.standalone import create_agent_tools

from ._measure import median_ms, show

GITIGNORE = "__pycache__/\n*.py[cod]\n*.egg-info/\n/dist\nbuild/\nnode_modules/\n.env*\n*.log\n!keep.log\n.DS_Store\n"
WORDS = ["value", "result", "index", "self", "config", "handler", "request", "items", "name", "path", "count", "error"]
# A label, grep's arguments, rg's, and the ratio aimed at.
SEARCHES = [
    ("a word in 1% of files", {"pattern": "needle"}, ["-l", "needle"], 1.5),
    (
        "a regex, lines from 1% of files",
        {"pattern": r"def \w+_needle\(", "output_mode": "content"},
        ["-n", r"def \w+_needle\("],
        1.5,
    ),
    (
        "any case, in *.py",
        {"pattern": "NEEDLE", "ignore_case": True, "glob": "*.py"},
        ["-li", "NEEDLE", "-g", "*.py"],
        1.5,
    ),
    ("a word in every file", {"pattern": "handler"}, ["-l", "handler"], 1.5),
]


def plant(root, files):
    """Ten files of about 7 KB to a folder, and a tenth as many again in an ignored one."""
    chance = random.Random(1)
    lines = ["    {} = {}.{}({}, {})\n".format(*chance.choices(WORDS, k=5)) for _ in range(2000)]
    (root / ".git").mkdir(parents=True)
    (root / ".gitignore").write_text(GITIGNORE)
    for number in range(files + files // 10):
        folder = (
            root / ("src" if number < files else "node_modules") / f"package{number // 100}/part{number // 10 % 10}"
        )
        folder.mkdir(parents=True, exist_ok=True)
        text = "".join(chance.choices(lines, k=170)) + "def find_needle(hay):\n" * (number % 100 == 0)
        (folder / f"file{number}.{('py', 'ts', 'md', 'json')[number % 4]}").write_text(text)


async def measure(root, runs):
    """Prints each row, and gives our time for each."""
    tools, times = create_agent_tools(root), {}

    async def compare(label, tool, args, rg_args, target):
        async def rg():
            return subprocess.run(["rg", "--hidden", *rg_args, "."], cwd=root, capture_output=True, check=True).stdout

        async def ours():
            return await tools.call_tool(tool, args)

        assert len((await ours()).data["paths"]) == (await rg()).count(b"\n"), label
        # In turns, so that a busy moment hits both alike.
        pairs = [(await median_ms(rg, 1), await median_ms(ours, 1)) for _ in range(runs)]
        baseline, times[label] = map(statistics.median, zip(*pairs, strict=True))
        show(f"  {label}", times[label], baseline, target)

    for label, args, rg_args, target in SEARCHES:
        await compare(f"grep {label}", "grep", args, rg_args, target)
    await compare("glob **/*.py", "glob", {"pattern": "**/*.py"}, ["--files", "-g", "*.py"], 3)
    await compare("glob **/*", "glob", {"pattern": "**/*"}, ["--files"], 3)
    return times


def main():
    if not shutil.which("rg"):
        raise SystemExit("This benchmark compares with ripgrep. Install it first.")
    times = []
    for files, runs in ((2_500, 21), (25_000, 9)):
        with tempfile.TemporaryDirectory() as folder:
            plant(Path(folder), files)
            print(f"{files:,} files, against rg doing the same")
            times.append(asyncio.run(measure(Path(folder), runs)))
    print("The larger tree, against ten times the time on the smaller")
    for label, small in times[0].items():
        show(f"  {label}", times[1][label], 10 * small)
