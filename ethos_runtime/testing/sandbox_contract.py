"""Tests that every sandbox must pass. Their scripts keep to a small subset of Python.

class TestMySandbox(SandboxContract):
    @pytest.fixture
    async def sandbox(self): ...     # yield it, then close it
"""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import pytest

from ..personality.model import Personality
from ..runtime import Runtime
from ..sandbox import Exit, Sandbox, Script
from ..tools import tool

_PATIENCE_SECONDS = 60
_WHOLE_API = r"""
import ethos, json
text = "é\r\n😀" * 10000
print(json.dumps([
    ethos.call("echo", {"text": text})["value"] == text,
    ethos.tools("echo")[0]["name"],
    ethos.describe("echo")["name"],
    ethos.call("other", {})["code"],
    ethos.call("echo", {"text": len})["ok"],
]))
"""


class _Run:
    """One script, and the host's side of it. The test answers the requests."""

    def __init__(self, sandbox: Sandbox, code: str, owner: str = "owner") -> None:
        self.starts = 0
        self.streams = {"stdout": b"", "stderr": b""}
        self.requests: list[Any] = []
        self.answers: list[asyncio.Future[Any]] = []
        self.task = asyncio.create_task(sandbox.run(Script(runtime="python", code=code, owner=(owner,)), self))

    def started(self) -> None:
        self.starts += 1

    def output(self, stream: str, data: bytes) -> None:
        self.streams[stream] += data

    def request(self, message: object) -> asyncio.Future[Any]:
        self.requests.append(message)
        self.answers.append(asyncio.get_running_loop().create_future())
        return self.answers[-1]

    async def until(self, condition: Callable[[], object]) -> None:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not condition():
                assert not self.task.done(), f"the script ended early: {self.task.result()} {self.streams}"
                await asyncio.wait([self.task], timeout=0.01)

    async def end(self) -> Exit:
        return await asyncio.wait_for(self.task, _PATIENCE_SECONDS)

    async def printed(self) -> str:
        assert (await self.end()).status == 0, self.streams["stderr"]
        return self.streams["stdout"].decode()


async def _attempt(sandbox: Sandbox, code: str, owner: str = "owner") -> str:
    """What the code prints. It may fail, and each attempt is a script, since a sandbox may refuse by ending one."""
    run = _Run(sandbox, f"print('began')\n{code}", owner)
    await run.end()
    assert run.streams["stdout"].startswith(b"began\n"), run.streams["stderr"]
    return run.streams["stdout"].decode().removeprefix("began\n")


