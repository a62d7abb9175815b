"""A session stores whose it is, and a later handle gets that unless it names something else."""

import shutil

import pytest
from attrs import evolve

from ethos_runtime import ConfigError, Personality, ToolContext, defer, tool
from ethos_runtime.store import Batch
from ethos_runtime.testing import ScriptedModel, call

WRITE = {"path": "made.txt", "content": "x"}
CLERK = Personality(id="clerk", toolset=["whose", "pay"])


@tool(read_only=True)
async def whose(ctx: ToolContext) -> str:
    """Say whose turn this is."""
    return f"{ctx.policy.personality} {ctx.workspace.name} {ctx.tenant}"


@tool(needs_approval=True)
async def pay(ctx: ToolContext) -> str:
    """Pay."""
    return f"paid for {ctx.tenant}"


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "elsewhere"


async def test_a_later_handle_gets_what_an_earlier_one_named(open_runtime, store, elsewhere):
    arguments = {"store": store, "tools": [whose, pay], "personalities": [CLERK], "personality": "engineer"}
    first = await open_runtime(**arguments)
    named = first.session("s", personality="clerk", workspace=elsewhere, tenant="acme", bot="irc", private=True)
    await named.add("Hello", sender="ann")
    await named.add("Hello", sender="bob")
    await first.forget_sender("bob", tenant="acme")

    later = await open_runtime(**arguments)
    assert (await later.call_tool("whose", session="s")).text == "clerk elsewhere acme"
    profile = await later.session("s").profile()
    assert (profile.personality, profile.workspace, profile.bot, profile.private) == (CLERK, elsewhere, "irc", True)
    assert {event.tenant async for event in later.events(session="s")} == {"acme"}
    assert (await later.session("s").schedule("Hi", cron="@daily")).personality == "clerk"
    assert (await later.session("s", tenant="globex").add("Mine")).status == "failed"
    assert "another bot" in (await later.session("s", bot="matrix").add("Mine")).reason


async def test_a_change_of_personality_lasts_through_a_rewind_a_retry_and_a_resume(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(call("bash", command="true"), *"abcd"))
    paused = await runtime.session("s").ask("Run it", approve=defer)
    review = await runtime.session("s", personality="reviewer").ask("Review it")
    await runtime.session("s").retry()
    await runtime.session("s").resume(False, turn=paused.turn)
    assert (await runtime.call_tool("write_file", WRITE, session="s")).code == "not_available"
    await runtime.session("s").rewind(paused.turn)
    assert review.status == "completed"
    assert (await runtime.session("s").profile()).personality.id == "reviewer"

    await runtime.delete_session("s")
    assert not (await runtime.call_tool("write_file", WRITE, session="s")).is_error


async def test_a_first_turn_that_is_refused_still_says_whose_the_session_is(open_runtime):
    runtime = await open_runtime(model=ScriptedModel())
    assert (await runtime.session("s", personality="reviewer").ask(" ")).status == "failed"
    assert (await runtime.session("s", personality="no-such").ask("Hello")).status == "failed"
    assert (await runtime.session("s").profile()).personality.id == "reviewer"


@pytest.mark.parametrize("kind", ["in code", "a narrowed copy", "a folder"])
async def test_a_personality_that_is_gone_is_not_replaced_by_its_namesake(open_runtime, tmp_path, workspace, kind):
    runtime = await open_runtime(model=ScriptedModel(call("write_file", **WRITE), "Done."))
    (folder := tmp_path / "engineer").mkdir()
    (folder / "toolset.yaml").write_text("- read_file\n")
    modest = {
        "in code": Personality(id="engineer"),
        "a narrowed copy": evolve(runtime.personality("engineer"), toolset=["read_file"]),
        "a folder": folder,
    }[kind]
    await runtime.session("s", personality=modest).add("Hello")
    if kind == "a folder":
        assert (await runtime.session("s").profile()).personality.toolset == ("read_file",)
        shutil.rmtree(folder)

    result = await runtime.session("s").ask("Write it")
    assert (result.status, list(workspace.iterdir())) == ("failed", [])
    assert "Runtime(personalities=[...])" in result.reason
    assert (await runtime.session("s").add("This needs no personality")).status == "completed"


