import pytest

from ethos_runtime import Personality, tool
from ethos_runtime.testing import ScriptedModel


class Shop:
    """A program's own tools, which note each call that reaches them."""

    def __init__(self):
        self.ran = []
        self.tools = [self.look_up, self.refund, self.close_account]

    @tool(read_only=True, script_safe=True)
    def look_up(self, order: str, detailed: bool = False) -> dict[str, object]:
        """Find an order."""
        self.ran.append(("look_up", order))
        return {"order": order, "total": 50, "asked": len(self.ran)}

    @tool(script_safe=True)
    def refund(self, order: str) -> str:
        """Pay an order back."""
        self.ran.append(("refund", order))
        return f"Refunded {order}."

    @tool(needs_approval=True, script_safe=True)
    def close_account(self, name: str) -> str:
        """Close an account."""
        self.ran.append(("close_account", name))
        return f"Closed {name}."


class Rule:
    """A watcher with one verdict for one tool."""

    def __init__(self, tool, verdict):
        self.tool, self.verdict = tool, verdict

    def before_call(self, call):
        return self.verdict("Not today.") if call.tool == self.tool else None


def clerk(*more_tools, **fields):
    return Personality(
        **{"id": "clerk", "instructions": "Help.", **fields},
        toolset=["look_up", "refund", "close_account", *more_tools],
    )


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def open_shop(open_runtime, shop):
    """Opens a runtime with the shop's tools, and a model that gives these replies. All have the same store."""

    async def open_shop(*replies, more_tools=(), **arguments):
        usual = {"model": ScriptedModel(*replies), "tools": shop.tools, "personality": clerk(*more_tools)}
        return await open_runtime(**{**usual, "sandbox": "embedded", **arguments})

    return open_shop


async def replayed(runtime, **how):
    """The cases, by default with the recorded replies."""
    return [case async for case in runtime.replay(**({} if "model" in how else {"replies": "recorded"}) | how)]


def verdicts(cases):
    return [case.skipped or list(case.differences) for case in cases]


def fates(run):
    return [(call.tool, call.outcome) for call in run.calls]
