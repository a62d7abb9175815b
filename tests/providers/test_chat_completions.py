import pytest

from ethos_runtime import tool
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.turns import events_of, of_type


@tool
async def double(n: int) -> int:
    return 2 * n


@pytest.fixture
def ask(open_runtime):
    async def ask(server):
        config = {"providers": {"local": {"base_url": server.url}}, "retries": {"first_delay_s": 0, "attempts": 2}}
        runtime = await open_runtime(model="local:small", tools=[double], config=config)
        return await events_of(runtime.session().turn("go"))

    return ask


async def test_parallel_calls_are_joined_run_and_replayed(ask):
    async with ChatServer(calls_reply(("double", {"n": 1}), ("double", {"n": 2})), text_reply("2 and 4")) as server:
        _, result = await ask(server)
    assert (result.text, result.usage.output_tokens) == ("2 and 4", 14)
    assert [(m["tool_call_id"], m["content"]) for m in server.requests[1]["messages"][-2:]] == [
        ("c0", "2"),
        ("c1", "4"),
    ]


@pytest.mark.parametrize("trouble", [429, 503, ([{"content": "half an ans"}], None)])
async def test_passing_trouble_is_retried_and_lasting_trouble_fails(ask, trouble):
    async with ChatServer(trouble, text_reply("whole")) as server:
        events, result = await ask(server)
    assert (result.text, [event.kind for event in of_type(events, "notice")][:1]) == ("whole", ["retry"])
    async with ChatServer(trouble, trouble) as server:
        assert (await ask(server))[1].status == "failed"
