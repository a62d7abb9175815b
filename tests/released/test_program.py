"""A program written against the release. It passes on the release's own code: never adapt it to a change."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import dataclass

import pytest

from ethos_runtime import (
    Approval,
    ConfigError,
    Personality,
    Runtime,
    ToolContext,
    ToolError,
    Verdict,
    create_agent_tools,
    tool,
    wait_for_answer,
)
from ethos_runtime.bots import split_text
from ethos_runtime.events import event_from_dict, event_to_dict, read_jsonl
from ethos_runtime.testing.store_contract import StoreContract
from tests.released.third_party import Plugin, Vault


@tool(read_only=True, script_safe=True)
def shelf(ctx: ToolContext[dict], title: str) -> dict:
    """Find a book.

    Args:
        title: Its exact title.
    """
    if title not in ctx.deps:
        raise ToolError("not_found", f"We have no {title}.")
    return {"shelf": ctx.deps[title]}


@tool
async def lend(ctx: ToolContext[dict], title: str, days: int = 14) -> str:
    """Lend a book."""
    return f"{title} goes to {ctx.sender} for {days} days"


@tool
async def suggest(ctx: ToolContext[dict]) -> str:
    """Suggest a book."""
    return f"Try some {await ctx.clarify('Which kind?', ['poems', 'plays'])}"


class LoanRules:
    def before_call(self, call):
        if call.tool == "lend" and call.args.get("days", 0) > 90:
            return Verdict.deny("No loan is that long.")
        return Verdict.ask("A long loan.") if call.tool == "lend" and call.args.get("days", 0) > 30 else None


@pytest.fixture
def plugin():
    return Plugin()


@pytest.fixture
async def library(plugin, workspace):
    toolset = ["shelf", "lend", "suggest", "run_code", "read_file", "session_search", "delegate_task"]
    async with Runtime(
        model="parrot:grey",
        personality=Personality(id="librarian", instructions="Speak softly.", toolset=toolset),
        tools=[shelf, lend, suggest],
        watchers=[LoanRules()],
        plugins=[plugin],
        workspace=workspace,
        config={"limits": {"max_steps": 5}},
        store="vault://shelves",
        sandbox="relay",
    ) as runtime:
        yield runtime


class TestTheThirdPartysStore(StoreContract):
    @pytest.fixture
    def store(self):
        return Vault()


async def test_a_turn_with_a_tool_streams_and_is_stored(library, plugin, tmp_path):
    session = library.session("desk", tenant="town")
    async with session.turn('do shelf {"title": "Emma"}', deps={"Emma": 4}, sender="ann") as turn:
        live = [event async for event in turn]
    assert turn.result.status == "completed"
    assert json.loads(turn.result.text.removeprefix("Result: ")) == {"shelf": 4}
    assert turn.result.usage.cost_usd == 1
    assert "".join(event.text for event in live if event.type == "text_delta") == turn.result.text
    assert "Speak softly." in plugin.model.request.instructions
    assert "You are talking to ann." in plugin.model.request.context
    assert [message.role for message in await session.messages()] == ["user", "assistant", "tool", "assistant"]

    stored = [event async for event in library.events(session="desk")]
    records = {event.type: event_to_dict(event) for event in stored}
    for kind, fields in {
        "turn_start": "v session turn time audience tenant seq cursor text sender personality model",
        "tool_start": "call_id tool args",
        "tool_end": "call_id tool ok duration_ms result result_chars",
        "usage": "model input_tokens output_tokens cache_read_tokens cache_write_tokens cost_usd duration_ms",
        "turn_end": "status text",
    }.items():
        assert set(fields.split()) <= records[kind].keys()
    assert event_from_dict(records["turn_end"]) == stored[-1]
    (tmp_path / "log").write_text("".join(json.dumps(event_to_dict(event)) + "\n" for event in stored))
    assert list(read_jsonl(tmp_path / "log")) == stored
    await library.aclose()
    assert plugin.sunk == stored


async def test_watchers_approvals_and_questions(library):
    session = library.session()
    assert "No loan is that long." in (await session.ask('do lend {"title": "Emma", "days": 99}')).text
    lent = await session.ask('do lend {"title": "Emma", "days": 40}', sender="bob", approve=lambda call, reason: True)
    assert lent.text == "Result: Emma goes to bob for 40 days"
    for text, expected in [('do lend {"title": "Emma", "days": 50}', "50 days"), ("do suggest {}", "Try some plays")]:
        async with session.turn(text, approve=wait_for_answer, clarify=wait_for_answer) as turn:
            async for event in turn.events("user"):
                if event.type == "approval_request":
                    assert await session.answer(event.call_id, Approval(True, by="cleo"))
                elif event.type == "question":
                    assert await session.answer(event.call_id, "plays")
        assert expected in turn.result.text


async def test_a_turn_can_be_steered_and_cancelled(library):
    session = library.session()
    async with session.turn("do suggest {}", clarify=wait_for_answer) as turn:
        async for event in turn:
            if event.type == "question":
                assert await session.steer("Never mind.", sender="ann")
                assert await session.cancel()
    assert turn.result.status == "cancelled"
    assert "Never mind." in [message.text for message in await session.messages()]


async def test_a_script_calls_tools_from_the_third_partys_sandbox(library):
    calls = [["shelf", {"title": "Emma"}], ["shelf", {"title": "Ulysses"}], ["bash", {"command": "true"}]]
    found, missing, unlisted = json.loads((await library.run_script(json.dumps(calls), deps={"Emma": 4})).value)
    assert found["data"] == {"shelf": 4}
    assert missing["code"] == "not_found"
    assert not unlisted["ok"]
    assert "Lists of calls" in await library.character_sheet()
    assert "run_code" in (await library.policy()).tools


async def test_keys_typed_output_children_and_compaction(library):
    @dataclass
    class Book:
        title: str

    session = library.session("desk")
    first = await session.ask('{"title": "Emma"}', output=Book, key="m1")
    assert first.output == Book("Emma")
    assert (await session.ask("again", key="m1")).turn == first.turn
    assert "Dust the shelves" in (await session.ask('do delegate_task {"task": "Dust the shelves"}')).text
    assert [info.parent for info in await library.sessions() if info.id != "desk"] == ["desk"]
    assert (await session.compact()).status == "completed"
    assert "Emma" in (await library.call_tool("session_search", {"query": "emma"}, session=session)).text


async def test_following_listing_and_erasing(library):
    async def first_end():
        async with aclosing(library.events(session="b", types=["turn_end"], follow=True)) as events:
            return await anext(events)

    following = asyncio.create_task(first_end())
    await library.session("a", tenant="town").ask("one", sender="ann")
    await library.session("b").ask("two")
    assert (await following).text == "two"
    assert [info.id for info in await library.sessions(tenant="town", limit=5)] == ["a"]
    assert (await library.session_info("b")).message_count == 2
    assert await library.forget_sender("ann", tenant="town") == ["a"]
    assert await library.delete_session("b")
    assert await library.sessions() == []
    assert library.model() == "parrot:grey"
    with pytest.raises(ConfigError):
        library.session("")


async def test_the_tools_work_alone(workspace):
    async with create_agent_tools(workspace_root=workspace) as tools:
        await tools.call_tool("write_file", {"path": "list.txt", "content": "Emma\n"})
        await tools.call_tool("edit_file", {"path": "list.txt", "old_string": "Emma", "new_string": "Persuasion"})
        assert (await tools.call_tool("read_file", {"path": "list.txt"})).value == "Persuasion\n"
        assert (await tools.call_tool("glob", {"pattern": "*.txt"})).data["paths"] == ["list.txt"]
        assert (await tools.call_tool("read_file", {"path": "../list.txt"})).code == "path_escape"
        assert "grep" in [spec["name"] for spec in tools.anthropic_tools()]


def test_a_bot_splits_its_answer():
    assert split_text("Emma is on loan.\n\nTry Persuasion.", 20) == ["Emma is on loan.", "Try Persuasion."]
