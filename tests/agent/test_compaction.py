import random

import pytest

from ethos_runtime import Attachment, ProviderError, ToolResult, Usage, tool
from ethos_runtime.providers import Finish, Image, ModelInfo, TextChunk, ToolCallChunk
from ethos_runtime.testing import ScriptedModel, call
from tests.support.crashes import assert_valid_history
from tests.support.model_server import APIS, Call, Fail, ModelServer, Say
from tests.support.turns import events_of, of_type


@tool(read_only=True)
async def fetch(size: int) -> str:
    return "r" * size


class Narrow:
    """Refuses a prompt over its window. `plan` gives the pieces of each reply, and `summary` those of a summary."""

    name, default_model = "narrow", "model"

    def __init__(self, plan, window=4000, *, declared=True, chars_per_token=4, summary="SUMMARY"):
        self.plan, self.window, self.declared, self.summary = plan, window, declared, summary
        self.chars_per_token, self.requests, self.summaries, self.overflows = chars_per_token, [], [], 0

    def info(self, model):
        return ModelInfo(context_window=self.window if self.declared else None)

    async def stream(self, request):
        assert_valid_history(request.messages)
        tokens = sum(len(message.text) + 10 for message in request.messages) // self.chars_per_token
        if tokens > self.window:
            self.overflows += 1
            raise ProviderError("overflow")
        (self.requests if request.tools else self.summaries).append(request)
        reply = self.plan(request) if request.tools else self.summary
        if isinstance(reply, Exception):
            raise reply
        for piece in (
            [TextChunk(reply)]
            if isinstance(reply, str)
            else [ToolCallChunk(name="fetch", arguments={"size": n}) for n in reply]
        ):
            yield piece
        yield Usage(input_tokens=tokens, output_tokens=1)
        yield Finish()


def fetch_once(size):
    return lambda request: [size] if request.messages[-1].role == "user" else "ok"


async def talk(session, turns, text="hello"):
    events = []
    for number in range(turns):
        more, result = await events_of(session.turn(f"{number} {text}"))
        assert result.status == "completed", result.reason
        events += more
    return events


async def test_old_results_go_first_and_the_transcript_stays_whole(open_runtime):
    model = Narrow(fetch_once(2500))
    session = (await open_runtime(model=model, tools=[fetch])).session()
    events = await talk(session, 7)
    results = [message.text for message in model.requests[-1].messages if message.role == "tool"]
    assert "cleared" in results[0]
    assert results[-1] == "r" * 2500
    assert len(results) == 7
    assert model.summaries == []
    assert [notice.kind for notice in of_type(events, "notice")] == ["compaction"]
    assert [len(message.text) for message in await session.messages() if message.role == "tool"] == [2500] * 7


async def test_a_summary_replaces_old_talk_is_paid_for_and_is_not_shown(open_runtime):
    model = Narrow(lambda _: "ok")
    events = await talk((await open_runtime(model=model, tools=[fetch])).session(), 30, "word " * 200)
    first, second = (request.messages[0].text for request in model.summaries[:2])
    assert "user: 0 word" in first
    assert "SUMMARY" in second
    assert "user: 0 word" not in second
    assert model.requests[-1].messages[0].text.endswith("SUMMARY")
    assert {event.text for event in of_type(events, "text_delta")} == {"ok"}
    assert len(of_type(events, "usage")) == 30 + len(model.summaries)
    assert model.overflows == 0
    assert len(model.summaries) <= 4, "the prompt's start must stay the same for many turns"


async def test_one_long_turn_is_compacted_and_keeps_its_request(open_runtime):
    model = Narrow(lambda _: [150 + len(model.requests), 100] if len(model.requests) < 70 else "ok")
    await talk((await open_runtime(model=model, tools=[fetch])).session(), 1, "count the stars")
    assert model.summaries
    assert all("count the stars" in request.messages[0].text for request in model.requests)


RULES = 1234


@tool(name="fetch", read_only=True)
async def fetch_rules(size: int) -> ToolResult:
    """Results of RULES characters or a multiple of that are pinned."""
    return ToolResult(text=("r" if size % RULES else "R") * size, pinned=not size % RULES)


