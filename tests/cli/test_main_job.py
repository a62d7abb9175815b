import asyncio
import json
import os
import subprocess
import sys

import pytest

from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.workspaces import lay_out

COUNT_PY = """import ethos
paths = ethos.call("glob", {"pattern": "*.md"})["data"]["paths"]
reads = ethos.call_many([("read_file", {"path": path}) for path in paths])
print(len([read for read in reads if "TODO" in read["value"]]), "to do")
"""
COUNT_JS = """const {data} = await ethos.call("glob", {pattern: "*.md"});
const reads = await ethos.callMany(data.paths.map((path) => ["read_file", {path}]));
console.log(reads.filter((read) => read.value.includes("TODO")).length, "to do");
"""


@pytest.fixture
def notes(workspace):
    for name, text in zip("wxyz", ["TODO", "done", "a TODO", "TODO TODO"], strict=True):
        (workspace / f"{name}.md").write_text(text)


def test_a_python_script_counts_files(ethos, notes, sandbox):
    done = ethos("script", "-", "--sandbox", sandbox, input=COUNT_PY)
    assert done.returncode == 0
    assert done.stdout == "3 to do\n"
    assert done.stderr == ""


@pytest.mark.docker
def test_a_js_script_counts_files(quick_ethos, notes, workspace):
    (workspace / "count.js").write_text(COUNT_JS)
    assert quick_ethos("script", "count.js").stdout == "3 to do\n"


def test_a_failed_script_prints_the_envelope_and_exits_with_1(quick_ethos):
    done = quick_ethos("script", "-", "--sandbox", "embedded", input="1 / 0")
    assert done.returncode == 1
    assert json.loads(done.stdout)["error"] == "execution_failed"
    assert done.stderr.endswith("ZeroDivisionError: division by zero\nThe script exited with status 1.\n")


def test_a_terminal_gets_a_failed_scripts_traceback_as_lines(workspace):
    (workspace / "slip.py").write_text("import ethos\nethos.list_dir()\nprint('so\\x1b[2Jfar')\n1 / 0")
    master, slave = os.openpty()
    with open(master, "rb", buffering=0) as screen, open(slave, "wb") as terminal:
        command = [sys.executable, "-m", "ethos_runtime", "script", "--sandbox", "embedded", "slip.py"]
        assert subprocess.run(command, cwd=workspace, input=b"", stdout=terminal, timeout=60).returncode == 1
        printed, start, *_, error, calls, message = screen.read(4096).decode().splitlines()
    assert printed.endswith("far")
    assert "\x1b" not in printed
    assert (start, error) == ("Traceback (most recent call last):", "ZeroDivisionError: division by zero")
    assert calls.startswith("Calls: #1 list_dir")
    assert message == "The script exited with status 1."


def test_calling_a_tool_outside_the_toolset_says_how_to_get_it(quick_ethos):
    refused = quick_ethos("tools", "call", "write_file", '{"path": "a", "content": ""}', "-p", "reviewer")
    assert json.loads(refused.stdout)["error"] == "not_available"
    assert "Add the tool to the toolset of reviewer, or choose another personality with -p." in refused.stderr
    assert "toolset" not in quick_ethos("tools", "call", "read_file", '{"path": "a"}', "-p", "reviewer").stderr


async def test_forty_files_reach_the_model_as_one_line(quick_ethos, workspace):
    for number in range(40):
        (workspace / f"{number}.txt").write_text(f"private-text-{number}")
    code = "print(sum(len(ethos.call('read_file', {'path': f'{n}.txt'})['value']) for n in range(40)), 'characters')"
    replies = calls_reply(("run_code", {"runtime": "python", "code": code})), text_reply("They hold 590.")
    async with ChatServer(*replies, *replies) as server:
        env = server.env | {"ETHOS_SANDBOX": "embedded"}
        as_json = await asyncio.to_thread(quick_ethos, "run", "Measure the files", "--json", env=env)
        plain = await asyncio.to_thread(quick_ethos, "run", "Measure the files", env=env)

    assert server.requests[1]["messages"][-1]["content"] == "590 characters"
    assert "private-text" not in json.dumps(server.requests)
    events = [json.loads(line) for line in as_json.stdout.splitlines()]
    inner = [event["type"] for event in events if event["audience"] == "internal"]
    assert inner == ["tool_start", "tool_end"] * 40
    assert [event["type"] for event in events].count("tool_progress") == 1
    assert plain.returncode == 0
    assert plain.stdout == "They hold 590.\n"
    assert "· run_code: running 10+ tool calls in code…\n  ✓ run_code (python) " in plain.stderr
    assert "read_file" not in plain.stderr


def test_tools_can_be_listed_and_called(quick_ethos, workspace):
    listed = {row["name"]: row["script_callable"] for row in json.loads(quick_ethos("tools", "list", "--json").stdout)}
    assert listed["read_file"]
    assert not listed["bash"]
    refused = quick_ethos("tools", "call", "bash", '{"command": "echo hi"}')
    assert refused.returncode == 1
    assert "--yes" in refused.stdout
    assert (
        json.loads(quick_ethos("tools", "call", "bash", '{"command": "echo hi"}', "--yes").stdout)["stdout"] == "hi\n"
    )


def test_a_new_personality_has_its_templates_skills_and_is_never_overwritten(quick_ethos, workspace, home):
    lay_out(workspace, files := {"SOUL.md": "Count.", "toolset.yaml": "[]", "skills/count/SKILL.md": "One, two."})
    assert quick_ethos("personality", "new", "mine", "--from", workspace).returncode == 0
    assert quick_ethos("personality", "new", "mine").returncode == 2
    assert {name: (home / "personalities/mine" / name).read_text() for name in files} == files