@pytest.mark.asyncio
class SandboxContract:
    @pytest.fixture
    async def runtime(self, sandbox: Sandbox, tmp_path: Path) -> AsyncIterator[Runtime]:
        @tool(script_safe=True)
        async def echo(text: str) -> str:
            """Give the text back."""
            return text

        (workspace := tmp_path / "files").mkdir()
        personality = Personality(id="contract", toolset=["echo", "run_code", "read_file", "write_file"])
        async with Runtime(
            sandbox=sandbox,
            tools=[echo],
            personality=personality,
            workspace=workspace,
            home=tmp_path / "home",
            config={},
            store="memory",
        ) as runtime:
            yield runtime

    async def test_it_describes_itself(self, sandbox: Sandbox) -> None:
        assert sandbox.name
        assert sandbox.summary
        assert "python" in list(sandbox.runtimes)

    async def test_large_output_arrives_intact_and_the_clock_starts_once(self, sandbox: Sandbox) -> None:
        line = "é\u2028😀\r\n"
        run = _Run(sandbox, f"print({line!r} * 30000, end='')")
        assert await run.printed() == line * 30_000
        assert run.starts == 1

    async def test_an_exception_fails_with_the_output_so_far_and_the_scripts_own_line(self, sandbox: Sandbox) -> None:
        run = _Run(sandbox, "print('so far')\n\nraise ValueError('on' + ' purpose')")
        assert (await run.end()).status != 0
        assert run.streams["stdout"] == b"so far\n"
        assert b"on purpose" in run.streams["stderr"]
        assert b"line 3" in run.streams["stderr"]

    async def test_a_syntax_error_is_the_scripts_failure(self, sandbox: Sandbox) -> None:
        run = _Run(sandbox, "def (")
        assert (await run.end()).status != 0
        assert b"SyntaxError" in run.streams["stderr"]

    async def test_call_many_sends_every_call_before_any_answer_and_keeps_their_order(self, sandbox: Sandbox) -> None:
        run = _Run(sandbox, "import ethos\nprint(ethos.call_many([('t', {'n': n}) for n in range(3)]))")
        await run.until(lambda: len(run.requests) == 3)
        for request, answer in reversed(list(zip(run.requests, run.answers, strict=True))):
            assert request["op"] == "call"
            assert request["name"] == "t"
            answer.set_result({"value": request["args"]["n"]})
            await asyncio.sleep(0.01)
        assert await run.printed() == "[{'value': 0}, {'value': 1}, {'value': 2}]\n"

    async def test_printed_text_is_never_a_request(self, sandbox: Sandbox) -> None:
        lookalike = json.dumps({"op": "call", "id": 1, "name": "t", "args": {}})
        run = _Run(sandbox, f"print({lookalike!r})")
        assert await run.printed() == lookalike + "\n"
        assert run.requests == []

    async def test_scripts_run_side_by_side_and_each_gets_its_own_answer(self, sandbox: Sandbox) -> None:
        runs = {owner: _Run(sandbox, "import ethos\nprint(ethos.call('t', {})['value'])", owner) for owner in "ab"}
        await runs["a"].until(lambda: all(run.requests for run in runs.values()))
        for owner, run in runs.items():
            run.answers[0].set_result({"value": owner})
        assert [await run.printed() for run in runs.values()] == ["a\n", "b\n"]

    @pytest.mark.parametrize("next_owner", ["owner", "another"])
    async def test_a_script_finds_nothing_of_the_one_before(self, sandbox: Sandbox, next_owner: str) -> None:
        path = f"/tmp/left-{secrets.token_hex(8)}"
        leave = ["left = 1", "import json; json.left = 1", f"open({path!r}, 'w').write('1')"]
        find = ["print(left)", "import json; print(json.left)", f"print(open({path!r}).read(), 'is there')"]
        for leaving, finding in zip(leave, find, strict=True):
            await _attempt(sandbox, leaving)
            assert await _attempt(sandbox, finding, next_owner) == ""

    async def test_the_hosts_files_and_environment_are_out_of_reach(
        self, sandbox: Sandbox, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        (file := tmp_path / "private").write_text("a file")
        monkeypatch.setenv("CONTRACT_PRIVATE", "a variable")
        attempts = [f"print(open({str(file)!r}).read())", "import os; print(os.environ['CONTRACT_PRIVATE'])"]
        assert [await _attempt(sandbox, code) for code in attempts] == ["", ""]

    async def test_the_hosts_ports_are_out_of_reach(self, sandbox: Sandbox) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connect = f"import socket; socket.create_connection({listener.getsockname()}, 2).close()"
            await _attempt(sandbox, connect)
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()[0].close()

    @pytest.mark.parametrize("answered", [True, False], ids=["while busy", "while waiting"])
    async def test_a_cancel_ends_the_script_and_the_next_one_works(self, sandbox: Sandbox, answered: bool) -> None:
        run = _Run(sandbox, "import ethos\nethos.call('t', {})\nwhile True:\n    pass")
        await run.until(lambda: run.requests)
        if answered:
            run.answers[0].set_result({"value": ""})
            await asyncio.sleep(0.05)
        run.answers[0].cancel()
        run.task.cancel()
        await asyncio.wait([run.task], timeout=_PATIENCE_SECONDS)
        assert run.task.cancelled()
        assert await _Run(sandbox, "print('next')").printed() == "next\n"

    async def test_a_runtime_gives_scripts_the_whole_api(self, runtime: Runtime) -> None:
        result = await runtime.run_script(_WHOLE_API)
        assert not result.is_error, result.text
        assert json.loads(result.value) == [True, "echo", "echo", "not_available", False]

    async def test_a_script_reads_and_changes_the_workspace(self, runtime: Runtime, tmp_path: Path) -> None:
        (tmp_path / "files/in.txt").write_text("small")
        result = await runtime.run_script("with open('out.txt', 'w') as out: out.write(open('in.txt').read().upper())")
        assert not result.is_error, result.text
        assert (tmp_path / "files/out.txt").read_text() == "SMALL"

    async def test_a_script_gets_its_arguments(self, runtime: Runtime) -> None:
        result = await runtime.run_script("import sys\nprint(sys.argv[1:])", args=["a b", "é"])
        assert result.value.strip() == "['a b', 'é']"

    async def test_variables_are_kept_until_they_are_dropped(self, runtime: Runtime, sandbox: Sandbox) -> None:
        async def run(code: str) -> str:
            async with runtime.session("s").call("run_code", {"code": code, "keep": True}) as turn:
                return str((await turn.wait()).output.text)

        await run("total = 41")
        assert (await run("print(total + 1)")).strip() == "42"
        await sandbox.drop_namespaces(["s"])
        assert "NameError" in await run("print(total + 1)")
