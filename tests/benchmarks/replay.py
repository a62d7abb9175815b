"""Whether a replay's time and memory follow the turns chosen, and whether real runs replay unchanged.

The real runs are tau-bench's. Name a JSON list of them with TAU_RUNS, each with `calls` (pairs of a name and arguments)
and `results`, and with TAU_TOOLS a JSON object whose `airline` lists the tools' definitions.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ethos_runtime import Runtime, Tool, Verdict, tool
from ethos_runtime.testing import ScriptedModel, call

from ._measure import show

_TURNS_PER_SESSION, _SESSIONS_AT_ONCE = 5, 20


class _Refusing:
    def before_call(self, call):
        return Verdict.deny("Not through the agent.") if call.tool == "cancel_reservation" else None


async def _airline(home, runs, definitions):
    recorded, ran = [], []

    def making(name, arguments, result):
        def reply(request):
            recorded.append(result)
            return call(name, **arguments)

        return reply

    def answer(*_):
        ran.append(recorded[-1])
        return recorded[-1]

    tools = [Tool.from_schema(one["name"], one["description"], one["parameters"], answer) for one in definitions]
    async with Runtime(tools=tools, home=home) as runtime:
        for run in runs:
            replies = [making(*made, result) for made, result in zip(run["calls"], run["results"], strict=True)]
            result = await runtime.session().ask("Please help with my booking.", model=ScriptedModel(*replies, "Done."))
            assert result.status == "completed"
        count = len(ran)
        assert [case.changed async for case in runtime.replay(replies="recorded")] == [False] * len(runs)
    async with Runtime(watchers=[_Refusing()], home=home) as runtime:
        changed = [case.changed async for case in runtime.replay(replies="recorded")]
    assert changed == [any(name == "cancel_reservation" for name, _ in run["calls"]) for run in runs]
    assert len(ran) == count
    print(f"{len(runs)} runs made {len(recorded):,} calls, of which {count:,} fitted their tool's schema and ran.")
    print("In their replay none had changed, and no tool ran.")
    print(f"With a watcher that refuses cancel_reservation, just the {sum(changed)} that called it had changed.")


@tool(read_only=True)
async def look_up(order: str) -> str:
    """Find an order."""
    return f"{order} arrives tomorrow."


class _Clerk(ScriptedModel):
    def stream(self, request):
        is_asked = request.messages[-1].role == "user"
        return ScriptedModel(call("look_up", order="A-7") if is_asked else "Tomorrow.").stream(request)


async def _fill(home, turns):
    """1,000 turns are marked as `few` and at most 10,000 as `many`, evenly through the store."""
    sessions = turns // _TURNS_PER_SESSION
    numbers = iter(range(sessions))

    async def chat():
        for number in numbers:
            marks = {"few": number % (turns // 1000) == 0, "many": number % max(turns // 10_000, 1) == 0}
            for _ in range(_TURNS_PER_SESSION):
                await runtime.session(f"s{number}").ask("Where is A-7?", metadata=marks)

    async with Runtime(model=_Clerk(), tools=[look_up], home=home) as runtime:
        await asyncio.gather(*(chat() for _ in range(_SESSIONS_AT_ONCE)))


def _command(home, mark, turns):
    """The seconds of CPU and the peak megabytes of the real command."""
    command = [sys.executable, "-m", "ethos_runtime", "replay", "--recorded", "--metadata", f"{mark}=true"]
    env = os.environ | {"ETHOS_HOME": str(home)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        report = process.stdout.read()
        _, process.returncode, used = os.wait4(process.pid, 0)
    assert f"{turns:,} turns: 0 changed, {turns:,} unchanged" in report, report
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        for home, turns in ((small, 1000), (large, 100_000)):
            # In a process of its own, since a command's peak memory starts from that of the one which starts it.
            filling = f"import asyncio, {__name__} as it; asyncio.run(it._fill({str(home)!r}, {turns}))"
            subprocess.run([sys.executable, "-c", filling], check=True)
        seconds, memory = _command(small, "few", 1000)
        few, many = _command(large, "few", 1000), _command(large, "many", 10_000)
        # Last, since it would raise the peak memory that those commands start from.
        if (runs := os.environ.get("TAU_RUNS")) and (tools := os.environ.get("TAU_TOOLS")):
            given = json.loads(Path(runs).read_bytes()), json.loads(Path(tools).read_bytes())["airline"]
            asyncio.run(_airline(Path(folder, "airline"), *given))
        else:
            print("The airline runs were skipped, since TAU_RUNS and TAU_TOOLS are not set.")
    show("CPU to replay 1,000 turns of 1,000", seconds, unit="s")
    show("  1,000 turns of 100,000", few[0], seconds, 1.3, unit="s")
    show("  10,000 turns of 100,000", many[0], seconds, 11, unit="s")
    show("Peak memory to replay 1,000 turns of 1,000", memory, unit="MB")
    show("  1,000 turns of 100,000", few[1], memory, 1.2, unit="MB")
    show("  10,000 turns of 100,000", many[1], memory, 1.2, unit="MB")
