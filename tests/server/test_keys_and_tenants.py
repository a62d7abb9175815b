"""A message key gives nobody a way into another tenant's session."""

import pytest

from tests.support.serving import path_of

STRANGERS = [("acme", "globex"), (None, "globex")]


@pytest.mark.parametrize(("owner", "stranger"), STRANGERS)
async def test_a_key_is_refused_as_a_plain_message_is(serve, owner, stranger):
    client = await serve("The salary is 90.")
    first = await client.turn("s", "Salary?", key="k", body={"tenant": owner})
    (plain,) = await client.turn("s", "Hi", body={"tenant": stranger})
    assert "another tenant" in plain["reason"]
    for last in (None, first[0]["cursor"]):
        (keyed,) = await client.turn("s", "Hi", key="k", last=last, body={"tenant": stranger})
        assert keyed["reason"] == plain["reason"]
        assert keyed["text"] == ""
    body = {"text": "Hi", "tenant": stranger, "stream": False}
    _, whole = await client.json("POST", path_of("s", "messages"), key="k", json=body)
    assert whole["reason"] == plain["reason"]
    assert (await client.turn("s", "Salary?", key="k", body={"tenant": owner}))[-1] == first[-1]


@pytest.mark.parametrize(("owner", "stranger"), STRANGERS)
async def test_so_is_a_key_in_python(serve, owner, stranger):
    runtime = (await serve("The salary is 90.")).runtime
    await runtime.session("s", tenant=owner).ask("Salary?", key="k")
    async with runtime.session("s", tenant=stranger).turn("Hi", key="k") as turn:
        (end,) = [event async for event in turn]
    assert "another tenant" in end.reason
    assert turn.result.text == ""
