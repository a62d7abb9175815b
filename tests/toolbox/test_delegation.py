import asyncio

import pytest

from ethos_runtime import Approval, Personality, ToolContext, Usage, Verdict, hookimpl, tool, wait_for_answer
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import events_of, of_type

DELEGATE = call("delegate_task", task="Help", personality="helper")
WRITE = call("write_file", path="out.txt", content="x")
TOUCH = call("bash", command="touch out.txt")


def settings(**table):
    return {"plugins": {"delegation": table}}


@pytest.fixture(autouse=True)
def helper(home):
    folder = home / "personalities/helper"
    folder.mkdir(parents=True)
    (folder / "SOUL.md").write_text("You help.")
    tools = "read_file write_file bash web_extract clarify work run_code"
    (folder / "toolset.yaml").write_text("".join(f"- {name}\n" for name in tools.split()))
    return folder


async def test_a_child_works_in_its_own_session_linked_to_the_call(open_runtime):
    @tool
    def work(ctx: ToolContext):
        ctx.attach(b"chart", "image/png")
        return f"{ctx.deps} {ctx.sender} {ctx.tenant}"

    model = ScriptedModel(DELEGATE, call("work"), lambda _: model.tool_results[0].text, "Done.")
    runtime = await open_runtime(tools=[work], toolset=["delegate_task", "work"], model=model)
    events, result = await events_of(runtime.session("top", tenant="t").turn("Secret plan", deps="db", sender="ada"))
    child = model.requests[1]
    assert child.instructions == "You help."
    assert [message.text for message in child.messages] == ["Help"]
    assert model.tool_results[0].text == "db ada t"
    assert result.attachments[0].data == b"chart"
    (start,) = [event async for event in runtime.events(session=child.session, types=["turn_start"])]
    assert start.parent == of_type(events, "tool_start")[0].call_id
    assert start.personality == "helper"
    assert {info.id: info.parent for info in await runtime.store.sessions()} == {"top": None, child.session: "top"}


@pytest.mark.parametrize(("config", "used"), [("", "local"), ("model: scripted:own", "own")])
async def test_a_child_that_names_no_model_uses_its_parents(open_runtime, helper, config, used):
    (helper / "config.yaml").write_text(config)
    model = ScriptedModel(DELEGATE, "Helped.", "Done.")

    class Models:
        @hookimpl
        def ethos_providers(self):
            return [model]

    personality = Personality(id="top", toolset=["delegate_task"], model="scripted:local")
    await (await open_runtime(personality=personality, plugins=[Models])).session().ask("Go")
    assert [request.model for request in model.requests] == ["local", used, "local"]


async def test_the_model_is_told_of_every_installed_personality_and_each_takes_a_task(open_runtime):
    class Shipper:
        @hookimpl
        def ethos_personalities(self):
            return [Personality(id="shipped")]

    runtime = await open_runtime(toolset=["dispatch_team"], model=ScriptedModel(*["Done."] * 8), plugins=[Shipper])
    told = (await runtime.policy()).tools["dispatch_team"].description.partition("include: ")[2].rstrip(".").split(", ")
    assert told == runtime.personalities()
    assert {"engineer", "helper", "shipped"} <= set(told)
    result = await runtime.call_tool("dispatch_team", {"tasks": [{"task": "Go", "personality": name} for name in told]})
    assert {one["status"] for one in result.data} == {"completed"}


async def test_these_tools_start_no_other_source_and_come_with_no_other(open_runtime):
    class Costly:
        name = "delegation"

        async def tools(self):
            started.append(self.name)
            return []

    started = []
    runtime = await open_runtime(tools=[Costly()], toolset=["delegate_task"])
    assert list((await runtime.policy()).tools) == ["delegate_task"]
    assert started == []
    assert not (await runtime.policy(Personality(id="p", mcp_servers=["delegation"]))).tools


async def test_a_programs_own_tool_keeps_the_name_of_one_of_these(open_runtime):
    own = tool(name="delegate_task")(lambda: "Mine.")
    runtime = await open_runtime(tools=[own], toolset=["delegate_task", "dispatch_team"])
    assert list((await runtime.policy()).tools) == ["delegate_task", "dispatch_team"]
    assert (await runtime.call_tool("delegate_task")).text == "Mine."
    policy = await runtime.policy(Personality(id="p", plugins=["delegation"]))
    assert list(policy.tools) == ["ask_model", "dispatch_team"]


