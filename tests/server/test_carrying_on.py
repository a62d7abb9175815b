"""A request that a shutdown cut off goes on at another server, in each of the formats."""

import asyncio

import pytest

from ethos_runtime import tool
from ethos_runtime.testing import call
from tests.support.ag_ui import read_run, run_input, text_of

KEY = {"Idempotency-Key": "m1"}


@pytest.fixture
def cut_off(serve):
    """Sends a request whose turn refunds and is then cut off. Gives its status, the next server, and the refunds."""

    async def cut_off(path, body, *replies):
        paid, is_stuck = [], asyncio.Event()

        @tool
        async def refund(order: int) -> str:
            """Pay an order back."""
            paid.append(order)
            return "Refunded."

        async def hang(_):
            is_stuck.set()
            await asyncio.Event().wait()

        first = await serve(call("refund", order=7), hang, tools=[refund])
        sending = asyncio.create_task(post(first, path, body(first)))
        await is_stuck.wait()
        first.server.api.turns.cancel_all()
        return (await sending)[0], await serve(*replies, tools=[refund]), paid

    return cut_off


async def post(client, path, body):
    async with client.request("POST", path, json=body, headers=KEY) as response:
        return response.status, await response.text()


def shown(client):
    return [message.text for message in client.model.requests[-1].messages]


@pytest.mark.parametrize(("sent_again", "seen"), [("go", ["go", "", "Refunded."]), ("edited", ["edited"])])
async def test_an_ag_ui_message_goes_on_unless_it_was_edited(cut_off, sent_again, seen):
    def body(_, text="go"):
        return run_input(messages=[{"id": "u1", "role": "user", "content": text}])

    _, second, paid = await cut_off("/v1/ag-ui", body, "Done.")
    _, events = await post(second, "/v1/ag-ui", body(second, sent_again))
    assert (text_of(read_run(events)), shown(second), paid) == ("Done.", seen, [7])


@pytest.mark.parametrize(("path", "field"), [("/v1/chat/completions", "messages"), ("/v1/responses", "input")])
async def test_an_openai_request_with_a_key_goes_on_and_is_answered_once(cut_off, path, field):
    def body(client):
        return {"model": client.runtime.personality().id, field: [{"role": "user", "content": "go"}]}

    status, second, paid = await cut_off(path, body, "All-done")
    assert status == 503
    for stream in (False, True, False):
        status, answer = await post(second, path, body(second) | {"stream": stream})
        assert status == 200 and '"All-done"' in answer
    assert (shown(second), len(second.model.requests), paid) == (["go", "", "Refunded."], 1, [7])


async def test_a_streamed_resume_with_a_used_key_and_another_decision_is_refused(serve):
    @tool(needs_approval=True)
    async def refund() -> str:
        """Pay it back."""
        return "Refunded."

    client = await serve(call("refund"), "Done.", tools=[refund])
    async with client.request("POST", "/v1/sessions/s/messages", json={"text": "go", "defer": True, "stream": False}):
        statuses = [(await post(client, "/v1/sessions/s/resume", {"answers": yes}))[0] for yes in (True, True, False)]
    assert statuses == [200, 200, 400]
