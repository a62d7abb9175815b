import logging

import attrs
import pytest

from ethos_runtime import Approval, Personality, ToolContext, ToolError, Verdict, tool
from ethos_runtime.events import event_to_dict
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import events_of, of_type

KEY = "known-" + "0123456789abcdef"
SHAPED = "ghp_" + "a1B2" * 9


@tool
async def leaky(ctx: ToolContext, how: str):
    ctx.progress(f"using {KEY}")
    ctx.attach(b"", "text/plain", KEY)
    if how == "raise":
        raise RuntimeError(f"bad key {KEY}")
    if how == "refuse":
        raise ToolError("nope", KEY, **{KEY: [KEY]})
    return {"key": KEY}


class Chatty:
    async def before_call(self, call):
        if call.args.get("how") in ("deny", "ask", "halt"):
            return getattr(Verdict, call.args["how"])(f"because of {KEY}")
        if call.args.get("how") == "break":
            raise RuntimeError(KEY)
        return None


async def test_a_known_key_appears_nowhere_whichever_way_it_comes_in(
    open_runtime, workspace, home, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    (workspace / "notes.txt").write_text(f"key = {KEY}")
    script = "import ethos\nkey = ethos.call('read_file', {'path': 'notes.txt'})['value']\n"
    script += (
        "ethos.call('memory_write', {'content': key})\nethos.call(key, {key: key})\nprint(key)\nraise Exception(key)"
    )
    steps = [
        call("read_file", path="notes.txt"),
        call("run_code", runtime="python", code=script),
        call("bash", command="cat notes.txt; env"),
        call("run_tests"),
        call("clarify", question="Which?", options=[KEY]),
        call("memory_write", content=KEY),
        [call("leaky", how=how) for how in ("raise", "refuse", "return", "deny", "ask", "break")],
        call("delegate_task", task=f"Use {KEY}"),
        f"The child says {KEY}",
        call("get_session_events", limit=500),
        [f"I saw {KEY}. ", call("leaky", how="halt")],
        RuntimeError(f"the provider quotes {KEY}"),
    ]
    toolset = "read_file run_code bash run_tests clarify memory_write leaky delegate_task get_session_events".split()  # noqa: SIM905
    runtime = await open_runtime(
        personality=Personality(id="p", toolset=toolset, instructions=f"The key is {KEY}"),
        tools=[leaky],
        watchers=[Chatty()],
        model=(model := ScriptedModel(*steps)),
        sandbox="embedded",
        config={"plugins": {"code": {"test_command": "cat notes.txt"}}},
    )
    user = {"approve": lambda *_: Approval(True, by=KEY), "clarify": lambda *_: KEY, "instructions": KEY}
    turns = [await events_of(runtime.session("s").turn(f"My key is {KEY}", **user)) for _ in range(2)]
    assert [result.status for _, result in turns] == ["halted", "failed"]
    assert model.replies == []
    await runtime.aclose()

    places = {
        "events": [event_to_dict(event) for events, _ in turns for event in events],
        "deltas": "".join(event.text for events, _ in turns for event in of_type(events, "text_delta")),
        "results": [(result.text, result.reason) for _, result in turns],
        "requests": [attrs.asdict(request) for request in model.requests],
        "logs": caplog.text,
        "store": [path.read_bytes() for path in home.rglob("*") if path.is_file()],
    }
    assert [name for name, place in places.items() if KEY in repr(place)] == []
    assert [name for name, place in places.items() if "[masked]" not in repr(place)] == []


async def test_a_well_known_key_shape_is_masked_in_events_and_still_reaches_the_model(open_runtime, workspace):
    (workspace / "notes.txt").write_text(SHAPED)
    ask = call("clarify", question=SHAPED, options=[SHAPED])
    model = ScriptedModel(call("read_file", path="notes.txt"), ask, f"It is {SHAPED}.")
    runtime = await open_runtime(toolset=["read_file", "clarify"], model=model)
    events, _ = await events_of(runtime.session().turn(f"Is it {SHAPED}?", clarify=lambda *_: SHAPED))
    assert SHAPED not in repr(events) + repr([event async for event in runtime.events()])
    assert SHAPED in model.tool_results[0].text


@pytest.mark.parametrize(("scope", "asked"), [("turn", 1), ("call", 6)])
async def test_one_approval_can_cover_a_loop_of_writes_until_the_turn_ends(open_runtime, workspace, scope, asked):
    class AskForWrites:
        async def before_call(self, call):
            return Verdict.ask("a write") if call.tool == "write_file" else None

    runtime = await open_runtime(toolset=["write_file", "run_code"], watchers=[AskForWrites()], sandbox="embedded")
    code = """import ethos
calls = [("write_file", {"path": str(n) + ".txt", "content": ""}) for n in range(6)]
ethos.call_many(calls[:3])
for name, args in calls[3:]: ethos.call(name, args)"""
    args = {"runtime": "python", "code": code}
    for _ in range(2):
        turn = runtime.session("s").call("run_code", args, approve=lambda *_: Approval(True, scope=scope))
        assert len(of_type((await events_of(turn))[0], "approval_request")) == asked
    assert len(list(workspace.glob("*.txt"))) == 6
