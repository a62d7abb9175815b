"""Nothing that a service objects to in a history can make every later request fail."""

import base64
import random

import pytest

from ethos_runtime import Attachment, Personality, ToolResult, tool
from ethos_runtime.agent.history import History
from ethos_runtime.providers import Image, ThinkingChunk
from ethos_runtime.testing import ScriptedModel
from tests.support.model_server import APIS, Call, Fail, Raw, Say, sse
from tests.support.turns import events_of, of_type
from tests.support.wire_streams import signature

DOUBLE = Call("double", {"n": 2})
CLAUDE = "main:claude-opus-5-5"


def only(kind, history):
    return [entry[-1] for entry in history if entry[0] == kind]


def notices(events, kind):
    return [notice for notice in of_type(events, "notice") if notice.kind == kind]


def refusal(message):
    return Fail(400, {"error": {"type": "invalid_request_error", "message": message}})


def photo(label, size=0):
    return Attachment(b"\x89PNG" + str(label).encode().ljust(8) + bytes(size), "image/png")


def labels(history):
    return [base64.b64decode(data[:16])[4:].decode().strip() for data in only("image", history)]


def thoughts(count):
    return [Say("ok", thinking=f"thought {number}") for number in range(count)]


async def test_thinking_goes_back_while_its_prefix_holds_and_is_left_out_once_it_changes(serve, connect):
    server = await serve("anthropic", *thoughts(6))
    for instructions in (None, None, "Be brief.", "Be brief.", None, None):
        restarted = await connect(server, model=CLAUDE, store=None)
        assert (await restarted.ask("go", instructions=instructions)).status == "completed"
    sent = [only("thinking", history) for history in server.histories]
    assert sent == [[], ["thought 0"], [], ["thought 2"], [], ["thought 4"]]


async def test_an_older_claude_keeps_its_thinking_when_the_prompt_changes(serve, connect):
    server = await serve("anthropic", *thoughts(2))
    session = await connect(server, model="main:claude-sonnet-4-5-20250929")
    await session.ask("go")
    await session.ask("on", instructions="Be brief.")
    assert only("thinking", server.histories[-1]) == ["thought 0"]


@pytest.mark.parametrize(("name", "refusals"), [("claude-opus-5-5", 0), ("alias", 1)])
async def test_thinking_that_was_stored_with_no_record_of_its_prefix_does_no_harm(serve, connect, name, refusals):
    earlier = ScriptedModel([ThinkingChunk("old", {"signature": signature("old")}), "Hello"])
    earlier.name, earlier.default_model = "main", name
    server = await serve("anthropic", *thoughts(2))
    await (await connect(server, store=None)).ask("hi", model=earlier)
    for _ in range(2):
        restarted = await connect(server, model=f"main:{name}", store=None)
        assert (await restarted.ask("go")).status == "completed"
    assert only("thinking", server.histories[-1]) == ["thought 0"]
    assert len(server.refusals) == refusals
    server.refusals.clear()


async def test_refused_reasoning_gets_one_retry_without_it(api, serve, connect):
    stale = refusal("The encrypted content for item rs_1 could not be verified.")
    server = await serve(api, Say("", [DOUBLE], "hm"), stale, "four")
    session = await connect(server)
    events, result = await events_of(session.turn("go"))
    assert result.text == "four"
    assert only("thinking", server.histories[2]) == []
    assert len(notices(events, "reasoning")) == 1


async def test_a_refusal_runs_nothing_and_its_turn_is_left_out_for_good(api, serve, connect, ran):
    declined = Say("I will", [Call("double", {"n": 9})], finish="refusal", explanation="It could do harm.")
    server = await serve(api, "Hello", Say(calls=[DOUBLE]), declined, "Fine", "Fine")
    session = await connect(server, store=None)
    await session.ask("hi")
    events, result = await events_of(session.turn("something bad"))
    assert result.status == "halted"
    assert ran == [2]
    assert ("It could do harm." in result.detail) == (api == "anthropic")
    assert notices(events, "refusal")[0].audience == "user"
    await session.ask("next")
    assert server.histories[-1] == [("user", "hi"), ("assistant", "Hello"), ("user", "next")]
    await (await connect(server, store=None)).ask("last")
    assert only("user", server.histories[-1]) == ["hi", "next", "last"]
    assert "something bad" in [message.text for message in await session.messages()]


