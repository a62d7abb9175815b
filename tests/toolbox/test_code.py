import asyncio
import os
import re
import subprocess
import sys

import pytest

from ethos_runtime import Secret
from tests.support.machine import eventually

SPAWNS = "sleep 60 & echo $! > pid.tmp; mv pid.tmp pid; echo started; "


def yes(*_):
    return True


@pytest.fixture
def open_code(open_runtime):
    return lambda **table: open_runtime(toolset=["run_tests", "lint"], config={"plugins": {"code": table}})


def has_ended(pid_file):
    found = subprocess.run(["ps", "-o", "stat=", "-p", pid_file.read_text().strip()], capture_output=True, text=True)
    return found.stdout.strip()[:1] in ("", "Z")


async def test_a_python_projects_tests_are_found_and_run(open_code, workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (workspace / "test_sums.py").write_text("def test_right(): pass\ndef test_wrong(): assert 1 + 1 == 3\n")
    result = await (await open_code()).call_tool("run_tests", approve=yes)
    assert result.is_error is False
    assert result.data["exit_code"] == 1
    assert "1 failed, 1 passed" in result.text


@pytest.mark.parametrize(
    ("files", "tool", "args", "command"),
    [
        ({"Makefile": "all:\ntest: all\n", "pyproject.toml": ""}, "run_tests", [], "make test"),
        ({"Makefile": "test:\n", "pyproject.toml": ""}, "run_tests", ["-k", "a b"], "python3 -m pytest -k 'a b'"),
        ({"Makefile": "lint := 1\n", ".ruff.toml": "", ".venv/bin/ruff": ""}, "lint", [], ".venv/bin/ruff check"),
        ({"package.json": '{"scripts": {"test": "jest"}}'}, "run_tests", ["a.js"], "npm run test -- a.js"),
        ({"package.json": '{"scripts": {"lint": "x"}}', "pnpm-lock.yaml": ""}, "lint", [], "pnpm run lint"),
        ({"package.json": "[", "Cargo.toml": ""}, "lint", [], "cargo clippy"),
        ({"go.mod": ""}, "run_tests", [], "go test ./..."),
    ],
)
async def test_the_approver_is_shown_the_detected_command(open_code, workspace, files, tool, args, command):
    for name, text in files.items():
        (workspace / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / "app" / name).write_text(text)
    reasons = []
    given = {"args": args, "cwd": "app"}
    await (await open_code()).call_tool(tool, given, approve=lambda _, reason: reasons.append(reason) or False)
    assert reasons == [f"{tool} runs `{command}` on the host"]


async def test_nothing_runs_without_approval_a_command_or_a_folder_in_reach(open_code, workspace):
    runtime = await open_code(test_command="touch ran")
    assert (await runtime.call_tool("run_tests")).code == "tool_blocked"
    assert (await runtime.call_tool("run_tests", {"cwd": ".."}, approve=yes)).code == "path_escape"
    assert "lint_command" in (await runtime.call_tool("lint", approve=yes)).error
    assert list(workspace.parent.rglob("ran")) == []


async def test_arguments_stay_text_and_secrets_stay_out(open_runtime, workspace, monkeypatch):
    monkeypatch.setenv("SEARCH_TOKEN", "a-long-enough-secret")
    plugins = {"code": {"lint_command": 'echo "[$SEARCH_TOKEN]"'}, "web": {"brave_api_key": Secret(env="SEARCH_TOKEN")}}
    runtime = await open_runtime(toolset=["lint"], config={"plugins": plugins})
    result = await runtime.call_tool("lint", {"args": ["; touch ran", "$(touch ran)"]}, approve=yes)
    assert result.data["output"] == "[] ; touch ran $(touch ran)\n"
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize(("lines", "saved"), [(50_000, "all"), (2_000_000, "more")])
async def test_long_output_keeps_its_head_and_tail_and_is_saved(open_code, workspace, lines, saved):
    result = await (await open_code(test_command=f"seq {lines}; echo end >&2")).call_tool("run_tests", approve=yes)
    assert result.data["output"].startswith("1\n2\n") and result.text.endswith(f"{lines}\nend")
    assert len(result.text) < 16_000
    copy = (workspace / re.search(rf"is cut; {saved} in (\S+)", result.text)[1]).read_text().splitlines()
    assert copy[:50_000] == [str(number + 1) for number in range(50_000)]
    assert ("[... the middle is cut ...]" in copy) == (saved == "more")


async def test_a_cancel_ends_the_process_group(open_code, workspace):
    async with (await open_code(test_command=SPAWNS + "wait")).session().call("run_tests", {}, approve=yes):
        await eventually((workspace / "pid").exists)
    await eventually(lambda: has_ended(workspace / "pid"))


async def test_a_cancel_while_the_command_starts_ends_the_process_group(open_code, workspace, monkeypatch):
    loop = asyncio.get_running_loop()
    connect = loop.connect_read_pipe

    async def connect_late(*arguments):
        await eventually((workspace / "pid").exists)
        calling.cancel()
        await asyncio.sleep(0.1)
        return await connect(*arguments)

    monkeypatch.setattr(loop, "connect_read_pipe", connect_late)
    runtime = await open_code(test_command=SPAWNS + "wait")
    calling = asyncio.create_task(runtime.call_tool("run_tests", approve=yes))
    await asyncio.wait([calling])
    await eventually(lambda: has_ended(workspace / "pid"))


async def test_what_a_finished_command_left_running_is_ended(open_code, workspace):
    assert (await (await open_code(test_command=SPAWNS + "true")).call_tool("run_tests", approve=yes)).data["passed"]
    await eventually(lambda: has_ended(workspace / "pid"))


async def test_a_late_command_is_killed(open_code):
    runtime = await open_code(test_command="sleep 60", timeout_s=0.1)
    assert (await runtime.call_tool("run_tests", approve=yes)).code == "timeout"
