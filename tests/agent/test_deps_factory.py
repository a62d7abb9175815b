"""One function gives the `deps` of every turn that brings none."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from ethos_runtime import Secret, ToolContext, defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import eventually


@dataclass(slots=True)
class Account:
    name: str
    token: Secret


class Shop:
    def __init__(self, name):
        self.accounts = {"own": Account(name, Secret(value=f"token-of-{name}-0123"))}
        self.itself = self


@tool(needs_approval=lambda call: call.args["held"])
async def whoami(ctx: ToolContext, held: bool = False) -> str:
    """Show the account."""
    account = ctx.deps.accounts["own"]
    return f"{account.name} {account.token.reveal()}"


async def shop_for(context):
    return Shop(f"{context.tenant}-{context.sender}")


async def test_a_message_a_resume_and_a_job_are_each_their_senders(open_runtime):
    model = ScriptedModel(call("whoami"), "A.", call("whoami", held=True), "B.", call("whoami"), "C.")
    runtime = await open_runtime(model=model, tools=[whoami], deps_factory=shop_for)
    await runtime.session("s", tenant="acme").ask("Who?", sender="ann")
    session = runtime.session("s")
    await session.ask("Who?", sender="bob", approve=defer)
    await session.resume(True, sender="manager")
    await session.schedule("Who?", at=datetime.now(UTC), sender="cy")
    async with runtime.scheduler(on_firing=(firings := []).append):
        await eventually(lambda: firings)
    results = [end.result async for end in runtime.events(types=["tool_end"]) if end.ok]
    assert results == [f"acme-{name} [masked]" for name in ("ann", "bob", "cy")]


@pytest.mark.parametrize("source", ["factory", "option"])
async def test_a_secret_in_deps_is_masked_in_that_turn_alone(open_runtime, source):
    model = ScriptedModel(call("whoami"), "Done.", "Hello.")
    runtime = await open_runtime(model=model, tools=[whoami], deps_factory=shop_for if source == "factory" else None)
    deps = Shop("None-ann") if source == "option" else None
    await runtime.session("ann").ask("Is it token-of-None-ann-0123?", sender="ann", deps=deps)
    assert "ann-0123" not in repr([model.requests, [event async for event in runtime.events()]])
    await runtime.session("bob").ask("token-of-None-ann-0123", sender="bob")
    assert model.requests[-1].messages[0].text == "token-of-None-ann-0123"


async def test_given_deps_outrank_it_and_middleware_sees_them(open_runtime):
    seen = []

    class Sees:
        async def on_message(self, ctx, text):
            seen.append(ctx.deps)

    runtime = await open_runtime(
        model=ScriptedModel("A.", "B."), tools=[], middleware=[Sees()], deps_factory=lambda _: "made"
    )
    await runtime.session("ann").ask("Hello.")
    await runtime.session("ann").ask("Hello.", deps="given")
    assert seen == ["made", "given"]


async def test_its_failure_uses_up_neither_an_approval_nor_a_key(open_runtime):
    is_down = False

    def factory(context):
        if is_down:
            raise OSError("the vault is down")
        return Shop("ann")

    model = ScriptedModel(call("whoami", held=True), "Done.")
    session = (await open_runtime(model=model, tools=[whoami], deps_factory=factory)).session("ann")
    await session.ask("Who?", approve=defer)
    is_down = True
    failed = await session.resume(True, key="press")
    assert failed.status == "failed" and "deps_factory failed: OSError: the vault is down" in failed.detail
    assert "vault" not in failed.reason
    is_down = False
    assert (await session.resume(True, key="press")).text == "Done."
