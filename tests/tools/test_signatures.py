"""Ordinary ways to write a tool or a watcher, and the mistakes that must not pass in silence."""

import asyncio
import functools
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from ethos_runtime import ConfigError, Personality, Runtime, ToolContext, tool


class Order(BaseModel):
    sku: str
    count: int = 1


@dataclass
class Job:
    dry_run: bool = False


async def test_pydantic_models_and_fields_work(open_runtime):
    @tool
    def place(
        orders: list[Order], rush: Annotated[int, Field(ge=0, description="Days")], boxes: int = Field(3)
    ) -> Order:
        return Order(sku=orders[0].sku, count=orders[0].count + rush + boxes)

    runtime = await open_runtime(tools=[place])
    assert (await runtime.call_tool("place", {"orders": [{"sku": "a"}], "rush": 2})).data == {"sku": "a", "count": 6}
    assert (await runtime.call_tool("place", {"orders": [], "rush": -1})).code == "invalid_input"
    assert (place.input_schema["properties"]["rush"]["description"], place.data_schema["required"]) == ("Days", ["sku"])


async def test_unions_tuples_and_integer_keys_are_checked_like_the_rest(open_runtime):
    @tool
    def run(job: Job | None, span: tuple[int, int], names: dict[int, str], ctx: ToolContext | None = None):
        return [sum(span), names[1], ctx.tool]

    runtime, args = await open_runtime(tools=[run]), {"job": None, "span": [1, "2"], "names": {"1": "a"}}
    assert (await runtime.call_tool("run", args)).data == [3, "a", "run"]
    assert "Did you mean 'dry_run'" in (await runtime.call_tool("run", args | {"job": {"dryRun": True}})).error


async def test_an_async_tool_behind_a_plain_decorator_is_still_cancelled(open_runtime):
    async def slow():
        await asyncio.sleep(0.6)
        return "wrote"

    runtime = await open_runtime(tools=[tool(timeout=0.1)(functools.wraps(slow)(lambda: slow()))])
    assert (await runtime.call_tool("slow")).code == "timeout"


async def test_a_task_groups_failure_names_its_cause(open_runtime):
    @tool
    async def group():
        raise ExceptionGroup("unhandled errors", [KeyError("sku")])

    assert (await (await open_runtime(tools=[group])).call_tool("group")).error == "KeyError: 'sku'"


async def test_a_deny_rule_may_use_a_tools_alias(open_runtime):
    personality = Personality(id="p", toolset=["terminal"], deny_rules=["terminal"], approval_mode="off")
    result = await (await open_runtime(personality=personality)).call_tool("bash", {"command": "true"})
    assert result.code == "tool_blocked"


class Guard:
    async def before_call(self, call): ...

    @tool
    def method(self): ...


@pytest.mark.parametrize(
    "given", [{"watchers": [Guard]}, {"watchers": [Guard().before_call]}, {"tools": [Guard.method]}]
)
def test_what_could_never_run_is_refused_at_once(given):
    with pytest.raises(ConfigError, match="an instance"):
        Runtime(**given)
