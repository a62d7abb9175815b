"""A seeded mix of turns that end well and badly, and a census of what a process holds."""

import asyncio
import gc
import os
import random
import tempfile
import threading
from collections import Counter, defaultdict
from datetime import UTC, datetime

from ethos_runtime import defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import children_of

TOOLSET = ["run_code", "read_file", "glob", "write_file", "refund"]
LANES = 4

CALLS = "print(len(ethos.call_many([('read_file', {'path': 'a.txt'}), ('glob', {'pattern': '*.txt'})])))"
SPIN = "ethos.call('glob', {'pattern': '*.txt'})\nwhile True: pass"
WRITE = "from pathlib import Path\nPath({name!r}).write_text({text!r})\n"


@tool(needs_approval=True, script_safe=True)
async def refund(order: int, paid_to: str) -> str:
    with open(paid_to, "a") as file:
        file.write(f"{order}\n")
    return "refunded"


class Lane:
    """One session. Each method named in KINDS plays a turn in it, and checks how that ended."""

    def __init__(self, runtime, name, firings, seed):
        self.session, self.firings = runtime.session(name), firings[name]
        self.file = runtime.workspace / f"{name}.out"
        self.chance = random.Random(f"{seed} {name}")

    async def calls(self):
        assert await self._run(CALLS) == "2"

    async def direct(self):
        assert "text" in await self._ask(call("read_file", path="a.txt"))

    async def reads(self):
        assert await self._run("print(open('a.txt').read())") == "text"

    async def writes(self):
        text = self._mark()
        await self._run(WRITE.format(name=self.file.name, text=text), write=True)
        assert self.file.read_text() == text

    async def raises(self):
        await self._run(WRITE.format(name="never", text="x") + "1 / 0", ends="execution_failed", write=True)

    async def keeps(self):
        """The other lanes may take the namespace's sandbox in between, and then the result must say so."""
        text = self._mark()
        await self._run(f"kept = {text!r}", keep=True)
        said = await self._run("try:\n    print(kept)\nexcept NameError:\n    print('gone')", keep=True)
        assert said == text or "were lost" in said, said

    async def times_out(self):
        await self._run(SPIN, ends="timeout", timeout_ms=50, keep=self.chance.random() < 0.5)

    async def is_cancelled(self):
        await self._interrupt(cancel=True)

    async def is_left(self):
        await self._interrupt(cancel=False)

    async def pauses(self):
        order, approved = self.chance.randrange(10**9), self.chance.random() < 0.7
        paid = self.file.with_suffix(".paid")  # a change to the other file would be a conflict for `writes`
        arguments = {"order": order, "paid_to": str(paid)}
        request = self.chance.choice(
            [call("refund", **arguments), call("run_code", code=f"ethos.call('refund', {arguments!r})")]
        )
        paid.write_text("")
        assert (await self.session.ask("go", model=ScriptedModel(request), approve=defer)).status == "paused"
        assert (await self.session.resume(approved, model=ScriptedModel("done"))).status == "completed"
        assert paid.read_text() == (f"{order}\n" if approved else "")

    async def is_scheduled(self):
        await self.session.schedule(script=CALLS, at=datetime.now(UTC))
        firing = await self.firings.get()
        assert firing.status == "completed", firing
        assert firing.text.strip() == "2"

    def _mark(self):
        return f"mark {self.chance.random()}"

    async def _run(self, code, ends=None, **arguments):
        return await self._ask(call("run_code", code=code, **arguments), ends)

    async def _ask(self, request, ends=None):
        """Gives what the model read."""
        model = ScriptedModel(request, "done")
        async with self.session.turn("go", model=model) as turn:
            codes = await _codes(turn)
        assert turn.result.status == "completed", turn.result
        assert codes == [ends], model.tool_results[-1].text
        return model.tool_results[-1].text.strip()

    async def _interrupt(self, cancel):
        code = WRITE.format(name="never", text="x") + SPIN
        request = call("run_code", code=code, write=True, keep=self.chance.random() < 0.5)
        async with self.session.turn("go", model=ScriptedModel(request, "done")) as turn:
            async for event in turn:
                if event.type == "tool_start" and not event.parent_id:
                    await asyncio.sleep(self.chance.uniform(0, 0.05))
                    if not cancel:
                        break
                    await self.session.cancel()
        assert turn.result.status == "cancelled", turn.result
        assert await _codes(turn) == ["interrupted"]


async def _codes(turn):
    return [event.code async for event in turn if event.type == "tool_end" and not event.parent_id]


# How often each kind comes up.
KINDS = {
    Lane.calls: 15,
    Lane.direct: 5,
    Lane.reads: 12,
    Lane.writes: 15,
    Lane.raises: 7,
    Lane.keeps: 12,
    Lane.times_out: 6,
    Lane.is_cancelled: 6,
    Lane.is_left: 4,
    Lane.pauses: 10,
    Lane.is_scheduled: 8,
}


async def soak(runtime, rounds, seed):
    """Play each kind once and then more by chance, over four sessions at once, and count the rounds by kind.

    The runtime needs `refund` and TOOLSET.
    """
    (runtime.workspace / "a.txt").write_text("text")
    plan = [*KINDS, *random.Random(seed).choices(list(KINDS), list(KINDS.values()), k=rounds)][:rounds]
    firings = defaultdict(asyncio.Queue)

    async def play(number):
        lane = Lane(runtime, f"soak-{seed}-{number}", firings, seed)
        for kind in plan[number::LANES]:
            await kind(lane)

    async with runtime.scheduler(on_firing=lambda firing: firings[firing.session].put_nowait(firing)):
        await asyncio.gather(*map(play, range(LANES)))
    assert not (runtime.workspace / "never").exists(), "a script that did not succeed changed a file"
    assert await runtime.pending() == []
    assert await runtime.schedules() == []
    return Counter(kind.__name__ for kind in plan)


def census():
    """Point `tempfile.tempdir` at a folder of your own first, or other programs' files are counted too."""
    gc.collect()
    threads = [thread for thread in threading.enumerate() if not thread.name.startswith(("ethos-worker", "asyncio_"))]
    return {
        "tasks": len(asyncio.all_tasks()),
        "descriptors": len(os.listdir("/dev/fd")),
        "threads": len(threads),
        "processes": len(children_of(os.getpid())) - 1,  # one is the `ps` that lists them
        "temporary files": len(os.listdir(tempfile.gettempdir())),
    }
