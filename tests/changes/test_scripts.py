"""A script's changes are one change, whether it makes them with open() or with tools."""

import asyncio
import os
import random
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from ethos_runtime import ToolContext, Verdict, defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.mutation import ROUNDS
from tests.support.turns import printed
from tests.support.workspaces import lay_out, snapshot

FILES = {"a.txt": "one\n", "src/b.txt": "two\n", "src/c.txt": "three\n"}
MIXED = """
from pathlib import Path
ethos.call("edit_file", path="a.txt", old_string="one", new_string="uno")
ethos.call("move", source="src/b.txt", destination="lib/b.txt")
ethos.call("remove", path="src/c.txt")
Path("lib/d.txt").write_text(Path("a.txt").read_text() + Path("lib/b.txt").read_text())
"""
LISTS = {
    "created": ["lib/d.txt"],
    "changed": ["a.txt"],
    "removed": ["src/c.txt"],
    "moved": [["src/b.txt", "lib/b.txt"]],
}
AFTER = {"a.txt": b"uno\n", "lib": None, "lib/b.txt": b"two\n", "lib/d.txt": b"uno\ntwo\n", "src": None}


@pytest.fixture
async def runtime(open_runtime, sandbox, workspace):
    lay_out(workspace, FILES)
    return await open_runtime(sandbox=sandbox)


async def test_a_failure_or_a_dry_run_leaves_nothing_and_success_applies_all(runtime, workspace):
    before = snapshot(workspace)
    assert "None of the script's changes" in (await runtime.run_script(MIXED + "1 / 0")).data["notes"]
    dry = await runtime.run_script(MIXED, write=False)
    assert dry.data == LISTS | {"dry_run": True}
    assert "It would have created 1 (lib/d.txt); changed 1 (a.txt); removed 1 (src/c.txt); moved 1" in dry.text
    assert snapshot(workspace) == before
    assert (await runtime.run_script(MIXED)).data == LISTS
    assert snapshot(workspace) == AFTER


async def test_every_tool_sees_what_the_scripts_tools_have_changed(runtime, workspace):
    code = """
        import json
        def value(tool, **args):
            result = ethos.call(tool, args)
            return result["value"] if result["ok"] else result["code"]
        value("write_file", path="new/deep/x.py", content="def needle(): pass\\n")
        value("move", source="a.txt", destination="new/a.txt")
        value("remove", path="src/b.txt")
        value("copy", source="new/deep/x.py", destination="y.py")
        value("replace", pattern="one|three", replacement="needle", path=".", dry_run=False)
        print(json.dumps([
            value("read_file", path="new/a.txt"), value("read_file", path="a.txt"), value("list_dir", path="."),
            value("tree", path="new"), sorted(value("glob", pattern="**/*.txt").split()),
            value("grep", pattern="needle"), ethos.call("file_stat", path="new/deep")["data"]["type"],
            value("diff", **{"from": "y.py", "to": "new/deep/x.py"}),
            value("write_file", path="y.py/below", content=""),
        ]))
    """
    assert await printed(runtime, code, write=False) == [
        *("needle\n", "not_found", "new\nsrc\ny.py", "new/deep\nnew/deep/x.py\nnew/a.txt"),
        *(["new/a.txt", "src/c.txt"], "new/a.txt\nnew/deep/x.py\nsrc/c.txt\ny.py", "directory", "", "not_a_file"),
    ]
    assert sorted(os.listdir(workspace)) == ["a.txt", "src"]


async def test_a_tool_of_ones_own_reads_the_change_and_a_dry_run_says_that_it_ran(open_runtime, workspace):
    @tool(script_safe=True)
    def upload(ctx: ToolContext, path: str) -> str:
        with open(ctx.files.resolve(path)) as file:
            return file.read()

    runtime = await open_runtime(sandbox="embedded", tools=[upload], toolset=["run_code", "write_file", "upload"])
    code = "ethos.call('write_file', path='a', content='new'); print(ethos.call('upload', path='a')['value'])"
    result = await runtime.run_script(code, write=False)
    assert result.value == "new\n"
    assert "A dry run covers only files, so these did run: upload." in result.text


async def test_a_tools_change_that_needs_approval_holds_all_of_the_scripts(runtime, workspace):
    before = snapshot(workspace)
    await runtime.run_script(MIXED + "ethos.call('write_file', path='.git/x', content='')", session="s", approve=defer)
    (held,) = await runtime.pending()
    assert {"path": "lib/b.txt", "action": "move", "from": "src/b.txt"} in held.args["changes"]
    assert snapshot(workspace) == before
    await runtime.session("s").resume(True)
    assert snapshot(workspace) == AFTER | {".git": None, ".git/x": b""}
    await runtime.session("s").undo()
    assert snapshot(workspace) == before


