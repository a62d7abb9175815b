import pytest
from click.testing import CliRunner
from ethos_plugins.mcp.command import command

from ethos_runtime import Personality
from tests.support.mcp_server import FakeServer


@pytest.fixture
def fake(tmp_path):
    return FakeServer(tmp_path / "fake")


@pytest.fixture
def mcp():
    """Runs `ethos mcp ...` in this process, since a new one spends seconds on importing the SDK. It blocks."""
    return lambda *args, **more: CliRunner().invoke(command, list(map(str, args)), catch_exceptions=False, **more)


@pytest.fixture
def open_with(open_runtime):
    """Opens a runtime whose personality has run_code and every tool of these servers, and may act on their results."""

    async def open_with(model=None, sandbox="embedded", **servers):
        personality = Personality(id="p", toolset=["run_code"], mcp_servers=list(servers))
        config = {"plugins": {"mcp": {"servers": servers}}, "safety": {"after_untrusted": "allow"}}
        return await open_runtime(personality=personality, config=config, model=model, sandbox=sandbox)

    return open_with
