"""Followers of the log that are killed, or that never read."""

import asyncio
import json
import random
import sys
from contextlib import asynccontextmanager

from ethos_runtime import tool
from ethos_runtime.providers import Finish, ModelInfo, TextChunk, ToolCallChunk


@tool(read_only=True)
async def echo(text: str) -> str:
    """Give the text back."""
    return text


class Talker:
    """Calls `echo` this many times, waits for `gate`, and answers in this many deltas."""

    name = default_model = "talker"

    def __init__(self, calls=2, deltas=1):
        self.calls, self.deltas, self.gate = calls, deltas, asyncio.Event()
        self.gate.set()

    def info(self, model):
        return ModelInfo()

    async def stream(self, request):
        if request.messages[-1].role == "user":
            for number in range(self.calls):
                yield ToolCallChunk(name="echo", arguments={"text": f"{number:>500}"})
        else:
            await self.gate.wait()
            for _ in range(self.deltas):
                yield TextChunk("a")
        yield Finish()


@asynccontextmanager
async def follower(home, after=None):
    arguments = ["-m", "ethos_runtime", "log", "--follow", "--json", *(["--after", after] if after else [])]
    env = {"ETHOS_HOME": str(home)}
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE, env=env)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def follow_through_kills(runtime, model, *, sessions, kills, seed):
    """What a follower saw that was killed again and again, each time with a turn running in every session."""
    rng, seen, rounds = random.Random(seed), [], []

    def resume():
        return follower(runtime.home, seen[-1]["cursor"] if seen else None)

    async def take(process):
        seen.append(json.loads(await process.stdout.readline()))

    for _ in range(kills):
        model.gate.clear()
        async with resume() as process:
            rounds = asyncio.gather(*(runtime.session(f"s{number}").ask("Go") for number in range(sessions)))
            for _ in range(rng.randint(sessions, sessions * 5)):
                await take(process)
            process.kill()
            # Whatever it had written whole before it died counts as seen.
            seen += map(json.loads, (await process.stdout.read()).split(b"\n")[:-1])
            await process.wait()
        model.gate.set()
        assert {result.status for result in await rounds} == {"completed"}

    async with resume() as process:
        await take(process)
        # This turn is stored after the follower has started, so it can only arrive by following.
        last = await runtime.session("last").ask("Go")
        while (seen[-1]["turn"], seen[-1]["type"]) != (last.turn, "turn_end"):
            await take(process)
    return seen
