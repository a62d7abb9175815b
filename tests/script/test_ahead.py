"""What is sent to a sandbox before its script asks saves round trips, and changes nothing else."""

import asyncio
import os
from collections import Counter

import pytest

from ethos_runtime import Verdict, tool
from ethos_runtime.sandbox.view_relay import ViewRelay
from ethos_runtime.workspace.view.workspace_view import WorkspaceView
from tests.support.turns import printed
from tests.support.workspaces import lay_out, snapshot

pytestmark = pytest.mark.bubblewrap

TREE = {f"src/{outer}/{inner}/{number}.py": f"{number}" for outer in "abcde" for inner in "xy" for number in range(20)}
PATHS = "import json, os\nfrom pathlib import Path\n"
SWEEP = PATHS + "print(sum(int(path.read_text()) for path in Path('src').rglob('*.py') if path.stem.isdigit()))"


@pytest.fixture
def traffic(monkeypatch):
    """How many questions the sandbox has asked, and the bytes that it was sent."""
    traffic, answer, send = Counter(sent=b""), WorkspaceView.answer, ViewRelay._send_data

    async def counted(self, question, send):
        traffic["questions"] += question["op"] != "used"
        return await answer(self, question, send)

    async def recorded(self, data):
        traffic["sent"] += data
        await send(self, data)

    monkeypatch.setattr(WorkspaceView, "answer", counted)
    monkeypatch.setattr(ViewRelay, "_send_data", recorded)
    return traffic


async def logged(runtime, action):
    events = [event async for event in runtime.events(types=["file_access"])]
    return {path for event in events if event.action == action for path in event.paths}


class Asks:
    """Asks about whatever has "private" in its path, and cares for nothing else."""

    def ignores(self, call):
        return "private" not in call.args["path"]

    def before_call(self, call):
        return Verdict.ask("It is private.") if "private" in call.args.get("path", "") else None


async def test_a_sweep_takes_few_round_trips_and_the_log_has_only_what_it_read(open_runtime, workspace, traffic):
    lay_out(workspace, TREE | {"src/c/x/unread.py": "passed over"})
    runtime = await open_runtime(sandbox="bubblewrap")
    assert await printed(runtime, SWEEP) == 1900
    assert traffic["questions"] < 25
    assert b"passed over" in traffic["sent"]
    assert await logged(runtime, "read") == set(TREE)


async def test_nothing_goes_ahead_that_a_guard_would_refuse_or_ask_about(open_runtime, workspace, tmp_path, traffic):
    closed = ["src/b/x/denied.py", "src/b/x/private.py", "src/private/inner/hidden_name.py", "src/c/x/home/settings.py"]
    lay_out(workspace, TREE | dict.fromkeys([*closed, "src/c/y/key.py"], "not for the sandbox"))
    lay_out(tmp_path, {"outside.py": "not for the sandbox"})
    lay_out(workspace, {"src/b/x/link.py": {"symlink": str(tmp_path / "outside.py")}})
    config = {"safety": {"deny_rules": ["denied"]}, "plugins": {"watchers": {"credential_files": ["key.py"]}}}
    runtime = await open_runtime(
        sandbox="bubblewrap", config=config, watchers=[Asks()], home=workspace / "src/c/x/home"
    )
    code = PATHS + (
        "total = 0\nfor folder, inner, names in os.walk('src'):\n"
        "    inner[:] = [name for name in inner if name != 'private']\n"
        "    total += sum(os.path.getsize(f'{folder}/{name}') and int(open(f'{folder}/{name}').read())"
        " for name in names if name[0].isdigit())\nprint(total)"
    )
    asked = []
    assert await printed(runtime, code, approve=lambda call, reason: asked.append(call.args["path"]) or True) == 1900
    assert traffic["questions"] < 40
    assert asked == []
    assert b"not for the sandbox" not in traffic["sent"]
    assert b"hidden_name" not in traffic["sent"]
    opening = f"{SWEEP.replace('rglob', 'glob').replace('*.py', '?/*/*.py')}\nopen('src/b/x/private.py')"
    await runtime.run_script(opening, approve=lambda call, reason: asked.append(call.args["path"]) or True)
    assert asked == ["src/b/x/private.py"]


