import asyncio
import json
import sys
import threading
from pathlib import Path
from typing import Literal

import attrs
import pytest

from ethos_runtime import (
    Approval,
    ConfigError,
    Personality,
    Tool,
    ToolContext,
    ToolError,
    Verdict,
    tool,
    wait_for_answer,
)
from tests.support.turns import events_of, of_type


@attrs.frozen
class Box:
    width: int
    label: str = ""


@tool
def pack(ctx: ToolContext[dict], box: Box, count: int = 1, dry_run: bool = True, mode: Literal["a", "b"] | None = None):
    """Pack a box.

    Args:
        count: How many,
            at most.
    """
    return {"width": box.width, "count": count, "dry_run": dry_run, "mode": mode, "deps": ctx.deps}


def test_the_schema_comes_from_hints_and_the_docstring():
    properties = pack.input_schema["properties"]
    assert pack.description == "Pack a box."
    assert list(properties) == ["box", "count", "dry_run", "mode"]
    assert properties["count"] == {"type": "integer", "default": 1, "description": "How many, at most."}
    assert properties["box"]["required"] == ["width"]
    assert properties["mode"] == {"type": "string", "enum": ["a", "b"]}


def test_an_argument_with_no_json_form_is_refused_at_once():
    def bad(lock: threading.Thread): ...

    with pytest.raises(ConfigError, match="bad cannot take the argument 'lock'"):
        tool(bad)


async def test_slips_are_forgiven_and_the_callers_arguments_are_untouched(open_runtime):
    args = {"box": {"width": "5"}, "count": 2.0, "dry_run": "false", "mode": None, "comment": "ignored"}
    result = await (await open_runtime(tools=[pack])).call_tool("pack", args, deps="db")
    assert result.data == {"width": 5, "count": 2, "dry_run": False, "mode": None, "deps": "db"}
    assert args["box"] == {"width": "5"}


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({}, "box"),
        ({"box": None}, "box"),
        ({"box": {"width": 1.5}}, "box.width"),
        ({"box": {"width": True}}, "box.width"),
        ({"box": {"width": 1, "label": 5}}, "box.label"),
        ({"box": {"width": 1}, "mode": "c"}, "mode"),
        ({"box": {"width": 1}, "dryRun": False}, "dry_run"),
        ({"box": {"width": 1, "label": "\ud800"}}, "surrogate"),
        ([1], "object"),
    ],
)
async def test_bad_arguments_are_named(open_runtime, args, named):
    result = await (await open_runtime(tools=[pack])).call_tool("pack", args)
    assert result.code == "invalid_input"
    assert named in result.error


async def test_methods_and_paths_work(open_runtime):
    class Shelf:
        prefix = "shelf"

        @tool
        async def place(self, where: Path) -> Path:
            return self.prefix / where

    assert (await (await open_runtime(tools=[Shelf().place])).call_tool("place", {"where": "a"})).data == "shelf/a"


def raises(error):
    def function():
        raise error

    return function


async def raises_no_exception():
    raise BaseException


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (raises(ToolError("sold_out", "none left", sku="A")), "sold_out"),
        (raises(ValueError("x" * 1_000_000)), "execution_failed"),
        (raises(StopIteration()), "execution_failed"),
        (lambda: sys.exit(1), "execution_failed"),
        (cancels_itself, "execution_failed"),
        (raises_no_exception, "execution_failed"),
    ],
)
async def test_whatever_a_tool_does_the_result_is_a_bounded_envelope(open_runtime, function, code):
    result = await (await open_runtime(tools=[tool(name="odd")(function)])).call_tool("odd")
    assert result.is_error
    assert json.loads(result.text)["error"] == code
    assert len(result.text) <= 16_000


async def test_a_late_async_tool_is_stopped_and_a_late_thread_is_reported_unknown(open_runtime):
    release = threading.Event()

    @tool(timeout=0.05)
    async def sleeper():
        await asyncio.sleep(60)

    runtime = await open_runtime(tools=[sleeper, tool(name="stuck", timeout=0.05)(lambda: release.wait())])
    assert "was stopped" in (await runtime.call_tool("sleeper")).error
    assert "outcome is unknown" in (await runtime.call_tool("stuck")).error
    release.set()


