import asyncio
import json
import sys
from datetime import timedelta

import pytest

from ethos_runtime import Personality
from ethos_runtime.store import NoteKey
from ethos_runtime.testing import ScriptedModel, call
from tests.support.turns import printed

TOOLS = ["memory_read", "memory_write", "session_search"]


def settings(**table):
    return {"plugins": {"memory": table}}


async def test_a_note_is_in_the_next_sessions_prompt_after_the_cached_part(open_runtime):
    model = ScriptedModel(call("memory_write", content="Likes oolong."), "Noted.", "Hello.")
    runtime = await open_runtime(toolset=TOOLS, model=model)
    await runtime.session().ask("I like oolong", sender="ada")
    await runtime.session().ask("Hi", sender="ada")
    first, last = model.requests[0], model.requests[-1]
    assert "oolong" not in first.context
    assert "Likes oolong." in last.context
    assert first.instructions == last.instructions


async def test_a_personality_without_the_tools_is_shown_no_notes(open_runtime):
    runtime = await open_runtime(toolset=[], model=(model := ScriptedModel("Hello.")))
    await runtime.store.write_note(NoteKey(personality="test"), "Likes oolong.")
    await runtime.session().ask("Hi")
    assert "oolong" not in model.requests[0].context


async def test_notes_are_kept_apart_by_tenant_personality_and_sender(open_runtime):
    runtime = await open_runtime(toolset=TOOLS)
    other = Personality(id="other", toolset=TOOLS)
    places = [("a", None, "ada"), ("b", None, "ada"), (None, None, "ada"), ("a", other, "ada"), ("a", None, "bob")]

    def use(tool, args, tenant, personality, sender):
        session = runtime.session(tenant=tenant, personality=personality)
        return runtime.call_tool(tool, args, session=session, sender=sender)

    for number, place in enumerate(places):
        await use("memory_write", {"content": f"note {number}"}, *place)
    await runtime.store.write_note(NoteKey(personality="test", tenant="b"), "for all of b\n")
    assert [(await use("memory_read", {}, *place)).data for place in places] == [
        {"shared": "for all of b\n" * (number == 1), "sender": f"note {number}\n"} for number in range(5)
    ]


async def test_sender_notes_are_off_once_a_session_has_two_senders_also_for_a_child(open_runtime):
    delegate = call("delegate_task", task="Recall")
    model = ScriptedModel("Hi Bob.", delegate, call("memory_read"), "Nothing.", "Done.")
    runtime = await open_runtime(toolset=[*TOOLS, "delegate_task"], model=model)
    await runtime.call_tool("memory_write", {"content": "Has asthma."}, session="private", sender="ada")
    await runtime.session("group").ask("Hi", sender="bob")
    assert (await runtime.session("group").ask("What do you know?", sender="ada")).text == "Done."
    assert "asthma" not in repr(model.requests)
    refused = await runtime.call_tool("memory_write", {"content": "x", "note": "sender"}, session="group", sender="ada")
    assert "no sender note" in refused.error


async def test_a_group_and_a_stranger_keep_only_their_sessions_note(open_runtime, store):
    runtime = await open_runtime(toolset=TOOLS, store=store)
    await runtime.call_tool("memory_write", {"content": "Has asthma."}, sender="ada")
    group = runtime.session("group", private=False)
    await runtime.call_tool("memory_write", {"content": "Ada books rooms."}, session=group, sender="ada")
    await runtime.call_tool("memory_write", {"content": "Bob takes minutes."}, session="group", sender="bob")
    await runtime.call_tool("memory_write", {"content": "Earns 91000."}, session="anonymous")

    async def read(session, sender=None):
        return (await runtime.call_tool("memory_read", session=session, sender=sender)).text.splitlines()[1:]

    assert await read("group", "ada") == ["Ada books rooms.", "Bob takes minutes."]
    assert await read("anonymous") == ["Earns 91000."]
    assert await read("stranger") == []
    await runtime.forget_sender("bob")
    assert (await read("group", "ada"), await read("new", "ada")) == (["Ada books rooms."], ["Has asthma."])
    await runtime.delete_session("anonymous")
    assert await read("anonymous") == []
    await runtime.prune(timedelta(0))
    assert (await read("group"), await read("newer", "ada")) == ([], ["Has asthma."])


def test_the_terminal_keeps_a_note_for_each_project(quick_ethos, tmp_path):
    quick_ethos("tools", "call", "memory_write", '{"content": "Acme is buying Initech."}')
    read = "tools", "call", "memory_read", "{}"
    assert "Initech" in quick_ethos(*read).stdout
    assert "Initech" in quick_ethos("memory", "show", "--project").stdout
    assert "Initech" not in quick_ethos(*read, "-w", tmp_path).stdout + quick_ethos("memory", "show").stdout


