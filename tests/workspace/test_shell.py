import asyncio
import json
import os
import re
import subprocess

import pytest

from ethos_runtime.standalone import create_agent_tools
from tests.support.machine import eventually
from tests.support.workspaces import lay_out, snapshot, tools_over

WITH_CHILD = "echo begun; sleep 60 & echo $! > pid; wait"
UNTIL_GO = "while [ ! -e go ]; do sleep 0.02; done"


async def child_of(workspace):
    return await eventually(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text().strip())


def is_dead(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()[:1] in "Z"


@pytest.fixture
async def call(workspace):
    call = tools_over(workspace, max_output_bytes=1024, max_bash_output_bytes=1024, max_monitors=2)
    yield call
    for path in workspace.glob(".ethos-state/mon_*.json"):
        await call("monitor_stop", id=path.stem)


async def ended(call, id):
    async def look():
        return not (await call("monitor_poll", id=id)).data["running"]

    await eventually(look)


async def test_cancelling_the_task_ends_the_process_group(call, workspace):
    task = asyncio.ensure_future(call("bash", command=WITH_CHILD))
    child = await child_of(workspace)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await eventually(lambda: is_dead(child))


@pytest.mark.parametrize(("tool", "more"), [("bash", {}), ("monitor_start", {"ready_when": "never"})])
async def test_the_cancel_event_gives_aborted_and_ends_the_process_group(workspace, tool, more):
    cancel = asyncio.Event()
    task = asyncio.create_task(
        create_agent_tools(workspace).call_tool(tool, {"command": WITH_CHILD, **more}, cancel=cancel)
    )
    child = await child_of(workspace)
    cancel.set()
    error = json.loads((await task).text)
    assert error["error"] == "aborted"
    assert error.get("stdout") == ("begun\n" if tool == "bash" else None)
    await eventually(lambda: is_dead(child))


async def test_a_timeout_a_flood_and_a_signal_are_told_apart(call):
    assert json.loads((await call("bash", command="sleep 60", timeout_ms=20)).text)["timeout_ms"] == 20
    flood = await call("bash", command="yes")
    assert flood.code == "output_limit"
    assert flood.data["max_capture_bytes"] == 8 << 20
    assert len(flood.text) < 1500
    killed = (await call("bash", command="kill -TERM $$")).data
    assert killed["exit_code"] == 143
    assert killed["signal"] == "SIGTERM"


async def test_long_output_is_spilled_whole_and_bounded_after_escaping(call, workspace):
    result = await call("bash", command="head -c 900 /dev/zero; echo end; echo small >&2")
    assert (
        len(result.text) < 1024 + 256 and result.data["stderr"] == "small\n" and result.data["stdout"].endswith("end\n")
    )
    spill = workspace / re.search(r"of 904 bytes; all in (.*)\]", result.data["stdout"])[1]
    assert spill.read_bytes() == bytes(900) + b"end\n" and (spill.parent / ".gitignore").read_text() == "*\n"
    tools = create_agent_tools(workspace)
    assert await tools.sweep_spills() == 0
    os.utime(spill, (0, 0))
    assert await tools.sweep_spills() == 1 and not spill.exists()


async def test_saving_output_does_not_trip_over_a_commit_that_ends_beside_it(call, workspace, monkeypatch):
    lay_out(workspace, {".ethos-state/.gitignore": "*\n", "elsewhere/spill-1.log": ""})
    (workspace / ".ethos-state/link").symlink_to(workspace / "elsewhere")
    os.utime(workspace / "elsewhere/spill-1.log", (0, 0))
    scandir = os.scandir

    def scandir_as_the_commit_ends(path="."):
        if str(path).rstrip("/").endswith(".ethos-state/changes"):
            os.rename(path, workspace / "gone")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_as_the_commit_ends)
    result = await call("bash", command="mkdir -p .ethos-state/changes/work; seq 1000")
    assert "all in .ethos-state/spill-" in result.text
    assert (workspace / "elsewhere/spill-1.log").exists()


