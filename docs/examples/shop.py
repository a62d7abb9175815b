"""Support for two shops. Start any number of workers with: ethos serve --runtime shop:make_runtime"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from ethos_runtime import Halt, Personality, Runtime, Secret, ToolContext, TurnContext, tool

SHOPS = ("acme", "globex")


@dataclass
class Customer:
    shop: str
    token: Secret

    async def request(self, method: str, path: str, body: dict | None = None) -> dict:
        url = f"{os.environ['SHOP_API']}/{self.shop}{path}"
        headers = {"Authorization": f"Bearer {self.token.reveal()}"}
        async with aiohttp.request(method, url, json=body, headers=headers, raise_for_status=True) as response:
            return await response.json()


def find_customer(turn: TurnContext) -> Customer:
    """The file stands for your own store of credentials."""
    tokens = json.loads(Path("customers.json").read_text())
    if token := tokens.get(turn.tenant, {}).get(turn.sender):
        return Customer(turn.tenant, Secret(value=token))
    raise Halt("Please sign in first.")


@tool(read_only=True)
async def order_status(ctx: ToolContext[Customer], order: int) -> dict:
    """Look up one of the customer's orders."""
    return await ctx.deps.request("GET", f"/orders/{order}")


@tool(needs_approval=True)
async def refund(ctx: ToolContext[Customer], order: int, dollars: float) -> dict:
    """Pay back all or a part of an order."""
    return await ctx.deps.request("POST", "/refunds", {"order": order, "dollars": dollars})


triage = Personality(
    id="triage",
    description="Answers questions about orders.",
    instructions="You are a shop's first line of support. Hand anything about money to billing.",
    toolset=["order_status"],
    handoffs=["billing"],
)
billing = Personality(
    id="billing",
    description="Makes refunds.",
    instructions="You handle refunds. Look the order up first, and hand other matters back to triage.",
    toolset=["order_status", "refund"],
    handoffs=["triage"],
)


def make_runtime() -> Runtime:
    # Each shop has one token for its site's backend, and one for its managers, who may approve and take over.
    tokens = [
        {"secret": {"env": f"{shop.upper()}_{role}_TOKEN"}, "tenant": shop, "approves": role == "MANAGER"}
        for shop in SHOPS
        for role in ("SITE", "MANAGER")
    ]
    return Runtime(
        personality=triage,
        personalities=[billing],
        tools=[order_status, refund],
        deps_factory=find_customer,
        store=os.environ.get("DATABASE_URL"),
        config={"server": {"tokens": tokens}},
    )
