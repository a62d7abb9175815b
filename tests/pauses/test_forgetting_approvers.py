"""Forgetting a person who answered for other people's calls."""

import pytest

from ethos_runtime import Approval, defer
from ethos_runtime.testing import call

DENIAL = Approval(False, by="maureen", message="Not for zanzibar.")


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store(request):
    return request.getfixturevalue("database") if request.param == "postgresql" else request.param


async def stored(runtime):
    return repr([item async for item in runtime.store.dump()])


async def texts(session):
    return [message.text for message in await session.messages()]


@pytest.mark.parametrize("delegated", [False, True])
async def test_a_reason_for_a_denial_goes_with_its_turn_and_a_bare_answer_loses_only_its_name(
    open_shop, store, delegated
):
    refund, echo = call("refund", order=1), "She said zanzibar."
    denied = [call("delegate_task", task="refund"), refund, echo, echo] if delegated else [refund, echo]
    replies = [refund, "Paid.", refund, "Refused.", *denied]
    runtime, _ = await open_shop(*replies, store=store, rules={"toolset": ["refund", "delegate_task"]})
    session = runtime.session("s")
    for answer in (Approval(True, by="maureen"), Approval(False, by="maureen")):
        await session.ask("refund it", sender="ann", approve=lambda *_, answer=answer: answer)
    before = await texts(session)
    await session.ask("once more", sender="ann", approve=lambda *_: DENIAL)

    assert await runtime.forget_sender("maureen") == ["s"]
    assert "maureen" not in await stored(runtime)
    assert "zanzibar" not in await stored(runtime)
    assert (await texts(session))[:-1] == [*before, "once more"]


async def test_a_pause_that_they_answered_a_part_of_stays_open_without_them(open_shop, store, done):
    calls = [call("refund", order=1), call("refund", order=2), call("scan", page=1)]
    runtime, _ = await open_shop(calls, "All over.", store=store)
    session = runtime.session("s", tenant="t")
    first, second, scan = (held.call_id for held in (await session.ask("go", sender="ann", approve=defer)).pending)
    await session.resume({first: True}, sender="maureen")
    await session.resume({second: DENIAL})
    assert await runtime.forget_sender("maureen", tenant="another") == []
    assert "zanzibar" in await stored(runtime)

    assert await runtime.forget_sender("maureen", tenant="t") == ["s"]
    assert "maureen" not in await stored(runtime)
    assert "zanzibar" not in await stored(runtime)
    assert any("refunded 1" in text for text in await texts(session))
    assert (await session.resume({scan: "scanned"})).text == "All over."
    assert done == ["scan 1", "refund 1 as ann"]
