"""Adds up tokens and cost per session from the stored log: python tally_costs.py [CURSOR]"""

import asyncio
import sys
from collections import defaultdict

from ethos_runtime import Runtime


async def main(after: str | None = None) -> None:
    tokens, cost = defaultdict(int), defaultdict(float)
    async with Runtime() as runtime:
        async for usage in runtime.events(after=after, types=["usage"]):
            tokens[usage.session] += usage.input_tokens + usage.output_tokens
            cost[usage.session] += usage.cost_usd or 0
            after = usage.cursor
    for session in tokens:
        print(f"{session}: {tokens[session]} tokens, ${cost[session]:.2f}")
    if after:
        print(f"Next time, start after {after}")


asyncio.run(main(*sys.argv[1:]))
