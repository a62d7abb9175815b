"""A live model gets each turn's exact history, and its calls are answered from the record."""

import pytest
from attrs import evolve

from ethos_runtime import Attachment, ConfigError, ProviderError, Usage
from ethos_runtime.testing import ScriptedModel, call
from tests.released.fixtures_0_1 import PHOTO
from tests.replay.conftest import clerk, fates, replayed, verdicts
from tests.replay.test_recorded_replies import LOOK, REFUND, Total


def seen(request):
    """All that a provider would send, but for the ids that each run makes up."""
    messages = [
        (message.role, message.text, [(use.name, use.args) for use in message.calls], len(message.parts))
        for message in request.messages
    ]
    return request.instructions, request.context, list(request.tools), messages


class Stamp:
    async def on_request(self, ctx, request):
        last = request.messages[-1]
        stamped = evolve(last, parts=(evolve(last.parts[0], text=last.parts[0].text + " (stamped)"), *last.parts[1:]))
        return evolve(request, context=request.context + "Stamped.", messages=[*request.messages[:-1], stamped])


@pytest.mark.parametrize("middleware", [[], [Stamp()]])
async def test_the_model_is_sent_just_what_it_was_sent_then(open_shop, middleware):
    async def steered(_):
        await session.steer("And B-2.", sender="bob", sender_name="Bob")
        return LOOK

    remember = call("memory_write", content="Ann likes tea.", note="shared")
    replies = [
        remember,
        "Noted.",
        "A slip.",
        LOOK,
        "Seen.",
        "Summary.",
        LOOK,
        "Both.",
        '{"amount": 1}',
        '{"amount": 2}',
    ]
    model = ScriptedModel(*replies[:6], steered, *replies[7:])
    runtime = await open_shop(model=model, more_tools=["memory_write", "read_file"], middleware=middleware)
    session = runtime.session(tenant="acme")
    await session.ask("Remember this.", instructions="Speak French.")
    await session.rewind((await session.ask("Oops.")).turn)
    files = [Attachment(PHOTO, "image/png"), Attachment(b"a,b\n", "text/csv", "t.csv")]
    await session.ask("Look.", sender="ann", sender_name="Ann", attachments=files)
    await session.compact()
    await session.ask("Find A-7.", sender="ann", steerable_by="anyone")
    await session.ask("Total?", output=Total)
    await session.retry(output=Total)

    again = ScriptedModel(*replies[:5], *replies[6:])
    assert verdicts(await replayed(runtime, model=again)) == [[]] * 6
    assert list(map(seen, again.requests)) == list(map(seen, model.requests[:5] + model.requests[6:]))
    assert verdicts(await replayed(runtime)) == [[]] * 6


async def test_a_turn_that_was_compacted_on_its_way_is_unchanged(open_shop):
    def summary_or_next(request):
        return replies.pop(0) if request.tools else "A summary."

    replies = [reply for number in range(6) for reply in (["word " * 400, call("look_up", order=str(number))], "Ok.")]
    small = {"models": {"scripted:model": {"context_window": 2000}}}
    runtime = await open_shop(*[summary_or_next] * 40, config=small)
    for _ in range(6):
        await runtime.session("s").ask("Go on. " * 100)
    assert len([event async for event in runtime.events(types=["usage"])]) > 12
    assert verdicts(await replayed(runtime)) == [[]] * 6


@pytest.mark.parametrize(
    ("replies", "calls", "difference"),
    [
        ([call("look_up", order="A-7", detailed=False), REFUND, "Other words."], ["ran", "ran"], None),
        ([[REFUND, LOOK], "Done."], ["ran", "ran"], None),
        ([REFUND, LOOK, "Done."], ["ran", "ran"], "would now come before"),
        ([LOOK, "No."], ["ran"], 'refund {"order":"A-7"} is no longer called'),
        ([LOOK, [call("refund", order="B"), call("refund", order="C")]], ["ran", "new", "new"], "is a new call"),
        ([LOOK, REFUND, REFUND], ["ran", "ran", "new"], "is a new call"),
        ([LOOK, REFUND, " ", " "], ["ran", "ran"], "would end as halted (no_answer)"),
    ],
)
async def test_changed_is_about_calls_and_status(open_shop, shop, replies, calls, difference):
    runtime = await open_shop(LOOK, REFUND, "Done.")
    await runtime.session().ask("Refund A-7.")
    model = ScriptedModel(*replies)
    (case,) = await replayed(runtime, model=model, personality=clerk(instructions="Be strict."))
    assert [outcome for _, outcome in fates(case.after)] == calls
    assert difference in case.differences[0] if difference else not case.changed
    assert (model.replies, model.requests[0].instructions, len(shop.ran)) == ([], "Be strict.", 2)
    assert '{"order":"A-7","total":50,"asked":1}' in [result.text for result in model.tool_results]


async def test_a_typed_answer_is_held_to_its_schema(open_shop):
    runtime = await open_shop('{"amount": 1}')
    await runtime.session().ask("Total?", output=Total)
    (case,) = await replayed(runtime, model=ScriptedModel(*['{"amount": "one"}'] * 9))
    assert case.after.cause == "output_misfit"


async def test_a_model_that_fails_is_no_change_and_has_no_fallback(open_shop):
    runtime = await open_shop("Done.", config={"fallback_models": ["openai:other"]})
    await runtime.session().ask("Go.")
    (case,) = await replayed(runtime, model=ScriptedModel(ProviderError("quota", message="No credit.")))
    assert (case.skipped, case.changed) == ("The replay failed: No credit.", True)


async def test_the_cap_stops_the_spending_and_leaves_no_turn_out(open_shop):
    runtime = await open_shop(*[LOOK, "Done."] * 3)
    for _ in range(3):
        await runtime.session().ask("Go.")

    def model(**usage):
        return ScriptedModel(*[[LOOK, Usage(**usage)], ["Done.", Usage(**usage)]] * 3)

    cases = await replayed(runtime, model=(priced := model(input_tokens=9, cost_usd=1)), max_cost_usd=3)
    assert [(case.after.usage.cost_usd, case.changed) for case in cases] == [(2, False), (1, True), (0, True)]
    assert (len(priced.requests), "cap of $3" in cases[2].skipped) == (3, True)
    assert (await runtime.usage()).input_tokens == 0

    await replayed(runtime, model=(unpriced := model(input_tokens=600_000)))
    assert len(unpriced.requests) == 2
    with pytest.raises(ConfigError, match="Set its price"):
        await replayed(runtime, model=model(input_tokens=9), max_cost_usd=3)


@pytest.mark.parametrize(
    ("how", "problem"),
    [
        ({"replies": "stored"}, '"live" or "recorded"'),
        ({"replies": "recorded", "model": "openai:x"}, "need no model"),
        ({"model": "opnai:x"}, "Did you mean"),
        ({"personality": "nobody"}, "nobody"),
        ({"max_cost_usd": -1}, "number of dollars"),
        ({"at_once": 0}, "from 1"),
        ({"status": "done"}, "no status"),
    ],
)
async def test_a_mistake_is_named_at_once(open_shop, how, problem):
    with pytest.raises(ConfigError, match=problem):
        (await open_shop()).replay(**how)