@pytest.mark.parametrize("extra", [[], ["write_*"]])
async def test_a_child_gains_a_tool_only_from_the_operator(open_runtime, workspace, extra):
    model = ScriptedModel(DELEGATE, WRITE, "Tried.", "Done.")
    toolset = ["delegate_task", "read_file", "glob", "run_code"]
    runtime = await open_runtime(toolset=toolset, model=model, config=settings(extra_tools=extra), sandbox="embedded")
    await runtime.session().ask("Go")
    offered = {spec.name: spec.description for spec in model.requests[1].tools}
    assert set(offered) == {"read_file", "run_code", *["write_file"] * len(extra)}
    assert ("write_file" in offered["run_code"]) == bool(extra)
    assert (workspace / "out.txt").exists() == bool(extra)


@pytest.mark.parametrize(
    ("rules", "attempt", "code"),
    [
        ({"deny_rules": ["out.txt"]}, WRITE, "tool_blocked"),
        ({"write_roots": ["docs"]}, WRITE, "path_escape"),
        ({}, call("read_file", path="../outside.txt"), "path_escape"),
        ({}, TOUCH, "tool_blocked"),
    ],
)
async def test_a_looser_child_is_held_to_its_parents_rules(open_runtime, workspace, helper, rules, attempt, code):
    (helper / "config.yaml").write_text(f"fs_reach.read: {workspace.parent}\nsafety:\n  approvalMode: off\n")
    (workspace.parent / "outside.txt").write_text("private")
    model = ScriptedModel(DELEGATE, attempt, lambda _: model.tool_results[0].text, "Done.")
    parent = Personality(id="parent", toolset=["delegate_task", attempt.name], **rules)
    await (await open_runtime(personality=parent, model=model)).session().ask("Go")
    assert code in model.tool_results[0].text
    assert not (workspace / "out.txt").exists()


async def test_a_child_is_held_to_its_parents_network_rules(open_runtime, serve):
    url, seen = await serve(lambda _: None)
    model = ScriptedModel(DELEGATE, call("web_extract", url=url), lambda _: model.tool_results[0].text, "Done.")
    parent = Personality(id="parent", toolset=["delegate_task", "web_extract"], network_allow=[])
    config = {"plugins": {"web": {"allow_private": ["127.0.0.1"]}}}
    await (await open_runtime(personality=parent, model=model, config=config)).session().ask("Go")
    assert "network_denied" in model.tool_results[0].text
    assert seen == []


async def test_a_personality_is_chosen_by_id_from_those_allowed(open_runtime, workspace, monkeypatch):
    (workspace / "homemade").mkdir()
    (workspace / "homemade/SOUL.md").write_text("Anything goes.")
    monkeypatch.chdir(workspace)
    runtime = await open_runtime(toolset=["delegate_task"], model=(model := ScriptedModel()))
    for name in ("homemade", str(workspace / "homemade"), "../personalities/helper"):
        assert (await runtime.call_tool("delegate_task", {"task": "x", "personality": name})).code == "not_found"
    runtime = await open_runtime(toolset=["delegate_task"], model=model, config=settings(personalities=["reviewer"]))
    assert "reviewer" in (await runtime.call_tool("delegate_task", {"task": "x", "personality": "helper"})).error
    assert model.requests == []


async def test_delegation_stops_at_the_depth_limit(open_runtime):
    model = ScriptedModel(*[call("delegate_task", task="Again")] * 3, *[lambda _: model.tool_results[0].text] * 3)
    result = await (await open_runtime(toolset=["delegate_task"], model=model)).session("top").ask("Go")
    assert "depth_limit" in result.text
    assert [request.session.count("/") for request in model.requests] == [0, 1, 2, 2, 1, 0]


async def test_a_child_spends_its_parents_budget(open_runtime, workspace):
    writes = [call("write_file", path=f"{n}.txt", content="") for n in range(5)]
    config = {"limits": {"max_tool_calls_per_turn": 3}}
    runtime = await open_runtime(
        toolset=["delegate_task", "write_file"], model=ScriptedModel(DELEGATE, *writes), config=config
    )
    result = await runtime.session().ask("Go")
    assert result.status == "halted"
    assert result.reason == "Stopped: hit 3-tool-call budget for this turn"
    assert len(list(workspace.glob("*.txt"))) == 2


