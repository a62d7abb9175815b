"""Reviewing and taking back what a turn did to files."""

import os

import pytest

from ethos_runtime import EthosError, Personality
from ethos_runtime.store.abilities import all_records
from ethos_runtime.testing import ScriptedModel, call
from tests.support.workspaces import lay_out, snapshot

FILES = {
    "a.txt": "one\r\ntwo\r\n",
    "legacy.csv": "Zoë".encode("cp1252"),
    "bin/tool": b"\0\1",
    "old/deep/b.txt": "b",
    "p.txt": "x\n",
    "unused": {"dir": True},
}
SCRIPT = """
import os
from pathlib import Path
Path("legacy.csv").write_bytes(Path("legacy.csv").read_bytes() + b"!")
os.makedirs("made/by/script")
os.mkdir("made/empty")
os.rmdir("unused")
Path("made/by/script/new.txt").write_text("new\\n")
"""


def write(path, content):
    return call("write_file", path=path, content=content)


@pytest.fixture
def open_session(open_runtime):
    async def open_session(*replies, **options):
        runtime = await open_runtime(model=(model := ScriptedModel(*replies)), sandbox="embedded", **options)
        return runtime, runtime.session("s"), model

    return open_session


async def test_undo_restores_every_byte_that_tools_and_scripts_changed_and_tells_the_model(open_session, workspace):
    lay_out(workspace, FILES)
    (workspace / "bin/tool").chmod(0o750)
    before = snapshot(workspace)
    edits = [
        call("edit_file", path="a.txt", old_string="one", new_string="uno"),
        call("edit_file", path="a.txt", old_string="two", new_string="dos"),
        call("remove", path="bin/tool"),
        call("move", source="old/deep/b.txt", destination="new/b.txt"),
        call("apply_patch", patch="--- p.txt\n+++ p.txt\n@@ -1 +1 @@\n-x\n+y\n"),
        call("mkdir", path="empty/folder"),
        call("run_code", code=SCRIPT, write=True),
    ]
    _, session, model = await open_session(edits, "Done.", "Only talk.", "I see.")
    await session.ask("Change things")
    await session.ask("Anything else?")

    diff = await session.changes()
    assert "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n-one\r\n-two\r\n+uno\r\n+dos\r\n" in diff
    assert "--- /dev/null\n+++ b/made/by/script/new.txt\n@@ -0,0 +1,1 @@\n+new\n" in diff
    assert "The binary file bin/tool was removed." in diff
    assert "The folder empty/folder was created." in diff

    result = await session.undo()
    assert result.text.startswith("Undid the changes to 7 paths: a.txt, bin/tool, ")
    assert result.text.endswith("Changes made by shell commands are not covered.")
    assert snapshot(workspace) == before
    assert (workspace / "bin/tool").stat().st_mode & 0o777 == 0o750
    assert await session.changes() == ""
    await session.ask("And now?")
    assert "Undid the changes to 7 paths" in model.requests[-1].messages[-2].text


async def test_each_undo_goes_one_turn_further_back_in_any_process_up_to_ten(open_session, workspace):
    replies = [reply for number in range(12) for reply in (write("a.txt", str(number)), "Done.")]
    _, session, _ = await open_session(*replies)
    for _ in range(12):
        await session.ask("Count")
    _, elsewhere, _ = await open_session()
    for expected in range(10, 0, -1):
        await elsewhere.undo()
        assert (workspace / "a.txt").read_text() == str(expected)
    assert "nothing to undo" in (await elsewhere.undo()).reason


@pytest.mark.parametrize("meddle", [lambda path: path.write_text("mine"), os.unlink, lambda path: path.chmod(0o600)])
async def test_nothing_is_undone_if_one_file_has_changed_since(open_session, workspace, meddle):
    _, session, _ = await open_session([write("a.txt", "a"), write("b.txt", "b")], "Done.")
    await session.ask("Write")
    meddle(workspace / "b.txt")
    before = snapshot(workspace)
    result = await session.undo()
    assert result.status == "failed"
    assert "have changed since: b.txt" in result.reason
    assert snapshot(workspace) == before


async def test_a_commands_change_between_two_edits_is_not_thrown_away(open_session, workspace):
    calls = [write("a.txt", "a\n"), call("bash", command="echo b >> a.txt"), write("a.txt", "c\n")]
    _, session, _ = await open_session(calls, "Done.")
    await session.ask("Write", approve=lambda call, reason: True)
    assert "have changed since: a.txt" in (await session.undo()).reason


async def test_nothing_is_undone_if_a_folder_took_a_files_place(open_session, workspace):
    lay_out(workspace, {"a": "file"})
    code = "import os; os.remove('a'); os.mkdir('a'); open('a/b', 'w').close()"
    _, session, _ = await open_session(call("run_code", code=code, write=True), "Done.")
    await session.ask("Swap")
    assert "went from a file to a folder, or back: a." in (await session.undo()).reason
    assert (workspace / "a/b").exists()


async def test_nothing_is_undone_if_one_file_was_too_large_to_keep(open_session, workspace):
    (workspace / "big").touch()
    os.truncate(workspace / "big", 21_000_000)
    _, session, _ = await open_session([write("a.txt", "a"), call("remove", path="big")], "Done.")
    await session.ask("Clean up")
    assert "big was removed, and is too large to show." in await session.changes()
    assert "were too large to keep: big" in (await session.undo()).reason
    assert os.listdir(workspace) == ["a.txt"]


async def test_old_contents_belong_to_their_tenant_and_go_with_the_session(open_session, workspace):
    lay_out(workspace, {"a.txt": "private"})
    runtime, _, _ = await open_session(write("a.txt", "new"), "Done.")
    await runtime.session("s", tenant="acme").ask("Write")
    assert "-private" in await runtime.session("s", tenant="acme").changes()
    with pytest.raises(EthosError, match="another tenant"):
        await runtime.session("s", tenant="other").changes()
    narrow = Personality(id="narrow", toolset=["write_file"], write_roots=["elsewhere"])
    assert (
        "out of this personality's reach"
        in (await runtime.session("s", tenant="acme", personality=narrow).undo()).reason
    )
    await runtime.delete_session("s")
    assert await all_records(runtime.store, "file_changes") == []


async def test_a_read_only_personality_cannot_undo(open_runtime, workspace):
    runtime = await open_runtime(toolset=["write_file"], sandbox="embedded")
    await runtime.call_tool("write_file", {"path": "new.txt", "content": "x"}, session="s")
    assert "may not change files" in (await runtime.session("s", personality="reviewer").undo()).reason
    assert (workspace / "new.txt").exists()
    assert (await runtime.session("s").undo()).status == "completed"
