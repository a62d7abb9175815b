"""The default personality's first request is small, and every tool that it leaves out can still be used."""

from attrs import evolve

from ethos_runtime.testing import ScriptedModel, call
from tests.support.model_server import ModelServer


async def test_the_engineers_first_request_is_under_14_kb(open_runtime, every_sandbox):
    async with ModelServer("openai-chat", "Hello.") as server:
        config = {"providers": {"main": server.endpoint}}
        await (await open_runtime(sandbox=every_sandbox, model="main:m", config=config)).session().ask("Hello.")
    assert len(server.bodies[0]) < 14_000


async def test_a_tool_that_is_left_to_scripts_is_described_there_and_still_takes_a_direct_call(open_runtime, workspace):
    model = ScriptedModel(call("run_code", code="ethos.mkdir('a')"), call("mkdir", path="b"), "Done.")
    runtime = await open_runtime(sandbox="embedded", model=model)
    await runtime.session().ask("Go.")
    listed = {tool.name: tool.description for tool in model.requests[0].tools}
    for name in runtime.personality().toolset:
        assert name in listed or f"\n{name}(" in listed["run_code"]
    assert "mkdir" not in listed and "dry_run=True" in listed["run_code"]
    assert (workspace / "a").is_dir() and (workspace / "b").is_dir()


async def test_a_tool_that_no_script_can_call_stays_in_the_list(open_runtime):
    runtime = await open_runtime(sandbox="embedded", model=(model := ScriptedModel("Done.", "Done.")))
    engineer = runtime.personality()
    await runtime.session(personality=evolve(engineer, toolset=["mkdir"])).ask("Go.")
    stubborn = evolve(engineer, toolset=["bash", "run_code"], script_only=["bash"])
    await runtime.session(personality=stubborn).ask("Go.")
    assert [[tool.name for tool in request.tools] for request in model.requests] == [["mkdir"], ["bash", "run_code"]]
    assert "script_only bash: a script cannot call it" in (await runtime.policy(stubborn)).not_in_effect
