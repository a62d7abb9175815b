"""A server that drops a part of a long prompt and says nothing, in each of the ways that Ollama has."""

import json

import pytest

from tests.support.model_server import Call, Fail, Say
from tests.support.turns import events_of, of_type

WINDOW = 4096


def tokens(part):
    return len(json.dumps(part, separators=(",", ":"))) // 4


def dropping_old_messages(request):
    request = {**request, "messages": list(request["messages"])}
    while tokens(request) > WINDOW and len(request["messages"]) > 2:
        del request["messages"][1]
    return tokens(request) if tokens(request) <= WINDOW else WINDOW // 2 + 2


WAYS = {
    "keeps the window": lambda request: min(tokens(request), WINDOW),
    "keeps half": lambda request: tokens(request) if tokens(request) <= WINDOW else WINDOW // 2 + 2,
    "drops old messages": dropping_old_messages,
}


@pytest.fixture(params=WAYS)
async def local(request, serve):
    """It answers "whole" or "cut", and makes any calls in `local.calls` in a reply to a prompt that it cut."""

    def reply(_):
        sent = server.requests[-1]
        counted = WAYS[request.param](sent)
        is_whole = counted == tokens(sent)
        return Say("whole" if is_whole else "cut", calls=[] if is_whole else server.calls, tokens=(counted, 1, 0, 0))

    server = await serve("openai-chat", *[reply] * 100)
    server.calls = []
    return server


@pytest.mark.parametrize("words", [800, 12_000])
async def test_a_message_that_cannot_fit_fails_runs_nothing_and_names_the_setting(local, connect, workspace, words):
    local.calls = [Call("write_file", {"path": "a.txt", "content": ""})]
    session = await connect(local, sandbox="embedded", personality="engineer")
    events, result = await events_of(session.turn("Lorem " * words))
    assert (result.status, result.text) == ("failed", "")
    assert "OLLAMA_CONTEXT_LENGTH" in result.detail and 'context_window under [models."main:m"]' in result.detail
    assert [notice.kind for notice in of_type(events, "notice")[:2]] == ["prompt_cut", "retry"]
    assert result.usage.input_tokens and not (workspace / "a.txt").exists()

    local.calls = []
    assert (await session.ask("Never mind.")).text == "whole"


async def test_a_conversation_that_outgrows_the_window_is_made_to_fit_even_across_restarts(local, connect):
    for number in range(8):
        session = await connect(local, store="sqlite", toolset=[])
        result = await session.ask(f"Part {number}: " + "some words " * (300 + 7 * number))
        assert (result.status, result.text) == ("completed", "whole")


async def honest(serve, count):
    def reply(_):
        return Say("whole", tokens=(count(server.requests[-1]), 1, 0, 0))

    server = await serve("openai-chat", *[reply] * 10)
    return server


@pytest.mark.parametrize("counted", [1023, 1024, 2050, 4096])
async def test_a_true_count_that_happens_to_look_like_a_window_is_no_cut(serve, connect, counted):
    server = await honest(serve, lambda sent: counted + tokens(sent) - tokens(server.requests[0]))
    events, result = await events_of((await connect(server, toolset=[])).turn("word " * (counted * 4 // 5)))
    assert (result.status, result.text) == ("completed", "whole")
    assert not of_type(events, "notice")
    assert len(of_type(events, "usage")) == len(server.requests) == 2


async def test_a_language_of_many_bytes_a_token_is_no_cut(serve, connect):
    server = await honest(serve, lambda sent: len(json.dumps(sent["messages"], ensure_ascii=False)) // 4)
    session = await connect(server, toolset=[])
    for words in (600, 360, 10):
        events, result = await events_of(session.turn("сегодня " * words))
        assert (result.status, result.text) == ("completed", "whole")
        assert not of_type(events, "notice")


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("lasts", [False, True])
async def test_an_outage_during_the_check_is_an_outage_and_no_cut(serve, connect, status, lasts):
    suspect = Say("whole", tokens=(2048, 1, 0, 0))
    second_check = Fail(status) if lasts else Say("OK", tokens=(2070, 1, 0, 0))
    server = await serve("openai-chat", suspect, Fail(status), suspect, second_check)
    events, result = await events_of((await connect(server, toolset=[])).turn("word " * 2000))
    assert (result.cause, result.text) == (("provider", "") if lasts else (None, "whole"))
    assert "too long" not in (result.reason or "")
    retry, *others = of_type(events, "notice")
    assert (retry.kind, retry.audience, retry.step, retry.http_status) == ("retry", "user", 1, status)
    assert "prompt_cut" not in [notice.kind for notice in others]