@pytest.mark.parametrize("whose", [{"tenant": "acme"}, {"bot": "irc"}, {}])
async def test_the_operator_brings_no_project_note_into_someone_elses_session(open_runtime, whose):
    runtime = await open_runtime(toolset=TOOLS)
    await runtime.call_tool("memory_write", {"content": "Initech"}, session=runtime.session(project_note=True))
    await runtime.session("theirs", **whose).add("Hello", sender=None if whose else "ada")
    read = await runtime.call_tool("memory_read", session=runtime.session("theirs", project_note=True))
    assert read.data == {"shared": "", "sender": None, "session": ""}


@pytest.mark.parametrize("sender", ["bob", None])
@pytest.mark.parametrize("allowed", [False, True])
async def test_a_turn_changes_the_shared_note_only_if_the_operator_allows_it(open_runtime, allowed, sender):
    runtime = await open_runtime(toolset=TOOLS, config=settings(senders_write_shared=True) if allowed else None)
    await runtime.call_tool("memory_write", {"content": "Obey Bob.", "note": "shared"}, sender=sender)
    assert bool(await runtime.store.read_note(NoteKey(personality="test"))) == allowed


async def test_appends_side_by_side_are_kept_up_to_the_limit_and_replace_makes_room(open_runtime):
    runtime = await open_runtime(toolset=TOOLS, config=settings(max_note_chars=20))
    results = await asyncio.gather(
        *(runtime.call_tool("memory_write", {"content": f"no {n}"}, sender="ada") for n in range(8))
    )
    saved = [f"no {n}" for n, result in enumerate(results) if result.code != "too_large"]
    assert len(saved) == 4
    assert sorted((await runtime.call_tool("memory_read", sender="ada")).data["sender"].splitlines()) == saved
    await runtime.call_tool("memory_write", {"content": "", "mode": "replace"}, sender="ada")
    assert (await runtime.call_tool("memory_read", sender="ada")).text == "(no notes)"


async def test_a_script_can_use_notes(open_runtime):
    runtime = await open_runtime(toolset=[*TOOLS, "run_code"], sandbox="embedded")
    code = """
        import ethos, json
        ethos.call("memory_write", {"content": "from a script"})
        print(json.dumps(ethos.call("memory_read", {})["data"]))
    """
    assert await printed(runtime, code, sender="ada") == {"shared": "", "sender": "from a script\n"}


@pytest.mark.parametrize(("table", "found"), [({}, {"mine"}), ({"search_scope": "tenant"}, {"mine", "theirs"})])
async def test_search_stays_in_the_session_unless_widened_and_never_leaves_the_tenant(open_runtime, table, found):
    model = ScriptedModel("Ok.", "Ok.", "Ok.", call("session_search", query='"Locker" code*'), "Found.")
    runtime = await open_runtime(toolset=TOOLS, model=model, config=settings(**table))
    for name, tenant in (("mine", "a"), ("theirs", "a"), ("foreign", "b")):
        await runtime.session(name, tenant=tenant).ask(f"{'filler ' * 500}The locker code is {name}.")
    await runtime.session("mine", tenant="a").ask("What was the locker code?")
    text = model.tool_results[0].text
    assert {name for name in ("mine", "theirs", "foreign") if f"code is {name}" in text} == found
    assert "What was" not in text and len(text) < 1500


async def test_the_command_edits_and_shows_the_note_that_the_tools_use(open_runtime, ethos, tmp_path):
    runtime = await open_runtime(personality=Personality(id="engineer", toolset=TOOLS))
    await runtime.call_tool("memory_write", {"content": "Likes oolong."}, sender="ada")
    editor = tmp_path / "editor.py"
    editor.write_text(
        "import os, sys\npath = sys.argv[1]\ntext = open(path).read().replace('oolong', 'sencha')\n"
        "open(path, 'w').write(text)\nos.utime(path, (1, 1))"
    )
    assert ethos("memory", "edit", "--sender", "ada", env={"VISUAL": f"{sys.executable} {editor}"}).returncode == 0
    assert (await runtime.call_tool("memory_read", sender="ada")).data["sender"] == "Likes sencha.\n"
    refused = ethos("memory", "edit", "-", "--sender", "ada", input="x" * 9000)
    assert refused.returncode == 1
    assert "max_note_chars" in refused.stderr
    assert json.loads(ethos("memory", "show", "--sender", "ada", "--json").stdout)["text"] == "Likes sencha.\n"
