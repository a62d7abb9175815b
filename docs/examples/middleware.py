"""Recipes for middleware, and for plugins that act."""

import asyncio
import json
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from datetime import UTC, datetime

from aiohttp import web
from attrs import evolve

from ethos_runtime import Halt, Route, Runtime, ToolCall, ToolResult, TurnContext, hookimpl
from ethos_runtime.providers import Request
from ethos_runtime.tools import Proceed

CARD = re.compile(r"\b\d(?:[ -]?\d){12,18}\b")


class HideCards:
    """Keeps card numbers in people's messages and in tools' results from the model, the store and the log."""

    async def on_message(self, ctx: TurnContext, text: str) -> str:
        return CARD.sub("[card]", text)

    async def around_call(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        result = await proceed()
        return evolve(result, text=CARD.sub("[card]", result.text), value=CARD.sub("[card]", result.value))


class Cache:
    """Gives a read-only call its earlier result, for the same tenant, sender and workspace."""

    def __init__(self, seconds: float = 60, most: int = 1000) -> None:
        self.seconds, self.most = seconds, most
        self.kept: dict[str, tuple[float, ToolResult]] = {}

    async def around_call(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        if not call.read_only:
            self.kept.clear()  # it may change what the others read
            return await proceed()
        key = json.dumps([call.tenant, call.sender, str(call.files.root), call.tool, call.args], sort_keys=True)
        if key in self.kept and time.monotonic() < self.kept[key][0]:
            return self.kept[key][1]
        if not (result := await proceed()).is_error:
            self.kept[key] = time.monotonic() + self.seconds, result
            if len(self.kept) > self.most:
                del self.kept[next(iter(self.kept))]
        return result


class Retry:
    """Tries a read-only call three times. `run_code` is not read-only, since a script's calls can change things."""

    async def around_call(self, call: ToolCall, proceed: Proceed) -> ToolResult:
        for _ in range(3 if call.read_only else 1):
            if (result := await proceed()).code not in ("execution_failed", "timeout"):
                break
        return result


class SmallTalk:
    """Sends a short message to a small model. The history is still compacted to fit the turn's own."""

    def __init__(self, model: str = "anthropic:claude-haiku-4-5") -> None:
        self.model = model

    async def on_request(self, ctx: TurnContext, request: Request) -> Request | None:
        last = request.messages[-1]
        if last.role == "user" and len(last.text) < 40:
            return evolve(request, model=self.model)
        return None


class Moderated:
    """Replaces a harmful answer before it is shown or stored."""

    def __init__(self, is_harmful: Callable[[str], Awaitable[bool]]) -> None:
        self.is_harmful = is_harmful

    async def on_answer(self, ctx: TurnContext, text: str) -> str | None:
        return "Sorry, I cannot help with that." if await self.is_harmful(text) else None


class MonthlyCap:
    """A plugin that caps each tenant's cost. It adds up the log, so it survives a restart and counts every process.

    A request with no known price adds nothing, so set the price of any model that ethos does not list.
    """

    def __init__(self, usd: float) -> None:
        self.usd, self.spent, self.cursor, self.reading = usd, defaultdict(float), None, asyncio.Lock()

    @hookimpl
    def ethos_lifespan(self, runtime: Runtime):
        self.runtime = runtime
        return nullcontext()

    @hookimpl
    def ethos_middleware(self):
        return [self]

    async def on_request(self, ctx: TurnContext, request: Request) -> None:
        async with self.reading:
            async for event in self.runtime.events(after=self.cursor, types=["usage"]):
                self.spent[event.tenant, f"{event.time:%Y-%m}"] += event.cost_usd or 0
                self.cursor = event.cursor
        if self.spent[ctx.tenant, f"{datetime.now(UTC):%Y-%m}"] >= self.usd:
            raise Halt(f"This month's ${self.usd:g} is spent.")


class Tickets:
    """A plugin whose webhook starts a turn. The turn is cancelled if the client leaves."""

    @hookimpl
    def ethos_routes(self, runtime: Runtime):
        async def new_ticket(request: web.Request) -> web.Response:
            ticket = await request.json()
            session = runtime.session(f"ticket-{ticket['id']}")
            # The key makes a second delivery of the same ticket run nothing.
            result = await session.ask(f"Triage this ticket: {ticket['text']}", key="opened")
            return web.json_response({"status": result.status, "text": result.text})

        return [Route("POST", "/hooks/ticket", new_ticket)]
