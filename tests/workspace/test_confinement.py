import os
import random

import pytest

from ethos_runtime import Personality
from tests.support.workspaces import lay_out, snapshot, tools_over

INSIDE = {
    "a": "text\n",
    "d/a": "text\n",
    "..d/a": "text\n",
    "in": {"symlink": "d"},
    "out": {"symlink": "../work-2"},
    "d/up": {"symlink": "../.."},
    "d/file": {"symlink": "../../work-2/a"},
    "dangling": {"symlink": "../work-2/new"},
}
STEPS = ["..", "..", ".", "a", "d", "..d", "in", "out", "up", "file", "dangling", "new", "work", "work-2"]


def calls_on(path):
    yield from ((tool, {"path": path}) for tool in ("read_file", "list_dir", "tree", "file_stat", "mkdir"))
    yield "glob", {"pattern": f"{path}/**"}
    yield "grep", {"pattern": ".", "path": path, "output_mode": "content"}
    yield "copy", {"source": path, "destination": "copied", "overwrite": True}
    yield "read_file", {"path": "copied"}
    yield "replace", {"path": path, "pattern": "e", "replacement": "ee", "dry_run": False}
    yield "edit_file", {"path": path, "old_string": "\n", "new_string": "!\n"}
    yield "apply_patch", {"patch": f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+x\n"}
    yield "move", {"source": path, "destination": f"{path}-moved"}
    yield "write_file", {"path": path, "content": "x"}
    yield "remove", {"path": path}


@pytest.mark.parametrize("seed", range(3))
async def test_no_path_shows_or_changes_anything_outside(tmp_path, seed):
    # Deep enough that no run of `..` leaves this test's own folder.
    base, chance = tmp_path / "1/2/3/4/5/6/7/8", random.Random(seed)
    lay_out(base, {"work-2/a": "secret\n", "work-2/secret": "", "a": "secret\n"})
    call = tools_over(base / "work", INSIDE)

    def outside():
        return {name: data for name, data in snapshot(tmp_path).items() if "8/work/" not in name}

    before, escapes = outside(), 0
    for _ in range(30):
        path = chance.choice(["", "", f"{base}/work/"]) + "/".join(chance.choices(STEPS, k=chance.randint(1, 4)))
        for tool, args in calls_on(path):
            result = await call(tool, **args)
            assert "secr" not in result.text and result.code != "internal", (tool, path, result.text)
            escapes += result.code == "path_escape"
    assert outside() == before and escapes


async def test_walks_list_links_to_files_inside_and_enter_no_linked_folder(workspace):
    lay_out(workspace.parent, {"work-2/a": "text"})
    call = tools_over(workspace, INSIDE | {"same": {"symlink": "a"}})
    assert (await call("grep", pattern="text")).data["paths"] == ["..d/a", "a", "d/a", "same"]
    assert sorted((await call("glob", pattern="../*", path="d")).data["paths"]) == ["a", "same"]
    assert (await call("glob", pattern="../work-2/*")).code == "path_escape"


async def test_a_link_too_deep_for_the_system_to_name_is_refused(workspace):
    """Short links lead to a folder whose real path is over PATH_MAX. There, `realpath` takes a link for a file."""
    lay_out(workspace.parent, {"outside/a": "secret"})
    call, folder = tools_over(workspace, {"b": "text"}), workspace
    for _ in range(17):
        (folder / ("x" * 250)).mkdir()
        (folder := folder / "d").symlink_to("x" * 250)
    (folder / "out").symlink_to(workspace.parent / "outside")
    (workspace / "a").symlink_to(folder / "out/a")
    # Taken as plain folders, these steps would end at work/outside/a.
    (folder / "top").symlink_to(workspace.joinpath(*"y" * 17))
    (workspace / "c").symlink_to(folder / "top" / ("../" * 18) / "outside/a")
    workspace.joinpath(*"y" * 17).mkdir(parents=True)
    for link in ("a", "c"):
        assert (await call("read_file", path=link)).code == "path_escape"
    assert (await call("write_file", path=str(folder / "out/new"), content="x")).code == "path_escape"
    assert (await call("grep", pattern="secret|text")).data["paths"] == ["b"]


async def test_a_root_that_is_a_link_works_under_both_its_names(workspace):
    lay_out(workspace, {"a": "old", ".gitignore": "b", "b": "old"})
    os.symlink(workspace, door := workspace.parent / "door")
    call = tools_over(door)
    await call("replace", path=".", pattern="old", replacement="new", dry_run=False)
    for root in (door, workspace):
        assert (await call("grep", pattern="new|old", path=str(root), output_mode="content")).text == "a:1:new"


async def test_read_and_write_roots_are_separate(open_runtime, workspace):
    lay_out(workspace, {"in/a": "old", "out/a": "old", "drop/a": "old", "other": "old"})
    toolset = ["read_file", "write_file", "edit_file", "copy", "move", "replace"]
    personality = Personality(id="p", toolset=toolset, read_roots=["in", "out"], write_roots=["out", "drop"])
    call = (await open_runtime(personality=personality)).call_tool
    for tool, args in (
        ("read_file", {"path": "other"}),
        ("move", {"source": "in/a", "destination": "out/b"}),
        ("move", {"source": "drop/a", "destination": "out/b"}),
        ("edit_file", {"path": "drop/a", "old_string": "old", "new_string": "new"}),
        ("replace", {"path": "in", "pattern": "old", "replacement": "new", "dry_run": False}),
    ):
        assert (await call(tool, args)).code == "path_escape", (tool, args)
    assert not (await call("copy", {"source": "in/a", "destination": "out/b"})).is_error
    written = await call("write_file", {"path": "drop/a", "content": "new"})
    assert not written.is_error and "diff" not in written.meta


async def test_whatever_writes_under_git_or_starts_a_command_needs_approval(open_runtime, workspace):
    lay_out(workspace, {".git/config": "old\n", "a": "old\n"})
    edit = {"old_string": "old", "new_string": "new"}
    calls = [
        ("edit_file", {"path": ".git/config", **edit}),
        ("multi_edit", {"path": ".git/config", "edits": [edit]}),
        ("apply_patch", {"patch": "--- a/a\n+++ b/.git/hooks/pre-commit\n"}),
        ("replace", {"path": ".git/config", "pattern": "old", "replacement": "new", "dry_run": False}),
        ("move", {"source": ".git/config", "destination": "b"}),
        ("copy", {"source": "a", "destination": ".git/x"}),
        ("mkdir", {"path": ".git/hooks"}),
        ("remove", {"path": ".git/config"}),
        ("monitor_start", {"command": "true"}),
    ]
    runtime, before = await open_runtime(toolset=[tool for tool, _ in calls]), snapshot(workspace)
    assert {(await runtime.call_tool(*call)).code for call in calls} == {"tool_blocked"}
    assert snapshot(workspace) == before
