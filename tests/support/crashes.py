"""Kills a bot at seeded points, restarts it, and audits its store. Run as a module, this is the bot."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from itertools import count
from pathlib import Path

from ethos_runtime import Runtime, tool
from ethos_runtime.providers import Finish, ModelInfo, TextChunk, ToolCallChunk
from ethos_runtime.store import SqliteStore
from tests.support.turns import of_type

ROOT = Path(__file__).parents[2]
# About three turns' worth of function calls, in the event loop and the store's threads together.
_CALLS = 40_000


def assert_valid_history(messages):
    owed = []
    assert messages[0].role == "user" and messages[-1].role != "assistant"
    for message in messages:
        if message.role == "tool":
            assert owed and message.parts[0].call_id == owed.pop(0), "a result without its call"
        else:
            assert not owed, "a call without its result"
            assert message.calls or message.text.strip() or message.role == "user"
            owed = [call.id for call in message.calls]
    assert not owed


def assert_whole_log(events):
    """In one session's events `seq` is gapless, turns do not overlap, and every start has one end."""
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    turn, owed = None, set()
    ends = {"tool_start": "tool_end", "approval_request": "approval_result", "question": "answer"}
    for event in events:
        if event.type == "turn_start":
            assert turn is None, f"{turn} has no end"
            turn = event.turn
        assert event.turn == turn
        if event.type in ends:
            owed.add((ends[event.type], event.call_id))
        elif event.type in ends.values():
            owed.remove((event.type, event.call_id))
        elif event.type == "turn_end":
            assert not owed, owed
            turn = None
    assert turn is None, f"{turn} has no end"


class Clerk:
    """Pays two bills for each message, and tries again one that was cut off. Its window is small, for compaction."""

    name, default_model = "clerk", "small"

    def info(self, model):
        return ModelInfo(context_window=2500)

    async def stream(self, request):
        assert_valid_history(request.messages)
        last = request.messages[-1]
        bills = [call.args["bill"] for message in request.messages for call in message.calls if call.name == "pay"]
        if not request.tools:
            yield TextChunk("Some bills were paid.")
        elif last.role == "user":
            yield ToolCallChunk(name="look", arguments={})
            yield ToolCallChunk(name="pay", arguments={"bill": f"{last.text}a"})
        elif "The call was interrupted" in last.text:
            yield ToolCallChunk(name="pay", arguments={"bill": bills[-1]})
        elif bills[-1].endswith("a"):
            yield ToolCallChunk(name="pay", arguments={"bill": f"{bills[-1][:-1]}b"})
        else:
            yield TextChunk(f"done {bills[-1][:-1]} " + "and all is well " * 20)
        yield Finish()


async def bot(folder, life, fatal_call):
    def write(name, line):
        with open(folder / name, "a") as file:
            file.write(f"{line}\n")

    @tool(read_only=True)
    async def look() -> str:
        return "nothing new " * 40

    @tool(needs_approval=True)
    async def pay(bill: str) -> str:
        write("paid", bill)
        await asyncio.sleep(0.001)
        return bill

    calls = None

    def count_down(*_):
        if calls and next(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(count_down)
    async with Runtime(model=Clerk(), tools=[look, pay], home=folder, workspace=folder) as runtime:

        async def ask(message):
            result = await runtime.session("bot").ask(message, key=message, approve=lambda *_: True)
            assert result.text.startswith(f"done {message} "), result
            write("answered", f"{message} {result.turn}")

        if sent := _lines(folder / "sent"):
            await ask(sent[-1])  # a chat service delivers again whatever was not acknowledged
        for number in count():
            write("sent", message := f"m{life}.{number}")
            await ask(message)
            if fatal_call < 0:
                return
            calls = calls or count()
            sys.setprofile(count_down)


async def kill_and_audit(folder, kills, seed):
    """Gives counts of what happened, once every promise has been checked."""
    points = [*random.Random(seed).sample(range(_CALLS), kills), -1]
    for life, point in enumerate(points):
        done = subprocess.run([sys.executable, "-m", __name__, folder, str(life), str(point)], cwd=ROOT, timeout=120)
        assert done.returncode == (-signal.SIGKILL if point >= 0 else 0)

    store = SqliteStore(folder / "sessions.db")
    await store.open()
    try:
        events, messages = await store.events(limit=10**9), await store.messages("bot")
    finally:
        await store.aclose()
    assert_whole_log(events)
    answered = dict(line.split() for line in _lines(folder / "answered"))
    assert list(answered) == _lines(folder / "sent"), "a message was not answered"
    ends = {event.turn: event for event in of_type(events, "turn_end")}
    assert sum(end.status == "completed" for end in ends.values()) == len(answered), "a message was answered twice"
    stored = [message.text.split()[1] for message in messages if message.text.startswith("done ")]
    assert stored == list(answered), "an answer was lost, or stored twice"
    assert all(ends[turn].status == "completed" for turn in answered.values()), "a turn was lost"
    paid = Counter(_lines(folder / "paid"))
    assert max(paid.values()) == 1, "a tool ran twice"
    assert paid.keys() <= {event.args.get("bill") for event in of_type(events, "tool_start")}, "a tool ran unlogged"
    return {
        "kills": kills,
        "turns answered": len(answered),
        "turns closed after a kill": sum(end.status == "failed" for end in ends.values()),
        "calls closed after a kill": sum(end.code == "interrupted" for end in of_type(events, "tool_end")),
        "compactions": sum(notice.kind == "compaction" for notice in of_type(events, "notice")),
    }


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []


if __name__ == "__main__":
    asyncio.run(bot(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
