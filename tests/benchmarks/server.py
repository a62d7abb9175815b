"""`ethos serve` as a process: a follower that is killed, subscribers that never read, and schemathesis."""

import asyncio
import json
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from tests.support.chat_server import ChatServer, text_reply
from tests.support.serving import TOKEN, TOKENS, Client, never_reading, serve_process

from ._measure import median_ms, show

SESSIONS, TURNS, SUBSCRIBERS = 50, 20, 20
FOLLOWER = """
import sys, urllib.request
url, token, last = sys.argv[1:]
headers = {"Authorization": f"Bearer {token}", "Last-Event-ID": last}
for line in urllib.request.urlopen(urllib.request.Request(f"{url}/v1/events?follow=true", headers=headers)):
    if line.startswith(b"data: "):
        print(line[6:].decode(), end="", flush=True)
"""
# A stream that follows never ends, and schemathesis reads each response whole.
SCHEMATHESIS_SETTINGS = '[parameters]\n"query.follow" = false\n'


@asynccontextmanager
async def serving(answer):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "work").mkdir()
        # So that a subscriber that never reads stays for the whole run.
        (Path(folder) / "ethos.toml").write_text("[server]\nclient_timeout_s = 3600\n")
        async with ChatServer(*[text_reply(answer)] * 100_000) as model:
            env = model.env | TOKENS | {"ETHOS_HOME": f"{folder}/home", "ETHOS_CONFIG": f"{folder}/ethos.toml"}
            async with (
                serve_process(f"{folder}/work", "-p", "engineer", "--sandbox", "embedded", env=env) as process,
                Client(process.url) as client,
            ):
                yield client, process


async def killed_follower():
    async def converse(session):
        for _ in range(TURNS):
            assert (await client.turn(session, "go"))[-1]["status"] == "completed"

    rng, seen, ends, kills = random.Random(1), [], 0, 0
    async with serving("A short answer.") as (client, _):
        conversations = asyncio.gather(*(converse(f"s{number}") for number in range(SESSIONS)))
        while ends < SESSIONS * TURNS:
            arguments = client.url, TOKEN, seen[-1]["cursor"] if seen else ""
            follower = await asyncio.create_subprocess_exec(
                sys.executable, "-c", FOLLOWER, *arguments, stdout=subprocess.PIPE
            )
            for _ in range(rng.randrange(1, 300)):
                if ends < SESSIONS * TURNS:
                    seen.append(json.loads(await follower.stdout.readline()))
                    ends += seen[-1]["type"] == "turn_end"
            follower.kill()
            await follower.communicate()
            kills += 1
        await conversations
        assert seen == await client.log()
    print(f"A follower killed {kills} times during {SESSIONS} sessions saw each of {len(seen):,} events once.")


async def stalled_subscribers():
    def resident_mb(process):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024

    async def measure(subscribers):
        numbers = iter(range(1_000_000))

        async def turn():
            _, result = await client.post(f"s{next(numbers)}", "messages", text="x" * 50_000, stream=False)
            assert result["status"] == "completed"

        async with serving("Done.") as (client, process):
            with ExitStack() as stack:
                for _ in range(subscribers):
                    stack.enter_context(never_reading(client, "GET /v1/events?follow=true"))
                return await median_ms(turn, 2000), resident_mb(process)

    (time_alone, memory_alone), (time_stalled, memory_stalled) = await measure(0), await measure(SUBSCRIBERS)
    show("a turn, with no subscriber", time_alone)
    show(f"a turn, with {SUBSCRIBERS} that never read", time_stalled, time_alone, target=1.2)
    show("memory after 100 MB of events, with no subscriber", memory_alone, unit="MB")
    show(f"the same, with {SUBSCRIBERS} that never read", memory_stalled, memory_alone, target=1.2, unit="MB")


async def fuzzed():
    """schemathesis needs an older jsonschema-rs than the runtime does, so it gets an environment of its own."""
    with tempfile.TemporaryDirectory() as folder:
        if not (program := shutil.which("schemathesis")):
            subprocess.run([sys.executable, "-m", "venv", f"{folder}/venv"], check=True)
            subprocess.run([f"{folder}/venv/bin/pip", "install", "--quiet", "schemathesis>=4,<5"], check=True)
            program = f"{folder}/venv/bin/schemathesis"
        (Path(folder) / "schemathesis.toml").write_text(SCHEMATHESIS_SETTINGS)
        async with serving("Fine.") as (client, _):
            run = await asyncio.create_subprocess_exec(
                *(program, "run", f"{client.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"),
                *("--seed", "1", "--max-examples", "100", "--checks", "all", "--continue-on-failure"),
                # A cursor or an event type can fit the schema and still be unknown.
                *("--exclude-checks", "positive_data_acceptance"),
                cwd=folder,
            )
            assert await run.wait() == 0


def main():
    for check in (killed_follower, stalled_subscribers, fuzzed):
        asyncio.run(check())