def copies_of_rules(request, size=RULES):
    return sum(message.text.count("R" * size) for message in request.messages)


@pytest.mark.parametrize(("size", "is_summed_up"), [(2500, False), (150, True)])
async def test_a_pinned_result_stays_whole_through_cuts_and_summaries(open_runtime, size, is_summed_up):
    steps = 80 if is_summed_up else 5
    plan = iter([[RULES], [RULES, size], *([size + n, 100] for n in range(steps)), "ok", "ok"])
    model = Narrow(lambda _: next(plan), chars_per_token=3 if is_summed_up else 4)
    events = await talk((await open_runtime(model=model, tools=[fetch_rules])).session("s"), 1)
    assert of_type(events, "notice")
    assert len(model.summaries) > 1 if is_summed_up else not model.summaries
    assert all(map(copies_of_rules, model.requests[1:]))
    assert copies_of_rules(model.requests[-1]) == 1
    assert model.overflows == 0

    before = model.requests[-1].messages
    model.window = 10**6
    await talk((await open_runtime(model=model, tools=[fetch_rules])).session("s"), 1)
    assert model.requests[-1].messages[: len(before)] == before, "another process sees the same prompt"


async def test_a_pinned_result_that_cannot_fit_is_cut_and_the_notice_says_so(open_runtime):
    plan = iter([[RULES * 40], "ok"])
    model = Narrow(lambda _: next(plan))
    events = await talk((await open_runtime(model=model, tools=[fetch_rules])).session(), 1)
    assert "Call the tool again" in model.requests[-1].messages[-1].text
    assert "no room to keep 1 of the pinned results" in of_type(events, "notice")[0].message


@pytest.mark.parametrize(("size", "stays"), [(RULES, True), (RULES * 3, False)])
async def test_a_pinned_result_of_an_earlier_turn_gets_less_room(open_runtime, size, stays):
    model = Narrow(lambda _: "ok" if model.requests[1:] else [size])
    session = (await open_runtime(model=model, tools=[fetch_rules])).session()
    await talk(session, 30, "word " * 200)
    assert model.summaries
    assert copies_of_rules(model.requests[-1], size) == stays
    await session.compact()
    await talk(session, 1)
    assert not copies_of_rules(model.requests[-1])


@pytest.mark.parametrize("seed", range(4))
async def test_any_conversation_fits_and_another_process_sees_the_same_prompt(open_runtime, seed):
    dice = random.Random(seed)

    def plan(request):
        sizes = [dice.choice([10, 300, 3000, 30_000]) + dice.randrange(50) for _ in range(dice.randrange(3))]
        sizes += [RULES * dice.choice([1, 2, 5, 30])] * (seed % 2 and dice.random() < 0.2)
        return sizes or "fine " * dice.randrange(1, 300)

    model = Narrow(plan, 8000, chars_per_token=dice.choice([3, 4]))
    runtimes = [await open_runtime(model=model, tools=[fetch_rules]) for _ in range(2)]
    compacted = 0
    for _ in range(30):
        before = model.requests[-1].messages if model.requests else []
        first, events = (
            len(model.requests),
            await talk(dice.choice(runtimes).session("s"), 1, "so " * dice.randrange(400)),
        )
        if of_type(events, "notice"):
            compacted += 1
        else:
            assert model.requests[first].messages[: len(before)] == before
    assert 0 < compacted < 30


async def test_the_models_own_count_starts_compaction_for_dense_text(open_runtime):
    model = Narrow(lambda _: "ok", chars_per_token=1)
    await talk((await open_runtime(model=model, tools=[fetch])).session(), 30, "x" * 300)
    assert model.summaries
    assert model.overflows == 0


async def test_an_overflow_gets_one_compaction_and_one_retry(open_runtime):
    model = Narrow(lambda _: "ok", declared=False)
    session = (await open_runtime(model=model, tools=[fetch])).session()
    await talk(session, 20, "word " * 200)
    assert model.overflows == 1
    assert len(model.summaries) == 1
    always = ScriptedModel(ProviderError("overflow"), "summary", ProviderError("overflow"), "unused")
    assert (await session.ask("hi", model=always)).status == "failed"
    assert always.replies == ["unused"]


