"""`ask_model`, from scripts and directly."""

import asyncio
import json

import pytest
from attrs import evolve

from ethos_runtime import Halt, Personality
from ethos_runtime.providers import Finish, ProviderError, Usage
from ethos_runtime.testing import ScriptedModel, call
from tests.support.model_server import ModelServer, Say
from tests.support.turns import events_of, of_type
from tests.support.wire_streams import Call

LABEL = {"type": "object", "properties": {"label": {"enum": ["odd", "even"]}}, "required": ["label"]}


class Judge(ScriptedModel):
    """Gives its planned replies to the conversation, and `judge(prompt)` to each request that has no tools."""

    def __init__(self, judge, *replies):
        super().__init__(*replies)
        self.judge, self.asked = judge, []

    async def stream(self, request):
        model = self if request.tools else ScriptedModel(lambda _: self.judge(request.messages[0].text))
        if not request.tools:
            self.asked.append(request)
        async for chunk in ScriptedModel.stream(model, request):
            yield chunk


@pytest.fixture
def open_judged(open_runtime):
    return lambda model, **options: open_runtime(sandbox="embedded", model=model, **options)


async def test_one_script_classifies_a_thousand_texts_and_the_turn_pays_for_them(open_runtime, sandbox, workspace):
    (workspace / "texts.txt").write_text("".join(f"text {number}\n" for number in range(1000)))
    code = f"""
texts = open("texts.txt").read().splitlines()
answers = ethos.ask_model(prompts=texts, schema={LABEL}, instructions="Is its number odd or even?")
print(sum(answer["label"] == ("even", "odd")[number % 2] for number, answer in enumerate(answers)))
"""

    def reply(_):
        request = server.requests[-1]
        if "tools" not in request:
            label = ("even", "odd")[int(request["messages"][-1]["content"].split()[-1]) % 2]
            return Say(json.dumps({"label": label}), tokens=(100, 10, 0, 0))
        if len(server.requests) == 1:
            return Say(calls=[Call("run_code", {"code": code})], tokens=(0, 1000, 0, 0))
        return Say(request["messages"][-1]["content"], tokens=(0, 1000, 0, 0))

    async with ModelServer("openai-chat", *[reply] * 1002) as server:
        config = {"providers": {"main": server.endpoint}, "models": {"main:m": {"price": {"input": 1, "output": 10}}}}
        runtime = await open_runtime(sandbox=sandbox, model="main:m", config=config)
        result = await runtime.session("s").ask("Classify them.")
    assert (result.text, result.usage.input_tokens) == ("1000", 100_000)
    assert result.usage.cost_usd == pytest.approx(1000 * 0.0002 + 0.02)
    used = [event async for event in runtime.events(types=["usage"])]
    assert sorted(event.step for event in used) == list(range(1, 1003))
    assert sum(event.cost_usd for event in used) == pytest.approx(result.usage.cost_usd)
    recorded = await runtime.request("s", result.turn, 2)
    assert ([message.text for message in recorded.messages], list(recorded.tools)) == (["text 0"], [])
    assert len((await runtime.request("s", result.turn, 1002)).messages) == 3


async def test_a_failed_prompt_is_named_and_the_others_are_kept(open_judged):
    second_try = iter(['{"label": 3}', 'Sorry:\n```json\n{"label": "odd"}\n```'])
    replies = {
        "fine": '{"label": "even"}',
        "prose": "It is hard to say.",
        "long": ['{"label": "odd"}', Finish("length")],
        "refused": [Finish("refusal")],
        "large": ProviderError("overflow"),
    }
    model = Judge(lambda prompt: replies.get(prompt) or next(second_try))
    code = f"import json\nprint(json.dumps(ethos.ask_model({['mended', *replies]}, {LABEL})))"
    result = await (await open_judged(model)).run_script(code)
    assert [answer.get("label") or answer["code"] for answer in json.loads(result.value)] == [
        *("odd", "even", "invalid_output", "length", "refusal", "overflow")
    ]
    assert "[note] #1 ask_model: 4 of 6 prompts failed, at index 2, 3, 4, 5." in result.text


async def test_answers_are_text_without_a_schema_and_a_bare_word_fits_one(open_judged):
    runtime = await open_judged(Judge(lambda prompt: f" {prompt}\n"))
    assert (await runtime.call_tool("ask_model", {"prompts": ["a b", "1"]})).data == ["a b", "1"]
    assert (await runtime.call_tool("ask_model", {"prompts": ["odd"], "schema": {"enum": ["odd"]}})).data == ["odd"]
    checked_apart = {"prompts": ['"a1"', '"b"', '"c3"'], "schema": {"type": "string", "pattern": "[0-9]"}}
    first, second, third = (await runtime.call_tool("ask_model", checked_apart)).data
    assert (first, second["code"], third) == ("a1", "invalid_output", "c3")
    assert (await runtime.call_tool("ask_model", {"prompts": []})).data == []
    for schema in ({"type": "word"}, {"$ref": "other.json"}):
        assert (await runtime.call_tool("ask_model", {"prompts": ["a"], "schema": schema})).code == "invalid_input"


