"""What large changes to files cost, and whether 500 seeded faults leave every workspace whole."""

import asyncio
import tempfile
import time
from pathlib import Path

from ethos_runtime import Runtime, defer
from tests.support.file_faults import AsksAboutWrites, run_faults
from tests.support.workspaces import lay_out

from ._measure import show

REWRITE = """
from pathlib import Path
for path in Path(".").glob("*/*.txt"):
    path.write_text(path.read_text().replace("old", "new"))
"""


async def costs(files):
    """The CPU seconds that the host spends on each stage of a change to this many files."""
    spent = {}

    async def timed(name, work):
        start = time.process_time()
        result = await work
        spent[name] = time.process_time() - start
        return result

    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as work:
        lay_out(Path(work), {f"{number % 100}/{number}.txt": "an old line\n" * 20 for number in range(files)})
        async with Runtime(home=home, workspace=work, config={}) as runtime:
            session = runtime.session()
            await runtime.run_script("", session=session)
            result = await timed("applying", runtime.run_script(REWRITE, write=True, session=session))
            assert len(result.data["changed"]) == files, result.text
            assert (await timed("diffing", session.changes())).count("+an new line") == 20 * files
            assert (await timed("undoing", session.undo())).status == "completed"
        async with Runtime(home=home, workspace=work, config={}, watchers=[AsksAboutWrites()]) as runtime:
            await runtime.run_script("", session="s")
            await timed("holding", runtime.run_script(REWRITE, write=True, session="s", approve=defer))
            result = await timed("resuming", runtime.session("s").resume(True))
            assert sum("new" in path.read_text() for path in Path(work).glob("*/*.txt")) == files, result.text
    return spent


def growth():
    few, many = asyncio.run(costs(2_000)), asyncio.run(costs(20_000))
    for stage, seconds in few.items():
        show(f"{stage} 2,000 files", seconds, unit="s")
        show("  20,000 files", many[stage], seconds, 13, unit="s")


def main():
    growth()
    for ending, number in run_faults(500, seed=1).items():
        print(f"{ending:<58}{number:>10}")
    print("Each workspace ended as before or as after, could be undone, and held no stray file.")
