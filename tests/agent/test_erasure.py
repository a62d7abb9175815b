import asyncio
import json
import random
import subprocess

import pytest

from ethos_runtime import Attachment, NotAllErased, ToolContext, tool
from ethos_runtime.server.app import Server
from ethos_runtime.store import NoteKey
from ethos_runtime.testing import ScriptedModel, call
from tests.support.crashes import assert_whole_log
from tests.support.machine import eventually
from tests.support.serving import TOKEN, USER_TOKEN, Client


@tool
async def echo(ctx: ToolContext[asyncio.Event | None], text: str) -> str:
    ctx.progress(text)
    if ctx.deps:
        ctx.deps.set()
        await asyncio.Event().wait()
    return text


def on_disk(home):
    """Read by another program, since closing the file here would drop this process's locks on it."""
    return subprocess.check_output(["cat", *(path for path in home.rglob("*") if path.is_file())])


async def test_a_deleted_session_leaves_no_byte_on_disk_and_starts_afresh(open_runtime, home):
    model = ScriptedModel(
        call("delegate_task", task="zanzibar"), call("echo", text="zanzibar"), *["zanzibar"] * 3, "hi"
    )
    runtime = await open_runtime(model=model, tools=[echo], toolset=["echo", "delegate_task"])
    await runtime.session("s").ask("zanzibar " * 3000, sender="zanzibar", key="zanzibar")
    await runtime.session("s").compact()
    assert [info.parent for info in await runtime.sessions()] == [None, "s"]
    await runtime.store.write_note(NoteKey(personality="test"), "zanzibar", session="s")
    assert await runtime.store.search("zanzibar", tenant=None)
    assert b"zanzibar" in on_disk(home)

    assert await (await open_runtime(tools=[])).delete_session("s")
    assert b"zanzibar" not in on_disk(home)
    assert await runtime.sessions() == []
    assert await runtime.session_info("s") is None
    await runtime.session("s").ask("new")
    assert [message.text for message in model.requests[-1].messages] == ["new"]
    assert_whole_log(await runtime.store.events(session="s"))


async def test_erasing_among_many_sessions_leaves_no_stale_copy(open_runtime, home):
    dice, runtime = random.Random(1), await open_runtime(model=ScriptedModel(*["ok"] * 120), tools=[])
    for _ in range(120):
        name = f"u{dice.randrange(6)}"
        await runtime.session(name).ask(f"secret{name} " * dice.randrange(1, 80))
    await runtime.store.search("anything", tenant=None)
    for number in range(6):
        assert f"secretu{number}".encode() in on_disk(home)
        await runtime.delete_session(f"u{number}")
        assert f"secretu{number}".encode() not in on_disk(home)


async def test_forgetting_a_sender_takes_their_turns_and_the_summary_from_a_group(open_runtime, home):
    model = ScriptedModel("zanzibar it is", "hello bob", "Ann likes zanzibar.", "still here")
    runtime = await open_runtime(model=model, tools=[])
    group = runtime.session("group", tenant="t")
    await group.ask("zanzibar", sender="annabel")
    await group.ask("hello", sender="bob")
    await group.compact()
    assert await runtime.forget_sender("annabel", tenant="t") == ["group"]
    assert b"zanzibar" not in on_disk(home)
    assert b"annabel" not in on_disk(home)
    await group.ask("anyone?", sender="bob")
    assert [message.text for message in model.requests[-1].messages] == ["hello", "hello bob", "anyone?"]


async def test_deleting_stops_a_running_turn_here_or_elsewhere(open_runtime, home):
    here, there = await open_runtime(tools=[echo]), await open_runtime(tools=[])
    for deleter, status in ((here, "cancelled"), (there, "failed")):
        running, model = asyncio.Event(), ScriptedModel(call("echo", text="zanzibar"))
        async with here.session("s").turn("zanzibar", deps=running, model=model) as turn:
            await running.wait()
            assert await deleter.delete_session("s")
            assert (await turn.wait()).status == status
        assert b"zanzibar" not in on_disk(home)
        assert await here.sessions() == []
        assert_whole_log(await here.store.events())


async def test_a_tool_can_forget_the_sender_of_its_own_turn(open_runtime, home):
    @tool
    async def forget_me(ctx: ToolContext[None]) -> str:
        await runtime.forget_sender(ctx.sender)
        return "zanzibar"

    runtime = await open_runtime(model=ScriptedModel(call("forget_me"), "zanzibar"), tools=[forget_me])
    assert (await runtime.session("s").ask("zanzibar", sender="ann")).status == "failed"
    await runtime.session("s").ask("hello", model=ScriptedModel("hi"))
    assert_whole_log(await runtime.store.events())
    assert b"zanzibar" not in on_disk(home)


