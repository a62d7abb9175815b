"""A seeded mix of turns that end well and badly, and a census of what a process holds."""

import asyncio
import gc
import os
import random
import threading
from collections import Counter

from ethos_runtime.testing import ScriptedModel, call

READ = "print(len(ethos.call_many([('read_file', {'path': 'a.txt'}), ('glob', {'pattern': '*'})])))"
SPIN = "ethos.call('glob', {'pattern': '*'})\nwhile True: pass"
# By kind: the model's call, and how the turn and that call must end.
KINDS = {
    "script": (call("run_code", code=READ), "completed", None),
    "direct": (call("read_file", path="a.txt"), "completed", None),
    "raises": (call("run_code", code="1 / 0"), "completed", "execution_failed"),
    "timeout": (call("run_code", code=SPIN, timeout_ms=50), "completed", "timeout"),
    "cancel": (call("run_code", code=SPIN), "cancelled", "interrupted"),
    "leave": (call("run_code", code=SPIN), "cancelled", "interrupted"),
}
WEIGHTS = 50, 20, 10, 8, 8, 4


async def one_turn(session, kind, delay):
    request, status, code = KINDS[kind]
    async with session.turn("go", model=ScriptedModel(request, "done")) as turn:
        async for event in turn:
            if event.type == "tool_start" and not event.parent_id and status == "cancelled":
                await asyncio.sleep(delay)
                if kind == "leave":
                    break
                await session.cancel()
    ends = [event.code async for event in turn if event.type == "tool_end" and not event.parent_id]
    assert (turn.result.status, ends) == (status, [code]), (kind, turn.result, ends)


async def soak(runtime, turns, seed):
    """Run the turns over four sessions at once, and count them by kind."""
    (runtime.workspace / "a.txt").write_text("text")
    chance = random.Random(seed)
    plan = [(kind, chance.uniform(0, 0.05)) for kind in chance.choices(list(KINDS), WEIGHTS, k=turns)]

    async def lane(number):
        for kind, delay in plan[number::4]:
            await one_turn(runtime.session(f"soak-{seed}-{number}"), kind, delay)

    await asyncio.gather(*map(lane, range(4)))
    return Counter(kind for kind, _ in plan)


def census():
    gc.collect()
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith(("ethos-worker", "asyncio_"))]
    return {"tasks": len(asyncio.all_tasks()), "descriptors": len(os.listdir("/dev/fd")), "threads": len(threads)}