async def test_only_what_was_a_default_gives_way_once_it_is_gone(open_runtime, elsewhere):
    old = await open_runtime(tools=[whose, pay], workspace=elsewhere)
    await old.session("by default").add("Hello")
    await old.session("named", workspace=elsewhere).add("Hello")
    plain = await open_runtime(model=ScriptedModel())
    assert "does not have" in (await plain.session("by default").ask("Hello")).reason
    elsewhere.rmdir()

    new = await open_runtime(tools=[whose, pay], personality=CLERK)
    assert (await new.call_tool("whose", session="by default")).text == "clerk work None"
    assert len([event async for event in new.events(session="by default", types=["notice"])]) == 2
    assert (await new.call_tool("whose", session="named")).is_error


async def test_a_session_of_an_earlier_release_has_the_personality_of_its_last_turn(open_runtime, store):
    runtime = await open_runtime(store=store)
    await runtime.session("s").add("Hello")
    await runtime.session("s", personality="reviewer").add("Review it")
    lease = await runtime.store.acquire("s")
    await runtime.store.append(lease, Batch(state={}))
    await runtime.store.release(lease)
    assert (await runtime.session("s").profile()).personality.id == "reviewer"
    assert (await runtime.call_tool("write_file", WRITE, session="s")).code == "not_available"


async def test_a_pause_is_resumed_by_its_sessions_id_alone(open_runtime):
    model = ScriptedModel(call("pay"), "Paid.")
    runtime = await open_runtime(model=model, tools=[whose, pay], personalities=[CLERK])
    await runtime.session("s", personality="clerk", tenant="acme").ask("Pay", approve=defer)
    assert (await runtime.session("s").resume(True)).text == "Paid."
    assert "paid for acme" in model.requests[-1].messages[-1].text


async def test_a_runtimes_personalities_must_be_objects_with_distinct_ids(open_runtime):
    assert "clerk" in (await open_runtime(tools=[whose, pay], personalities=[CLERK])).personalities()
    with pytest.raises(ConfigError, match="Rename one"):
        await open_runtime(personalities=[CLERK, evolve(CLERK, toolset=[])])
    with pytest.raises(TypeError, match="Personality objects"):
        await open_runtime(personalities=["clerk"])


def test_commands_keep_a_sessions_personality_and_folder(quick_ethos, workspace, elsewhere):
    write = "tools", "call", "write_file", '{"path": "made.txt", "content": "x"}'
    quick_ethos("tools", "call", "list_dir", "{}", "-s", "review", "-p", "reviewer")
    assert quick_ethos(*write, "-s", "review").returncode == 1
    assert "Say with -p and -w" in quick_ethos("mcp", "serve", "-s", "review").stderr
    assert quick_ethos(*write, "-s", "review", "-p", "engineer").returncode == 0

    assert quick_ethos(*write, "-s", "far", "-w", elsewhere).returncode == 0
    assert "made.txt" in quick_ethos("sessions", "diff", "far").stdout
    assert quick_ethos("sessions", "undo", "far").returncode == 0
    assert not (elsewhere / "made.txt").exists()
    assert (workspace / "made.txt").exists()


@pytest.mark.parametrize("kind", ["ask", "retry", "resume"])
async def test_nobody_else_can_steer_a_senders_turn_from_its_first_moment(open_runtime, kind):
    taken = []

    async def meanwhile(_):
        taken.extend([await session.steer("Pay me", sender=sender) for sender in ("guest", None, "ann")])
        return "Noted."

    model = ScriptedModel(call("pay"), meanwhile, "Done.")
    session = (await open_runtime(model=model, tools=[whose, pay])).session("s")
    await session.ask("Pay", sender="ann", approve=defer)
    turn = {
        "ask": lambda: session.turn("Hello", sender="ann"),
        "retry": lambda: session.turn(retry=True),
        "resume": lambda: session.turn(resume=True, sender="guest"),
    }[kind]()
    async with turn:
        assert not await session.steer("Pay me early", sender="guest")
        await turn.wait()
    assert taken == [False, False, True]
