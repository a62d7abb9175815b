"""Turns wait for a file descriptor. The limit is lowered in another process, which runs only the runtime."""

import asyncio
import json
import sys

import pytest

from tests.support.model_server import ModelServer, Raw, Say, sse

PROGRAM = """
import asyncio, json, os, resource, sys
from ethos_runtime import Runtime

async def main(endpoint, left_free, turns, stall):
    config = {"providers": {"p": endpoint}, "retries": {"attempts": 1, "stall_timeout_s": stall}}
    async with Runtime(model="p:m", tools=[], config=config) as runtime:
        await runtime.session().ask("warm up")
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        while os.open(os.devnull, os.O_RDONLY) < 63 - left_free:
            pass
        results = await asyncio.gather(*(runtime.session().ask("hi") for _ in range(turns)))
        print(json.dumps([result.reason or result.status for result in results]))

asyncio.run(main(*json.loads(sys.argv[1])))
"""


async def outcomes(server, workspace, *, left_free, turns, stall=300):
    arguments = ["-c", PROGRAM, json.dumps([server.endpoint, left_free, turns, stall])]
    program = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=workspace, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await program.communicate()
    return json.loads(output)


async def test_the_wait_for_a_descriptor_is_no_stall(workspace):
    async with ModelServer("openai-chat", "warm") as server:
        # One connection at a time, so the last turn waits for longer than the limit.
        server.replies += [Raw([b": wait\n\n", sse(server.events(Say("ok")))], pause=0.1)] * 16
        assert await outcomes(server, workspace, left_free=5, turns=16, stall=1.5) == ["completed"] * 16


@pytest.mark.parametrize(("left_free", "turns"), [(40, 60), (5, 15), (0, 15)])
async def test_more_turns_than_descriptors_all_complete(workspace, left_free, turns):
    async with ModelServer("openai-chat", *["ok"] * (turns + 1)) as server:
        assert await outcomes(server, workspace, left_free=left_free, turns=turns) == ["completed"] * turns
    assert len(server.connections) <= max(left_free - 16, 0) + 1, "the last 16 of 64 descriptors stay free"
