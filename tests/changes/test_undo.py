"""Reviewing and taking back what a turn did to files."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from ethos_runtime import EthosError, Personality, Runtime, defer
from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_server import ChatServer, calls_reply
from tests.support.machine import eventually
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
    assert diff.startswith("9 paths: 3 changed, 3 created, 2 removed, 1 moved; 5 lines added and 4 removed.\n")
    assert "  removed  bin/tool (binary)\n" in diff
    assert "  created  empty/folder/\n" in diff
    assert "  moved    old/deep/b.txt -> new/b.txt\n" in diff
    assert (await session.changes("made/by")).startswith("1 path: 1 created;")

    result = await session.undo()
    assert result.text.startswith("Undid the changes to 15 paths: a.txt, bin/tool, ")
    assert not (workspace / ".ethos-state").exists()
    assert snapshot(workspace) == before
    assert (workspace / "bin/tool").stat().st_mode & 0o777 == 0o750
    assert await session.changes() == ""
    await session.ask("And now?")
    assert "Undid the changes to 15 paths" in model.requests[-1].messages[-2].text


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


@pytest.mark.parametrize("meddle", [lambda path: path.write_text("mine"), lambda path: path.chmod(0o600)])
async def test_nothing_is_undone_if_one_file_has_changed_since(open_session, workspace, meddle):
    _, session, _ = await open_session([write("a.txt", "a"), write("b.txt", "b")], "Done.")
    await session.ask("Write")
    meddle(workspace / "b.txt")
    before = snapshot(workspace)
    result = await session.undo()
    assert result.status == "failed"
    assert "have changed since: b.txt. Look at the turn's diff" in result.reason
    assert snapshot(workspace) == before


def approve(call, reason):
    return True


def old_contents(workspace):
    """Whatever is kept, in one text."""
    return b" ".join(path.read_bytes() for path in workspace.glob(".ethos-state/changes/*/*/*")).decode()


async def test_a_file_that_is_back_already_is_no_obstacle(open_session, workspace):
    lay_out(workspace, {"a.txt": "old", "c.txt": "old"})
    _, session, _ = await open_session([write(name, "new") for name in ("a.txt", "b.txt", "c.txt")], "Done.")
    await session.ask("Write")
    (workspace / "a.txt").write_text("old")
    (workspace / "b.txt").unlink()
    assert (await session.undo()).text.startswith("Undid the changes to 1 path: c.txt.")
    assert snapshot(workspace) == {"a.txt": b"old", "c.txt": b"old"}


async def test_what_a_command_does_to_the_turns_files_is_part_of_the_turn(open_session, workspace):
    lay_out(workspace, {"edited": "x=1\n", "moved": "y=1\n", "removed": "z=1\n", "other": "w=1\n"})
    before = snapshot(workspace)
    calls = [
        call("edit_file", path="edited", old_string="1", new_string="2"),
        call("move", source="moved", destination="here"),
        call("remove", path="removed"),
        write("draft", "a\n"),
        call("bash", command="sed -i 's/=/ = /' edited; echo more >> here; echo again > removed; echo b >> draft"),
        write("draft", "c\n"),
    ]
    _, session, _ = await open_session(calls, "Done.")
    await session.ask("Edit and format", approve=approve)
    diff = await session.changes()
    assert "-x=1\n+x = 2\n" in diff
    assert "--- a/moved\n+++ b/here\n@@ -1,1 +1,2 @@\n y=1\n+more\n" in diff
    assert "+++ b/draft\n@@ -0,0 +1,1 @@\n+c\n" in diff
    assert (await session.undo()).status == "completed"
    assert snapshot(workspace) == before


@pytest.mark.parametrize(
    "then", [call("bash", command="echo b >> a"), call("edit_file", path="a", old_string="1", new_string="2")]
)
async def test_a_persons_edit_in_the_middle_of_the_turn_is_not_thrown_away(open_session, workspace, then):
    def meddle(request):
        (workspace / "a").write_text("1 and mine\n")
        return then

    _, session, _ = await open_session(write("a", "1\n"), meddle, "Done.")
    await session.ask("Write", approve=approve)
    assert "have changed since: a" in (await session.undo()).reason
    assert "mine" in (workspace / "a").read_text()


async def test_a_moved_folder_is_shown_as_a_move(open_session, workspace):
    lay_out(workspace, {f"old/deep/{number}.py": f"a = {number}\nb = 0\n" for number in range(50)})
    code = "from pathlib import Path\nPath('old/deep/7.py').write_text('a = 7\\nb = 1\\n')\nPath('old').rename('new')"
    runtime, session, _ = await open_session()
    await runtime.run_script(code, session=session)
    assert await session.changes() == (
        "50 paths: 50 moved; 1 line added and 1 removed.\n"
        "  moved    old/ -> new/ (49 unchanged)\n"
        "  moved    old/deep/7.py -> new/deep/7.py (+1 -1)\n\n"
        "--- a/old/deep/7.py\n+++ b/new/deep/7.py\n@@ -1,2 +1,2 @@\n a = 7\n-b = 0\n+b = 1\n"
    )


async def test_a_turn_that_ends_as_it_began_uses_up_no_undo(open_session, workspace):
    there_and_back = [write("b", "b"), call("remove", path="b"), write("a", "2"), write("a", "1")]
    _, session, _ = await open_session(write("a", "1"), "Done.", there_and_back, "Done.")
    await session.ask("Write")
    await session.ask("Dither")
    await session.undo()
    assert os.listdir(workspace) == []


async def test_a_file_of_any_size_comes_back_as_itself(open_session, workspace):
    (big := workspace / "big").touch()
    os.truncate(big, 50 * 10**9)
    inode = big.stat().st_ino
    _, session, _ = await open_session(call("remove", path="big"), "Done.")
    await session.ask("Clean up")
    assert "removed  big (too large to show" in await session.changes()
    await session.undo()
    assert big.stat().st_ino == inode


@pytest.mark.parametrize("removal", [call("remove", path="big"), call("run_code", code="import os; os.remove('big')")])
async def test_a_change_that_cannot_be_kept_needs_approval(open_session, workspace, removal):
    lay_out(workspace, {"big": b"x" * 2_000_000, "small": "old"})
    replies = [[write("small", "new"), removal], "Done."]
    _, session, model = await open_session(*replies, *replies, "Gone.", config={"workspace": {"max_undo_mb": 1}})
    await session.ask("Clean up")
    assert "big cannot be undone" in model.tool_results[-1].text
    await session.undo()
    paused = await session.ask("Clean up", approve=defer)
    assert "big cannot be undone" in paused.pending[0].reason
    assert (workspace / "big").exists()
    await session.resume(True)
    assert "too large to keep, and are not back: big" in (await session.undo()).text
    await session.undo()
    assert snapshot(workspace) == {"small": b"old"}


async def test_the_oldest_turns_make_way_within_the_budget(open_runtime, workspace):
    lay_out(workspace, dict.fromkeys("abc", b"x" * 400_000))
    runtime = await open_runtime(config={"workspace": {"max_undo_mb": 1}})
    for name in "abc":
        assert not (await runtime.call_tool("remove", {"path": name}, session=name)).is_error
    assert "no longer in .ethos-state/changes" in (await runtime.session("a").undo()).reason
    for name in "bc":
        await runtime.session(name).undo()
    assert sorted(os.listdir(workspace)) == ["b", "c"]


async def test_a_worker_with_a_copy_of_the_workspace_can_undo(open_runtime, workspace, tmp_path):
    lay_out(workspace, {"a": "old"})
    await (await open_runtime()).call_tool("write_file", {"path": "a", "content": "new"}, session="s")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    session = (await open_runtime()).session("s", workspace=elsewhere)
    assert f"that turn worked in {workspace}" in (await session.undo()).detail
    shutil.copytree(workspace, elsewhere, dirs_exist_ok=True, copy_function=shutil.copy)
    assert (await session.undo()).status == "completed"
    assert snapshot(elsewhere) == {"a": b"old"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
async def test_a_turn_that_was_stopped_can_be_undone(open_runtime, workspace, number):
    lay_out(workspace, {"thesis": "three years"})
    wait = "touch go; while [ -e go ]; do sleep 0.05; done"
    calls = calls_reply(("write_file", {"path": "thesis", "content": "new"}), ("bash", {"command": wait}))
    async with ChatServer(calls) as server:
        command = [sys.executable, "-m", "ethos_runtime", "run", "--yes", "--sandbox", "embedded", "-s", "s", "Tidy"]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=workspace, env=os.environ | server.env, stderr=subprocess.PIPE
        )
        await eventually((workspace / "go").exists)
        process.send_signal(number)
        said = (await process.communicate())[1].decode()
        (workspace / "go").unlink()  # which ends a command that has outlived its runtime
    if number != signal.SIGKILL:
        assert process.returncode == 1
        assert said.endswith("had changed 1 path when it was stopped. An undo takes that back.\nAborted!\n")
    assert (await (await open_runtime()).session("s").undo()).status == "completed"
    assert (workspace / "thesis").read_text() == "three years"


@pytest.mark.parametrize("erase", ["delete", "forget", "prune", "from elsewhere"])
async def test_old_contents_are_erased_with_their_session(open_runtime, workspace, tmp_path, store, erase):
    lay_out(workspace, {"a": "Ann's words", "b": "Bob's words"})
    runtime = await open_runtime(store=store)
    await runtime.call_tool("remove", {"path": "a"}, session="ann", sender="ann")
    if erase == "prune":
        await runtime.prune(timedelta(0))
    await runtime.call_tool("remove", {"path": "b"}, session="bob", sender="bob")
    if erase == "from elsewhere":
        workspace.rename(tmp_path / "unmounted")
        await runtime.delete_session("ann")
        (tmp_path / "unmounted").rename(workspace)
        await open_runtime(store=store)
    elif erase != "prune":
        await (runtime.delete_session("ann") if erase == "delete" else runtime.forget_sender("ann"))
    assert "Ann's words" not in old_contents(workspace)
    assert "Bob's words" in old_contents(workspace)


async def test_a_store_in_memory_takes_its_old_contents_with_it(workspace):
    lay_out(workspace, {"a": "old"})
    async with Runtime(workspace=workspace, store="memory") as runtime:
        await runtime.call_tool("remove", {"path": "a"})
    assert os.listdir(workspace) == []


async def test_no_tool_reads_the_old_contents(open_runtime, workspace):
    lay_out(workspace, {"a": "needle"})
    runtime = await open_runtime()
    await runtime.call_tool("remove", {"path": "a"})
    (kept,) = (path for path in workspace.glob(".ethos-state/changes/kept/*/*") if path.read_text() == "needle")
    assert (await runtime.call_tool("read_file", {"path": str(kept)})).code == "path_escape"
    assert (await runtime.call_tool("glob", {"pattern": "**/*", "respect_gitignore": False})).data["paths"] == []
    assert (workspace / ".ethos-state").stat().st_mode & 0o777 == 0o700


async def test_old_contents_belong_to_their_tenant(open_session, workspace):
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


async def test_a_read_only_personality_cannot_undo(open_runtime, workspace):
    runtime = await open_runtime(toolset=["write_file"], sandbox="embedded")
    await runtime.call_tool("write_file", {"path": "new.txt", "content": "x"}, session="s")
    assert "may not change files" in (await runtime.session("s", personality="reviewer").undo()).reason
    assert (workspace / "new.txt").exists()
    assert (await runtime.session("s", personality="engineer").undo()).status == "completed"