async def test_a_file_that_may_not_be_read_cannot_be_moved_to_a_name_that_may(open_runtime, full_sandbox, workspace):
    class NoReading:
        def before_call(self, call):
            return Verdict.deny("No.") if (call.tool, call.args.get("path")) == ("read_file", "a.txt") else None

    lay_out(workspace, FILES)
    runtime = await open_runtime(sandbox=full_sandbox, watchers=[NoReading()])
    assert (await runtime.run_script("mv a.txt open.txt", runtime="bash")).code == "tool_blocked"


async def test_the_assistant_sends_what_it_has_made_in_the_script_or_after_it(open_runtime, sandbox, workspace):
    code = "for name in 'ab':\n    with open(name, 'w') as file:\n        file.write(name * 3)\n"
    calls = [call("run_code", code=code + "ethos.call('send_file', path='a')"), call("send_file", path="b")]
    runtime = await open_runtime(
        sandbox=sandbox, personality="assistant", model=(model := ScriptedModel(*calls, "Done."))
    )
    result = await runtime.session().ask("Draw")
    assert [(file.name, file.data) for file in result.attachments] == [("a", b"aaa"), ("b", b"bbb")]
    assert "may not write files, so the script's changes were only scratch" in model.tool_results[0].text
    assert os.listdir(workspace) == []


@pytest.mark.parametrize(("personality", "told"), [("engineer", ""), ("assistant", "only scratch: ledger")])
async def test_a_jobs_writes_are_applied_or_it_says_that_they_were_not(open_runtime, workspace, personality, told):
    runtime, firings = await open_runtime(sandbox="embedded", personality=personality), asyncio.Queue()
    await runtime.session().schedule(
        script="with open('ledger', 'w') as file:\n    file.write('1')", at=datetime.now(UTC)
    )
    async with runtime.scheduler(on_firing=firings.put):
        firing = await firings.get()
    assert told in firing.text if told else firing.text == ""
    assert snapshot(workspace) == ({} if told else {"ledger": b"1"})


async def test_a_script_is_stopped_as_it_passes_the_limit_on_changed_files(open_runtime, workspace, monkeypatch):
    for module in ("embedded.files", "guest.mirror"):
        monkeypatch.setattr(f"ethos_runtime.sandbox.{module}.MAX_CHANGED_FILES", 900)
    runtime = await open_runtime(sandbox="embedded")
    result = await runtime.run_script("for n in range(9_000):\n    open(str(n), 'w').close()")
    assert "One script may change 900 files" in result.data["stderr"]


PRELUDE = """
from pathlib import Path
import json
def attempt(action, *names):
    path, other = Path(names[0]), Path(names[-1])
    try:
        if action == "write": path.write_text(names[1])
        if action == "append": path.write_text(path.read_text() + "+")
        if action == "move": path.rename(other)
        if action == "remove": path.rmdir() if path.is_dir() else path.unlink()
        if action == "folder": path.mkdir()
    except OSError:
        pass
"""
TOOLS = {
    "write": lambda path, content: ("write_file", {"path": path, "content": content}),
    "move": lambda source, destination: ("move", {"source": source, "destination": destination, "overwrite": True}),
    "remove": lambda path: ("remove", {"path": path}),
    "folder": lambda path: ("mkdir", {"path": path}),
}


@pytest.mark.parametrize("seed", range(max(4, ROUNDS // 1000)))
async def test_any_run_of_changes_ends_as_it_would_by_hand_and_can_be_undone(open_runtime, sandbox, tmp_path, seed):
    """The same steps are taken by direct calls and plain Python in one folder, and by scripts in another."""
    chance, names = random.Random(seed), ["a", "b", "c", "d", "a/a", "d/a", "d/b", "d/d", "d/d/a"]

    def steps(count, actions):
        for action in chance.choices(actions, k=count):
            second = {"write": [str(chance.random())], "move": [chance.choice(names)]}.get(action, [])
            yield action, chance.choice(names), *second

    by_hand, work = tmp_path / "by-hand", tmp_path / "scripted"
    lay_out(work, {"a": "a", "b": "b", "d/a": "da", "d/d/a": "dda"})
    shutil.copytree(work, by_hand)
    before, scripts = snapshot(work), []
    direct = await open_runtime(workspace=by_hand, toolset=["write_file", "move", "remove", "mkdir"], store="memory")
    for _ in range(3):
        calls = [TOOLS[action](*rest) for action, *rest in steps(6, [*TOOLS, "move"])]
        code = PRELUDE + "".join(f"attempt{step!r}\n" for step in steps(8, [*TOOLS, "append", "move"]))
        for name, args in calls:
            await direct.call_tool(name, args)
        subprocess.run([sys.executable, "-IS", "-c", code], cwd=by_hand, check=True)
        scripts.append(call("run_code", code="".join(f"ethos.call{one!r}\n" for one in calls) + code))

    runtime = await open_runtime(workspace=work, sandbox=sandbox, model=(model := ScriptedModel(scripts, "Done.")))
    await runtime.session("s").ask("Go")
    assert snapshot(work) == snapshot(by_hand), [result.text for result in model.tool_results]
    assert bool(await runtime.session("s").changes()) or snapshot(work) == before
    undone = await runtime.session("s").undo()
    assert snapshot(work) == before, undone.reason
