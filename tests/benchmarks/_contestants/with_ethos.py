"""Default settings, but for what BENCH_STORE and BENCH_SANDBOX name. BENCH_READ_ONLY marks the tools read-only."""

import os
from contextlib import asynccontextmanager

from ethos_runtime import Personality, Runtime, tool


@asynccontextmanager
async def agent(url, tools, code_mode=False):
    if code_mode:  # our own read_file stands in for the one given
        equipment = {"personality": Personality(id="bench", toolset=["read_file", "list_dir", "run_code"])}
    else:
        read_only = bool(os.environ.get("BENCH_READ_ONLY"))
        equipment = {"tools": [tool(read_only=read_only)(function) for function in tools]}

    async def prepare(history):
        session = runtime.session()
        for message in history[::2]:
            await session.ask(f"say {message['content']}")

        async def turn(prompt):
            async with session.turn(prompt) as running:
                async for _ in running:
                    pass
            return running.result.reason or running.result.text

        return turn

    async with Runtime(
        model="bench:bench",
        config={"providers": {"bench": {"base_url": url}}},
        store=os.environ.get("BENCH_STORE"),
        sandbox=os.environ.get("BENCH_SANDBOX"),
        **equipment,
    ) as runtime:
        yield prepare
