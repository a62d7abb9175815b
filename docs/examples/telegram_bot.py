"""A shop's Telegram bot, whose refunds wait for a manager.

Run it with TELEGRAM_TOKEN, and with ids in TELEGRAM_CHATS and TELEGRAM_MANAGERS.
"""

import asyncio
import os

from ethos_runtime import Runtime, ToolContext, ToolError, tool
from ethos_runtime.bots import Bot
from ethos_runtime.bots.telegram import Telegram

Orders = dict[str, int]


@tool(read_only=True)
async def list_orders(ctx: ToolContext[Orders]) -> Orders:
    """What was paid for each order, in dollars."""
    return ctx.deps


@tool(needs_approval=True)
async def refund(ctx: ToolContext[Orders], order: str) -> str:
    """Pay an order back."""
    if order not in ctx.deps:
        raise ToolError("not_found", f"There is no order {order} to refund.")
    return f"Refunded ${ctx.deps.pop(order)}."


async def main(model=None):
    telegram = Telegram(os.environ["TELEGRAM_TOKEN"], api_url=os.environ.get("TELEGRAM_API"))
    chats, managers = os.environ["TELEGRAM_CHATS"].split(), os.environ["TELEGRAM_MANAGERS"].split()
    async with Runtime(model=model, tools=[list_orders, refund]) as runtime:
        await Bot(runtime, telegram, allow=chats, approvers=managers, deps={"A-7": 12, "B-2": 30}).run()


if __name__ == "__main__":
    asyncio.run(main())
