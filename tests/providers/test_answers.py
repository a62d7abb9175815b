"""What counts as the answer in a reply's text."""

import pytest
from attrs import frozen

from ethos_runtime.providers import TextChunk
from ethos_runtime.testing import ScriptedModel
from tests.support.model_server import Call, Say
from tests.support.turns import events_of, of_type


def streamed(events, kind):
    return "".join(event.text for event in of_type(events, kind))


@pytest.mark.parametrize(
    ("text", "thinking", "answer"),
    [
        ("<think>a < b</think>\n\nHello", "a < b", "Hello"),
        ("\n<thinking>one</thinking><think> two</think>Hi <think>", "one two", "Hi <think>"),
        ("<think></think>Hi", "", "Hi"),
        ("<thin", "", "<thin"),
        (" <b>Use <think>x</think>\n</b>", "", " <b>Use <think>x</think>\n</b>"),
        ("It ends with `</think>`\nand so on", "", "It ends with `</think>`\nand so on"),
    ],
)
async def test_think_tags_that_open_a_reply_are_thinking_however_it_is_cut(open_runtime, text, thinking, answer):
    cuts = [[text[:at], text[at:]] for at in range(len(text))] + [list(text)]
    model = ScriptedModel(*([TextChunk(piece) for piece in pieces] for pieces in cuts))
    session = (await open_runtime(model=model, tools=[], store="memory")).session()
    for _ in cuts:
        events, result = await events_of(session.turn("go"))
        assert result.text == answer
        assert streamed(events, "text_delta") == answer
        assert streamed(events, "thinking_delta") == thinking


@pytest.mark.parametrize("opening", ["<think>", ""])
async def test_a_draft_in_the_thinking_is_never_the_output(api, serve, connect, opening):
    server = await serve(api, opening + "Perhaps\n```json\n[1, 1, 1]\n```\n</think>\n\n[2]", "ok")
    session = await connect(server)
    assert (await session.ask("go", output=list[int])).output == [2]
    assert (await session.ask("on")).text == "ok"


async def test_thinking_that_came_in_tags_goes_back_in_tags(serve, connect):
    server = await serve("openai-chat", "<think>hm</think>\n\nHi", "ok")
    session = await connect(server)
    await session.ask("go")
    await session.ask("on")
    assert server.requests[-1]["messages"][-2] == {"role": "assistant", "content": "<think>hm</think>\n\nHi"}


NON_ANSWERS = [
    "",
    " \n",
    "\u200b\n\ufeff",
    "<think>never ends",
    'Let me see.\n<tool_call>\n{"name": "double", "arguments": {"n": 2}}\n</tool_call>',
    '{"name": "double", "parameters": {"n": 2}}',
    '```json\n[{"type": "function", "name": "double", "arguments": {}}]\n```',
    '<function=double>{"n": 2}</function>',
    '[TOOL_CALLS]double[ARGS]{"n": 2}',
    '<invoke name="double"><parameter name="n">2</parameter></invoke>',
]


@pytest.mark.parametrize("text", NON_ANSWERS)
async def test_a_non_answer_gets_one_more_try_and_then_halts_the_turn(serve, connect, ran, text):
    server = await serve("openai-chat", text, Say(calls=[Call("double", {"n": 2})]), "four", text, text)
    session = await connect(server)
    events, result = await events_of(session.turn("go"))
    assert result.text == "four"
    assert ran == [2]
    assert [notice.kind for notice in of_type(events, "notice") if notice.kind != "sandbox"] == ["no_answer"]
    assert (await session.ask("again")).status == "halted"


@pytest.mark.parametrize(
    "text",
    [
        'A call looks like `<tool_call>{"name": "double"}</tool_call>`.',
        'Send this:\n```json\n{"name": "double", "arguments": {"n": 2}}\n```',
        '{"name": "Ada", "arguments": ["none"]}',
    ],
)
async def test_an_answer_that_only_looks_like_a_call_completes(serve, connect, text):
    assert (await (await connect(await serve("openai-chat", text))).ask("go")).status == "completed"


@frozen
class Item:
    name: str


@pytest.mark.parametrize(
    ("shape", "text", "output"),
    [
        (list[int], "The numbers [see below] are:\n[3, 5]\nAs in [1].", [3, 5]),
        (list[Item], 'Here: [{"name": "a]"}]. Done {ok}', [Item("a]")]),
        (Item, 'By [1, 2, 3, 4, 5, 6, 7], it is {"name": "a"}.', Item("a")),
        (list[str], "None found: []", []),
        (list[int], "Cut short: [[1, 2], [3", None),
        (list[int], 'See [1]: [3, "five"]', None),
        (list[int], 'It is {"wrong": [1]}', None),
    ],
)
async def test_json_is_found_among_remarks_and_no_part_passes_for_the_whole(open_runtime, shape, text, output):
    runtime = await open_runtime(model=ScriptedModel(*[text] * 3), tools=[], store="memory")
    assert (await runtime.session().ask("go", output=shape)).output == output
