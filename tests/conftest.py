import asyncio
import gc
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from ethos_runtime import Personality, Runtime
from tests.support.in_process import run_ethos
from tests.support.machine import bubblewrap_problem, docker_problem, require
from tests.support.servers import Postgres


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the developer's settings or keys, so none can reach a real model."""
    for name in list(os.environ):
        if name.startswith(("ETHOS_", "OPENAI_", "ANTHROPIC_", "SEARXNG_", "OLLAMA_", "OTEL_")) or name.endswith(
            "_API_KEY"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ETHOS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ETHOS_USER_SKILLS", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    return tmp_path / "home"


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def pytest_configure(config):
    config.addinivalue_line("markers", "bubblewrap: needs bubblewrap and user namespaces")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of the collected tests and their imports


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker"):
        require(docker_problem())
    if item.get_closest_marker("bubblewrap"):
        require(bubblewrap_problem())


DOCKER = pytest.param("docker", marks=pytest.mark.docker)
BUBBLEWRAP = pytest.param("bubblewrap", marks=pytest.mark.bubblewrap)


@pytest.fixture(params=[BUBBLEWRAP, "embedded"])
def sandbox(request):
    """One of each kind. Docker shares all with bubblewrap but its start, which is ten times as slow."""
    return request.param


@pytest.fixture(params=[DOCKER, BUBBLEWRAP, "embedded"])
def every_sandbox(request):
    return request.param


@pytest.fixture(params=[DOCKER, BUBBLEWRAP])
def full_sandbox(request):
    """Those with real processes and all of Python."""
    return request.param


@pytest.fixture(scope="session")
def postgres():
    """One server for each pytest process. A test that stops it starts it again."""
    with Postgres() as server:
        yield server


@pytest.fixture
async def database(postgres):
    return await postgres.empty_database()


@pytest.fixture(params=["sqlite", "postgresql"])
async def store(request):
    """The address of an empty store."""
    return "sqlite" if request.param == "sqlite" else await request.getfixturevalue("postgres").empty_database()


@pytest.fixture
async def open_runtime(workspace):
    """Opens runtimes on default settings. `toolset=` is short for a personality with just those tools."""
    before = asyncio.all_tasks()
    async with AsyncExitStack() as stack:

        async def open_runtime(*, toolset=None, **arguments):
            if toolset is not None:
                arguments["personality"] = Personality(id="test", toolset=toolset)
            return await stack.enter_async_context(Runtime(**{"workspace": workspace, **arguments}))

        yield open_runtime
    left = [task for task in asyncio.all_tasks() - before - {asyncio.current_task()} if "ethos_" in repr(task)]
    assert not left, "a closed runtime left tasks running"


@pytest.fixture
def ethos(workspace):
    """Runs the real command in the workspace. It blocks, so a server that it calls needs `asyncio.to_thread`."""

    def run(*arguments, input="", env=None):
        done = subprocess.run(
            [sys.executable, "-m", "ethos_runtime", *map(str, arguments)],
            cwd=workspace,
            input=input,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert "Traceback" not in done.stderr or 'File "script.py"' in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def quick_ethos(workspace):
    """As `ethos`, but in this process. It does not suit a command that handles signals or reads the real stdin."""
    return lambda *arguments, input="", env=None: run_ethos(arguments, cwd=workspace, input=input, env=env)


@pytest.fixture
def certificate(tmp_path):
    """The file of a self-signed certificate for 127.0.0.1, and a context that serves it."""
    require(None if shutil.which("openssl") else "openssl is not installed")
    path, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *names, "-keyout", key, "-out", path], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    return path, context
