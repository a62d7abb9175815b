"""Containers are reused within a session, and never outlive their runtime."""

import asyncio
import signal
import subprocess
import sys

import pytest

from ethos_runtime.sandbox.docker.address import find_engine
from ethos_runtime.sandbox.docker.engine import Engine
from tests.support.machine import containers_of, eventually, remove_container

pytestmark = pytest.mark.docker

WHICH = "import os; print(os.readlink('/proc/self/ns/pid'), open('/proc/1/stat').read().split()[21])"
# The write waits in the state directory for the script to end, so that folder shows that the script runs.
BUSY = "ethos.call('write_file', {'path': 'running', 'content': ''})\nwhile True: pass"


async def has_containers(count, pid=None):
    return len(await containers_of(pid)) == count


async def test_a_container_serves_one_session_and_personality(open_runtime):
    runtime = await open_runtime()
    pairs = [("a", "engineer"), ("b", "engineer"), ("a", "reviewer"), ("a", "engineer")]
    sessions = [runtime.session(name, personality=personality) for name, personality in pairs]
    first, *others, again = [(await runtime.run_script(WHICH, session=session)).text for session in sessions]
    assert first == again
    assert len({first, *others}) == 3
    await runtime.aclose()
    assert await has_containers(0)


async def test_at_the_cap_scripts_wait_and_the_wait_is_not_on_their_clock(open_runtime):
    runtime = await open_runtime(config={"docker": {"max_containers": 1}})
    code = "import time; time.sleep(0.25); print('ran')"
    results = await asyncio.gather(*(runtime.run_script(code, timeout_ms=900) for _ in range(4)))
    assert [result.text for result in results] == ["ran"] * 4
    await eventually(lambda: has_containers(1))


async def test_an_idle_container_expires(open_runtime):
    runtime = await open_runtime(config={"docker": {"idle_timeout_s": 0.2}})
    assert (await runtime.run_script("print(1)")).text == "1"
    await eventually(lambda: has_containers(0))
    assert (await runtime.run_script("print(2)")).text == "2"


async def test_a_container_removed_mid_script_is_a_clear_failure(open_runtime, workspace):
    runtime = await open_runtime()
    running = asyncio.create_task(runtime.run_script(BUSY))
    await eventually((workspace / ".ethos-state").exists)
    await remove_container(*await containers_of())
    assert "container went away" in (await running).error
    assert (await runtime.run_script("print(1)")).text == "1"


async def test_a_container_removed_while_idle_goes_unnoticed(open_runtime):
    runtime = await open_runtime()
    await runtime.run_script("pass")
    await remove_container(*await containers_of())
    assert (await runtime.run_script("print(1)")).text == "1"


async def test_leaving_a_turn_while_its_container_starts_leaves_nothing(open_runtime):
    runtime = await open_runtime()
    async with runtime.session().call("run_code", {"code": "while True: pass"}) as turn:
        async for event in turn:
            if event.type == "tool_start":
                await asyncio.sleep(0.05)
                break
    assert turn.result.status == "cancelled"
    await runtime.aclose()
    assert await containers_of() == set()


class Relay:
    """Stands between the runtime and the engine's socket, so that a test can take the engine away."""

    def __init__(self, path):
        self.path, self.engine, self.links = path, find_engine().url.removeprefix("unix://"), []

    async def start(self):
        self.server = await asyncio.start_unix_server(self.connect, self.path)

    async def stop(self):
        self.server.close()
        for link in self.links:
            link.transport.abort()
        await asyncio.sleep(0.05)

    async def connect(self, reader, writer):
        far_reader, far_writer = await asyncio.open_unix_connection(self.engine)
        self.links += [writer, far_writer]
        await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer), return_exceptions=True)

    async def copy(self, reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()


async def test_scripts_fail_clearly_while_the_engine_is_away_and_work_once_it_is_back(
    open_runtime, workspace, tmp_path_factory, monkeypatch
):
    relay = Relay(tmp_path_factory.mktemp("relay") / "s")
    await relay.start()
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{relay.path}")
        runtime = await open_runtime(sandbox="docker")
        await runtime.policy()
    running = asyncio.create_task(runtime.run_script(BUSY))
    await eventually((workspace / ".ethos-state").exists)
    await relay.stop()
    assert "engine stopped" in (await running).error
    assert "No Docker engine answers" in (await runtime.run_script("print(1)")).error
    await eventually(lambda: has_containers(0))
    await relay.start()
    assert (await runtime.run_script("print(1)")).text == "1"
    await runtime.aclose()
    await relay.stop()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_a_host_that_dies_or_freezes_mid_script_leaves_no_container(workspace, tmp_path, blow):
    (tmp_path / "busy.py").write_text(BUSY)
    (tmp_path / "ethos.toml").write_text(f"[docker]\nlease_s = {2 if blow == signal.SIGSTOP else 600}")
    command = [sys.executable, "-m", "ethos_runtime", "script", "busy.py", "--config", "ethos.toml", "-w", workspace]
    with subprocess.Popen(command, cwd=tmp_path) as host:
        try:
            await eventually((workspace / ".ethos-state").exists)
            assert await has_containers(1, host.pid)
            host.send_signal(blow)
            await eventually(lambda: has_containers(0, host.pid))
        finally:
            host.kill()


async def test_the_dockerfile_builds_on_a_local_base_and_any_named_image_is_used(ethos, home):
    built = ethos("sandbox", "build", "--base", "ethos-sandbox:1", "--tag", "ethos-sandbox-test:dockerfile")
    try:
        assert built.returncode == 0
        assert "Step 2/5" in built.stderr
        home.mkdir()
        (home / "ethos.toml").write_text('sandbox = "docker"\n[docker]\nimage = "ethos-sandbox-test:dockerfile"')
        assert ethos("script", "-", "--runtime", "js", input="console.log(1 + 1)").stdout == "2\n"
    finally:
        async with Engine(find_engine()) as engine:
            await engine.docker.images.delete("ethos-sandbox-test:dockerfile")
