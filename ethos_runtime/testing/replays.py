"""A pytest plugin that runs each file which `ethos replay --save` wrote as a test. It needs no store."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ..errors import ConfigError

# As `replay/saved.py` has it, which a project with no such file need not load.
_SUFFIX = ".replay.json"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("ethos_runtime", "The function that makes the Runtime for saved turns, as module:function.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> SavedTurnFile | None:
    return SavedTurnFile.from_parent(parent, path=file_path) if file_path.name.endswith(_SUFFIX) else None


class SavedTurnFile(pytest.File):
    """One saved turn, which is one test."""

    def collect(self) -> Iterator[SavedTurnTest]:
        yield SavedTurnTest.from_parent(self, name="replay")


class SavedTurnTest(pytest.Item):
    """Replays the turn, and holds it to the file's `expect`."""

    def runtest(self) -> None:
        try:
            report = asyncio.run(self._replay())
        except ConfigError as error:
            report = str(error)
        if report:
            pytest.fail(report, pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.path.name

    async def _replay(self) -> str | None:
        """Gives what is wrong."""
        from ..program import load_runtime, opened_apart
        from ..replay.replay import Replay
        from ..replay.saved import load
        from ..runtime import Runtime

        saved, recording = load(self.path)
        name, root = self.config.getini("ethos_runtime"), self.config.rootpath
        runtime = load_runtime(name, root) if name else Runtime(workspace=root, store="memory")
        how: dict[str, Any] = {"replies": saved.replies, "personality": saved.personality, "model": saved.model}
        async with opened_apart(runtime) as services:
            case = await Replay(services, runtime.workspace, **how).case_from(recording)
        for note in case.notes:
            warnings.warn(f"{note} Name your own runtime with `ethos_runtime` in pytest's settings.", stacklevel=1)
        if not (failures := list(saved.expect.failures(case))):
            return None
        calls = ", ".join(call.tool for call in case.after.calls) or "nothing"
        facts = [f"The message was: {case.message!r:.500}", f"It called {calls}, and said: {case.after.text!r:.500}"]
        return "\n".join([*failures, "", *facts])