async def test_a_refused_turn_is_in_no_summary(serve, connect):
    def reply(history):
        if "Write the summary now" in history[0][1]:
            return "A summary of something bad" if "something bad" in history[0][1] else "A summary"
        if history[0][1].startswith("The earlier part") and "something bad" in str(history):
            return Say(finish="refusal")
        return Say("long " * 400, [DOUBLE]) if "something bad" in str(history) else "ok"

    server = await serve("openai-chat", *[reply] * 30)
    session = await connect(server, settings={"context_window": 3000})
    await session.ask("hi")
    assert "refused" in (await session.ask("something bad")).reason
    await session.compact()
    assert (await session.ask("next")).text == "ok"
    assert b"something bad" not in server.bodies[-1] + server.bodies[-2]


def touchy(history):
    return Say("I", finish="refusal") if "something bad" in only("user", history) else "ok"


async def test_a_message_that_failed_before_it_could_be_refused_goes_with_the_refusal(serve, connect):
    server = await serve("anthropic", "Hello", Fail(401), touchy, touchy)
    session = await connect(server)
    statuses = [(await session.ask(text)).status for text in ("hi", "something bad", "hello?", "next")]
    assert statuses == ["completed", "failed", "halted", "completed"]
    assert only("user", server.histories[-1]) == ["hi", "next"]


async def test_a_refused_turn_that_an_older_version_kept_goes_with_the_next_refusal(serve, connect, monkeypatch):
    server = await serve("anthropic", *[touchy] * 4)
    session = await connect(server)
    await session.ask("hi")
    with monkeypatch.context() as older:
        older.setattr(History, "leave_out_turn", lambda _: None)
        await session.ask("something bad")
    assert (await session.ask("hello?")).status == "halted"
    assert (await session.ask("next")).text == "ok"
    assert only("user", server.histories[-1]) == ["hi", "next"]


async def test_a_message_that_is_refused_in_unknown_words_does_not_fail_the_next(serve, connect):
    def reply(history):
        return refusal("Content Exists Risk") if "something bad" in only("user", history) else "ok"

    server = await serve("openai-chat", *[reply] * 4)
    session = await connect(server)
    statuses = [(await session.ask(text)).status for text in ("hi", "something bad", "next")]
    assert statuses == ["completed", "failed", "completed"]
    assert only("user", server.histories[-1]) == ["hi", "next"]


async def test_a_turn_that_a_policy_blocks_is_left_out_too(serve, connect):
    flagged = {"code": 403, "message": "Your input was flagged", "metadata": {"reasons": ["harassment"]}}
    server = await serve("openai-chat", Fail(403, {"error": flagged}), "Fine")
    session = await connect(server)
    assert (await session.ask("something bad")).detail.endswith("Your input was flagged (harassment).")
    await session.ask("next")
    assert server.histories[-1] == [("user", "next")]


async def test_an_overflow_in_unknown_words_is_compacted_and_tried_again(api, serve, connect):
    def reply(_):
        return refusal("Requête trop longue") if len(server.bodies[-1]) > 20_000 else "ok"

    server = await serve(api, *[reply] * 60)
    session = await connect(server)
    assert {(await session.ask("word " * 700)).status for _ in range(15)} == {"completed"}


async def test_a_far_smaller_window_in_unknown_words_fails_only_for_a_while(serve, connect):
    def reply(_):
        return refusal("No") if len(spare.bodies[-1]) > 10_000 else "ok"

    server, spare = await serve("anthropic", *["ok"] * 60), await serve("openai-chat", *[reply] * 20)
    session = await connect(server, spare=spare)
    for _ in range(60):
        await session.ask("word " * 500)
    await session.ask("hello", model="spare:m")
    assert (await session.ask("hello", model="spare:m")).text == "ok"


async def test_a_refusal_for_another_cause_costs_neither_history_nor_images(api, serve, connect):
    server = await serve(api, "ok", "ok", *[refusal("Invalid schema for 'resize': 'image' has no type")] * 20)
    session = await connect(server, store=None)
    await session.ask("word " * 2000, attachments=[photo("kept")])
    await session.ask("more " * 2000)
    for _ in range(3):
        assert "Invalid schema" in (await session.ask("on")).detail
    server.replies = ["ok"]
    await (await connect(server, store=None)).ask("on")
    assert labels(server.histories[-1]) == ["kept"]
    assert only("user", server.histories[-1])[0] == "word " * 2000


@pytest.mark.parametrize("complaint", ["Could not process image", "Something went wrong"])
async def test_only_the_image_that_is_refused_goes(api, serve, connect, complaint):
    server = await serve(api, *[lambda history: refusal(complaint) if "broken" in labels(history) else "ok"] * 9)
    session = await connect(server)
    await session.ask("look", attachments=[photo("good")])
    assert complaint in (await session.ask("look", attachments=[photo("broken")])).detail
    assert (await session.ask("and now?")).text == "ok"
    assert labels(server.histories[-1]) == ["good"]