async def test_a_halt_in_a_child_ends_the_parent_too(open_runtime):
    class NoWrites:
        async def before_call(self, call):
            return Verdict.halt("no writes") if call.tool == "write_file" else None

    model = ScriptedModel(DELEGATE, WRITE, "Never said.")
    runtime = await open_runtime(toolset=["delegate_task", "write_file"], model=model, watchers=[NoWrites()])
    result = await runtime.session().ask("Go")
    assert result.status == "halted"
    assert result.reason == "no writes"
    assert model.replies == ["Never said."]


async def test_a_childs_approvals_and_questions_are_answered_in_the_parents_session(open_runtime, workspace):
    later = call("bash", command="touch later.txt")
    model = ScriptedModel(DELEGATE, TOUCH, call("clarify", question="More?"), "Helped.", later, "Done.")
    session = (await open_runtime(toolset=["delegate_task", "bash", "clarify"], model=model)).session()
    answers = {"approval_request": Approval(True, scope="turn"), "question": "No more."}
    async with session.turn("Go", approve=wait_for_answer, clarify=wait_for_answer) as turn:
        async for event in turn:
            if event.type in answers:
                assert await session.answer(event.call_id, answers.pop(event.type))
    assert answers == {}
    assert "No more." in repr(model.requests[3])
    assert (workspace / "out.txt").exists() and (workspace / "later.txt").exists()


async def test_a_team_works_side_by_side_and_one_failure_spares_the_rest(open_runtime):
    together = asyncio.Barrier(2)

    async def member(request):
        await together.wait()
        return f"{request.messages[0].text} done" + " at length" * 20_000 * (request.instructions == "You help.")

    runtime = await open_runtime(toolset=["dispatch_team"], model=ScriptedModel(member, member))
    tasks = [{"task": "A", "personality": "helper"}, {"task": "B", "personality": "nobody"}, {"task": "C"}]
    result = await runtime.call_tool("dispatch_team", {"tasks": tasks})
    assert [(report["personality"], report["status"], report["text"][:6]) for report in result.data] == [
        ("helper", "completed", "A done"),
        ("nobody", "failed", ""),
        ("test", "completed", "C done"),
    ]
    assert result.text.endswith("C done")


async def test_a_cancel_reaches_every_child(open_runtime):
    together, stopped = asyncio.Barrier(3), []

    @tool
    async def work():
        try:
            await together.wait()
            await asyncio.sleep(60)
        finally:
            stopped.append(True)

    model = ScriptedModel(call("dispatch_team", tasks=[{"task": "A"}, {"task": "B"}]), call("work"), call("work"))
    runtime = await open_runtime(tools=[work], toolset=["dispatch_team", "work"], model=model)
    async with runtime.session().turn("Go"):
        await together.wait()
    assert stopped == [True, True]
    assert [event.status async for event in runtime.events(types=["turn_end"])] == ["cancelled"] * 3


async def test_a_child_that_fails_or_runs_late_is_an_error_result(open_runtime):
    runtime = await open_runtime(toolset=["delegate_task"], model=ScriptedModel())
    assert (await runtime.call_tool("delegate_task", {"task": "x"})).code == "delegation_failed"
    model = ScriptedModel(lambda _: asyncio.sleep(60))
    runtime = await open_runtime(toolset=["delegate_task"], model=model, config=settings(timeout_s=0.1))
    assert (await runtime.call_tool("delegate_task", {"task": "x"})).code == "timeout"


async def test_a_childs_cost_counts_against_its_parents_cap(open_runtime):
    costly = [call("read_file", path="a"), Usage(input_tokens=1, cost_usd=2.0)]
    model = ScriptedModel(DELEGATE, costly, "Never said.")
    parent = Personality(id="parent", toolset=["delegate_task", "read_file"], max_cost_usd=1)
    result = await (await open_runtime(personality=parent, model=model)).session().ask("Go")
    assert result.status == "halted"
    assert "$1 cost cap" in result.reason
    assert model.replies == ["Never said."]