async def test_the_command_line_lists_shows_forgets_and_deletes(open_runtime, ethos, quick_ethos):
    runtime = await open_runtime(model=ScriptedModel(call("echo", text="x" * 500), "two\nlines", "ok"), tools=[echo])
    await runtime.session("a").ask("hello", sender="ann")
    await runtime.session("b", tenant="t").ask("hi", sender="bob")
    assert [line.split()[0] for line in quick_ethos("sessions", "list").stdout.splitlines()] == ["b", "a"]
    shown = quick_ethos("sessions", "show", "a").stdout
    assert shown.startswith("user (ann): hello\n  call echo")
    assert shown.endswith("assistant: two\n    lines\n")
    assert len(json.loads(quick_ethos("sessions", "show", "a", "--json").stdout)["messages"]) == 4
    assert "Forgot bob in b" in quick_ethos("sessions", "forget", "bob", "--tenant", "t").stderr
    deleted = ethos("sessions", "delete", "nope", "a")
    assert deleted.returncode == 1
    assert "no session 'nope'" in deleted.stderr
    assert json.loads(quick_ethos("sessions", "list", "--json").stdout) == []


async def test_a_sender_who_is_left_in_a_tenant_is_never_reported_as_forgotten(open_runtime, quick_ethos):
    runtime = await open_runtime(tools=[])
    await runtime.session("a").add("Mine", sender="7")
    await runtime.session("b", tenant="shop").add("Mine", sender="7")
    await runtime.session("c", tenant="club").schedule("Mine", cron="@daily", sender="7")
    with pytest.raises(NotAllErased) as raised:
        await runtime.forget_sender("7")
    assert raised.value.tenants == ["club", "shop"]
    assert [info.id for info in await runtime.sessions()] == ["b"]

    misspelt = await asyncio.to_thread(quick_ethos, "sessions", "forget", "7", "--tenant", "shpo")
    assert (misspelt.returncode, "club, shop" in misspelt.stderr) == (1, True)
    assert await runtime.forget_sender("7", tenant="shop") == ["b"]


async def test_forgetting_someone_who_steered_leaves_the_request_and_its_file(open_runtime, store):
    async def steered(_):
        await session.steer("zanzibar", sender="bob")
        return "Noted."

    model = ScriptedModel(steered, "Off to zanzibar.", call("list_dir", path=".ethos-attachments"), "Hello.")
    runtime = await open_runtime(model=model, toolset=["list_dir"], store=store)
    session, file = runtime.session("s"), Attachment(b"\0", "application/zip", "plan.zip")
    first = await session.ask("Book my trip", sender="ann", steerable_by="anyone", attachments=[file])
    await runtime.forget_sender("bob")
    await session.ask("And now?", sender="ann")
    assert "zanzibar" not in repr([model.requests[-1], [event async for event in runtime.events()]])
    request, note, *_ = await session.messages()
    assert (request.text, note.origin) == ("Book my trip", "runtime")
    assert first.turn in model.tool_results[0].text
    await runtime.forget_sender("ann")
    assert await runtime.sessions() == []


async def test_an_erasure_names_the_file_that_a_sink_has_written(open_runtime, home, caplog):
    runtime = await open_runtime(tools=[], config={"plugins": {"jsonl": {}}})
    await runtime.session("s").add("Mine", sender="ann")
    await eventually((file := home / "logs/events.jsonl").exists)
    assert (await runtime.forget_sender("ann")).files == [str(file)]
    assert str(file) in caplog.text


async def test_the_server_names_a_sinks_file_to_its_operator_and_not_to_a_tenant(open_runtime, home):
    tokens = [{"secret": TOKEN}, {"secret": USER_TOKEN, "tenant": "acme"}]
    runtime = await open_runtime(
        model=ScriptedModel(), tools=[], config={"plugins": {"jsonl": {}}, "server": {"tokens": tokens}}
    )
    await runtime.session("s").add("Mine", sender="ann")
    await eventually((file := home / "logs/events.jsonl").exists)
    async with Server(runtime, port=0) as server, Client(server.url) as client:
        for token, files in ((USER_TOKEN, []), (TOKEN, [str(file)])):
            assert (await client.json("POST", "/v1/forget", json={"sender": "ann"}, token=token))[1]["files"] == files
