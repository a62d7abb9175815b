"""The longest time for which one script holds the host's event loop, as CPU time between two of its passes."""

import asyncio
import gc
import tempfile
import time
from pathlib import Path

from ethos_runtime import Personality, Runtime, tool
from tests.support.machine import bubblewrap_problem

from ._measure import show

PROMISED_MS = 50
ROWS = [{"n": number, "text": "abc"} for number in range(10_000)]
SCRIPTS = {
    "a list that holds itself twice, 22 deep": "x = [1]\nfor _ in range(22): x = [x, x]\nethos.call('take', rows=x)",
    "200,000 calls": "ethos.call_many([('take', {})] * 200_000)",
    "a million numbers in a call": "ethos.call('take', rows=[0] * 1_000_000)",
    "ten calls of 6,500 rows": "ethos.call_many([('take', {'rows': [{'n': n} for n in range(6500)]})] * 10)",
    "19,000 strings of the wrong type": "ethos.call('take', rows=['x' * 400] * 19_000)",
    "9,000 unknown arguments": "ethos.call('take', {f'key{n}': 1 for n in range(9000)})",
    "6 MB in one string": "ethos.call('take', text='a,b\\n' * 1_500_000)",
    "6 MB of JSON in one string": "ethos.call('take', rows='[' + '{},' * 2_000_000 + '{}]')",
    "ten results of 10,000 rows": "ethos.call_many([('give', {})] * 10)",
    "8 MB of output": "print('é' * 4_000_000)",
    "100,000 lines of output": "for n in range(100_000): print(n)",
}


@tool(script_safe=True, read_only=True)
async def take(text: str = "", rows: tuple[dict, ...] = ()) -> int:
    return len(text) + len(rows)


@tool(script_safe=True, read_only=True)
async def give() -> list[dict]:
    return ROWS


async def longest_stalls_ms(work):
    """In the CPU time of the loop's thread, and in that of all threads.

    A thread that holds the interpreter lock stops the loop too, which only the second figure shows. But on a busy
    machine that one also counts what threads do while the loop's own waits for a core.
    """
    running, own, everyones = asyncio.ensure_future(work), 0, 0
    while not running.done():
        own_start, start = time.thread_time(), time.process_time()
        await asyncio.sleep(0)
        own, everyones = max(own, time.thread_time() - own_start), max(everyones, time.process_time() - start)
    running.result()
    return own * 1000, everyones * 1000


async def measure(folder):
    personality = Personality(id="bench", toolset=["run_code", "take", "give"])
    settings = {"workspace": folder, "home": folder / "home", "config": {}, "personality": personality}
    for sandbox in ("bubblewrap", "embedded"):
        async with Runtime(sandbox=sandbox, tools=[take, give], **settings) as runtime:
            await runtime.run_script("ethos.call('take', unknown=1)")  # what loads on first use is not the script's
            gc.freeze()  # nor is the collector's walk over all that has been imported
            for label, code in SCRIPTS.items():
                own, everyones = await longest_stalls_ms(runtime.run_script(code))
                show(f"{sandbox}: {label}", own, PROMISED_MS, 1)
                show("    with other threads counted", everyones)


def main():
    if problem := bubblewrap_problem():
        raise SystemExit(problem)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))
