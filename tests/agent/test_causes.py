"""A turn's end has a code, and a message says who wrote it."""

from typing import get_args

import pytest

from ethos_runtime import Personality, Usage, Verdict, defer, tool
from ethos_runtime.errors import Cause
from ethos_runtime.events import event_from_dict
from ethos_runtime.providers import Finish, ProviderError, message_from_dict
from ethos_runtime.testing import ScriptedModel, call
from tests.support.manual import PAGES


@tool(needs_approval=lambda call: call.args["gated"])
def work(gated: bool = False) -> str:
    """Do it."""
    return "Done."


class Closed:
    def before_call(self, call):
        return Verdict.halt("Closed.")


def limited(**limits):
    return {"config": {"limits": limits}}


@pytest.mark.parametrize(
    ("status", "cause", "replies", "settings", "options"),
    [
        ("completed", None, ["Hi."], {}, {}),
        ("paused", "held_calls", [call("work", gated=True)], {}, {"approve": defer}),
        ("halted", "guard", [call("work")], {"watchers": [Closed()]}, {}),
        ("halted", "step_limit", [call("work")], limited(max_steps=1), {}),
        ("halted", "call_limit", [[call("work"), call("work")]], limited(max_tool_calls_per_turn=1), {}),
        ("halted", "cost_limit", [[call("work"), Usage(input_tokens=1, cost_usd=2)]], limited(max_cost_usd=1), {}),
        ("halted", "output_limit", [["Half", Finish("length")]], {}, {}),
        ("halted", "refusal", [[Finish("refusal")]], {}, {}),
        ("halted", "no_answer", [" ", " "], {}, {}),
        ("failed", "provider", [ProviderError("auth", "No.")], {}, {}),
        ("failed", "output_misfit", ["a"] * 9, {}, {"output": int}),
        ("failed", "invalid", [], {}, {"model": "nobody:nothing"}),
    ],
)
async def test_the_result_the_log_and_a_repeat_have_the_cause(open_runtime, status, cause, replies, settings, options):
    personality = Personality(id="p", toolset=["work"])
    runtime = await open_runtime(model=ScriptedModel(*replies), tools=[work], personality=personality, **settings)
    for _ in range(2):
        result = await runtime.session("s").ask("Go.", key="k", **options)
        assert (result.status, result.cause) == (status, cause), result.reason
    assert {end.cause async for end in runtime.events(types=["turn_end"])} == {cause}


def test_the_manual_explains_every_cause():
    assert [cause for cause in get_args(Cause) if f"`{cause}`" not in PAGES["events"].read_text()] == []


async def test_messages_say_who_wrote_them(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(call("work"), "four", "4"), tools=[work])
    await runtime.session("s").ask("That answer does not fit the schema: is what it said.", output=int)
    origins = [message.origin for message in await runtime.session("s").messages()]
    assert origins == ["person", "model", "tool", "model", "runtime", "model"]


@pytest.mark.parametrize(
    ("text", "origin"), [("[urgent] Help.", "person"), ("That answer does not fit the schema: no.", "runtime")]
)
def test_an_old_message_gets_an_origin(text, origin):
    assert message_from_dict({"role": "user", "parts": [{"type": "text", "text": text}]}).origin == origin


@pytest.mark.parametrize(
    ("status", "reason", "cause"),
    [
        ("completed", None, None),
        ("failed", "The turn was cut off: its process died", "cut_off"),
        ("halted", "No.", "guard"),
    ],
)
def test_an_old_end_gets_a_cause(status, reason, cause):
    head = {"type": "turn_end", "session": "s", "turn": "t", "time": "2026-01-01T00:00:00Z"}
    assert event_from_dict(head | {"status": status, "text": "", "reason": reason}).cause == cause
