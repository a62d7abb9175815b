"""Ordinary ways to write a tool or a watcher, and the mistakes that must not pass in silence."""

import asyncio
import functools
import sys
from dataclasses import dataclass, field
from typing import Annotated

import attrs
import msgspec
import pytest
from pydantic import BaseModel, Field

from ethos_runtime import ConfigError, Personality, Runtime, Tool, ToolContext, tool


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
    assert place.input_schema["properties"]["rush"]["description"] == "Days"
    assert place.data_schema["required"] == ["sku"]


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


@attrs.frozen
class AttrsPayment:
    amount: Annotated[int, Field(le=100)]
    fee: Annotated[int, msgspec.Meta(ge=0)] = 1
    orders: list[Order] = attrs.Factory(list)


@dataclass
class MixedPayment:
    amount: Annotated[int, Field(le=100)]
    fee: Annotated[int, msgspec.Meta(ge=0)] = 1
    orders: list[Order] = field(default_factory=list)


@pytest.mark.parametrize("payment", [AttrsPayment, MixedPayment])
async def test_both_kinds_of_bound_hold_in_one_class(open_runtime, payment, caplog):
    paid = []

    @tool
    def pay(payments: list[payment]):
        paid.extend(payments)

    runtime = await open_runtime(tools=[pay])
    for wrong in ({"amount": 101}, {"amount": 1, "fee": -1}, {"fee": 1}):
        assert (await runtime.call_tool("pay", {"payments": [wrong]})).code == "invalid_input"
    await runtime.call_tool("pay", {"payments": [{"amount": 100}, {"amount": 2, "orders": [{"sku": "a"}]}]})
    assert paid == [payment(100), payment(2, orders=[Order(sku="a")])]
    offered = pay.input_schema["properties"]["payments"]["items"]["properties"]
    assert offered["amount"]["maximum"] == 100
    assert offered["fee"]["default"] == 1
    assert not caplog.text


class StructPayment(msgspec.Struct):
    amount: Annotated[int, Field(le=100)]


@dataclass
class SplitPayment:
    amount: Annotated[int, Field(le=100)]
    fee: Annotated[int, msgspec.Meta(ge=0)]
    parts: "list[SplitPayment]"


@pytest.mark.parametrize("payment", [StructPayment, SplitPayment])
def test_a_bound_that_cannot_be_checked_is_refused(payment):
    def pay(one: payment): ...

    with pytest.raises(ConfigError, match=payment.__name__):
        tool(pay)


@pytest.mark.parametrize(
    "rule",
    [
        {"not": {"required": ["x"]}},
        {"not": {"anyOf": [{"required": ["y"]}, {"required": ["x"]}]}},
        {"allOf": [{"not": {"$ref": "#/$defs/has_x"}}], "$defs": {"has_x": {"required": ["x"]}}},
        {"dependentRequired": {"x": ["y"]}},
        {"dependentSchemas": {"x": False}},
    ],
)
async def test_a_key_that_only_a_rule_names_is_held_to_that_rule(open_runtime, rule):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, **rule}
    runtime = await open_runtime(
        tools=[Tool.from_schema("run", "Runs.", schema, lambda ctx, args: args, read_only=True)]
    )
    assert (await runtime.call_tool("run", {"a": 1, "x": 1})).code == "invalid_input"
    assert (await runtime.call_tool("run", {"a": 1, "other": 1})).data == {"a": 1}


async def test_a_private_attrs_field_keeps_its_name_beside_a_bound(open_runtime):
    @attrs.frozen
    class Page:
        size: Annotated[int, Field(le=100)]
        _token: str = ""

    @tool
    def turn(page: Page):
        return page._token

    runtime = await open_runtime(tools=[turn])
    assert (await runtime.call_tool("turn", {"page": {"size": 1, "_token": "t"}})).text == "t"


def test_a_function_from_a_library_can_be_given_a_description():
    def find(order: int) -> str:
        """Internal.

        Args:
            order: Its number.
        """

    made = tool(find, description="Where an order is.", read_only=True)
    assert (made.description, made.read_only) == ("Where an order is.", True)
    assert made.input_schema["properties"]["order"]["description"] == "Its number."


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tool(len, readonly=True), "no option 'readonly'. Did you mean 'read_only'"),
        (lambda: tool(len, input_schema={}), "Tool.from_schema"),
        (lambda: tool(function=len), "no option 'function'"),
        (lambda: tool("find"), r"@tool\(name=...\)"),
        (lambda: Tool.from_schema("a", "", {}, len, time_out=3), "Did you mean 'timeout'"),
    ],
)
def test_a_wrong_option_is_named(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


DEFERRED = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"


@pytest.mark.parametrize(
    "context", ["ToolContext[Shop]", "ToolContext[dict[str, Shop]]", "ToolContext[Shop | None]", "hidden.ToolContext"]
)
def test_annotations_may_name_what_only_type_checkers_import(context):
    names = {"ToolContext": ToolContext}
    exec(f"{DEFERRED}def stock(ctx: {context}, sku: str, shop: Shop) -> list[Row]: ...", names)
    made = tool(functools.partial(names["stock"], shop=None))
    assert made.input_schema["properties"] == {"sku": {"type": "string"}}
    with pytest.raises(ConfigError, match="cannot take the argument 'shop': name 'Shop' is not defined"):
        tool(names["stock"])