async def test_a_tools_refused_image_does_not_end_the_turn(serve, connect):
    @tool
    async def shoot() -> ToolResult:
        return ToolResult(images=[Image(data=photo("broken").data, media_type="image/png")])

    failed = {"type": "response.failed", "response": {"error": {"code": "image_parse_error", "message": "No good"}}}
    server = await serve("openai-responses", Say(calls=[Call("shoot", {})]), Raw(sse([failed])), "I cannot see it")
    events, result = await events_of((await connect(server, tools=[shoot])).turn("go"))
    assert result.text == "I cannot see it"
    assert labels(server.histories[-1]) == []
    assert notices(events, "images")[0].audience == "user"


@pytest.mark.parametrize(("each_turn", "turns", "size", "most"), [(1, 25, 0, 20), (25, 2, 0, 20), (3, 4, 3_000_000, 6)])
async def test_the_oldest_images_give_way_to_a_budget(serve, connect, each_turn, turns, size, most):
    server = await serve("anthropic", *["ok"] * (turns + 1))
    session, told = await connect(server, store=None), []
    for first in range(0, each_turn * turns, each_turn):
        photos = [photo(number, size) for number in range(first, first + each_turn)]
        told += notices((await events_of(session.turn("look", attachments=photos)))[0], "images")
        seen = labels(server.histories[-1])
        assert min(each_turn, most) <= len(seen) <= most
        assert seen == [str(number) for number in range(first + each_turn)][-len(seen) :]
    await (await connect(server, store=None)).ask("thanks")
    assert labels(server.histories[-1]) == seen
    assert 0 < len(told) <= 2


@pytest.mark.parametrize("seed", range(4))
async def test_whatever_befalls_a_session_the_next_plain_message_completes(serve, connect, seed):
    dice = random.Random(seed)

    def reply(history):
        if "FORBIDDEN" in str(only("user", history)):
            return Say("I", [DOUBLE], "hm", finish="refusal")
        if "broken" in labels(history):
            return refusal("Could not process image")
        if sum(len(str(entry)) for entry in history) > 15_000:
            return refusal(dice.choice(["prompt is too long", "Too much"]))
        thinking = dice.choice(["", f"thought {dice.random()}"])
        if history[-1] == ("user", "remember"):
            return Say("Noting", [Call("memory_write", {"content": f"Fact {dice.random()}"})], thinking)
        if history[-1] == ("user", "work") or (history[-1][0] == "result" and dice.random() < 0.3):
            return Say("", [DOUBLE], thinking)
        return Say("words " * dice.randrange(1, 200), thinking=thinking)

    servers = {api: await serve(api, *[reply] * 500) for api in APIS}
    config = {"providers": {f"on-{api}": server.endpoint for api, server in servers.items()}, "models": {}}
    models = [*["on-anthropic:claude-opus-5-5"] * 3, "on-openai-chat:deepseek-v4", "on-openai-responses:m"]
    personality = Personality(id="p", toolset=["double", "memory_write"])
    arguments = {"config": config, "model": models[0], "personality": personality, "store": None}
    processes = [await connect(servers["anthropic"], **arguments) for _ in range(2)]

    async def cancel(session, model):
        async with session.turn("work", model=model) as turn:
            await anext((event async for event in turn if event.type == at), None)  # leaving the block cancels

    troubles = [
        lambda session, model: session.ask("work", model=model, instructions=f"Rule {dice.randrange(2)}"),
        lambda session, model: session.ask("remember", model=model),
        lambda session, model: session.compact(),
        lambda session, model: session.ask("look", model=model, attachments=[photo("x")] * dice.randrange(1, 15)),
        lambda session, model: session.ask("look", model=model, attachments=[photo("broken")]),
        lambda session, model: session.ask("FORBIDDEN", model=model),
        lambda session, model: session.ask("long " * dice.randrange(1500), model=model),
        cancel,
    ]
    for _ in range(20):
        for trouble in dice.choices(troubles, k=dice.randrange(1, 3)):
            at = dice.choice(["turn_start", "thinking_delta", "tool_start", "tool_end"])
            await trouble(dice.choice(processes), dice.choice(models))
        result = await dice.choice(processes).ask("hello", model=dice.choice(models))
        assert result.status == "completed", result.reason
    assert any(only("thinking", history) for history in servers["anthropic"].histories)
