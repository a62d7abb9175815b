import pytest

from ethos_runtime.sandbox.choice import SandboxChoice
from ethos_runtime.sandbox.settings import DockerSettings
from ethos_runtime.testing import SandboxContract


class TestOurSandboxes(SandboxContract):
    @pytest.fixture
    async def sandbox(self, sandbox):
        choice = SandboxChoice(sandbox, DockerSettings(), {})
        yield await choice.get()
        await choice.aclose()