async def test_a_watcher_that_ignores_nothing_sees_just_what_the_script_opens(open_runtime, workspace):
    class Counts(Counter):
        def before_call(self, call):
            self[call.tool] += 1

    lay_out(workspace, TREE | {"src/c/x/unread.py": ""})
    runtime = await open_runtime(sandbox="bubblewrap", watchers=[seen := Counts()])
    assert await printed(runtime, SWEEP) == 1900
    assert seen == {"run_code": 1, "read_file": 200, "list_dir": 17}


async def test_a_walk_follows_what_the_script_and_its_tools_change(open_runtime, workspace):
    lay_out(workspace, TREE)
    count = "len(list(Path('src').rglob('*.py')))"
    code = f"""{PATHS}
seen = [{count}, [Path(f'src/a/x/{{n}}.py').read_text() for n in range(8)][-1]]
ethos.call('write_file', path='src/a/x/8.py', content='new'), ethos.call('remove', path='src/e/y/0.py')
seen += [{count}, open('src/a/x/8.py').read(), os.path.exists('src/e/y/0.py')]
os.remove('src/d/y/1.py'), os.rename('src/c', 'c')
print(json.dumps([*seen, {count}, os.path.isfile('src/d/y/1.py')]))"""
    assert await printed(await open_runtime(sandbox="bubblewrap"), code) == [200, "7", 199, "new", False, 158, False]


async def test_a_file_that_changed_after_it_went_ahead_is_a_conflict(open_runtime, workspace):
    @tool(script_safe=True, read_only=True)
    def meanwhile() -> None:
        (workspace / "a/15").write_text("a person's")

    lay_out(workspace, {f"a/{number:02}": "old" for number in range(30)})
    toolset = ["run_code", "read_file", "write_file", "list_dir", "meanwhile"]
    runtime = await open_runtime(sandbox="bubblewrap", tools=[meanwhile], toolset=toolset)
    code = "for n in range(14): open(f'a/{n:02}')\nethos.call('meanwhile'); open('a/15', 'a').write('!')"
    assert (await runtime.run_script(code)).code == "conflict"
    assert (workspace / "a/15").read_text() == "a person's"


async def test_the_log_has_the_files_of_a_script_that_is_killed(open_runtime, workspace):
    lay_out(workspace, TREE)
    runtime = await open_runtime(sandbox="bubblewrap")
    await runtime.run_script("")
    assert (await runtime.run_script(SWEEP + "\nimport time; time.sleep(60)", timeout_ms=2500)).code == "timeout"
    assert await logged(runtime, "read") == set(TREE)


async def test_the_limits_on_files_hold_to_the_file(open_runtime, workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.workspace.view.limits.MAX_FILES", 50)
    lay_out(workspace, TREE)
    runtime = await open_runtime(sandbox="bubblewrap")
    assert "One script may read 50 files" in (await runtime.run_script(SWEEP)).data["stderr"]
    assert len(await logged(runtime, "read")) == 50


async def test_files_are_renamed_without_being_copied_in(open_runtime, sandbox, workspace):
    lay_out(workspace, {"camera/note.txt": "note", "camera/old.txt": "old", "camera/raw/c.raw": "c"})
    for name in ("a.jpg", "b.jpg"):
        with open(workspace / "camera" / name, "wb") as file:
            file.truncate(15 << 30)
    inode = (workspace / "camera/a.jpg").stat().st_ino
    code = PATHS + (
        "Path('sorted').mkdir()\nfor path in list(Path('camera').iterdir()): path.rename(f'sorted/{path.name}')\n"
        "print(Path('sorted/note.txt').read_text()); Path('sorted/old.txt').write_text('new')"
    )
    runtime = await open_runtime(sandbox=sandbox)
    result = await asyncio.wait_for(runtime.run_script(code, session="s"), 60)
    assert not result.is_error, result.text
    assert (result.value, len(result.data["moved"]), result.data["changed"]) == ("note\n", 5, ["sorted/old.txt"])
    assert await logged(runtime, "read") == {"camera/note.txt"}
    assert (workspace / "sorted/a.jpg").stat().st_ino == inode
    assert snapshot(workspace / "sorted/raw") == {"c.raw": b"c"}
    await runtime.session("s").undo()
    assert sorted(os.listdir(workspace / "camera")) == ["a.jpg", "b.jpg", "note.txt", "old.txt", "raw"]
