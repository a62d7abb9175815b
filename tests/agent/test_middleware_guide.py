"""The recipes in docs/examples/middleware.py."""

import runpy
from types import SimpleNamespace

import aiohttp

from ethos_runtime import ToolContext, Usage, tool
from ethos_runtime.server.app import Server
from ethos_runtime.testing import ScriptedModel, call
from tests.support.manual import ROOT
from tests.support.turns import events_of, of_type

guide = SimpleNamespace(**runpy.run_path(ROOT / "docs/examples/middleware.py"))
CARD = "4111 1111 1111 1111"


async def test_card_numbers_never_reach_the_model_the_store_or_the_log(open_runtime, workspace):
    @tool
    async def customer(ctx: ToolContext[None]) -> dict:
        await session.steer(f"or {CARD}")
        return {"card": CARD, "said": await ctx.clarify("Which card?")}

    (workspace / "cards.txt").write_text(CARD)
    script = "print(ethos.call('read_file', {'path': 'cards.txt'}))"
    model = ScriptedModel(call("customer"), call("run_code", runtime="python", code=script), "done")
    toolset = ["customer", "read_file", "run_code"]
    runtime = await open_runtime(
        model=model, tools=[customer], toolset=toolset, sandbox="embedded", middleware=[guide.HideCards()]
    )
    session = runtime.session()
    events, _ = await events_of(session.turn(f"Pay with {CARD}", clarify=lambda *_: f"It is {CARD}"))
    assert events[-1].status == "completed"
    said = [message.text for message in await session.messages() if message.role != "assistant"]
    assert len(said) == 4
    assert [text for text in said if "[card]" not in text] == []
    assert CARD not in repr([model.requests, events, await session.messages(), await runtime.store.events()])


async def test_a_cache_is_for_one_tenant_and_sender_and_a_retry_only_for_what_is_read_only(open_runtime):
    runs = []

    @tool(read_only=True)
    async def price(ctx: ToolContext[None]) -> str:
        runs.append(ctx.tool)
        if len(runs) == 1:
            raise ConnectionError
        return f"{ctx.tenant} {ctx.sender}"

    @tool
    async def pay(ctx: ToolContext[None]) -> str:
        runs.append(ctx.tool)
        raise ConnectionError

    runtime = await open_runtime(tools=[price, pay], middleware=[guide.Cache(), guide.Retry()])
    for tenant, sender in [("a", "ada"), ("a", "ada"), ("a", "bob"), ("b", "ada"), ("a", "bob")]:
        result = await runtime.call_tool("price", session=runtime.session(tenant=tenant), sender=sender)
        assert result.text == f"{tenant} {sender}"
    assert (await runtime.call_tool("pay")).is_error
    assert runs == ["price"] * 4 + ["pay"]


async def test_cheap_turns_go_to_a_small_model(open_runtime):
    model = ScriptedModel("hello", "a plan")
    runtime = await open_runtime(model=model, tools=[], middleware=[guide.SmallTalk("scripted:small")])
    for text in ("hi", "Plan the move of our whole billing system."):
        await runtime.session("s").ask(text)
    events = await runtime.store.events()
    assert [request.model for request in model.requests] == ["small", "model"]
    assert [event.model for event in of_type(events, "usage")] == ["scripted:small", "scripted:model"]


async def test_a_moderated_answer_is_never_shown_or_stored(open_runtime):
    async def is_harmful(text):
        return "poison" in text

    model = ScriptedModel("Take some poison.", "Take a nap.")
    runtime = await open_runtime(model=model, tools=[], middleware=[guide.Moderated(is_harmful)])
    session = runtime.session()
    events, _ = await events_of(session.turn("help"))
    assert [event.text for event in of_type(events, "text_delta")] == ["Sorry, I cannot help with that."]
    assert (await session.ask("again")).text == "Take a nap."
    assert "poison" not in repr([events, await session.messages(), await runtime.store.events()])


async def test_a_monthly_cap_holds_for_one_tenant_and_after_a_restart(open_runtime):
    async def statuses(*tenants):
        model = ScriptedModel(*[["ok", Usage(cost_usd=0.6)]] * 3)
        runtime = await open_runtime(model=model, tools=[], plugins=[guide.MonthlyCap(1)])
        return [(await runtime.session(tenant=tenant).ask("hi")).status for tenant in tenants]

    assert await statuses("a", "a", "a", "b") == ["completed", "completed", "halted", "completed"]
    assert await statuses("a", "b") == ["halted", "completed"]


async def test_a_webhook_starts_a_turn_once_and_only_with_the_token(open_runtime, monkeypatch):
    monkeypatch.setenv("ETHOS_SERVER_TOKEN", token := "a-token-for-this-test")
    runtime = await open_runtime(model=ScriptedModel("urgent"), tools=[], plugins=[guide.Tickets()])
    ticket = {"id": 7, "text": "It is on fire."}
    async with Server(runtime, port=0) as server, aiohttp.ClientSession(server.url) as client:
        async with client.post("/hooks/ticket", json=ticket) as refused:
            assert refused.status == 401
        for _ in range(2):
            async with client.post("/hooks/ticket", json=ticket, headers={"Authorization": f"Bearer {token}"}) as reply:
                assert await reply.json() == {"status": "completed", "text": "urgent"}
    assert len(await runtime.session("ticket-7").messages()) == 2
