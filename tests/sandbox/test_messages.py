"""What a script sends is bounded before it is decoded, and its work leaves room for others."""

import asyncio
import json
import random
import time

import pytest

from ethos_runtime import tool
from ethos_runtime.sandbox import messages
from ethos_runtime.sandbox.pacing import Pacer
from tests.support.turns import printed


@pytest.fixture
async def runtime(open_runtime, sandbox):
    @tool(script_safe=True)
    async def measure(text: str = "", items: tuple[int, ...] = ()) -> int:
        return len(text) + sum(items)

    return await open_runtime(sandbox=sandbox, tools=[measure], toolset=["measure", "run_code"])


@pytest.mark.parametrize("seed", range(10))
async def test_only_what_is_outside_strings_counts_wherever_the_scan_is_cut(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(messages, "SHORT_BYTES", 0)
    monkeypatch.setattr(messages, "_SCAN_BYTES", chance.randint(1, 9))
    strings = ["".join(chance.choices('\\"[{,:é', k=chance.randrange(12))) for _ in range(30)]
    monkeypatch.setattr(messages, "MAX_VALUES", 30)
    assert await messages.decode(json.dumps(strings).encode()) == strings
    with pytest.raises(ValueError, match="keys and values"):
        await messages.decode(json.dumps([*strings, ""]).encode())


@pytest.mark.parametrize("payload", [b"NaN", b"1e999", b"[" * 15_000, b"\xff", b"{"], ids=range(5))
async def test_what_is_not_strict_json_is_a_value_error(payload):
    with pytest.raises(ValueError, match=r"\w"):
        await messages.decode(payload)


async def test_megabytes_in_one_string_and_thousands_of_values_arrive(runtime):
    code = """print(ethos.call("measure", text='[1,"a"],\\n' * 500_000, items=[1] * 15_000)["data"])"""
    assert await printed(runtime, code) == 4_515_000


@pytest.mark.parametrize("items", ["[0] * 300_000", "[0]\nfor _ in range(17): items = [items, items]"])
async def test_too_many_values_fail_the_call_and_say_what_to_do(runtime, items):
    result = await runtime.run_script(f"items = {items}\nprint(ethos.call('measure', items=items))", session="s")
    assert "invalid_input" in result.text
    assert "Send them in several calls" in result.text
    assert "measure" in [event.tool async for event in runtime.events(session="s") if event.type == "tool_end"]


@pytest.mark.parametrize("args", [{1: (2, 3.5), None: [True, None], 1.5: "é", False: {"": 10**30}}, {"a": [[], {}]}])
def test_a_request_made_of_objects_becomes_what_its_json_would(args):
    assert messages.copy_request({"args": args}) == json.loads(json.dumps({"args": args}))


@pytest.mark.parametrize("value", [{(1,): 2}, float("inf"), 1j, "é" * 5_000_000, 1 << 30_000], ids=range(5))
def test_a_request_made_of_objects_is_held_to_the_rules_of_json(value):
    assert "problem" in messages.copy_request({"name": "tool", "args": [value]})


async def test_steps_that_are_ready_together_are_spread_over_passes_in_order():
    pacer, order = Pacer(), []

    async def slow_step(number):
        time.sleep(0.006)
        order.append(number)

    async def paced(number):
        await pacer.run(slow_step(number))

    steps = [asyncio.create_task(paced(number)) for number in range(6)]
    await asyncio.sleep(0)
    assert order == [0]
    steps[3].cancel()
    await asyncio.wait(steps)
    assert order == [0, 1, 2, 4, 5]
    assert steps[3].cancelled()


async def test_cheap_steps_that_had_to_wait_go_on_in_one_pass():
    pacer, passes, seen = Pacer(), 0, []

    async def step(seconds):
        time.sleep(seconds) if seconds else seen.append(passes)

    async def paced(seconds):
        await pacer.run(step(seconds))

    steps = asyncio.gather(paced(0.006), *[paced(0) for _ in range(40)])
    while not steps.done():
        passes += 1
        await asyncio.sleep(0)
    assert len(set(seen)) < 10  # one as a rule, and more on a machine that is busy


async def test_bulky_arguments_are_checked_and_logged_like_any_others(runtime):
    code = "print(ethos.call('measure', items=[1] * 5000 + ['many'])['error'])"
    assert "items.5000" in (await runtime.run_script(code, session="s")).text
    starts = [event async for event in runtime.events(session="s") if event.type == "tool_start"]
    assert starts[1].args["items"][:2] == [1, 1]
