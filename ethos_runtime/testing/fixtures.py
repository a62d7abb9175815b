"""pytest fixtures for plugin authors. Turn them on with `-p ethos_runtime.testing.fixtures`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from ..personality.model import Personality
from ..runtime import Runtime

# The type of the `open_runtime` fixture.
OpenRuntime = Callable[..., Awaitable[Runtime]]

_SETTINGS = ("ETHOS_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", "SEARXNG_", "OTEL_")


@pytest.fixture
def ethos_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty home. The developer's settings and API keys are hidden, so no test reaches a real model."""
    for name in list(os.environ):
        if name.startswith(_SETTINGS) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    (home := tmp_path / "ethos-home").mkdir()
    monkeypatch.setenv("ETHOS_HOME", str(home))
    monkeypatch.setenv("ETHOS_USER_SKILLS", "")
    return home


@pytest.fixture
def ethos_workspace(tmp_path: Path) -> Path:
    """The empty workspace of the runtimes that `open_runtime` opens."""
    (workspace := tmp_path / "ethos-workspace").mkdir()
    return workspace


@pytest_asyncio.fixture
async def open_runtime(ethos_home: Path, ethos_workspace: Path) -> AsyncIterator[OpenRuntime]:
    """Opens a Runtime that is closed after the test, and needs no Docker.

    It takes the arguments of `Runtime`, and `toolset=` for a personality with just those tools.
    """
    defaults: dict[str, Any] = {"home": ethos_home, "workspace": ethos_workspace, "sandbox": "embedded"}
    async with AsyncExitStack() as opened:

        async def open_runtime(*, toolset: Sequence[str] | None = None, **arguments: Any) -> Runtime:
            if toolset is not None:
                if "personality" in arguments:
                    raise TypeError("Give `toolset` or `personality`, not both.")
                arguments["personality"] = Personality(id="test", toolset=toolset)
            return await opened.enter_async_context(Runtime(**defaults | arguments))

        yield open_runtime
