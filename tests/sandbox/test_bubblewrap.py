"""What bubblewrap must do for itself that an engine does for a container, and how `auto` comes to it."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from ethos_runtime.sandbox import SandboxError
from tests.support.machine import bubblewrap_processes, children_of, eventually
from tests.support.turns import printed

pytestmark = pytest.mark.bubblewrap

# The write waits in the state directory for the script to end, so that folder shows that the script runs.
BUSY = "ethos.call('write_file', {'path': 'running', 'content': ''})\nwhile True: pass"
FORKS = """
import os, time
for _ in range(4):
    if os.fork() == 0:
        {in_each}
        time.sleep({seconds})
        os._exit(0)
for _ in range(4):
    os.wait()
"""


def script_in(sandbox):
    """The folder in /proc of the script's process."""
    (supervisor,) = children_of(sandbox)
    return next((f"/proc/{script}" for script in children_of(supervisor)), None)


@pytest.fixture
def no_docker(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")


@pytest.fixture
async def small(open_runtime):
    return await open_runtime(sandbox="bubblewrap", config={"docker": {"memory_mb": 100, "max_processes": 20}})


@pytest.mark.parametrize(
    "code",
    [
        FORKS.format(in_each="x = b'x' * (40 << 20)", seconds=20),
        "import time\nfor name in ('/tmp/a', 'b'): open(name, 'wb').writelines([bytes(1 << 20)] * 60)\ntime.sleep(20)",
    ],
    ids=["processes", "files"],
)
async def test_memory_is_bounded_in_total(small, code):
    assert "going over its 100 MB" in (await small.run_script(code)).error
    assert (await small.run_script("print(1)")).text == "1"


async def test_memory_that_forks_share_counts_once(small):
    code = "x = b'x' * (40 << 20)" + FORKS.format(in_each="pass", seconds=0.3)
    assert (await small.run_script(code)).text == "(no output)"


async def test_each_sandbox_has_its_own_limit_on_processes(small):
    code = """
        import os, time
        started = 0
        try:
            while started < 50:
                os.fork() or (time.sleep(9), os._exit(0))
                started += 1
        except BlockingIOError:
            time.sleep(0.3)
        print(started)
    """
    assert await asyncio.gather(printed(small, code, session="a"), printed(small, code, session="b")) == [18, 18]


async def test_the_filter_is_on_and_only_the_hosts_programs_show(small):
    code = """
        import ctypes, importlib.util, json, os
        unshare = ctypes.CDLL(None).unshare(0)  # with no flags it does nothing, and only a filter refuses it
        shown = [path for path in ("/etc/passwd", "/usr/src", "/var", "/run", "/sys") if os.path.exists(path)]
        print(json.dumps({"unshare": unshare, "shown": shown, "pip": bool(importlib.util.find_spec("pip"))}))
    """
    assert await printed(small, code) == {"unshare": -1, "shown": [], "pip": False}
    assert 0 not in [os.stat(f"/proc/{sandbox}").st_uid for sandbox in bubblewrap_processes()]


async def test_a_timeout_has_killed_the_script_when_its_result_comes(small):
    await small.run_script("")
    (sandbox,) = bubblewrap_processes()
    await asyncio.sleep(0.2)  # the next script's process is forked meanwhile
    script = await eventually(lambda: script_in(sandbox))
    assert (await small.run_script("while True: pass", timeout_ms=100)).code == "timeout"
    assert not os.path.exists(script)
    await eventually(lambda: sandbox not in bubblewrap_processes())


async def test_a_sandbox_that_is_killed_is_a_clear_failure_or_goes_unnoticed(small, workspace):
    running = asyncio.create_task(small.run_script(BUSY))
    await eventually((workspace / ".ethos-state").exists)
    os.kill(bubblewrap_processes()[0], signal.SIGKILL)
    assert "process went away" in (await running).error
    await small.run_script("")
    for process in bubblewrap_processes():
        os.kill(process, signal.SIGKILL)
    await asyncio.sleep(0.1)
    assert (await small.run_script("print(1)")).text == "1"


async def test_a_host_that_dies_takes_its_scripts_along(workspace, tmp_path):
    (tmp_path / "busy.py").write_text(BUSY)
    command = [sys.executable, "-m", "ethos_runtime", "script", "busy.py", "--sandbox", "bubblewrap", "-w", workspace]
    with subprocess.Popen(command, cwd=tmp_path) as host:
        try:
            await eventually((workspace / ".ethos-state").exists)
            script = script_in(*bubblewrap_processes(host.pid))
        finally:
            host.send_signal(signal.SIGKILL)
    await eventually(lambda: not os.path.exists(script))


async def test_without_docker_auto_gives_full_python_and_says_so_once(open_runtime, workspace, no_docker):
    (workspace / "a.py").write_text("def f(): yield 1")
    runtime = await open_runtime()
    for _ in range(2):
        result = await runtime.run_script("import ast; print(ast.parse(open('a.py').read()).body[0].name)", session="s")
        assert result.text == "f"
    notices = [event async for event in runtime.events(session="s") if event.type == "notice"]
    (notice,) = [event.message for event in notices if event.kind == "sandbox"]
    assert notice.startswith("Scripts run under bubblewrap. No Docker engine answers")


def test_a_bubblewrap_that_cannot_start_is_explained_and_only_auto_goes_on(ethos, no_docker, tmp_path):
    refusing = tmp_path / "bin" / "setpriv", tmp_path / "bin" / "bwrap"
    refusing[0].parent.mkdir()
    # Root starts bwrap through setpriv, whose user could not enter this folder.
    refusing[0].write_text('#!/bin/sh\nshift 3\nexec "$@"')
    refusing[1].write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1")
    for program in refusing:
        program.chmod(0o755)
    env = {"PATH": str(tmp_path / "bin")}
    chosen = ethos("script", "-", "--sandbox", "bubblewrap", input="print(1)", env=env)
    assert chosen.returncode == 2
    assert "No permissions to create new namespace" in chosen.stderr
    findings = json.loads(ethos("doctor", "--json", env=env).stdout)
    said = "\n".join(f"{finding['status']} {finding['check']}: {finding['message']}" for finding in findings)
    assert "warning sandbox: Scripts run in the embedded sandbox" in said
    assert "warning docker: not usable. No Docker engine answers" in said
    assert "warning bubblewrap: not usable. Bubblewrap cannot start: bwrap: No permissions" in said
    assert "ok embedded: usable" in said


async def test_a_missing_bubblewrap_names_the_command(open_runtime, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SandboxError, match="sudo apt install bubblewrap"):
        await (await open_runtime(sandbox="bubblewrap")).policy()


@pytest.mark.skipif(os.geteuid() != 0, reason="every test here already has an unprivileged host")
def test_an_unprivileged_host_gets_the_same_sandbox():
    program = """
import asyncio, os
from unittest.mock import Mock
from ethos_runtime.config.sandbox import DockerSettings
from ethos_runtime.sandbox import Script
from ethos_runtime.sandbox.choice import open_sandbox
async def main():
    sandbox = await open_sandbox("bubblewrap", DockerSettings(), (), build=False)
    code = "import os; print(os.getuid(), os.getppid())"
    await sandbox.run(Script(runtime="python", code=code, owner=()), Mock(output=lambda _, data: os.write(1, data)))
    await sandbox.aclose()
asyncio.run(main())  # as root first, since the other user may not be able to read what is imported
os.setgroups([]); os.setgid(61234); os.setuid(61234)
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "65534 1\n" * 2, done.stderr