async def test_commands_do_not_inherit_model_keys(workspace, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-0123456789")
    monkeypatch.setenv("OTHER", "kept")
    call, command = tools_over(workspace), 'echo "<$ANTHROPIC_API_KEY|$OTHER>"'
    assert (await call("bash", command=command)).data["stdout"] == "<|kept>\n"
    assert (await call("monitor_start", command=command, ready_when=">")).data["output"] == "<|kept>\n"


async def test_a_monitor_holds_back_an_unfinished_line_until_it_ends(call, workspace):
    command = f"printf 'one\\ntwo\\n' >&2; printf thr; {UNTIL_GO}; printf ee; exit 3"
    started = (await call("monitor_start", command=command, ready_when="thr")).data
    id = started["id"]
    assert re.fullmatch("mon_[0-9a-f]{8}", id) and started["ready"] and started["running"]
    assert (await call("monitor_poll", id=id)).data == {
        "running": True,
        "output": "one\ntwo\n",
        "next_offset": 8,
        "exit_code": None,
    }
    assert (await call("monitor_poll", id=id, offset=8)).data["output"] == ""
    assert (await call("monitor_poll", id=id, match="^t")).data["output"] == "two"
    (workspace / "go").touch()
    await ended(call, id)
    assert (await call("monitor_poll", id=id, offset=8)).data == {
        "running": False,
        "output": "three",
        "next_offset": 13,
        "exit_code": 3,
    }
    assert await create_agent_tools(workspace).sweep_monitors() == 1
    assert (await call("monitor_poll", id=id)).code == "monitor_not_found"


async def test_a_monitor_is_ready_however_much_it_printed_before(call):
    command = f"seq 5000; echo listening; {UNTIL_GO}"
    assert (await call("monitor_start", command=command, ready_when="^listening$")).data["ready"]
    # No window starts or ends within a line.
    assert not (await call("monitor_start", command="seq 5000", ready_when="^0")).data["ready"]


async def test_polling_by_offset_gives_every_character_once(call):
    id = (await call("monitor_start", command=f"printf {'語' * 1000}")).data["id"]
    await ended(call, id)
    text, offset = "", 0
    while offset < 3000:
        page = (await call("monitor_poll", id=id, offset=offset)).data
        text, offset = text + page["output"].partition("\n")[0], page["next_offset"]
        assert (f"offset={offset}" in page["output"]) == (offset < 3000)
    assert text == "語" * 1000


@pytest.mark.parametrize("command", [f"trap '' TERM; {WITH_CHILD}", "sleep 60 >/dev/null 2>&1 & echo $! > pid"])
async def test_other_tools_can_stop_a_monitor_and_all_its_children(call, workspace, command):
    id = (await call("monitor_start", command=command)).data["id"]
    child, other = await child_of(workspace), tools_over(workspace)
    [listed] = (await other("monitor_list")).data["monitors"]
    assert listed["id"] == id
    assert listed["command"] == command
    assert listed["cwd"] == "."
    assert (await other("monitor_stop", id=id)).data == {"stopped": True, "id": id}
    await eventually(lambda: is_dead(child))
    assert list(snapshot(workspace / ".ethos-state")) == [".gitignore"]


async def test_the_monitor_limit_holds_for_calls_that_overlap(call):
    started = await asyncio.gather(
        *(call("monitor_start", command="sleep 60", ready_when="x", ready_timeout_ms=1) for _ in range(4))
    )
    assert (
        sorted(result.code or str(result.data["ready"]) for result in started)
        == ["False"] * 2 + ["too_many_monitors"] * 2
    )
    assert (await call("monitor_start", command="true", ready_when="(")).code == "invalid_input"
    assert (await call("monitor_stop", id="../x")).code == "monitor_not_found"


async def test_stopping_a_stale_monitor_signals_nobody(call, workspace):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        record = json.dumps({"pid": bystander.pid, "command": "", "cwd": ".", "started_ns": 0})
        lay_out(workspace / ".ethos-state", {"mon_00000000.json": record, "mon_00000000.log": ""})
        assert (await call("monitor_stop", id="mon_00000000")).data["stopped"]
    assert bystander.returncode == 0


async def test_a_monitor_is_killed_when_its_log_passes_the_limit(call, workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.workspace.shell.background._MAX_LOG_BYTES", 3)
    id = (await call("monitor_start", command=WITH_CHILD)).data["id"]
    await ended(call, id)
    polled = (await call("monitor_poll", id=id)).data
    assert polled["output"] == "begun\n\n[killed: the log is over 3 bytes]\n"
    assert polled["exit_code"] is None
    child = await child_of(workspace)
    await eventually(lambda: is_dead(child))


async def test_commands_and_monitors_run_in_bash(call):
    command = "[[ -n $BASH_VERSION ]] && echo {a,b}"
    assert (await call("bash", command=command)).data["stdout"] == "a b\n"
    assert (await call("monitor_start", command=command, ready_when="a b")).data["ready"]


@pytest.mark.parametrize(
    "command",
    [
        "git commit -q --amend --allow-empty",
        "git rebase -q -i --root",
        "printf 'protocol=https\\nhost=example.invalid\\n' | git -c credential.helper= credential fill",
        "$PAGER; $EDITOR; $VISUAL",
    ],
)
async def test_no_editor_pager_or_credential_prompt_is_started(call, workspace, monkeypatch, command):
    lay_out(workspace, {"asks": f"#!/bin/sh\ntouch '{workspace}/asked'\n"})
    (workspace / "asks").chmod(0o755)
    for name in ("EDITOR", "VISUAL", "PAGER", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.setenv(name, str(workspace / "asks"))
    setup = "git init -q && git config user.name A && git config user.email a@b && git commit -q --allow-empty -m x"
    assert (await call("bash", command=setup)).data["exit_code"] == 0
    await call("bash", command=command)
    assert not (workspace / "asked").exists()