async def test_text_is_bounded_and_the_value_is_not(open_runtime):
    result = await (await open_runtime(tools=[tool(name="big")(lambda: "雪" * 50_000)])).call_tool("big")
    assert result.text == "雪" * 43_690 + "\n[... output truncated: 131070 of 150000 bytes shown ...]"
    assert len(result.value) == 50_000


async def test_a_remote_schema_is_never_fetched():
    hits = []
    async with await asyncio.start_server(lambda *link: hits.append(link), "127.0.0.1", 0) as server:
        schema = {"$ref": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/schema"}
        with pytest.raises(ConfigError, match="far is not valid"):
            Tool.from_schema("far", "", schema, lambda ctx, args: "ran")
        await asyncio.sleep(0.01)
        assert hits == []


def watcher(answer):
    class Rule:
        async def before_call(self, call):
            return await answer() if callable(answer) else answer

    return Rule()


async def hangs(*_):
    await asyncio.sleep(60)


async def fails(*_):
    raise RuntimeError("broken")


WRITE = "write_file", {"path": "a", "content": ""}


@pytest.mark.parametrize("answer", [hangs, fails, cancels_itself, False, Verdict.deny("no"), Verdict.ask("sure?")])
async def test_a_watcher_that_objects_fails_or_hangs_denies(open_runtime, workspace, answer):
    config = {"limits": {"watcher_timeout_s": 0.05}, "safety": {"approval_mode": "off"}}
    runtime = await open_runtime(toolset=["write_file"], watchers=[watcher(None), watcher(answer)], config=config)
    assert (await runtime.call_tool(*WRITE)).code == "tool_blocked"
    assert not (workspace / "a").exists()


async def test_halt_beats_deny_beats_ask(open_runtime):
    verdicts = Verdict.ask("ask"), Verdict.deny("deny"), Verdict.halt("halt")
    for count, status in ((2, "completed"), (3, "halted")):
        runtime = await open_runtime(toolset=["write_file"], watchers=[watcher(one) for one in verdicts[:count]])
        _, result = await events_of(runtime.session().call(*WRITE, approve=lambda *_: True))
        assert result.output.error == verdicts[count - 1].reason
        assert result.status == status


@pytest.mark.parametrize(
    ("approve", "cause"),
    [
        (None, "no_approver"),
        (hangs, "timeout"),
        (fails, "error"),
        (lambda *_: "no", "error"),
        (lambda *_: False, "answered"),
    ],
)
async def test_only_a_clear_yes_approves(open_runtime, workspace, approve, cause):
    runtime = await open_runtime(toolset=["bash"], config={"limits": {"approval_timeout_s": 0.1}})
    events, result = await events_of(runtime.session().call("bash", {"command": "touch a"}, approve=approve))
    assert [(event.approved, event.cause) for event in of_type(events, "approval_result")] == [(False, cause)]
    assert result.output.code == "tool_blocked"
    assert of_type(events, "tool_end")[0].blocked_by == "approval"
    assert not (workspace / "a").exists()


async def test_an_approval_can_come_through_the_session(open_runtime, workspace):
    session = (await open_runtime(toolset=["bash"])).session()
    async with session.call("bash", {"command": "touch a"}, approve=wait_for_answer) as turn:
        async for event in turn:
            if event.type == "approval_request":
                assert await session.answer(event.call_id, Approval(True, by="ada"))
    assert (workspace / "a").exists()


@pytest.mark.parametrize("command", ["rm -rf build", 'echo "hi" > a'])
async def test_a_deny_rule_holds_even_with_approval(open_runtime, command):
    runtime = await open_runtime(personality=Personality(id="p", toolset=["bash"], deny_rules=["rm -rf", 'echo "hi"']))
    result = await runtime.call_tool("bash", {"command": command}, approve=lambda *_: True)
    assert result.code == "tool_blocked"
    assert "deny rule" in result.error


async def test_an_empty_toolset_allows_nothing(open_runtime):
    assert (await (await open_runtime(toolset=[])).call_tool("glob", {"pattern": "*"})).code == "not_available"