async def test_the_bound_holds_across_calls_and_a_cancel_stops_them_all(open_judged):
    full, running = asyncio.Event(), set()

    async def hang(prompt):
        running.add(prompt)
        if len(running) == 16:
            full.set()
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(prompt)

    code = "ethos.call_many([('ask_model', {'prompts': [f'{part}{n}' for n in range(99)]}) for part in 'abc'])"
    model = Judge(hang, call("run_code", code=code))
    async with (await open_judged(model)).session().turn("Go.") as turn:
        await full.wait()
        await asyncio.sleep(0.05)
        turn.cancel()
        assert (await turn.wait()).status == "cancelled"
    assert (len(model.asked), running) == (16, set())


async def test_the_turns_limit_counts_a_childs_prompts_and_refuses_before_anything_is_sent(open_judged):
    ask = call("ask_model", prompts=["a", "b"])
    model = Judge(str, ask, call("delegate_task", task="Ask."), ask, lambda _: model.tool_results[-1].text, "Done.")
    runtime = await open_judged(model, config={"limits": {"max_model_calls_per_turn": 3}})
    await runtime.session().ask("Go.")
    assert (
        "has 1 of its 3 left" in model.tool_results[-1].text
        and "max_model_calls_per_turn" in model.tool_results[-1].text
    )
    assert len(model.asked) == 2


async def test_the_cost_cap_stops_the_rest_and_then_the_turn(open_judged):
    code = "answers = ethos.ask_model(['a'] * 500)\nopen('kept.txt', 'w').write(str(answers.count('yes')))"
    model = Judge(
        lambda _: ["yes", Usage(input_tokens=1, cost_usd=0.01)], [call("run_code", code=code), Usage(cost_usd=0)]
    )
    runtime = await open_judged(model, config={"limits": {"max_cost_usd": 0.5}})
    result = await runtime.session().ask("Go.")
    assert result.status == "halted" and "cost cap" in result.reason
    assert 50 <= len(model.asked) <= 50 + 16
    assert (runtime.workspace / "kept.txt").read_text() == str(len(model.asked))


async def test_requests_pass_middleware_and_hold_no_secret(open_judged, monkeypatch):
    class Screen:
        async def on_request(self, ctx, request):
            if request.messages[0].text == "forbidden":
                raise Halt("Not that.")
            return evolve(request, context="screened")

    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "x1" * 20)
    runtime = await open_judged(model := Judge(lambda _: "yes"), middleware=[Screen()])
    await runtime.call_tool("ask_model", {"prompts": [key], "instructions": key})
    assert model.asked[0].context == "screened" and key not in repr(model.asked)
    _, result = await events_of(runtime.session().call("ask_model", {"prompts": ["forbidden"]}))
    assert (result.status, result.reason) == ("halted", "Not that.")


async def test_an_outage_turns_to_the_fallback_or_ends_the_call_early(open_judged):
    down = Judge(lambda _: ProviderError("server"))
    config = {"retries": {"attempts": 1}}
    result = await (await open_judged(down, config=config)).call_tool("ask_model", {"prompts": ["a"] * 1000})
    assert result.code == "server" and len(down.asked) < 64
    async with ModelServer("openai-chat", *["yes"] * 40) as spare:
        config |= {"providers": {"spare": spare.endpoint}, "fallback_models": ["spare:m"]}
        session = (await open_judged(down, config=config)).session()
        events, result = await events_of(session.call("ask_model", {"prompts": ["a"] * 40}))
    assert result.output.data == ["yes"] * 40
    assert {event.model for event in of_type(events, "usage")} == {"spare:m"}


async def test_another_model_must_be_the_turns_providers_or_configured(open_judged, monkeypatch):
    async with ModelServer("openai-chat", "yes") as server:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-" + "x1" * 20)
        monkeypatch.setenv("OPENAI_BASE_URL", server.endpoint["base_url"])
        runtime = await open_judged(model := Judge(str), config={"providers": {"named": server.endpoint}})

        async def ask(name):
            return await runtime.call_tool("ask_model", {"prompts": ["a"], "model": name})

        assert '[models."openai:gpt"]' in (await ask("openai:gpt")).error
        assert server.requests == []
        assert (await ask("named:small")).data == ["yes"]
        assert (await ask("scripted:small")).data == ["a"] and model.asked[0].model == "small"


async def test_long_answers_stop_where_a_script_can_still_be_sent_them(open_judged):
    runtime = await open_judged(Judge(lambda _: "x" * 5000))
    result = await runtime.run_script("print(sum(isinstance(answer, str) for answer in ethos.ask_model(['a'] * 400)))")
    assert 150 <= int(result.value) <= 170 and "the result is full" in result.text


async def test_three_bundled_personalities_have_it_and_it_needs_a_model(open_runtime):
    runtime = await open_runtime(sandbox="embedded")
    having = [name for name in runtime.personalities() if "ask_model" in runtime.personality(name).toolset]
    assert having == ["analyst", "engineer", "researcher"]
    alone = await open_runtime(personality=Personality(id="p", toolset=["ask_model"]))
    assert "No model is configured" in (await alone.call_tool("ask_model", {"prompts": ["a"]})).error