@pytest.mark.parametrize("declared", [True, False])
async def test_a_message_far_over_the_window_does_not_kill_the_session(open_runtime, declared):
    model = Narrow(lambda _: "ok", declared=declared)
    session = (await open_runtime(model=model, tools=[fetch])).session()
    assert (await session.ask("x" * 300_000)).status == "failed"
    assert (await session.ask("shorter")).text == "ok"


@pytest.mark.parametrize("summary", ["", ProviderError("bad_request"), "long " * 50_000])
async def test_a_model_that_cannot_sum_up_does_not_stop_the_session(open_runtime, summary):
    model = Narrow(lambda _: "ok", summary=summary)
    await talk((await open_runtime(model=model, tools=[fetch])).session(), 30, "word " * 200)
    assert 0 < len(model.summaries) <= 5
    assert model.overflows == 0


async def test_compact_on_request_and_a_failed_one_loses_nothing(open_runtime):
    model = ScriptedModel("first answer", ProviderError("auth"), "They said hello.", "second answer")
    session = (await open_runtime(model=model, tools=[])).session()
    assert (await session.compact()).text == "There is nothing to compact."
    await session.ask("hello")
    assert (await session.compact()).status == "failed"
    assert "with a summary" in (await session.compact()).text
    assert "assistant: first answer" in model.requests[-1].messages[0].text
    await session.ask("again")
    summary, prompt = model.requests[-1].messages
    assert summary.text.endswith("They said hello.")
    assert prompt.text == "again"
    assert len(await session.messages()) == 4


async def test_an_image_that_the_service_refuses_does_not_kill_the_session(open_runtime):
    def picky(request):
        seen.append(images := [part.data for m in request.messages for part in m.parts if isinstance(part, Image)])
        return ProviderError("bad_request", message="Could not process image") if b"broken" in images else "ok"

    seen, model = [], ScriptedModel(*[picky] * 3)
    session = (await open_runtime(model=model, tools=[])).session("s")
    for data in (b"good", b"broken"):
        await session.ask("look", attachments=[Attachment(data, "image/png")])
    assert (await (await open_runtime(model=model, tools=[])).session("s").ask("and now?")).text == "ok"
    assert seen == [[b"good"], [b"good", b"broken"], [b"good"]]


async def test_messages_and_tools_stay_the_same_objects_from_step_to_step(open_runtime):
    model = ScriptedModel(call("fetch", size=1), call("fetch", size=2), "ok", "ok")
    await talk((await open_runtime(model=model, tools=[fetch])).session(), 2)
    assert all(a is b for a, b in zip(model.requests[1].messages, model.requests[3].messages, strict=False))
    assert model.requests[0].tools[0] is model.requests[2].tools[0]


@pytest.mark.parametrize("api", APIS)
async def test_every_wire_format_accepts_a_history_that_was_cut_off_odd_and_compacted(open_runtime, api):
    overflow = Fail(400, {"error": {"code": "context_length_exceeded", "message": "prompt is too long"}})
    fetching = Say(thinking="hm", calls=(Call("fetch", {"size": 3000}), Call("fetch", {"size": 5})))
    replies = [
        fetching,
        fetching,
        Say(" "),
        "Not blank",
        Say("a\ud800b\0" + "long " * 900),
        fetching,
        overflow,
        "summary",
        "one",
        "two",
    ]
    async with ModelServer(api, *replies) as server:
        runtime = await open_runtime(model="p:m", tools=[fetch], config={"providers": {"p": server.endpoint}})
        async with runtime.session("s").turn("cut off") as turn:
            await anext(event async for event in turn if event.type == "tool_start")
        await talk(runtime.session("s"), 3, "bad \udc80 text")
        other = await open_runtime(model="p:other", tools=[fetch], config={"providers": {"p": server.endpoint}})
        await talk(other.session("s"), 1)
    assert server.refusals == []
    assert "summary" in str(server.histories[-1][0])
